"""Finds a model's recurrences over tokens, and puts ascir's own operators in their place.

A model writes one as a Python function that loops over its prompt, so an export holds for one
length only. Such a function is known by its parameters and by its results, never by its name.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.activations import ACT2FN
from transformers.cache_utils import Cache, LinearAttentionLayer

from ascir.pretrained.comparing import quietly
from ascir.runtime import recurrences
from ascir.torch_internals.pytree import tree_leaves

Function = Callable[..., Any]
Arguments = Mapping[str, Any]
_BATCH, _TOKENS = 2, 70
"""The length of a trial, which crosses the border of a usual chunk."""


def _causal_conv(
    conv1d: Any,
    hidden_states: Tensor,
    cache: Cache | None,
    layer_idx: int,
    activation: str | None = None,
    state_idx: int = 0,
) -> Tensor:
    before = None if cache is None else cache.get_conv_state(layer_idx, state_idx)
    weight, is_silu = conv1d.weight[:, 0].T, activation in ("silu", "swish")
    state = None if before is None else before.mT
    y, window = recurrences.causal_conv(state, hidden_states.mT, weight, conv1d.bias, is_silu)
    if cache is not None:
        cache.update_conv_state(window.mT, layer_idx, state_idx)
    activated: Tensor = y if is_silu or activation is None else ACT2FN[activation](y)
    return activated.mT


def _delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    chunk_size: int | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
) -> tuple[Tensor, Tensor | None]:
    scale, eps = query.shape[-1] ** -0.5, 1e-6 if use_qk_l2norm_in_kernel else None
    y, state = recurrences.delta_rule(initial_state, query, key, value, g, beta, scale, eps)
    return y.to(query.dtype), state if output_final_state else None


def _time_step(dt: Tensor, bias: Tensor | None, has_softplus: bool) -> Tensor:
    dt = dt if bias is None else dt + bias.to(dt.dtype)
    return F.softplus(dt) if has_softplus else dt


def _selective_scan(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
    use_mambapy: bool = False,
    use_associative_scan: bool = False,
) -> Any:
    x, step = hidden_states.mT, _time_step(dt.mT, delta_bias, delta_softplus)
    y, state = recurrences.selective_scan(None, x, step, A, B.mT, C.mT)
    y = y if D is None else y + x * D
    y = y if z is None else y * F.silu(z.mT)
    return (y.mT, state) if return_last_state else y.mT


def _state_space_dual(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, torch.inf),
    return_final_states: bool = False,
) -> Any:
    """Mamba-2's scan is the delta rule without its correction, over a transposed state."""
    x, step = hidden_states.float(), _time_step(dt, dt_bias, dt_softplus).clamp(*dt_limit).float()
    before = None if initial_states is None else initial_states.mT
    y, state = recurrences.delta_rule(before, C, B, x * step[..., None], A * step, None, 1.0, None)
    y = y if D is None else y + D[..., None] * x
    return (y, state.mT) if return_final_states else y


def _normal(**shapes: tuple[int, ...]) -> dict[str, Tensor]:
    return {name: torch.randn(shape) for name, shape in shapes.items()}


def _causal_conv_trials() -> Iterator[Arguments]:
    conv1d = torch.nn.Conv1d(6, 6, 4, groups=6)
    cache = Cache(layers=[LinearAttentionLayer()])
    for tokens in (_TOKENS, 1, 1):
        given = {"conv1d": conv1d, "cache": cache, "layer_idx": 0, "activation": "silu"}
        yield given | _normal(hidden_states=(_BATCH, 6, tokens))


def _delta_rule_trials(repeats: int, decays: tuple[int, ...]) -> Iterator[Arguments]:
    keys, heads = (_BATCH, _TOKENS, 2, 8), (_BATCH, _TOKENS, 2 * repeats)
    given = _normal(query=keys, key=keys, value=(*heads, 6), initial_state=(_BATCH, heads[2], 8, 6))
    gates = {"g": -torch.rand(*heads, *decays) / 8, "beta": torch.rand(heads)}
    # Only a short vector shows the epsilon of its normalisation.
    for length, is_normalised in ((1, True), (1e-3, True), (0.25, False)):
        scaled = {name: given[name] * length for name in ("query", "key")}
        options = {"output_final_state": True, "use_qk_l2norm_in_kernel": is_normalised}
        yield given | gates | scaled | options


