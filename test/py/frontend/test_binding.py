"""A call binds as the model's would, or is refused."""

import pytest
import torch
from torch import nn
from torch.export import export

import ascir

A, B, C = torch.randn(4, 8), torch.randn(4, 8), torch.randn(4, 8)


class Difference(nn.Module):
    def forward(self, left, right, scale=1, shift=None, *, last=None):
        return (left - right) * scale + (0 if shift is None else shift)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("order", [("left", "right"), ("right", "left")])
def test_keywords_in_any_order_bind_by_the_models_signature(order, strict, tmp_path):
    keywords = {name: torch.randn(4, 8) for name in order}
    compiled = ascir.compile(export(Difference(), (), keywords, strict=strict))
    compiled.save(tmp_path)
    for run in (compiled, ascir.load(tmp_path)):
        for result in (run(A, B), run(A, right=B), run(right=B, left=A)):
            assert torch.equal(result, A - B)


def test_a_position_that_export_skipped_is_not_the_next_keyword():
    compiled = ascir.compile(export(Difference(), (A, B), {"shift": C}))
    assert torch.equal(compiled(A, B, shift=C), A - B + C)
    with pytest.raises(ascir.AscirError, match="'shift' is missing; input 'scale' is unexpected"):
        compiled(A, B, C)


def test_a_keyword_only_parameter_has_no_position():
    compiled = ascir.compile(export(Difference(), (A, B, 2, C), {"last": C + 1}))
    with pytest.raises(ascir.AscirError, match=r"got 5 positional inputs.*shift, last=\)"):
        compiled(A, B, 2, C, C)


def test_without_the_models_class_keywords_stay_keywords():
    program = export(Difference(), (), {"right": B, "left": A})
    for node in program.graph.nodes:
        node.meta.pop("nn_module_stack", None)
    compiled = ascir.compile(program)
    assert torch.equal(compiled(left=A, right=B), A - B)
    with pytest.raises(ascir.AscirError, match="give by keyword what was exported by keyword"):
        compiled(A, B)


def test_one_example_for_two_inputs(tmp_path):
    torch.export.save(export(Difference(), (A, A)), tmp_path / "model.pt2")
    ascir.compile(tmp_path / "model.pt2").save(tmp_path / "artifact")
    compiled = ascir.load(tmp_path / "artifact")
    assert not compiled(B, B).any() and not compiled(B, B.clone()).any()
    with pytest.raises(ascir.AscirError, match="'right' differs from 'left', but export was given"):
        compiled(A, B)


@pytest.mark.parametrize("strict", [False, True])
def test_a_buffer_as_the_example(strict):
    class Shifted(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("offset", A.clone())

        def forward(self, x):
            return x * 2 + self.offset

    model = Shifted()
    compiled = ascir.compile(export(model, (model.offset,), strict=strict))
    assert torch.equal(compiled(A), model(A))
    with pytest.raises(ascir.AscirError, match="'x' differs from 'offset'"):
        compiled(B)
