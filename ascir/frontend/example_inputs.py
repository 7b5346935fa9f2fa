"""Turns the inputs that an FX graph is traced for into fake tensors of one mode."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ascir.frontend.subclasses import plain_parts
from ascir.torch_internals.dispatch import FakeTensor, FakeTensorMode
from ascir.torch_internals.symbolic_shapes import ShapeEnv, print_guard


@dataclass(frozen=True)
class ExampleInputs:
    given: Sequence[Any]
    """The inputs as the caller gave them, real or fake."""
    fakes: Sequence[Any]
    mode: Any
    is_guarded: bool
    """Whether the caller checks, at each call, what tracing assumes in this mode."""


def hint(size: int | torch.SymInt) -> int:
    """Return the size in the example. One that depends on data counts as 0."""
    return int(size.node.hint or 0) if isinstance(size, torch.SymInt) else size


def on_meta(example: torch.Tensor) -> torch.Tensor:
    """Return a tensor with the example's sizes and strides, whose tests add no guard."""
    shape, strides = ([*map(hint, sizes)] for sizes in (example.shape, example.stride()))
    return torch.empty_strided(shape, strides, device="meta")


def as_leaf(x: Any) -> Any:
    """Return a fake without history. One that stands for a float stays, as it knows its value."""
    if not isinstance(x, torch.Tensor) or getattr(x, "item_memo", None) is not None:
        return x
    return x.detach().requires_grad_(x.requires_grad)


def fake_mode_of(value: Any) -> Any:
    return next((x.fake_mode for x in plain_parts(value) if isinstance(x, FakeTensor)), None)


def recorded_example(node: Node) -> Any:
    """Return the value that Dynamo or `make_fx` noted on the node, if any."""
    return node.meta.get("example_value", node.meta.get("val"))


def standalone_inputs(graph: GraphModule, given: Sequence[Any]) -> ExampleInputs:
    """Fake the inputs of a graph that nothing guards.

    Fake inputs keep their symbols. Real ones take the graph's own symbols if they have the sizes
    that it was traced at, and are otherwise static.
    """
    recorded = list(map(recorded_example, graph.graph.find_nodes(op="placeholder")))
    values = given
    if not any(map(fake_mode_of, given)):
        pairs = [(x if own is None else own, x) for own, x in zip(recorded, given, strict=True)]
        is_alike = all(_outline(own) == _outline(x) for own, x in pairs)
        is_symbolic = is_alike and any(symbolic_sizes(own) for own, _ in pairs)
        values = [own for own, _ in pairs] if is_symbolic else list(map(hint, given))
    environments = (size.node.shape_env for x in values for size in symbolic_sizes(x).values())
    environment = next(environments, None)
    modes = (x for x in map(fake_mode_of, values) if x and x.shape_env)
    mode = next(modes, None) or FakeTensorMode(shape_env=environment or ShapeEnv())

    def fake(x: Any) -> Any:
        is_foreign = isinstance(x, torch.Tensor) and fake_mode_of(x) is not mode
        own = mode.from_tensor(x, static_shapes=True) if is_foreign else x
        with mode:
            return as_leaf(own)  # A tensor that is given twice stays two inputs.

    return ExampleInputs(given, list(map(fake, values)), mode, is_guarded=False)


def size_guards(inputs: Sequence[Any], mode: Any) -> Iterator[str]:
    """Yield what tracing has assumed of the sizes of these fake inputs, as export spells it."""
    sizes = {
        size.node.expr: f"L['flat_args'][{place}]" + ("" if axis is None else f".size()[{axis}]")
        for place, x in enumerate(inputs)
        for axis, size in symbolic_sizes(x).items()
    }
    symbols = set().union(*(size.free_symbols for size in sizes))
    for guard in mode.shape_env.guards:
        condition = mode.shape_env.replace(guard.expr)
        if condition.free_symbols and condition.free_symbols <= symbols:
            yield print_guard(condition, sizes)


def symbolic_sizes(x: Any) -> dict[int | None, torch.SymInt]:
    """Return a tensor's symbolic sizes by axis, or a symbolic integer under None."""
    sizes: Any = enumerate(x.shape) if isinstance(x, torch.Tensor) else [(None, x)]
    return {axis: size for axis, size in sizes if isinstance(size, torch.SymInt)}


def _outline(x: Any) -> object:
    return (x.dtype, x.device, *map(hint, x.shape)) if isinstance(x, torch.Tensor) else hint(x)
