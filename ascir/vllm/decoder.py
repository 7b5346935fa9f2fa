"""Compiles a decoder for every number of tokens in its first call, and never after it."""

import functools
import inspect
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule

from ascir.compiler.graph_compiler import GraphCompiler
from ascir.errors import AscirError, first_line
from ascir.torch_internals import dynamo
from ascir.torch_internals.dispatch import is_any_autocast_enabled
from ascir.torch_internals.symbolic_shapes import guards_as_function
from ascir.vllm.lookups import share_lookups
from ascir.vllm.operators import read_operators
from ascir.vllm.pieces import compile_pieces

POSITIONS = ("positions", "position_ids")
"""The names under which vLLM's models and transformers' take the position of each token."""
_MOST_GRAPHS = 8


class _Compiled(Exception):
    """This ends a call that is made only to compile, before attention could write to the cache."""


@dataclass(frozen=True)
class _Step:
    """The arguments of one call."""

    args: Sequence[Any]
    kwargs: dict[str, Any]
    tokens: int

    def with_tokens(self, count: int) -> "_Step":
        """Return the step as vLLM would make it for fewer tokens, with that size dynamic."""

        def cut(value: Any) -> Any:
            if isinstance(tensors := getattr(value, "tensors", None), dict):  # Between stages.
                return type(value)({name: cut(x) for name, x in tensors.items()})
            if not isinstance(value, torch.Tensor) or self.tokens not in value.shape:
                return value
            part = value.narrow(axis := value.shape.index(self.tokens), 0, count)
            if value.is_contiguous():  # Dynamo guards even the strides of axes of size 1.
                part = value.view(-1)[: part.numel()].view(part.shape)
            if count > 1:
                dynamo.maybe_mark_dynamic(part, axis)
            return part

        return _Step([*map(cut, self.args)], {k: cut(x) for k, x in self.kwargs.items()}, count)


class CompiledDecoder:
    """A `forward` whose first call has the most tokens, as vLLM's warm-up does.

    Dynamo's guards stay. A later call that breaks them runs in eager, with a warning.
    """

    def __init__(
        self,
        forward: Callable[..., Any],
        name: str,
        compiler: GraphCompiler,
        tell: Callable[[str], None],
    ) -> None:
        self.__wrapped__ = forward  # vLLM reads the signature.
        self._name, self._compiler, self._tell = name, compiler, tell
        self._run: Callable[..., Any] | None = None
        self._modes = _modes()
        self._accepts: list[Callable[[int], bool]] = []
        """For each graph, whether it takes a number of tokens."""
        self._tokens = self._programs = self._compiled_calls = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._run is None:
            self._run = self._compile(_Step(args, kwargs, self._count_tokens(args, kwargs)))
            self._modes = _modes()
        run = self._run if _modes() == self._modes else self.__wrapped__
        before, result = self._compiled_calls, run(*args, **kwargs)
        if self._compiled_calls == before:
            self._warn_of_eager()
        return result

    def _warn_of_eager(self) -> None:
        self._compiler.warn(
            f"a step of {self._name} differs from vLLM's warm-up in more than its number of "
            "tokens, so ascir leaves such steps to eager PyTorch, unoptimised"
        )

    def _count_tokens(self, args: Sequence[Any], kwargs: dict[str, Any]) -> int:
        given = kwargs | inspect.signature(self.__wrapped__).bind(*args, **kwargs).arguments
        for name in POSITIONS:
            if isinstance(positions := given.get(name), torch.Tensor):
                return positions.shape[-1]
        raise self._refusal("it is not given the positions of its tokens")

    def _compile(self, step: _Step) -> Callable[..., Any]:
        """Trace the whole decoder for each range of tokens.

        torch 2.13's nested compile regions would trace a repeated layer once, but give every layer
        of vLLM's own models the weights of the first.
        """
        start = time.monotonic()
        forward = dynamo.with_own_cache(self.__wrapped__)
        # Dynamo never frees a backend, so a strong reference would keep the weights for good.
        weak_self: Any = weakref.proxy(self)
        compiling = torch.compile(
            forward,
            backend=functools.partial(CompiledDecoder._backend, weak_self),
            fullgraph=True,
            dynamic=False,
            options={"guard_filter_fn": dynamo.keep_all_but_global_state},
        )
        self._accepts.clear()
        for self._tokens in range(step.tokens, 0, -1):
            if not any(accepts(self._tokens) for accepts in self._accepts):
                self._trace(compiling, step.with_tokens(self._tokens))
        self._tell(
            f"ascir compiled {self._name} for 1 to {step.tokens} tokens, "
            f"as {self._programs} programs, in {time.monotonic() - start:.1f} s"
        )
        run: Callable[..., Any] = dynamo.run_without_compiling(forward)
        return run

    def _trace(self, compiling: Callable[..., Any], step: _Step) -> None:
        if len(self._accepts) == _MOST_GRAPHS:
            raise self._refusal(f"its numbers of tokens need more than {_MOST_GRAPHS} graphs")
        try:
            compiling(*step.args, **step.kwargs)
        except _Compiled:
            return
        except dynamo.TorchDynamoException as error:
            cause = getattr(error, "inner_exception", error)
            raise self._refusal(first_line(cause)) from error
        raise self._refusal("torch.compile is switched off")

    def _backend(self, graph: GraphModule, inputs: Sequence[Any], **_: Any) -> Callable[..., Any]:
        read_operators(graph.graph)
        share_lookups(graph.graph)
        # The call that is being compiled will itself run the first graph.
        self._programs += compile_pieces(graph, inputs, self._compiler, bool(self._accepts))
        sizes = [x for x in inputs if isinstance(x, torch.SymInt)]
        self._accepts.append(_token_test(sizes, self._tokens))

        def run(*given: Any) -> Any:
            if self._run is None:
                raise _Compiled
            self._compiled_calls += 1
            return graph.forward(*given)

        return run

    def _refusal(self, reason: str) -> AscirError:
        return AscirError(
            f"ascir cannot compile {self._name}: {reason}; serve it without --load-format ascir"
        )


def _modes() -> object:
    """Return what matters of torch's global state.

    Dynamo's guard of it is dropped, since vLLM changes the number of threads after its warm-up.
    """
    return torch.is_grad_enabled(), torch.get_default_dtype(), is_any_autocast_enabled()


def _token_test(sizes: Sequence[torch.SymInt], traced: int) -> Callable[[int], bool]:
    """Return whether a number of tokens meets what tracing assumed of a graph's sizes."""
    if not sizes:
        return traced.__eq__
    holds, hints = guards_as_function(sizes), [size.node.hint for size in sizes]
    return lambda tokens: holds([tokens if hint == traced else hint for hint in hints])