def _selective_scan_trials() -> Iterator[Arguments]:
    rows, states = (_BATCH, 6, _TOKENS), (_BATCH, 4, _TOKENS)
    given = _normal(
        hidden_states=rows, dt=rows, z=rows, B=states, C=states, D=(6,), delta_bias=(6,)
    )
    yield given | {"A": -torch.rand(6, 4), "delta_softplus": True, "return_last_state": True}


def _state_space_dual_trials() -> Iterator[Arguments]:
    heads, groups = (_BATCH, _TOKENS, 4), (_BATCH, _TOKENS, 2, 8)
    given = _normal(hidden_states=(*heads, 6), dt=heads, B=groups, C=groups, D=(4,), dt_bias=(4,))
    given |= _normal(initial_states=(_BATCH, 4, 6, 8))
    options = {"chunk_size": 16, "dt_softplus": True, "return_final_states": True}
    yield given | options | {"A": -torch.rand(4), "dt_limit": (0.1, 2.0)}


@dataclass(frozen=True)
class _Recurrence:
    substitute: Function
    trials: Callable[[], Iterator[Arguments]]

    def is_computed_by(self, function: Function) -> bool:
        theirs = _named_parameters(function)
        if not self._given <= theirs <= _named_parameters(self.substitute):
            return False
        try:
            pairs = list(zip(*map(self._results, (function, self.substitute)), strict=True))
            return all(a.shape == b.shape and (a - b).norm() <= 1e-4 * b.norm() for a, b in pairs)
        except (RuntimeError, ValueError):  # It takes other shapes, or has other results.
            return False

    @functools.cached_property
    def _given(self) -> set[str]:
        return set(self._results(lambda **given: list(given)))

    def _results(self, function: Function) -> list[Any]:
        with torch.no_grad(), torch.random.fork_rng(devices=()):
            torch.manual_seed(0)
            return tree_leaves([function(**given) for given in self.trials()])


_RECURRENCES = (
    _Recurrence(_causal_conv, _causal_conv_trials),
    _Recurrence(_delta_rule, functools.partial(_delta_rule_trials, 2, ())),
    _Recurrence(_delta_rule, functools.partial(_delta_rule_trials, 1, ())),
    _Recurrence(_delta_rule, functools.partial(_delta_rule_trials, 1, (8,))),
    _Recurrence(_selective_scan, _selective_scan_trials),
    _Recurrence(_state_space_dual, _state_space_dual_trials),
)


def _named_parameters(function: Function) -> set[str]:
    found = inspect.signature(function).parameters.values()
    return {x.name for x in found if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)}


def _in_place_of(function: Function, substitute: Function) -> Function:
    """Return the substitute with the function's own order of parameters, and its defaults."""
    signature, names = inspect.signature(function), _named_parameters(function)

    def call(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        return substitute(**{name: given.arguments[name] for name in names})

    return call


@functools.cache
def _substitutes_in(module: ModuleType) -> dict[str, Function]:
    # Where the `kernels` package is installed, transformers wraps such a function in a module.
    plain = {k: x.forward if isinstance(x, torch.nn.Module) else x for k, x in vars(module).items()}
    functions = {
        name: x for name, x in plain.items() if inspect.isroutine(x) and hasattr(x, "__code__")
    }
    return {
        name: _in_place_of(function, found.substitute)
        for name, function in functions.items()
        if (found := next((x for x in _RECURRENCES if x.is_computed_by(function)), None))
    }


class Recurrences:
    """The recurrences in the source files of a model."""

    def __init__(self, model: torch.nn.Module) -> None:
        modules = {sys.modules.get(type(part).__module__) for part in model.modules()}
        with quietly():
            self._substitutes = {x: found for x in modules if x and (found := _substitutes_in(x))}

    @contextlib.contextmanager
    def substituted(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for module, functions in self._substitutes.items():
                stack.enter_context(mock.patch.dict(vars(module), functions))
            yield
