"""Storage that is shared in a way that the first call, or the graph, does not show."""

import pytest
import torch
from harness import assert_close, export
from torch import nn

import ascir


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("state", torch.ones(8, 8)[:4])
        self.register_buffer("gain", torch.full((4, 8), 3.0))

    def forward(self, x):
        before = x * 0.5
        self.state.mul_(2).add_(1)
        return before + x * self.gain


@pytest.mark.parametrize(
    "alias",
    [
        lambda x: x,
        lambda x: x[:1].expand(4, 8),
        lambda x: torch.from_numpy(x.numpy()),
        torch.Tensor.share_memory_,
    ],
    ids=["itself", "view", "another storage", "moved"],
)
def test_state_fed_back_is_refused_before_anything_is_written(alias, tmp_path):
    ascir.compile(export(Recurrent(), torch.ones(4, 8))).save(tmp_path)
    compiled = ascir.load(tmp_path)
    state = compiled.state_dict()["state"]
    with pytest.raises(ascir.AscirError, match="'x' shares storage with the program's own 'state'"):
        compiled(alias(state))
    assert (state == 1).all()


def test_an_input_beside_the_state_or_over_a_constant_is_taken(backend):
    compiled, eager = backend.compile(export(Recurrent(), torch.ones(4, 8))), Recurrent()
    state = compiled.state_dict()
    assert_close(compiled(state["gain"]), eager(eager.gain))
    if backend.device == "cpu":
        beside = [x.as_strided((4, 8), (8, 1), 32) for x in (state["state"], eager.state)]
        assert_close(compiled(beside[0]), eager(beside[1]))


def test_a_written_input_that_is_a_weight():
    model = Recurrent()
    model.forward = lambda x: x.add_(1) + model.gain * 2
    compiled = ascir.compile(export(model, torch.ones(4, 8)))
    with pytest.raises(ascir.AscirError, match="the program's own 'gain'"):
        compiled(model.gain)


def test_weights_with_one_memory_and_two_storages():
    def make():
        model = Recurrent()
        model.gain = torch.from_numpy(model.state.numpy())
        model.forward = lambda x: model.state.add_(1) + model.gain * 2 + x
        return model

    compiled, eager, x = ascir.compile(export(make(), torch.ones(4, 8))), make(), torch.randn(4, 8)
    assert_close([compiled(x), compiled(x)], [eager(x), eager(x)])


CHANGES = {
    "t_": lambda y, x: y.t_(),
    "unsqueeze_": lambda y, x: y.unsqueeze_(1),
    "set_": lambda y, x: y.set_(x * 5),
    "as_strided_": lambda y, x: y.as_strided_((4, 4), (1, 4)),
    "resize_": lambda y, x: y.resize_(2, 4),
}
IDLE_VIEWS = {
    "detach": lambda y: y.detach(),
    "view": lambda y: y.view(4, 4),
    "two transposes": lambda y: y.t().t(),
    "slice": lambda y: y[0:4],
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("changes_the_view", [False, True], ids=["base", "view"])
def test_a_tensor_changed_in_place_leaves_its_aliases(ascend, change, changes_the_view):
    def model(x):
        results = []
        for view in IDLE_VIEWS.values():
            z = view(y := x + 1)
            CHANGES[change](z if changes_the_view else y, x)
            results += y * 2, z * 3
        return results

    with torch.no_grad():
        ascend.check(model, torch.randn(4, 4), exact=True)


def test_a_write_reaches_what_set_gave_its_storage(backend):
    def model(x):
        y, other = x + 1, x * 2
        before = other * 3
        y.set_(other).add_(1)
        return before + other

    backend.check(model, torch.randn(4, 4), exact=True)


def beside_vmap(a, b):
    a.add_(1)
    return torch.vmap(torch.sin)(b) + a


def overlaps():
    for first, second in ((0, 5), (0, 1), (1, 0), (2, 2), (5, 0)):
        base = torch.arange(40.0).view(10, 4)
        yield base[first : first + 4], base[second : second + 4]


@pytest.mark.parametrize("starts_apart", [True, False])
@torch.no_grad()
def test_inputs_that_begin_to_overlap_under_aot_autograd(starts_apart):
    torch.compiler.reset()
    graphs = []
    compiled = torch.compile(beside_vmap, backend="ascir", options={"on_compile": graphs.append})
    if starts_apart:
        compiled(torch.randn(4, 4), torch.randn(4, 4))
    with pytest.warns(UserWarning, match="share storage") as said:
        for ours, theirs in zip(overlaps(), overlaps(), strict=True):
            assert_close([compiled(*ours), ours], [beside_vmap(*theirs), theirs])
    assert graphs and len(said) == 1


def test_inputs_that_overlap_beside_an_exported_vmap(backend):
    compiled = backend.check(beside_vmap, torch.randn(4, 4), torch.randn(4, 4))
    for inputs in overlaps():
        backend.compare(compiled, beside_vmap, *inputs)


def test_a_program_that_torch_functionalized_refuses_overlap():
    program = export(beside_vmap, torch.randn(4, 4), torch.randn(4, 4)).run_decompositions()
    compiled = ascir.compile(program)
    ours, theirs = (torch.ones(4, 8).chunk(2, 1) for _ in range(2))
    assert_close(compiled(*ours), beside_vmap(*theirs))
    with pytest.raises(ascir.AscirError, match=r"overlap.*run_decompositions"):
        compiled(ours[0], ours[0])
    windows = torch.ones(7).unfold(0, 4, 1)
    with pytest.raises(ascir.AscirError, match=r"overlaps itself.*run_decompositions"):
        compiled(windows, windows.clone())


def test_vmap_inside_a_branch(backend):
    def model(x):
        def mapped(x):
            return (
                torch.vmap(torch.vmap(torch.sin))(x) + torch.vmap(torch.cos, 1, 1)(x)
            ).contiguous()

        return torch.cond(x.square().sum() > 0, mapped, lambda x: x + 1, (x,))

    backend.check(model, torch.randn(2, 3))
