"""Simulation checks each address of a Triton kernel. These kernels are broken on purpose."""

import re

import pytest
import torch
from harness import Backend, export

from ascir.runtime.execution import execute
from ascir.runtime.loader import simulating_import
from ascir.runtime.simulation.addresses import OutOfBounds

KERNEL = """
import triton
import triton.language as tl

@triton.jit
def copy(x, out):
    rows, lanes = tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
    at, inside = rows * 5 + lanes, (rows < 3) & (lanes < 5)
    tl.store({store}, tl.load({load}), mask=inside)
"""


def run(load="x + at, mask=inside", store="out + at"):
    """Both operands lie within one allocation, so only a check by operand can see the fault."""
    memory = torch.arange(100.0)
    x, out = memory[30:45], memory[45:60]
    kernel = execute(KERNEL.format(load=load, store=store), simulating_import(None))["copy"]
    kernel[(1,)](x, out)
    return x, out


def test_a_right_kernel_runs():
    assert torch.equal(*run())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"load": "x + 1 + at, mask=inside"}, "copy loads element 15 of 'x', which spans 15$"),
        ({"load": "x + (at - 1), mask=inside"}, "loads element -1 of 'x'"),
        ({"load": "x + 15"}, "loads element 15 of 'x'"),
        ({"load": "x + at"}, "loads element 22 of 'x'"),
        ({"load": "x + at, mask=rows < 3"}, "loads element 17 of 'x'"),
        ({"store": "out + 1 + at"}, "stores element 15 of 'out'"),
        ({"store": "x + 15 + at"}, "stores element 15 of 'x'"),
        ({"load": "tl.where(inside, x, out) + at, mask=inside"}, "comes from no operand"),
    ],
)
def test_a_wrong_address_is_refused(change, message):
    with pytest.raises(OutOfBounds, match=message):
        run(**change)


@pytest.mark.parametrize("mask", ["inside | inside", "inside & (lanes != 7)", "at < 15"])
def test_a_mask_that_ascend_drops_protects_nothing(mask):
    with pytest.raises(OutOfBounds, match=r"loads element 22 .* drops a mask"):
        run(load=f"x + at, mask={mask}")


def test_masked_lanes_hold_nan():
    _, out = run(load="x + at, mask=(rows < 3) & (lanes < 4)")
    assert torch.equal(out.isnan(), torch.arange(15) % 5 == 4)


def test_a_generated_kernel_that_loses_a_mask_is_refused():
    x = torch.randn(3, 5)
    source = Backend("ascend910b").compile(export(lambda x: x.exp() + 1, x)).source
    broken = re.sub(r", mask=[^)]*", "", source, count=1)
    forward = execute(broken, simulating_import("A2"))["load"]({}, x.device)
    with pytest.raises(OutOfBounds, match="kernel_0_exp loads element 15 of 'in0'"):
        forward(x)
