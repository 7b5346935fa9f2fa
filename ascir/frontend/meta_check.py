"""Asks torch whether calls that a person wrote make sense, by running them on meta tensors.

The verifier works without torch, so it knows the shapes of only some operators, and passes take
the other calls on trust, as export makes no wrong ones.
"""

import collections
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ascir.dialects.torch import TorchOp
from ascir.dialects.verify import InvalidIR
from ascir.errors import first_line
from ascir.frontend.examples import evaluate, example_sizes
from ascir.frontend.fx_graph import overload_of, torch_dtype, torch_value
from ascir.frontend.values import describe_value
from ascir.ir import Polynomial, describe_location, functions_of, map_leaves
from ascir.ir.types import BoolType, FloatType, IntType, TensorType, is_tensor
from ascir.torch_internals.operators import DispatchKey
from ascir.torch_internals.pytree import tree_leaves

_META = torch.device("meta")
_NUMBERS = {IntType: int, FloatType: float, BoolType: bool}
_GUESSES = (1, 0, 2)
"""The values to try for a run-time number. A call is at fault if it fails for all of them."""


def check_calls(module: ModuleOp) -> None:
    """Raise InvalidIR at the first call that torch rejects, or gives other results for."""
    for function in functions_of(module):
        values = example_sizes(function)
        for op in function.walk():
            if not (isinstance(op, TorchOp) and op.schema.namespace == "aten" and op.SCHEMA):
                continue
            if fault := _fault_for_every_guess(op, values):
                raise InvalidIR(f"{describe_location(op)}: {op.name}: {fault}")


def check_replacement(operations: Sequence[Operation]) -> str | None:
    """Say what is wrong with the types that a user's pattern declared for these calls."""
    for op in operations:
        if isinstance(op, TorchOp) and _runs_on_meta(op):
            function = op.parent_op()
            while not isinstance(function, FuncOp):
                function = function and function.parent_op()
            if fault := _fault_for_every_guess(op, example_sizes(function)):
                return f"{op.key}: {fault}"
    return None


def _fault_for_every_guess(op: TorchOp, known: Mapping[str, int]) -> str | None:
    faults = (_fault(op, known, guess) for guess in _GUESSES)
    first = next(faults)
    return first if first and all(faults) else None


def _runs_on_meta(op: TorchOp) -> bool:
    """Return whether that is safe. Without a fake implementation, a kernel gets no memory."""
    if op.schema.namespace in ("aten", "npu"):
        return op.schema.namespace == "aten"
    return bool(overload_of(op.schema).has_kernel_for_dispatch_key(DispatchKey.Meta))


def _fault(op: TorchOp, known: Mapping[str, int], guess: int) -> str | None:
    values = collections.defaultdict(lambda: guess, known)

    def example(leaf: Any) -> Any:
        if isinstance(leaf, Polynomial):
            return evaluate(leaf, values)
        if not isinstance(leaf, SSAValue):
            return torch_value(leaf, _META)
        if isinstance(kind := leaf.type, TensorType):
            shape = [evaluate(size, values) for size in kind.shape]
            return torch.empty(shape, dtype=torch_dtype(kind.dtype), device=_META)
        return _NUMBERS[type(kind)](guess) if type(kind) in _NUMBERS else None

    given = op.arguments()
    if not any(map(is_tensor, op.results)):
        return None  # It may print, assert or read data.
    overload = overload_of(op.schema)
    try:
        keywords = {name: map_leaves(example, given[name]) for name in op.properties}
        keywords |= {"device": _META} if "device" in given else {}
        declared = [example(result) for result in op.results]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = tree_leaves(overload(**keywords))
    except NotImplementedError:
        return None
    except Exception as error:
        needs_data = any(word in str(error).lower() for word in ("meta", "fake impl"))
        return None if needs_data else f"torch rejects the call: {first_line(error)}"
    if len(results) != len(declared):
        return f"it has {len(results)} results, not {len(declared)}"
    is_guessed = len(values) > len(known) or not all(map(is_tensor, op.operands))
    for found, wanted, value in zip(results, declared, op.results, strict=True):
        # What an operator saves for its backward varies with the device.
        is_saved = value.index and not value.first_use
        if not is_saved and isinstance(found, torch.Tensor) and isinstance(wanted, torch.Tensor):
            same_shape = found.dim() == wanted.dim() if is_guessed else found.shape == wanted.shape
            if not same_shape or found.dtype != wanted.dtype:
                return f"torch gives {describe_value(found)}, not {describe_value(wanted)}"
    return None
