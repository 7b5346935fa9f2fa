"""FX's example values as IR types, and its constant arguments as literals."""

import functools
import os
from dataclasses import dataclass, field
from typing import Any

import torch
from xdsl.dialects.builtin import FileLineColLoc
from xdsl.ir import Attribute, SSAValue

from ascir.errors import AscirError
from ascir.frontend.model_code import frames_of
from ascir.frontend.python_names import INSTALLED
from ascir.frontend.symbols import Symbols
from ascir.ir import Device, DType, LiteralAttr, TorchName, layouts, sizes, types
from ascir.ir.layouts import ORDER_ATTRIBUTE
from ascir.ir.locations import source_location
from ascir.torch_internals.operators import OpOverload

_DTYPES = {getattr(torch, d.torch_name): d for d in DType if hasattr(torch, d.torch_name)}
_GENERATED = "<eval_with_key>"  # FX's own code, through which control flow is traced.
_TORCH_FOLDER = f"{os.sep}torch{os.sep}"


@dataclass(frozen=True)
class Values:
    symbols: Symbols
    device: torch.device
    examples: dict[SSAValue, Any] = field(default_factory=dict)
    """The example of each argument and result that has been imported."""

    def type_of(self, example: Any) -> Attribute:
        if _is_plain_tensor(example):
            shape = tuple(self.symbols.size(size) for size in example.shape)
            return types.TensorType.of(shape, _DTYPES[example.dtype], self._named(example.device))
        if isinstance(example, bool | torch.SymBool):
            return types.BoolType()
        if isinstance(example, int | torch.SymInt):
            return types.IntType()
        if isinstance(example, float | torch.SymFloat):
            return types.FloatType()
        return types.ObjectType()

    def order_attribute(self, example: Any) -> dict[str, Attribute]:
        if not _is_plain_tensor(example) or example.dim() < 2:
            return {}
        shape, strides = self.example_layout(example)
        order = layouts.order_of(shape, strides)
        dense, contiguous = layouts.dense_strides(shape, order), layouts.dense_strides(shape)
        if layouts.same_strides(shape, dense, contiguous):
            return {}
        return {ORDER_ATTRIBUTE: LiteralAttr.of(order)}

    def dense_order(self, example: Any) -> layouts.Order | None:
        """Return the axes, outermost first, of a tensor that has neither gaps nor repeats."""
        if not _is_plain_tensor(example):
            return None
        shape, strides = self.example_layout(example)
        order = layouts.order_of(shape, strides)
        is_dense = layouts.same_strides(shape, strides, layouts.dense_strides(shape, order))
        return order if is_dense else None

    def example_layout(self, example: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return a tensor's shape and strides at the example's sizes, or else at typical ones."""
        numbers = (*example.shape, *example.stride())
        depends_on_data = any(isinstance(n, torch.SymInt) and n.node.hint is None for n in numbers)

        def value(n: int | torch.SymInt) -> int:
            if isinstance(n, torch.SymInt) and n.node.hint and not depends_on_data:
                return int(n.node.hint)
            return sizes.typical(self.symbols.size(n))

        return tuple(map(value, example.shape)), tuple(map(value, example.stride()))

    def literal(self, value: Any) -> Any:
        match value:
            case None | bool():
                return value
            case int() | float() | complex() | str():
                # A subclass, such as an enum or a NumPy float, would print as itself.
                plain: Any = next(t for t in (int, float, complex, str) if isinstance(value, t))
                return str.__str__(value) if isinstance(value, str) else plain(value)
            case torch.SymInt():
                return self.symbols.size(value)
            case torch.dtype() if value in _DTYPES:
                return _DTYPES[value]
            case torch.device():
                return Device(self._named(value))
            case torch.layout() | torch.memory_format() | torch.qscheme():
                return TorchName(str(value).removeprefix("torch."))
            case OpOverload():
                return TorchName(f"ops.{value}")
        raise AscirError(f"an argument of type {type(value).__name__} cannot be written as text")

    def _named(self, device: torch.device) -> str | None:
        is_own = device.type == self.device.type and device.index in (None, self.device.index)
        return None if is_own or device.type == self.device.type == "cpu" else str(device)


def _is_plain_tensor(example: Any) -> bool:
    return (
        isinstance(example, torch.Tensor)
        and example.dtype in _DTYPES
        and example.layout is torch.strided
        and not example.is_nested
    )


def describe_value(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return repr(value)


@functools.lru_cache(maxsize=1024)
def model_line(stack_trace: str | None) -> FileLineColLoc | None:
    """Return the innermost frame of the model's own code, or of torch's if there is no other.

    In an installed package, that is a file whose modules call others. The rest of it are helpers.
    """
    frames = [x for x in frames_of(stack_trace) if not x.file.startswith(_GENERATED)]
    own = [x for x in frames if _TORCH_FOLDER not in x.file] or frames
    modules = [x.file for x in own if x.name == "forward"]
    last = next((x for x in reversed(frames) if x.name == "forward"), None)
    # The module that it calls may be one of torch's, as when a model ends in a Linear.
    models = (modules[:-1] if last in own else modules) or modules
    own = [x for x in own if x.file in models or not INSTALLED.search(x.file)] or own
    return source_location(own[-1].file, own[-1].line) if own else None
