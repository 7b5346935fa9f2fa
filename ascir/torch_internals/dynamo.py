"""Dynamo, AOTAutograd and Inductor. Importing this takes seconds. Read against torch 2.13."""

from contextlib import AbstractContextManager

from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import TorchDynamoException
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._functorch._aot_autograd.utils import make_boxed_func


def fresh_inductor_cache() -> AbstractContextManager[None]:
    from torch._inductor.utils import fresh_cache

    return fresh_cache()
