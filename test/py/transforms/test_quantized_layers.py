"""The layers of quantised checkpoints, alone, at the sizes where kernels and blocks end."""

import pytest
import torch
from harness import BATCH, Backend, assert_close, export

from ascir.checkpoints.quantized.activations import Activations
from ascir.checkpoints.quantized.layers import QuantizedLinear
from ascir.runtime import quantized_matmuls

CPU = Backend("cpu")


def layer(bits, inputs, outputs, group, dtype=torch.float32, activations=Activations.FLOAT):
    shape = outputs, inputs // group
    factors = {"scale": (torch.rand(shape) + 1) / inputs / 2 ** (bits - 3)}
    factors |= {"offset": torch.randint(-3, 4, shape)} if group < inputs else {}
    tensors = {
        name: (x.T if bits == 4 else x).to(dtype).contiguous() for name, x in factors.items()
    }
    if bits == 4:
        levels = torch.randint(-(2**31), 2**31, (inputs, outputs // 8), dtype=torch.int32)
    else:
        levels = torch.randint(-128, 128, (outputs, inputs), dtype=torch.int8)
    tensors |= {"levels": levels, "bias": torch.randn(outputs)}
    return QuantizedLinear(activations, tensors, dtype)


@pytest.mark.parametrize(
    ("bits", "inputs", "outputs", "group", "dtype", "has_kernel"),
    [
        (4, 64, 8, 64, torch.float32, True),
        (4, 48, 4264, 16, torch.float32, True),
        (4, 128, 200, 32, torch.bfloat16, True),
        (4, 12, 16, 12, torch.float32, False),
        (8, 96, 70, 96, torch.float32, True),
        (8, 192, 6, 64, torch.float16, True),
        (8, 80, 9, 40, torch.float32, False),
    ],
)
def test_weights_alone_on_cpu(bits, inputs, outputs, group, dtype, has_kernel, monkeypatch):
    monkeypatch.setattr(quantized_matmuls, "_BLOCK_ELEMENTS", 1)
    model, x = layer(bits, inputs, outputs, group, dtype), torch.randn(17, inputs).to(dtype)
    compiled = CPU.check(model, x, dynamic=({0: BATCH},), applied={"weight_only_matmul": 1})
    assert ("few_rows_linear" in compiled.source) == has_kernel
    for rows in (0, 1, 7, 16):
        CPU.compare(compiled, model, x[:rows])


@pytest.mark.parametrize("has_fast_int_mm", [False, True])
def test_sums_of_int8_are_exact_on_cpu(has_fast_int_mm, monkeypatch):
    monkeypatch.setattr(quantized_matmuls, "has_fast_int_mm", lambda: has_fast_int_mm)
    x, weight = (torch.randint(-128, -120, (n, 4160), dtype=torch.int8) for n in (49, 6))

    def product(x, weight):
        return torch._int_mm(x, weight.t()) + torch.ones(6, dtype=torch.int32)

    compiled = CPU.compile(export(product, x, weight, dynamic=({0: BATCH}, None)))
    assert compiled.report.applied["int8_matmul"] == 1
    for rows in (1, 5, 48, 49):
        assert_close(compiled(x[:rows], weight), product(x[:rows], weight), exact=True)


@pytest.mark.parametrize("target", ["ascend310p", "ascend950", "cuda"])
def test_int4_stays_packed_where_no_matmul_takes_it(target):
    compiled = Backend(target).check(
        model := layer(4, 512, 256, 64, torch.float16), torch.randn(3, 512).half()
    )
    estimate = compiled.report.estimate
    assert estimate.weight_bytes - estimate.eager.weight_bytes < 0.2 * model.levels.nbytes


@pytest.mark.parametrize("kind", [Activations.INT8, Activations.INT8_ASYMMETRIC, Activations.INT4])
@pytest.mark.parametrize("backend", [CPU, Backend("ascend910b")])
def test_a_row_of_zeros_gives_the_bias(backend, kind):
    model, x = layer(8, 64, 16, 64, torch.bfloat16, kind), torch.randn(3, 64).bfloat16()
    x[1] = 0
    compiled = backend.check(model, x, applied={"int8_matmul": 1})
    assert_close(compiled(backend.place(x))[1], model.bias.bfloat16())


def test_a_model_cannot_compute_with_the_weight_and_skip_the_scheme():
    model = layer(8, 64, 16, 64, torch.bfloat16)
    assert model.weight.dtype is torch.bfloat16
    with pytest.raises(Exception, match="reads the quantised weight"):
        torch.matmul(model.weight, torch.ones(64))
