"""transformers' mixtures of experts, in each of their forms."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from harness import BATCH, Backend, export, refusals

import ascir
from benchmarks.launches import count_launches

SMALL = {
    "vocab_size": 97,
    "hidden_size": 64,
    "intermediate_size": 48,
    "moe_intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "num_experts_per_tok": 2,
    "initializer_range": 0.08,
}
DEEPSEEK = {"n_routed_experts": 16, "n_group": 4, "topk_group": 2, "first_k_dense_replace": 0}
FAMILIES = {  # Each with its launches.
    "Qwen3Moe": ({"num_experts": 8, "norm_topk_prob": True}, 7),
    "Mixtral": ({"num_local_experts": 8}, 7),
    "Olmoe": ({"num_experts": 8}, 7),
    "Qwen2Moe": ({"num_experts": 8, "shared_expert_intermediate_size": 32}, 10),
    "DeepseekV3": (DEEPSEEK, 12),
}


def mixture(family, form, **changes):
    config = getattr(transformers, f"{family}Config")(**SMALL | FAMILIES[family][0] | changes)
    build = transformers.AutoModelForCausalLM.from_config
    block = build(config, dtype=torch.bfloat16, experts_implementation=form).model.layers[0].mlp
    for tensor in (*block.gate.parameters(), *block.gate.buffers()):
        torch.nn.init.normal_(tensor, std=0.2)
    return block.eval()


def tokens(count=5):
    return torch.randn(count, 3, 64).bfloat16()


@pytest.mark.parametrize("form", ["grouped_mm", "batched_mm"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_mixture_is_the_vendors_operators(ascend, family, form):
    block, applied = mixture(family, form), {"experts": 1, "expert_gate": 1}
    compiled = ascend.check(block, tokens(), dynamic=({0: BATCH},), applied=applied)
    x = ascend.place(tokens())
    assert count_launches(lambda: compiled(x)).total() <= FAMILIES[family][1]
    assert not compiled._modules[""].artifact.compiled.capture.refusals
    assert "read_on_host" not in compiled.source
    assert "quant_mode=-1" in compiled.source  # In torch_npu 2.9.0 the default quantises.
    ascend.compare(compiled, block, tokens(1))  # Some experts have no token.
    assert compiled(ascend.place(tokens(0))).shape == (0, 3, 64)


class Gated(torch.nn.Module):
    def __init__(self, squash, bias):
        super().__init__()
        self.block, self.squash = mixture("Mixtral", "grouped_mm"), squash
        self.register_buffer("bias", bias)

    def forward(self, x):
        scores = self.squash(F.linear(x := x.flatten(0, 1), self.block.gate.weight).float())
        ids = (scores + self.bias).topk(2).indices
        weights = scores.gather(1, ids)
        return self.block.experts(x, ids, weights / weights.sum(-1, keepdim=True))


@pytest.mark.parametrize(
    ("squash", "shape", "dtype", "reason"),
    [
        (torch.sigmoid, (8,), torch.bfloat16, None),
        (torch.sigmoid, (1, 8), torch.float32, None),
        (torch.sigmoid, (8,), torch.float64, "the bias widens the scores"),
        (torch.sigmoid, (15, 1), torch.float32, "the bias is not [experts]"),
        (torch.exp, (8,), torch.float32, None),
    ],
)
def test_a_gate_with_a_bias_fuses_or_says_why_not(ascend, squash, shape, dtype, reason):
    applied = {"experts": 1, "expert_gate": int(reason is None)}
    block = Gated(squash, torch.rand(shape).to(dtype) / 4)
    compiled = ascend.check(block, tokens(), applied=applied)
    assert reason is None or reason in refusals(compiled, "expert_gate")[0]


def test_the_count_does_not_depend_on_the_experts(ascend):
    programs = (export(mixture("Qwen3Moe", "grouped_mm", num_experts=n), tokens()) for n in (4, 64))
    assert len({ascend.compile(program).report.launches_after for program in programs}) == 1


def test_on_cpu_no_weight_is_gathered():
    compiled = Backend("cpu").check(
        mixture("Mixtral", "batched_mm"), tokens(), applied={"experts": 1}
    )
    assert "bmm" not in compiled.source and compiled.source.count("aten._grouped_mm") == 2


class WithIds(torch.nn.Module):
    def __init__(self, block):
        super().__init__()
        self.block = block

    def forward(self, x):
        _, weights, ids = self.block.gate(x := x.flatten(0, 1))
        return self.block.experts(x, ids, weights), ids


@pytest.mark.parametrize("returns_ids", [False, True])
def test_tied_scores(ascend, returns_ids):
    block = mixture("Qwen3Moe", "grouped_mm")
    block.gate.weight.data[1:6] = block.gate.weight.data[0]
    applied = {"experts": 1, "expert_gate": int(not returns_ids)}
    compiled = ascend.check(WithIds(block) if returns_ids else block, tokens(), applied=applied)
    assert returns_ids == any("order among ties" in x for x in refusals(compiled, "expert_gate"))


class Int8Experts(torch.nn.Module):
    def __init__(self, widens_first):
        super().__init__()
        self.widens_first = widens_first
        self.register_buffer("levels", torch.randint(-127, 128, (8, 32, 64), dtype=torch.int8))
        self.register_buffer("scales", (torch.rand(8, 32, 1).bfloat16() + 1) / 2048)
        self.register_buffer("bias", torch.randn(8, 32).bfloat16())

    def forward(self, x, ids, weights):
        flat, rows = ids.flatten(), x.repeat_interleave(2, 0)
        if self.widens_first:
            picked = (self.levels.to(x.dtype) * self.scales)[flat]
        else:
            picked = self.levels[flat].to(x.dtype) * self.scales[flat]
        y = F.silu(torch.bmm(picked, rows[..., None])[..., 0] + self.bias[flat])
        return (y.view(-1, 2, 32) * weights[..., None]).sum(1)


@pytest.mark.parametrize("widens_first", [False, True])
def test_int8_experts_with_a_bias_and_ids_that_are_inputs(ascend, widens_first):
    x, ids, weights = (
        torch.randn(6, 64).bfloat16(),
        torch.randint(-8, 8, (6, 2)),
        torch.rand(6, 2).bfloat16(),
    )
    compiled = ascend.check(Int8Experts(widens_first), x, ids, weights, applied={"experts": 1})
    assert "antiquant_scale" in compiled.source
    with pytest.raises(IndexError):
        compiled(*ascend.place((x, ids * 0 + 8, weights)))


def test_int8_experts_keep_small_scales(ascend):
    model, x = Int8Experts(widens_first=True), torch.randn(6, 64).half() * 1000
    model.scales, model.bias = model.scales.float() / 1000, model.bias.half()

    def forward(x, ids, weights):
        picked = (model.levels * model.scales).half()[ids.flatten()]
        y = torch.bmm(picked, x.repeat_interleave(2, 0)[..., None])[..., 0]
        return (y.view(-1, 2, 32) * weights[..., None]).sum(1)

    given = x, torch.randint(8, (6, 2)), torch.rand(6, 2).half()
    compiled = ascend.compile(export(forward, *given))
    assert compiled.report.applied["experts"] == 1
    wide = torch.bmm(
        (model.levels * model.scales)[given[1].flatten()],
        x.float().repeat_interleave(2, 0)[..., None],
    )
    expected = (wide.view(6, 2, 32) * given[2][..., None]).sum(1)
    torch.testing.assert_close(
        compiled(*ascend.place(given)).float().cpu(), expected, atol=4e-3, rtol=2e-3
    )


def test_index_select_takes_no_negative_expert(backend):
    def mix(x, table, ids, weights):
        picked = table.index_select(0, ids.flatten())
        y = torch.bmm(x.repeat_interleave(2, 0)[:, None], picked)[:, 0]
        return (y.view(-1, 2, 32) * weights[..., None]).sum(1)

    given = [
        torch.randn(6, 64),
        torch.randn(8, 64, 32) / 8,
        torch.randint(8, (6, 2)),
        torch.rand(6, 2),
    ]
    compiled = backend.check(mix, *given, applied={"experts": int(backend.target != "cuda")})
    given[2][0, 0] = -1
    with pytest.raises(IndexError):
        compiled(*backend.place(given))


def test_128_experts_of_width_2048_run_on_the_oldest_torch_npu_and_few_are_read(ascend):
    sizes = {"num_experts": 128, "hidden_size": 2048, "moe_intermediate_size": 8}
    block, x = mixture("Qwen3Moe", "grouped_mm", **sizes), torch.randn(1, 1, 2048).bfloat16() / 8
    ascend.check(block, x, applied={"experts": 1})

    with torch.device("meta"):
        block = mixture("Qwen3Moe", "grouped_mm", **sizes | {"moe_intermediate_size": 768})
    estimate = ascend.compile(export(block, x.to("meta"))).report.estimate
    assert estimate.device_us < 50  # All 128 would take 1,000.


@pytest.mark.parametrize(
    "mixing", [lambda y: y.cumsum(0), lambda y: y - y.mean(0), lambda y: y.flip(0)]
)
def test_rows_that_are_mixed_between_the_products_keep_their_order(ascend, mixing):
    block = mixture("Mixtral", "grouped_mm")
    block.experts.act_fn.forward = lambda y: mixing(y) / 8
    compiled = ascend.check(block, tokens(1), applied={"experts": 0})
    assert refusals(compiled, "experts")


def test_a_loop_over_the_experts_runs_and_names_the_better_form(ascend):
    def loop(x, router, experts):
        weights, ids = (x @ router).softmax(-1).topk(2)
        return sum((x @ w) * (weights * (ids == n)).sum(1, True) for n, w in enumerate(experts))

    compiled = ascend.check(loop, torch.randn(5, 8), torch.randn(8, 4), torch.randn(4, 8, 8))
    assert "experts_implementation='grouped_mm'" in refusals(compiled, "expert_gate")[0]


def test_verify_passes():
    program = export(mixture("DeepseekV3", "grouped_mm"), tokens())
    result = ascir.verify(program, target="ascend910b", simulate=True, expect={"experts": 1})
    assert result.ok, result


def test_ids_of_another_ranks_experts_are_left_to_the_model(ascend):
    experts = mixture("Mixtral", "grouped_mm").experts
    experts._is_expert_parallel = True
    given = tokens()[:, 0], torch.tensor([[0, 8], [8, 8], [3, 1], [8, 7], [2, 5]]), torch.rand(5, 2)
    compiled = ascend.check(experts, *given, applied={"experts": 0})
    assert "reads its offsets on the host" in refusals(compiled, "on_the_device")[0]
    assert "_grouped_mm reads" in str(compiled._modules[""].artifact.compiled.capture.refusals)


@pytest.mark.parametrize(("shape", "fuses"), [((64, 1), True), ((1, 64), False)])
def test_rows_of_int8_have_a_scale_for_each_row_and_not_for_each_column(ascend, shape, fuses):
    def mix(x, table, scales, steps, ids, weights):
        picks, step = ids.reshape(-1), steps.view(shape)
        levels = (x.repeat_interleave(2, 0).float() / step).round().clamp(-128, 127).to(torch.int8)
        wide = torch.bmm((levels.float() * step)[:, None], table[picks].float() * scales[picks])
        return (wide.squeeze(1).to(x.dtype).view(-1, 2, 64) * weights[..., None]).sum(1)

    table, scales = torch.randint(-9, 9, (4, 64, 64), dtype=torch.int8), torch.rand(4, 1, 64) / 99
    given = table, scales, torch.rand(64, 1) / 20 + 0.01, torch.randint(4, (32, 2))
    x, weights = torch.randn(32, 64).half(), torch.rand(32, 2).half()
    ascend.check(mix, x, *given, weights, applied={"experts": int(fuses)})
