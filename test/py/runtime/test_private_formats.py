"""A tensor in NC1HWC0 or NZ has ordinary strides, and must reach no kernel as it is."""

import pytest
import torch
import torch.nn.functional as F
from harness import Backend, assert_close, export
from torch import nn

import ascir
from ascir.runtime import guards
from ascir.runtime.memory import storage_bytes
from ascir.runtime.simulation.contracts import ContractError
from ascir.runtime.simulation.formats import FRACTAL_NZ, InternalFormats, format_of, in_format
from ascir.runtime.simulation.operators import simulated_torch_npu

SIMULATED = Backend("ascend910b")
IMAGE, FILTERS = torch.randn(2, 4, 6, 6).half(), torch.randn(8, 4, 3, 3).half() / 4


def after_a_convolution(x, weight):
    return F.silu(F.conv2d(x, weight)) * 2 + 1


def test_the_result_of_a_convolution(monkeypatch):
    compiled = SIMULATED.compile(export(after_a_convolution, IMAGE, FILTERS))
    assert compiled.report.applied["generated_kernel"] == 1
    with InternalFormats():
        assert_close(compiled(IMAGE, FILTERS), after_a_convolution(IMAGE, FILTERS))
        monkeypatch.setattr(guards, "base_format", lambda tensor: tensor)
        with pytest.raises(ascir.AscirError, match="kernel_0_silu would scramble 'in0'"):
            compiled(IMAGE, FILTERS)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("gain", in_format(torch.randn(16, 32).half(), FRACTAL_NZ))

    def forward(self, x):
        return (x[:, 32:] * self.gain + 1).relu()


def test_inputs_views_and_weights_in_nz(tmp_path):
    model, x = Gated(), torch.randn(16, 64).half()
    compiled = SIMULATED.compile(export(model, x))
    assert compiled.report.applied["generated_kernel"] == 1
    assert_close(compiled(in_format(x, FRACTAL_NZ)), model(x))
    model.gain.mul_(2)
    assert_close(compiled(x), model(x))
    compiled.save(tmp_path)
    assert_close(ascir.load(tmp_path, simulate=True)(x), model(x))
    assert format_of(storage_bytes(model.gain)) != FRACTAL_NZ == format_of(model.gain)


@pytest.mark.parametrize(
    ("operator", "model"),
    [
        ("npu_group_norm_silu", lambda y: F.silu(F.group_norm(y, 2))),
        ("npu_gelu", F.gelu),
        ("npu_prompt_flash_attention", lambda y: F.scaled_dot_product_attention(y, y, y)),
    ],
)
def test_operators_that_refuse_private_formats(operator, model):
    image = torch.randn(2, 4, 18, 18).half()

    def convolved(x, weight):
        return model(F.conv2d(x, weight))

    compiled = Backend("ascend310p").compile(export(convolved, image, FILTERS))
    assert f"torch_npu.{operator}(" in compiled.source
    with InternalFormats():
        assert_close(compiled(image, FILTERS), convolved(image, FILTERS))


def test_the_simulator_refuses_them():
    with pytest.raises(ContractError, match="input must not be in a private format"):
        simulated_torch_npu("310P").npu_gelu(in_format(IMAGE, FRACTAL_NZ))
