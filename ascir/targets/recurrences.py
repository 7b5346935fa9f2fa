"""What ascir's own operators cost where they run as PyTorch code, as a model's loops do in eager.

The figures were counted in `ascir/runtime/recurrences.py`, and a test holds them to it.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ascir.ir import sizes
from ascir.targets.work import elements

_CHUNK, _F32 = 64, 4


class Calls(NamedTuple):
    launches: int
    moved: int


def _causal_conv(given: Mapping[str, Any]) -> Calls:
    taps = sizes.typical(given["weight"].shape[0])
    return Calls(3 + 2 * taps, (6 + 3 * taps) * elements(given["x"]) * _F32)


def _delta_rule(given: Mapping[str, Any]) -> Calls:
    tokens, depth = (sizes.typical(given["key"].shape[axis]) for axis in (1, 3))
    values = elements(given["value"]) * _F32
    if tokens == 1 or given["decay"].rank == 4:
        return Calls(18 + 8 * tokens, (4 * depth + 20) * values)
    return Calls(18 + 29 * -(-tokens // _CHUNK), 50 * values)


def _selective_scan(given: Mapping[str, Any]) -> Calls:
    tokens, depth = map(sizes.typical, given["b"].shape[1:])
    return Calls(5 + 8 * tokens, 13 * depth * elements(given["x"]) * _F32)


IN_PYTORCH: dict[str, Callable[[Mapping[str, Any]], Calls]] = {
    "torch.ascir.causal_conv": _causal_conv,
    "torch.ascir.delta_rule": _delta_rule,
    "torch.ascir.selective_scan": _selective_scan,
}
