"""An operator that takes memory as it lies gets eager's layout, whatever is fused before it."""

import pytest
import torch
from harness import Backend, assert_close, export


def in_memory_order(x):
    return x.as_strided((x.numel(),), (1,))


@torch.library.custom_op("ascir_test::memory", mutates_args=())
def memory(x: torch.Tensor) -> torch.Tensor:
    return in_memory_order(x).clone()


@memory.register_fake
def _(x):
    return x.new_empty(x.numel())


@torch.library.custom_op("ascir_test::add_memory", mutates_args=("out",))
def add_memory(out: torch.Tensor, x: torch.Tensor) -> None:
    in_memory_order(out).add_(in_memory_order(x))


def attention(x):
    """Eager's result is contiguous. The vendor's has the layout of the queries."""
    q = x.transpose(1, 2)
    return (q @ q.mT / 4).softmax(-1) @ q


def written(x):
    out = attention(x)
    add_memory(out, attention(x.flip(0)))
    return out


def in_a_branch(x):
    return torch.cond(x.sum() > 0, memory, lambda y: -memory(y), (attention(x),))


CASES = {
    "contiguous": lambda x: memory(attention(x)),
    "permuted": lambda x: memory(attention(x).permute(2, 0, 3, 1)),
    "written": written,
    "in a branch": in_a_branch,
}
X = torch.randn(2, 16, 2, 16, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", CASES)
def test_it_sees_eagers_layout(ascend, name):
    ascend.check(CASES[name], X, applied={"written_out_attention": 1})


def test_so_does_its_functional_form(ascend):
    compiled = ascend.compile(export(written, X).run_decompositions({}))
    assert compiled.report.applied["written_out_attention"]
    ascend.compare(compiled, written, X)


@pytest.mark.parametrize(
    "draw", [torch.rand_like, torch.nn.functional.dropout, lambda x: x + (x * 2).uniform_()]
)
def test_a_seed_gives_eagers_numbers(draw):
    def function(x):
        return draw(attention(x))

    def seeded(run):
        torch.manual_seed(0)
        return run(X)

    assert_close(seeded(Backend("ascend910b").compile(export(function, X))), seeded(function))


def test_a_layout_that_is_kept_costs_nothing():
    def function(x):
        return memory(x.t().relu() * 2 + 1)

    compiled = Backend("cpu").check(function, X[0, 0], applied={"generated_kernel": 1})
    assert compiled.report.launches_after == 2


@torch.library.custom_op("ascir_test::fill_then_read", mutates_args=("out",))
def fill_then_read(out: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    out.fill_(3)
    return x.clone()


fill_then_read.register_fake(lambda out, x: torch.empty_like(x))


def test_a_view_of_an_input_is_never_copied_away_from_it():
    def function(x, y):
        return fill_then_read(x, y.t())

    compiled = Backend("cpu").compile(export(function, torch.ones(4, 4), torch.ones(4, 4)))
    x = torch.ones(4, 4).t()
    Backend("cpu").compare(compiled, function, x, x)


def test_nor_is_a_view_of_what_the_operator_writes():
    def function(x):
        out = x.asinh()
        return fill_then_read(out, out.t())

    compiled = Backend("cpu").compile(export(function, torch.ones(4, 4)))
    Backend("cpu").compare(compiled, function, torch.ones(4, 4).t())
