"""Traces a graph of Dynamo's that needs gradients, and notes what eager's autograd does with it."""

import re
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.fx import GraphModule, Node

from ascir.dialects.torch import Fact, facts_of
from ascir.errors import AscirError, first_line
from ascir.frontend import subclasses
from ascir.frontend.example_inputs import ExampleInputs, hint
from ascir.frontend.traced import Traced
from ascir.frontend.tracing import Interpreter, trace
from ascir.runtime.memory import storage_key
from ascir.torch_internals import pytree
from ascir.torch_internals.autograd import set_grad_enabled
from ascir.torch_internals.operators import OpOverload
from ascir.torch_internals.symbolic_shapes import guard_float
from ascir.torch_internals.tracing import get_proxy_mode
from ascir.training.paths import ancestors

_AUTOGRAD_CALLS = (
    *("backward", "grad", "retain_grad", "requires_grad_", "detach_"),
    *("register_hook", "register_post_accumulate_grad_hook"),
)
_OPERATOR_BACKWARD = re.compile("^GeneratedBackwardFor|AutogradOpBackward$")


class NotCompiled(AscirError):
    """The reason why a graph that needs gradients is left to eager PyTorch."""


def reason_of(error: Exception) -> str:
    if isinstance(error, AscirError):
        return str(error)
    return f"compiling it raised {type(error).__name__}: {first_line(error)}"


@dataclass(frozen=True)
class Recording:
    traced: Traced
    examples: ExampleInputs
    results: Sequence[Any]
    """The fake results, with eager's autograd graph behind them."""
    leaves_gradients_on: bool
    trained: frozenset[int]
    """The places of the inputs that require a gradient."""
    kept: frozenset[int]
    """The inputs that outlive the step in any case: parameters, and leaves with a gradient."""
    differentiable: frozenset[int]
    """The results that have a gradient."""
    saved_inputs: frozenset[int]
    saved_results: frozenset[int]
    """The inputs and results whose storage eager saves, so that the caller cannot write them."""
    saved_bytes: int
    """The bytes that eager saves besides the inputs."""


def storage_bytes(tensors: Iterable[torch.Tensor]) -> dict[int | None, int]:
    return {key: hint(x.untyped_storage().nbytes()) for x in tensors if (key := storage_key(x))}


def record(graph: GraphModule, examples: ExampleInputs, floats: dict[str, float]) -> Recording:
    inputs = examples.given
    if subclasses.holds_wrappers(inputs) or not all(map(subclasses.plain_parts, inputs)):
        raise NotCompiled("a parameter is a tensor subclass")
    for node in graph.graph.nodes:
        name = getattr(node.target, "__name__", node.target)
        if node.op.startswith("call") and name in _AUTOGRAD_CALLS:
            raise NotCompiled(f"the graph calls {name}")
    recorder = _Recorder(graph, floats)
    traced, leaves_gradients_on = trace(graph, examples, False, recorder)
    for node in traced.graph_module.graph.nodes:
        is_call = isinstance(node.target, OpOverload)
        if is_call and Fact.CHANGES_METADATA in facts_of(str(node.target)):
            raise NotCompiled(f"{node.target} changes the shape or the storage of a tensor")

    def places(values: Sequence[Any], keys: Iterable[int | None]) -> frozenset[int]:
        return frozenset(n for n, x in enumerate(values) if storage_key(x) in keys)

    given, saved = set(map(storage_key, examples.fakes)), recorder.saved
    return Recording(
        traced,
        examples,
        recorder.results,
        leaves_gradients_on,
        recorder.trained,
        frozenset(n for n, x in enumerate(inputs) if _outlives_the_step(x)),
        _requiring_gradients(recorder.results),
        places(examples.fakes, saved),
        places(recorder.results, saved),
        sum(size for key, size in saved.items() if key not in given),
    )


def _outlives_the_step(x: Any) -> bool:
    is_leaf = isinstance(x, torch.Tensor) and x.requires_grad and x.is_leaf
    return is_leaf or isinstance(x, torch.nn.Parameter)


