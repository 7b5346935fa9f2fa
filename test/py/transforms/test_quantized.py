"""Quantised matmuls as people write them, and as torchao and PT2E do."""

import copy

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from harness import BATCH, Backend, assert_close, export, refusals
from torchao import quantization as ao

import ascir
from ascir.runtime import formats
from ascir.runtime.simulation import formats as simulated
from benchmarks.launches import count_launches
from benchmarks.workloads.serving import DynamicInt8, WeightOnlyInt8

CPU = Backend("cpu")
BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
PT2E = torch.ops.quantized_decomposed


class Layer(torch.nn.Module):
    """`function` takes the input and the layer."""

    def __init__(self, function, dtype, inner=64, columns=48):
        super().__init__()
        self.function = function
        tensors = {
            "w": torch.randint(-127, 128, (columns, inner), dtype=torch.int8),
            "nibbles": torch.randint(256, (columns, inner // 2), dtype=torch.uint8),
            "s": (torch.rand(columns) + 1) / 4096,
            "z": torch.randint(-3, 4, (columns,), dtype=torch.int32),
            "gs": ((torch.rand(columns, inner // 32) + 1) / 1024).to(dtype),
            "gz": torch.randint(-3, 4, (columns, inner // 32)).to(dtype),
            "b": torch.randn(columns).to(dtype) / 4,
        }
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    def forward(self, x):
        return self.function(x, self)


def levels(x, scale, zero=0):
    return ((x.float() / scale).round() + zero).clamp(-128, 127).to(torch.int8)


def row_scale(x):
    return x.float().abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127


def dynamic(x, m):
    return torch._int_mm(levels(x, scale := row_scale(x)), m.w.t()) * scale * m.s


def static(x, m):
    return (torch._int_mm(levels(x, 0.02, 3), m.w.t()) - 3 * m.w.sum(1, dtype=torch.int32)) * (
        0.02 * m.s
    )


def pt2e(x, m, dtype=torch.int8, zero=3, zeros=None):
    limits = torch.iinfo(dtype).min, torch.iinfo(dtype).max, dtype
    x = PT2E.dequantize_per_tensor(
        PT2E.quantize_per_tensor(x, 0.02, zero, *limits), 0.02, zero, *limits
    )
    weight = PT2E.dequantize_per_channel(m.w, m.s, zeros, 0, -127, 127, torch.int8)
    return F.linear(x, weight, m.b.float())


def pt2e_dynamic(x, m):
    scale, zero = x.float().abs().amax().double()[None] / 100, torch.ones(1, dtype=torch.int64)
    given = scale, zero, -128, 127, torch.int8
    x = PT2E.dequantize_per_tensor.tensor(PT2E.quantize_per_tensor.tensor(x, *given), *given)
    return F.linear(x, PT2E.dequantize_per_tensor(m.w, 0.001, 0, -127, 127, torch.int8))


W8A8 = {
    "dynamic": dynamic,
    "dynamic with a bias": lambda x, m: dynamic(x, m) + m.b,
    "static": static,
    "static with a bias": lambda x, m: static(x, m) + m.b,
    "dequantised": lambda x, m: (levels(x, s := row_scale(x)) * s) @ (m.w * m.s[:, None]).t(),
    "PT2E": pt2e,
    "PT2E unsigned": lambda x, m: pt2e(x, m, torch.uint8, 120),
    "PT2E with zero points": lambda x, m: pt2e(x, m, zeros=m.z),
    "PT2E dynamic": pt2e_dynamic,
}


def by_group(x, m, w):
    grouped = (w.to(x.dtype).unflatten(1, (-1, 32)) - m.gz[..., None]) * m.gs[..., None]
    return F.linear(x, grouped.flatten(1), m.b)


def unpacked(m):
    return torch.stack([m.nibbles & 15, m.nibbles >> 4], -1).flatten(1)


PER_CHANNEL = {
    "scale before": lambda x, m: F.linear(x, m.w.to(x.dtype) * m.s.to(x.dtype)[:, None]),
    "scale after": lambda x, m: F.linear(x, m.w.to(x.dtype)) * m.s.to(x.dtype) + m.b,
    "in f32": lambda x, m: x @ (m.w * m.s[:, None]).to(x.dtype).t() + m.b,
}
WEIGHT_ONLY = PER_CHANNEL | {
    "zero points": lambda x, m: F.linear(x, ((m.w - m.z[:, None]) * m.s[:, None]).to(x.dtype)),
    "groups": lambda x, m: by_group(x, m, m.w),
    "repeated scales": lambda x, m: F.linear(x, m.w.to(x.dtype) * m.gs.repeat_interleave(32, 1)),
    "int4": lambda x, m: by_group(x, m, unpacked(m)),
    "signed int4": lambda x, m: by_group(x, m, unpacked(m).to(torch.int8) - 8),
}


@pytest.mark.parametrize("dtype", [BF16, F16, F32])
@pytest.mark.parametrize("name", W8A8)
def test_an_int8_matmul(name, dtype):
    model = Layer(lambda x, m: W8A8[name](x, m).to(x.dtype), dtype)
    x = torch.randn(5, 64).to(dtype)
    x[1] = 0
    exported = copy.deepcopy(model)
    program = export(exported, x, dynamic=({0: BATCH},))
    for backend, call in ((Backend("ascend910b"), "npu_quant_matmul"), (CPU, "quantized_linear(")):
        compiled = backend.compile(program)
        assert compiled.report.applied["int8_matmul"] == 1 and call in compiled.source
        for rows in (5, 1) if name == "PT2E dynamic" else (5, 1, 0):
            backend.compare(compiled, model, x[:rows])


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("name", WEIGHT_ONLY)
def test_a_weight_only_matmul(ascend, name, dtype):
    model, x = Layer(WEIGHT_ONLY[name], dtype), torch.randn(2, 3, 64).to(dtype) / 2
    compiled = ascend.check(model, x, dynamic=({0: BATCH},), applied={"weight_only_matmul": 1})
    assert compiled.report.launches_after == 1
    assert ("int4pack" in compiled.source) == ("int4" in name)
    ascend.compare(compiled, model, x[:0])


@pytest.mark.parametrize("dtype", [BF16, F32])
@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("name", PER_CHANNEL)
def test_a_weight_only_matmul_on_cpu(name, rows, dtype):
    x = torch.randn(rows, 64).to(dtype)
    CPU.check(Layer(PER_CHANNEL[name], dtype), x, applied={"weight_only_matmul": 1})


def test_returned_integers_are_exact_at_ties_and_in_saturation(backend):
    x = torch.cat([torch.arange(-300, 300) / 2, torch.tensor([-0.3, 1e9, -torch.inf, 0.49999997])])
    compiled = backend.check(lambda x: (levels(x * 2, 2), (x + x).div(2).round()), x, exact=True)
    assert compiled.report.launches_after <= 2


class Block(torch.nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.norm = torch.nn.RMSNorm(64)
        self.gate, self.up = (linear(torch.nn.Linear(64, 96, False)) for _ in range(2))
        self.down = linear(torch.nn.Linear(96, 64, False))

    def forward(self, x, residual):
        y = self.norm(total := x + residual)
        return self.down(F.silu(self.gate(y)) * self.up(y)), total


def block_and_inputs(linear=lambda x: x):
    model = Block(linear)
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16()
    return model, *torch.randn(2, 2, 4, 64).bfloat16()


@pytest.mark.parametrize("linear", [DynamicInt8, WeightOnlyInt8])
def test_quantising_joins_the_norm_and_the_activation_and_merged_parts_keep_their_scales(
    ascend, linear
):
    model, *inputs = block_and_inputs(linear)
    model.up.scale *= 3
    compiled = ascend.check(model, *inputs, applied={"merge_projections": 1})
    inputs = ascend.place(inputs)
    assert count_launches(lambda: compiled(*inputs)).total() == 4


TORCHAO = {
    "weight only": (ao.Int8WeightOnlyConfig(), "weight_only_matmul"),
    "dynamic": (ao.Int8DynamicActivationInt8WeightConfig(), "int8_matmul"),
    "asymmetric": (
        ao.Int8DynamicActivationInt8WeightConfig(act_mapping_type=ao.MappingType.ASYMMETRIC),
        "int8_matmul",
    ),
    "static": (
        ao.Int8StaticActivationInt8WeightConfig(
            torch.full((1, 1, 1), 0.03), granularity=ao.PerTensor()
        ),
        "int8_matmul",
    ),
    "int4": (ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)), "weight_only_matmul"),
}


@pytest.mark.parametrize("name", TORCHAO)
@torch.no_grad()
def test_torchaos_models_verify_save_load_and_swap(name, tmp_path):
    (config, rule), (model, *inputs), (other, *_) = (
        TORCHAO[name],
        block_and_inputs(),
        block_and_inputs(),
    )
    for each in (model, other):
        ao.quantize_(each, config)
    program = export(model, *inputs)
    result = ascir.verify(program, target="ascend910b", simulate=True, expect={rule: 3})
    assert result.ok, result
    for target in ("ascend910b", "cpu"):
        Backend(target).compile(program).save(tmp_path / target)
        loaded = ascir.load(tmp_path / target, simulate=target != "cpu")
        assert loaded.state_dict()["up.weight.qdata"].dtype is torch.int8
        assert_close(loaded(*inputs), model(*inputs))
        loaded.load_state_dict(other.state_dict())
        assert_close(loaded(*inputs), other(*inputs))


@torch.no_grad()
def test_torchao_under_torch_compile():
    (model, *inputs), graphs = block_and_inputs(), []
    ao.quantize_(model, ao.Int8DynamicActivationInt8WeightConfig())
    options = {
        "target": "ascend910b",
        "simulate": True,
        "freeze": True,
        "on_compile": graphs.append,
    }
    assert_close(torch.compile(model, backend="ascir", options=options)(*inputs), model(*inputs))
    assert graphs[0].report.launches_after == 4, graphs[0].report


def from_a_codebook(x, m):
    return F.linear(x, (m.s[unpacked(m).long()] * 64).to(x.dtype))


def looked_up(x, m):
    return F.embedding(x.argmax(-1) % 256, m.w.to(x.dtype) * m.gs.repeat_interleave(32, 1))


@pytest.mark.parametrize("function", [*WEIGHT_ONLY.values(), from_a_codebook, looked_up])
def test_no_weight_is_kept_wide(backend, function):
    model = Layer(function, BF16, 512, 256)
    compiled = backend.check(model, torch.randn(3, 512).bfloat16() / 8)
    estimate = compiled.report.estimate
    repacked = model.nibbles.numel() * ("int4pack" in compiled.source)
    assert estimate.weight_bytes - estimate.eager.weight_bytes - repacked < 0.2 * model.w.numel()


@pytest.mark.parametrize(
    ("function", "dtype", "reason"),
    [
        (from_a_codebook, BF16, "runs as written"),
        (PER_CHANNEL["scale before"], F32, "not f32"),
        (
            lambda x, m: by_group(x, m, (m.w.float() + 90).clamp(0, 255).to(torch.uint8)),
            BF16,
            "not stored as integers",
        ),
        (
            lambda x, m: F.linear(x, m.w.to(x.dtype) * m.gs.repeat(1, 32)),
            BF16,
            "not a multiple of 32",
        ),
        (
            lambda x, m: x[:, :32] @ (m.nibbles.to(x.dtype) * m.gs[:, :1]).t(),
            BF16,
            "not i8 or int4",
        ),
        (lambda x, m: F.linear(x, (m.w - m.w[:, :1]).to(x.dtype) * m.gs[:, :1]), BF16, None),
        (
            lambda x, m: F.linear(x, m.w.to(x.dtype) * m.gs[:, :1] + m.gz[:, :1] / 64),
            BF16,
            "as written",
        ),
    ],
)
def test_other_schemes_run_as_written_and_say_why(ascend, function, dtype, reason):
    x, applied = torch.randn(3, 64).to(dtype) / 4, {"weight_only_matmul": int(reason is None)}
    compiled = ascend.check(Layer(function, dtype), x, applied=applied)
    assert reason is None or reason in refusals(compiled, "weight_only_matmul")[0]


def test_int8_weights_go_to_nz_if_the_process_allows_it(monkeypatch):
    model, x, seen = Layer(lambda x, m: dynamic(x, m).bfloat16(), BF16), torch.randn(5, 64), []
    simulated._register()
    monkeypatch.setattr(formats, "allows_private_formats", lambda device: not seen.append(device))
    compiled = Backend("ascend910b").check(copy.deepcopy(model), x)
    assert len(seen) == 1 and formats.FRACTAL_NZ in formats.simulated.values()
    assert not formats.is_private(compiled.state_dict()["w"])


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int32])
def test_a_matmul_of_integers_fuses_only_if_its_sums_do_not_wrap(dtype):
    def product(x, m):
        return ((x.to(dtype) - 3) @ m.w.to(dtype).t() + m.z.to(dtype)) * m.s

    x = torch.randint(-100, 100, (5, 64), dtype=torch.int8)
    CPU.check(Layer(product, F32), x, applied={"int8_matmul": int(dtype is torch.int32)})


def _before(x, m):
    return F.linear(x, (m.w * m.s[:, None]).to(x.dtype))


def _after(x, m):
    return (F.linear(x.float(), m.w.float()) * m.s + m.b).to(x.dtype)


def _wide_groups(x, m):
    grouped = (unpacked(m).unflatten(1, (-1, 32)) - m.gz[..., None]) * m.gs[..., None]
    return F.linear(x, grouped.flatten(1).to(x.dtype))


def _cancelled(m, x):
    m.s.fill_(1)
    m.b.copy_(1 - F.linear(x[0].float(), m.w.float()))


WIDE = {  # The program, the size of the input, and what takes the weights outside half precision.
    "small scales": (_before, 100, lambda m, x: m.s.mul_(3e-4)),
    "one small scale": (_after, 100, lambda m, x: (m.s[3:4].mul_(1e-5), m.b[3:4].mul_(1e-3))),
    "large scales": (_after, 1e-4, lambda m, x: m.s.mul_(2e8)),
    "small groups": (_wide_groups, 100, lambda m, x: m.gs.mul_(1e-3)),
    "large zero points": (WEIGHT_ONLY["zero points"], 1, lambda m, x: m.z.add_(70_001)),
    "fractional zero points": (
        _wide_groups,
        1,
        lambda m, x: (m.gz.fill_(7.014), m.nibbles.fill_(0x77)),
    ),
    "a bias that cancels": (_after, 1, _cancelled),
}


@pytest.mark.parametrize("name", WIDE)
@pytest.mark.parametrize("target", ["ascend910b", "cpu"])
@torch.no_grad()
def test_wide_factors_lose_nothing_when_they_are_swapped_in(target, name):
    function, size, change = WIDE[name]
    model = Layer(function, F32)
    x = (torch.randn(1, 64) * size).half().repeat(3, 1)
    compiled = Backend(target).compile(export(model, x))
    if target != "cpu":
        assert compiled.report.applied["weight_only_matmul"] == 1
    change(changed := copy.deepcopy(model), x)
    compiled.load_state_dict(changed.state_dict())
    expected = changed(x.float())
    limit = 4e-3 * (expected.abs() + expected.abs().median())
    if name == "one small scale":
        limit[:, 3] = 4e-3 * expected[:, 3].abs()
    assert ((compiled(x) - expected).abs() <= limit).all()


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("function", [_before, _after, WEIGHT_ONLY["zero points"]])
def test_wide_factors_that_fit_cost_no_launch(ascend, function, dtype):
    x = torch.randn(3, 64).to(dtype)
    compiled, given = ascend.check(Layer(function, F32), x), ascend.place(x)
    assert count_launches(lambda: compiled(given)).total() == 1


@pytest.mark.parametrize("are_inputs", [True, False])
def test_small_scales_beside_narrow_ones(ascend, are_inputs):
    def products(x, w, narrow, small):
        first, second = (F.linear(x, (w * s).to(x.dtype)) for s in (narrow, small))
        return torch.minimum(first.abs() + 1, second) * 1024

    model = Layer(lambda x, m: products(x, m.w, m.gs[:, :1], m.s[:, None] / 1000), F16)
    x, rest = torch.randn(3, 64).half(), (model.w, model.gs[:, :1], model.s[:, None] / 1000)
    function, given = (products, (x, *rest)) if are_inputs else (model, (x,))
    compiled = ascend.compile(export(function, *given))
    assert compiled.report.applied["weight_only_matmul"] == 2
    assert compiled.report.applied["merge_projections"] == (not are_inputs)
    assert_close(compiled(*ascend.place(given)), products(x.float(), *rest).half())


@pytest.mark.parametrize("is_transposed", [True, False])
def test_a_head_over_a_large_vocabulary_stays_on_the_device(monkeypatch, is_transposed):
    simulated._register()
    monkeypatch.setattr(formats, "allows_private_formats", lambda device: True)
    model = Layer(lambda x, m: dynamic(x, m).bfloat16(), BF16, 32, 66_000)
    model.w = model.w if is_transposed else model.w.t().contiguous().t()
    compiled = Backend("ascend910b").check(model, torch.randn(2, 32))
    assert "npu_quant_matmul(" in compiled.source and "_int_mm" not in compiled.source


def test_a_matmul_that_goes_to_the_host_says_so_and_is_not_captured():
    program = export(Layer(dynamic, BF16), torch.randn(2, 64))
    remarks = refusals(Backend("ascend310p").compile(program), "on_the_device")
    assert len(remarks) == 1 and "multiplies there" in remarks[0]
    with pytest.raises(ascir.AscirError, match="_int_mm copies its operands to the host"):
        Backend("ascend310p").compile(program, capture=True)
