"""Dynamo, AOTAutograd and Inductor. Importing this takes seconds. Read against torch 2.13."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from torch._dynamo import maybe_mark_dynamic
from torch._dynamo import run as run_without_compiling
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import TorchDynamoException
from torch._dynamo.symbolic_convert import tls as translator_state
from torch._functorch._aot_autograd.utils import make_boxed_func


def current_compiler() -> object | None:
    """Return the backend as `torch.compile` wrapped it, or None if Dynamo is tracing no frame."""
    translator = getattr(translator_state, "current_tx", None)
    return translator and translator.output.compiler_fn


def fresh_inductor_cache() -> AbstractContextManager[None]:
    from torch._inductor.utils import fresh_cache

    return fresh_cache()


def keep_all_but_global_state(guards: Sequence[Any]) -> list[bool]:
    """Filter out the guard of the default dtype, autocast, the number of threads and the like."""
    return [guard.guard_type != "GLOBAL_STATE" for guard in guards]


def with_own_cache(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that shares its graphs with no other. Dynamo keeps them with the code."""

    def forward(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    forward.__code__ = forward.__code__.replace()
    return forward
