"""Export types a program for dynamic sizes of 2 or more, and then lets it be called with 1."""

import pytest
import torch
from harness import BATCH, Backend, export, refusals
from torch.export import Dim

import ascir

OTHER_SHAPE_AT_ONE = {
    "a slice that is cut short": lambda x: (x[:2] * 2 + 1).relu(),
    "slices that are joined": lambda x: torch.cat([x[:1], x[1:2]]) + 1,
    "a sum over it": lambda x: torch.stack([x[:2], x[:2] * 2]).sum(0),
    "squeeze": lambda x: (x.squeeze() * 2 + 1).sum(0),
    "squeeze of that axis": lambda x: (x.squeeze(0) * 2 + 1).softmax(0),
}


@pytest.mark.parametrize("name", OTHER_SHAPE_AT_ONE)
def test_what_follows_a_specialized_type_gives_eagers_result(backend, name):
    function = OTHER_SHAPE_AT_ONE[name]
    compiled = backend.check(function, torch.randn(5, 3), dynamic=({0: BATCH},))
    backend.compare(compiled, function, torch.randn(1, 3))
    assert "when a dynamic size is 1" in refusals(compiled, "generated_kernel")[-1]


def test_a_minimum_size_lets_it_fuse():
    function, dynamic = OTHER_SHAPE_AT_ONE["a slice that is cut short"], ({0: Dim("n", min=3)},)
    Backend("cpu").check(
        function, torch.randn(5, 3), dynamic=dynamic, applied={"generated_kernel": 1}
    )


def test_other_axes_fuse_as_usual():
    def function(x):
        return (x[:, :1].squeeze(1) * 2 + 1).relu()

    backend, fused = Backend("cpu"), {"generated_kernel": 1}
    compiled = backend.check(function, torch.randn(5, 3), dynamic=({0: BATCH},), applied=fused)
    backend.compare(compiled, function, torch.randn(1, 3))


@torch.library.custom_op("ascir_test::shorter_than_promised", mutates_args=())
def shorter_than_promised(x: torch.Tensor) -> torch.Tensor:
    return x[1:].clone()


shorter_than_promised.register_fake(torch.empty_like)


def test_a_kernel_never_reads_past_a_tensor_that_is_smaller_than_its_type():
    program = export(lambda x: shorter_than_promised(x) * 2 + 1, torch.randn(5, 3))
    compiled = Backend("cpu").compile(program)
    assert compiled.report.applied["generated_kernel"] == 1
    with pytest.raises(ascir.AscirError, match=r"gave torch.float32 \[4, 3\] where .* \[5, 3\]"):
        compiled(torch.randn(5, 3))
