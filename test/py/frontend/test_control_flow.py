"""Regions, sizes that depend on data, run-time scalars and assertions."""

import io

import pytest
import torch
from harness import Backend, assert_close, assert_round_trips, export, run_passes
from torch._higher_order_ops import associative_scan, scan
from torch._higher_order_ops import map as map_rows

import ascir
from ascir.runtime.control_flow import higher_order

CPU = Backend("cpu")
ANY_ROWS = ({0: torch.export.Dim.DYNAMIC},)
X = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))


def kernels(program):
    """The generated launches in each block of the lowered program, outermost first."""
    module, _ = run_passes(program, "optimize", "lower-to-kernels")
    assert_round_trips(module)
    owners = (op for op in module.walk() if op.name.startswith(("func.func", "torch.higher")))
    blocks = (region.block for op in owners for region in op.regions)
    return [sum(op.name == "kernel.launch" for op in block.ops) for block in blocks]


def nested_cond(x):
    def positive(x):
        return torch.cond(x.shape[0] > 3, lambda x: (x + 1).relu(), lambda x: x * x - 1, (x,))

    return torch.cond(x.sum() > 0, positive, lambda x: x.abs() * 3, (x,))


def counting_loop(x):
    """It does not run for up to two rows."""
    return torch.while_loop(
        lambda i, y: i < x.shape[0], lambda i, y: (i + 1, y * 0.5 + x * i), (2, x.clone())
    )


def mapped_tree(x):
    def body(row, shift):
        return {"sum": (row["a"] + row["b"][0]) * shift, "rest": [row["a"].clone()]}

    return map_rows(body, {"a": x, "b": [x.flip(1)]}, x.sum(0))


def reverse_scan(x):
    def step(state, row):
        return {"h": state["h"] * 0.5 + row}, (state["h"] - row).relu()

    return scan(step, {"h": torch.ones(4)}, x, reverse=True)


def scan_along_columns(x):
    """The rows of the body are strided, and of symbolic length."""
    return scan(lambda total, column: (total * 2 + column, total.clone()), x.sum(1), x, dim=1)


def loop_in_map(x):
    def halve(row):
        return torch.while_loop(
            lambda y: y.sum() > 1, lambda y: (y * 0.5 - 0.01,), (row * row + 1,)
        )

    return map_rows(halve, x)


def masked(x):
    chosen = x[x[:, 0] > 0]
    centred = chosen - chosen.mean(-1, keepdim=True)
    return (centred.view(chosen.shape[0], 2, 2) * 2).relu(), chosen.shape[0] + 1


def two_masks(x):
    positive, places = x[x > 0], (x < 0).nonzero()
    return torch.cat([positive * 2, torch.ones(places.shape[0])]) + 1, places


def ragged_branches(x):
    chosen = torch.cond(x.sum() > 0, lambda x: x[x > 0] * 2 + 1, lambda x: x.flatten() + 1, (x,))
    return chosen * 3 + 1


def branch_after_mask(x):
    chosen = x[x > 0]
    return torch.cond(chosen.shape[0] > 3, lambda y: y * 2 + 1, lambda y: y * y - 1, (chosen,))


def items(x):
    count, total, is_positive = (x > 0).sum().item(), x[:, 0].sum().item(), (x.sum() > 0).item()
    torch._check(count >= 0)
    scaled = (x * total + count).relu() / (x.shape[0] + 1)
    return scaled, torch.full((count, 2), 1.5) * 2 + count, count, is_positive


PROGRAMS = {
    nested_cond: [0, 0, 1, 1, 1],
    counting_loop: [0, 0, 1],
    mapped_tree: [0, 1],
    reverse_scan: [0, 1],
    scan_along_columns: [0, 1],
    loop_in_map: [0, 1, 0, 1],
    masked: [1],
    two_masks: [1],
    ragged_branches: [1, 1, 0],
    branch_after_mask: [0, 1, 1],
    items: [1],
}
_exported = {}


def exported(function):
    if function not in _exported:
        _exported[function] = export(function, X, dynamic=ANY_ROWS)
    return _exported[function]


@pytest.mark.parametrize("function", PROGRAMS)
def test_equals_eager(backend, function):
    compiled = backend.compile(exported(function))
    assert compiled.report.applied["generated_kernel"]
    for x in (X, X.abs(), -X.abs(), X[:2].abs(), X.t().contiguous().t()):
        backend.compare(compiled, exported(function).module(check_guards=False), x)


@pytest.mark.parametrize("function", PROGRAMS)
def test_fuses_in_every_block(function):
    assert kernels(exported(function)) == PROGRAMS[function]


