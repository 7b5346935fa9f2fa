"""Dynamo, AOTAutograd and Inductor. Importing this takes seconds. Read against torch 2.13."""

from contextlib import AbstractContextManager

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
