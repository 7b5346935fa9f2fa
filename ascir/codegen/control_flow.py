"""What the emitted code tells the runtime about assertions and loops."""

import os
from collections.abc import Callable
from typing import Any

from ascir.codegen.python_values import python_tuple
from ascir.dialects.host import holds_memory
from ascir.dialects.torch.ops import SCALAR_FUNCTIONS, HigherOrderOp, ScalarOp
from ascir.ir import CallOp, Device, TensorType, describe_location, is_tensor, sizes, tensor_type


def assertion_arguments(op: CallOp, text: Callable[[Any], str]) -> list[str]:
    """Return the condition, the message at its source line, and the numbers that were compared."""
    condition, message = op.arguments()["self"], op.literal("assert_msg")
    arguments = [condition, f"{os.path.basename(describe_location(op))}: {message}"]
    if isinstance(test := getattr(condition, "owner", None), ScalarOp):
        function, operands = test.literal("function"), test.arguments()["operands"]
        if not any(map(holds_memory, test.operands)):  # Those may be released by now.
            arguments += [SCALAR_FUNCTIONS[function], *operands]
    return list(map(text, arguments))


def when_empty(
    op: HigherOrderOp, knows: Callable[[str], bool], text: Callable[[Any], str]
) -> str | None:
    """Return the code of the stacked results of a `map` or `scan` that may have no rows."""
    match op.name.rpartition(".")[2], op.arguments()["arguments"]:
        case "map_impl", (_, (rows, *_), _):
            stacked = op.results[:]
        case "scan", (_, tuple(carried), (rows, *_), _):
            stacked = op.results[len(carried) :]
        case _:
            return None
    count = sum(tensor_type(rows).shape[:1]) if is_tensor(rows) else 1
    if isinstance(count, int) and count > 0:
        return None
    results = []
    for kind in (result.type for result in stacked):
        if not isinstance(kind, TensorType) or not all(map(knows, sizes.symbols_of(*kind.shape))):
            return None
        shape = python_tuple(list(map(text, kind.shape)))
        place = f"dtype={text(kind.dtype)}, device={text(Device(kind.device))}"
        results.append(f"torch.empty({shape}, {place})")
    return f"[{', '.join(results)}]"
