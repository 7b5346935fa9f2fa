"""What `xdsl-opt` gets from ascir, through the `xdsl.universe` entry point.

Every run of it loads this, so nothing here may clash with xDSL or depend on another package.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Dialect
from xdsl.transforms import get_all_passes
from xdsl.universe import Universe
from xdsl.utils.frontend import Frontend

from ascir.compiler.registry import built_in_passes
from ascir.dialects.registry import HOST, KERNEL, NPU, TORCH
from ascir.dialects.torch.collectives import ALL_REDUCE, WAIT
from ascir.dialects.torch.ops import overload_class
from ascir.dialects.torch.schemas import aten_table, vendor_operators
from ascir.rewrite import Pass, PassContext
from ascir.targets.catalog import find_target
from ascir.text.parser import parse_module
from ascir.transforms.fuse_patterns import built_in_patterns, pattern_pass

_HIGHER_ORDER = ("cond", "while_loop", "map_impl", "scan", "associative_scan")


def _torch_with_overloads() -> Dialect:
    """Return the dialect with all known operations, as xDSL wants. `-f ascir` reads any other."""
    names = [f"torch.{name}" for name in (*aten_table(), *vendor_operators())]
    names += [ALL_REDUCE, WAIT, *(f"torch.higher_order.{name}" for name in _HIGHER_ORDER)]
    return Dialect(
        TORCH.name, [*TORCH.operations, *map(overload_class, names)], [*TORCH.attributes]
    )


@dataclass(frozen=True)
class _Parser(Frontend):
    name = "ascir"

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        return parse_module(input.read().decode("utf-8-sig"), input_name)


@dataclass(frozen=True)
class _SetTarget(Pass):
    """Choose the target of the passes that follow."""

    name = "ascir-target"
    target: str = "ascend910b"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        context.target = find_target(self.target)


def _passes() -> Iterator[type[Pass]]:
    """Yield each pass with the prefix `ascir-`, and without it unless xDSL has that name."""
    yield _SetTarget
    taken = get_all_passes()
    for kind in (*built_in_passes().values(), *map(pattern_pass, built_in_patterns())):
        yield type(kind.__name__, (kind,), {"name": f"ascir-{kind.name}"})
        if kind.name not in taken:
            yield kind


def _giving(value: Any) -> Callable[[], Any]:
    return lambda: value


UNIVERSE = Universe(
    all_dialects={
        "torch": _torch_with_overloads,
        **{x.name: _giving(x) for x in (NPU, KERNEL, HOST)},
    },
    all_passes={kind.name: _giving(kind) for kind in _passes()},
    all_frontends={_Parser.name: _giving(_Parser)},
)