@pytest.mark.parametrize("function", [masked, two_masks, ragged_branches])
def test_survives_a_file_and_fx(function):
    file = io.BytesIO()
    torch.export.save(exported(function), file)
    program = torch.export.load(file)
    CPU.compare(CPU.compile(program), program.module(), X)
    module, _ = run_passes(program, "canonicalize")
    assert_close(ascir.export_program(module, {}).module()(X), program.module()(X))


def test_no_rows(backend):
    empty = backend.place(X[:0])
    state, rows = backend.compile(exported(reverse_scan))(empty)
    assert_close((state["h"], rows), (torch.ones(4), X[:0]))
    assert_close(backend.compile(exported(mapped_tree))(empty), (X[:0], X[:0]))


def test_weights_inside_a_region(backend):
    class Recurrent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.norm = torch.nn.Linear(4, 4), torch.nn.RMSNorm(4)

        def forward(self, x):
            def step(hidden, row):
                hidden = torch.tanh(self.cell(hidden) + row)
                return hidden, self.norm(hidden)

            return scan(step, torch.zeros(4), x)

    model = Recurrent().requires_grad_(False)
    program = export(model, X, dynamic=ANY_ROWS)
    compiled = backend.compile(program)
    assert compiled.report.applied["generated_kernel"]
    backend.compare(compiled, program.module(), X[:3])


def test_generic_associative_scan():
    def products(x):
        return associative_scan(lambda a, b: a * b * 2, x, 0, combine_mode="generic")

    assert CPU.check(products, X).report.applied["generated_kernel"]


def test_associative_scan_calls_its_region_on_single_rows():
    def combine(left, right):
        assert left.shape == right.shape == (4,)
        return [left + right]

    run = higher_order("associative_scan")
    assert_close(run(combine, [X], []), X.cumsum(0))
    assert_close(run(combine, [X[:0]], []), X[:0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_run_time_scalar_rounds_as_in_eager(backend, dtype):
    def function(x, scalar):
        number = scalar.item()
        return (x * number).relu() * number, torch.where(x > number, x + number, x)

    x, scalar = X.to(dtype), torch.tensor(0.1, dtype=torch.float64)
    compiled = backend.compile(export(function, x, scalar))
    assert "float_bits" in compiled.source
    for number in (0.1, -0.0, 1e-45, 1000.3, float("inf"), float("nan")):
        scalar = torch.tensor(number, dtype=torch.float64)
        want, got = function(x, scalar), compiled(*backend.place((x, scalar)))
        assert_close(got, want)
        assert_close(got[1], want[1], exact=True)


def test_a_run_time_scalar_keeps_the_sign_of_zero(backend):
    args = X, torch.tensor(-0.0)
    backend.check(
        lambda x, s: x.abs() * s.item(), *args, exact=True, applied={"generated_kernel": 1}
    )


def exactly_three(x):
    chosen = x[x > 0]
    torch._check(chosen.shape[0] == 3)
    return chosen


def as_many_as_rows(x):
    chosen = x[x > 0]
    torch._check(chosen.shape[0] == x.shape[0])
    return chosen


def as_many_as_negatives(x):
    positive, negative = x[x > 0], x[x < 0]
    torch._check(positive.shape[0] == negative.shape[0])
    return positive, negative


def unused_count(x):
    torch._check((x > 0).sum().item() <= 3)
    return x + 1


@pytest.mark.parametrize(
    ("function", "good"),
    [
        (exactly_three, [1.0, 2.0, 3.0, -1.0]),
        (as_many_as_rows, [1.0, 2.0, 3.0, 4.0]),
        (as_many_as_negatives, [1.0, 2.0, -3.0, -4.0]),
        (unused_count, [1.0, 2.0, 3.0, -1.0]),
    ],
)
def test_an_assertion_that_a_type_relies_on_is_still_checked(function, good):
    good = torch.tensor(good)
    compiled = CPU.check(function, good, dynamic=ANY_ROWS)
    with pytest.raises(ascir.AscirError, match=r"\.py:\d+: .* is false") as caught:
        compiled(torch.tensor([1.0, 2.0, 3.0, 4.0, -1.0]))
    assert isinstance(caught.value, RuntimeError)


@pytest.mark.parametrize(
    "check",
    [lambda n: torch._check(n.item() > 0), lambda n: torch._assert_async(n > 0, "assertion")],
)
def test_an_assertion_stays_between_writes(backend, check):
    def function(x, y, n):
        x.add_(1)
        check(n)
        y.add_(1)
        return x * 2 + y

    compiled = backend.check(function, X, X.clone(), torch.tensor(1))
    if backend.device == "cpu":  # On a device, `_assert_async` ends the process.
        x, y = torch.zeros(5, 4), torch.zeros(5, 4)
        with pytest.raises(RuntimeError, match="assertion"):
            compiled(x, y, torch.tensor(0))
        assert x.eq(1).all() and y.eq(0).all()