def _requiring_gradients(values: Sequence[Any]) -> frozenset[int]:
    return frozenset(n for n, x in enumerate(values) if getattr(x, "requires_grad", False))


class _Packed:
    """A packed tensor lives as long as the node of autograd's graph that saved it."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.sizes = storage_bytes([tensor])
        self.storage = self.sizes and tensor.untyped_storage()  # So that no other gets its key.


class _Recorder(Interpreter):
    """The recorder spells `no_grad` as `detach`, which is all that the IR knows of autograd."""

    def __init__(self, graph: GraphModule, floats: dict[str, float]) -> None:
        super().__init__(graph)
        self._floats = floats

    def run(self, *inputs: Any, **_: Any) -> Any:
        self.trained = _requiring_gradients(inputs)
        self._detached: dict[int, tuple[torch.Tensor, torch.Tensor, int]] = {}
        before = [(x, x.requires_grad, x._version, x.grad_fn) for x in _tensors(inputs)]
        alive: weakref.WeakSet[_Packed] = weakref.WeakSet()

        def pack(tensor: torch.Tensor) -> _Packed:
            alive.add(packed := _Packed(tensor))
            return packed

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda packed: packed):
            self.results = super().run(*inputs)
        self.saved = {key: size for packed in alive for key, size in packed.sizes.items()}
        if any(
            x.requires_grad and (x._version != version or not did) for x, did, version, _ in before
        ):
            raise NotCompiled("the graph writes to an input that has or gains a gradient")
        for function in ancestors(_tensors(self.results), (known for *_, known in before)):
            # A custom operator's backward is such a function too, but the operator stays a node.
            name = type(function).__name__
            if isinstance(function, BackwardCFunction) and not _OPERATOR_BACKWARD.search(name):
                raise NotCompiled(f"{name} is hidden in a call that Dynamo does not open")
        return self.results

    def fetch_args_kwargs_from_env(self, n: Node) -> Any:
        given = super().fetch_args_kwargs_from_env(n)
        if torch.is_grad_enabled() or n.op == "output":
            return given
        return pytree.tree_map_only(torch.Tensor, self._detach, given)

    def _detach(self, x: torch.Tensor) -> torch.Tensor:
        if not x.requires_grad:
            return x
        detached = x.detach()
        self._detached[id(detached)] = detached, x, x._version
        return detached

    def run_node(self, n: Node) -> Any:
        self._detached.clear()
        result = super().run_node(n)
        if any(x._version != version for _, x, version in self._detached.values()):
            raise NotCompiled("a tensor that has a gradient is written under no_grad")
        if isinstance(result, torch.SymFloat) and self._is_steady(result):
            return guard_float(result)
        # A call such as `x.contiguous()` may give `x` itself, which keeps its gradient.
        return self._detached.get(id(result), (None, result))[1]

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        # Eager gives the operand itself. Tracing would copy it, and count the copy as saved.
        if target is torch.nn.functional.dropout:
            given = dict(zip(("input", "p", "training"), args, strict=False)) | kwargs
            rate = given.get("p", 0.5)
            if given.get("training") is False or (type(rate) in (int, float) and rate == 0):
                return given["input"]
        return super().call_function(target, args, kwargs)

    def _is_steady(self, number: torch.SymFloat) -> bool:
        """Return whether the float has had one value so far, and so may become a constant.

        `dynamic=True` makes an input of each `eps`, where fusions need a constant.
        """
        node = number.node
        sources = node.shape_env.var_to_sources.get(node.expr)
        if node.hint is None or not sources:
            return False
        return bool(self._floats.setdefault(repr(sources[0]), node.hint) == node.hint)

    def check(self, node: Node, result: Any) -> None:
        mode: Any = get_proxy_mode()
        graph = mode.tracer.graph
        switches = graph.find_nodes(op="call_function", target=set_grad_enabled)
        if switches and node.target is not set_grad_enabled:
            raise NotCompiled(f"{node.name} switches gradients off inside")
        for switch in switches:
            graph.erase_node(switch)


def _tensors(values: Iterable[Any]) -> list[torch.Tensor]:
    return [x for x in values if isinstance(x, torch.Tensor) and not x.is_inference()]
