"""Runs the checkpoints in a graph of Dynamo's as `torch.utils.checkpoint` does.

Dynamo's own operator for one is meant to be traced. When it is run, it keeps no random state, so
the backward would draw other dropout masks than the forward did.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter
from torch.utils.checkpoint import checkpoint, noop_context_fn

Run = Callable[..., Any]


def is_checkpoint(target: object) -> bool:
    return getattr(target, "__name__", "") == "tag_activation_checkpoint"


def context_of(body: GraphModule) -> Any:
    """Return the checkpoint's `context_fn`, such as a selective policy, or None."""
    return body.meta.get("_checkpoint_context_fn")


def in_eager(graph: GraphModule) -> Run:
    if not any(is_checkpoint(node.target) for node in graph.graph.nodes):
        return graph.forward
    return lambda *inputs: _Eager(graph).run(*inputs)


def checkpointed(
    run: Run, body: GraphModule, options: Mapping[str, Any], written: Collection[int], *inputs: Any
) -> Any:
    """Run the body under a checkpoint. `written` has the places of the inputs that it writes.

    A checkpoint forbids writes to its arguments. Dynamo made operands of the weights and buffers
    too, so those reach the body past it.
    """
    places = [n for n, x in enumerate(inputs) if n not in written and _is_argument(x)]
    places = places or [n for n, x in enumerate(inputs) if getattr(x, "requires_grad", False)][:1]
    others = [None if n in places else x for n, x in enumerate(inputs)]
    return checkpoint(
        functools.partial(_with_arguments, run, others, places),
        *(inputs[n] for n in places),
        **{**options, "use_reentrant": False, "context_fn": context_of(body) or noop_context_fn},
    )


def _is_argument(x: Any) -> bool:
    is_state = isinstance(x, torch.nn.Parameter) or hasattr(x, "_dynamo_static_input_type")
    return isinstance(x, torch.Tensor) and not is_state and not x.is_inference()


def _with_arguments(run: Run, others: Sequence[Any], places: Sequence[int], *arguments: Any) -> Any:
    given = dict(zip(places, arguments, strict=True))
    return run(*(given.get(n, x) for n, x in enumerate(others)))


class _Eager(Interpreter):
    def __init__(self, graph: GraphModule) -> None:
        super().__init__(graph)
        self.extra_traceback = False

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if not is_checkpoint(target):
            return super().call_function(target, args, kwargs)
        body, *inputs = args
        return checkpointed(in_eager(body), body, kwargs, (), *inputs)
