"""Names the layer in which a model's own code fails, while it is checked or exported."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path

import torch

from ascir.errors import AscirError, first_line
from ascir.torch_internals.tracing import GuardOnDataDependentSymNode


@contextlib.contextmanager
def naming_the_layer() -> Iterator[None]:
    try:
        yield
    except AscirError:
        raise
    except Exception as error:
        if (layer := _innermost_layer(error)) is None:
            raise
        if isinstance(error, GuardOnDataDependentSymNode):
            raise AscirError(f"{layer} branches or loops on a tensor's values") from error
        if str(error).startswith("_apply(): Couldn't swap"):
            raise AscirError(f"{layer} converts its own weights while it runs") from error
        raise AscirError(f"{layer} fails as ascir calls it: {first_line(error)}") from error


def _innermost_layer(error: Exception) -> str | None:
    """Describe the last frame in a module of the model, and not in one of torch's or ascir's."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        module, package = frame.f_locals.get("self"), frame.f_globals.get("__name__", "")
        if isinstance(module, torch.nn.Module) and package.split(".")[0] not in ("torch", "ascir"):
            return f"{type(module).__name__} at {Path(frame.f_code.co_filename).name}:{line}"
    return None
