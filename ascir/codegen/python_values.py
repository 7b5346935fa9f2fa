"""Literals as Python source."""

import keyword
import math
from collections.abc import Callable, Sequence
from typing import Any

from ascir.ir import Device, DType, TorchName


def python_tuple(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def python_string(text: str) -> str:
    quoted = ascii(text)
    return quoted if '"' in text or "'" in text else f'"{quoted[1:-1]}"'


def python_value(value: Any, other: Callable[[Any], str]) -> str:
    """Return the code of a literal. `other` spells its sizes, SSA values and regions."""
    match value:
        case None | bool() | int():
            return repr(value)
        case float():
            return repr(value) if math.isfinite(value) else f'float("{value}")'
        case complex():
            return f"complex({python_value(value.real, other)}, {python_value(value.imag, other)})"
        case str():
            return python_string(value)
        case tuple():
            return f"[{', '.join(python_value(item, other) for item in value)}]"
        case DType():
            return f"torch.{value.torch_name}"
        case Device(name):
            return "device" if name is None else f"torch.device({python_string(name)})"
        case TorchName(path):
            return attribute_path("torch", path.split("."))
    return other(value)


def attribute_path(root: str, names: Sequence[str]) -> str:
    """Return `root.a.b`, also where a name is a keyword, as in `random_.from`."""
    for name in names:
        root = f'getattr({root}, "{name}")' if keyword.iskeyword(name) else f"{root}.{name}"
    return root
