"""Traces an FX graph to ATen, as export would.

It traces in the shape environment of the example inputs. Under Dynamo, whatever it assumes of the
sizes therefore becomes one of Dynamo's guards. Otherwise the program checks that itself.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.export.graph_signature import (
    ConstantArgument,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.fx import GraphModule, Node

from ascir.errors import AscirError, first_line
from ascir.frontend import subclasses
from ascir.frontend.autocast import Autocast
from ascir.frontend.example_inputs import ExampleInputs, on_meta, size_guards
from ascir.frontend.traced import Traced
from ascir.runtime.calling import Signature
from ascir.runtime.memory import storage_key
from ascir.torch_internals import pytree
from ascir.torch_internals.autograd import is_forward_ad_active, set_grad_enabled
from ascir.torch_internals.dispatch import DisableTorchFunction, FakeTensor, is_any_autocast_enabled
from ascir.torch_internals.operators import HigherOrderOperator
from ascir.torch_internals.symbolic_shapes import (
    PropagateUnbackedSymInts,
    guard_or_false,
)
from ascir.torch_internals.tracing import (
    enable_python_dispatcher,
    enter_autocast,
    exit_autocast,
    get_proxy_mode,
    make_fx,
    use_tracing_context,
)

_AUTOCAST = "ascir_autocast"
_AUTOCAST_SWITCHES = (enter_autocast, exit_autocast)
_FIXED_BY_TRACING: Any = float | str | torch.dtype | torch.device | None


class NeedsGradients(AscirError):
    def __init__(self) -> None:
        super().__init__("the graph needs gradients: use torch.compile, or else torch.no_grad()")


class NotPlain(AscirError):
    """The graph uses what only AOTAutograd can spell out, such as vmap or a subclass as result."""


def trace(
    graph: GraphModule, inputs: ExampleInputs, freeze: bool, runner: "Interpreter | None" = None
) -> tuple[Traced, bool]:
    """Return the program and the grad mode that it leaves. `freeze` makes weights of parameters."""
    _check_plain(graph, inputs)
    originals = graph.graph.find_nodes(op="placeholder")
    parts = [
        (original, value, part)
        for original, value, example in zip(originals, inputs.given, inputs.fakes, strict=True)
        for part in subclasses.plain_parts(example)
    ]
    interpreter = runner or Interpreter(graph)
    tracer = make_fx(lambda *_: interpreter.run(*inputs.fakes), pre_dispatch=True)
    with (
        contextlib.nullcontext() if inputs.is_guarded else use_tracing_context(None),
        torch.set_grad_enabled(torch.is_grad_enabled()),
        inputs.mode,
        enable_python_dispatcher(),
    ):
        try:
            module: GraphModule = tracer(*(part for *_, part in parts))
        except (KeyError, AssertionError, RuntimeError) as error:
            # Several higher-order operators, such as checkpointing, cannot be traced this early.
            raise NotPlain(f"tracing it failed with {first_line(error)}") from error
        leaves_gradients_on = torch.is_grad_enabled()
    _make_modes_explicit(module, None)
    _equate_key_and_value_lengths(module)
    _drop_unused_meta_tensors(module)

    named = [(_short_name(original.name), example) for original, _, example in parts]
    weights = {n: x for n, (_, value, x) in enumerate(parts) if freeze and _is_frozen(value)}
    traced = as_traced(module, named, weights, inputs.mode.shape_env.var_to_range)
    if not inputs.is_guarded:
        guards = size_guards([given.example for given in traced.user_inputs], inputs.mode)
        traced = replace(traced, guards=tuple(guards))
    return traced, leaves_gradients_on


def as_traced(
    module: GraphModule,
    inputs: Sequence[tuple[str, Any]],
    weights: Mapping[int, Any],
    ranges: Mapping[Any, Any],
) -> Traced:
    """Describe a graph from `make_fx` with flat inputs and results.

    `inputs` has a name and an example for each placeholder, and `weights` the values of some.
    """
    nodes = module.graph.find_nodes(op="placeholder")
    for node, (name, example) in zip(nodes, inputs, strict=True):
        node.name = module.graph._graph_namespace.create_name(name, None)
        node.meta.setdefault("val", example)
    held = {nodes[place].name: x for place, x in weights.items()} | dict(_lift_constants(module))

    def spec_of(node: Node) -> InputSpec:
        if node.name in held:
            return InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), node.name)
        if isinstance(value := node.meta["val"], _FIXED_BY_TRACING):
            return InputSpec(InputKind.USER_INPUT, ConstantArgument(node.name, value), None)
        return InputSpec(InputKind.USER_INPUT, TensorArgument(node.name), None)

    specs = list(map(spec_of, module.graph.find_nodes(op="placeholder")))
    outputs = [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(""), None)] * len(
        results_of(module)
    )
    names = tuple(node.name for node in nodes if node.name not in held)
    return Traced(
        module, specs, outputs, flat_signature(names, len(outputs)), held, frozenset(), ranges
    )


def flat_signature(names: tuple[str, ...], results: int) -> Signature:
    leaf, output = pytree.tree_structure(0), pytree.tree_structure((0,) * results)
    return Signature(names, (leaf,) * len(names), output, knows_modes=True)


def _is_frozen(value: Any) -> bool:
    """Buffers are not frozen: a model may write them in one graph and read them in another."""
    return isinstance(value, torch.nn.Parameter) and not isinstance(value, FakeTensor)


def results_of(module: GraphModule) -> list[Any]:
    """Return the example of each result."""
    (output,) = module.graph.find_nodes(op="output")
    results: Any = output.args[0]
    return [result.meta.get("val") if isinstance(result, Node) else result for result in results]


def keep_reshaped_results_dense(module: GraphModule) -> None:
    """Say where a reshaped result is contiguous, so that a kernel can write it so.

    Passes merge reshapes, and may turn one that copies into a view. The result would then be
    copied after the program, to lie as eager's does.
    """
    graph, output = module.graph, module.graph.output_node()
    ends = (*graph.find_nodes(op="placeholder"), *pytree.tree_leaves(output.args))
    keys = [storage_key(x.meta.get("val")) for x in ends if isinstance(x, Node)]
    for node in output.all_input_nodes:
        example: Any = node.meta.get("val")
        is_reshaped = getattr(node.target, "is_view", False) and isinstance(example, torch.Tensor)
        if (
            is_reshaped
            and keys.count(storage_key(example)) == 1
            and on_meta(example).is_contiguous()
        ):
            with graph.inserting_before(output):
                dense = graph.call_function(torch.ops.aten.contiguous.default, (node,))
            dense.meta.update(node.meta)
            output.replace_input_with(node, dense)


def _check_plain(graph: GraphModule, inputs: ExampleInputs) -> None:
    if is_forward_ad_active():
        raise NeedsGradients
    plain = (torch.Tensor, torch.nn.Parameter, FakeTensor)
    for value in inputs.given:
        if isinstance(value, list | tuple | dict):
            raise NotPlain(f"an input is a {type(value).__name__}")
        is_plain = type(value) in plain or subclasses.is_wrapped_parameter(value)
        is_plain |= inputs.is_guarded and subclasses.is_plain_parameter(value)
        if isinstance(value, torch.Tensor) and not is_plain:
            raise NotPlain(f"an input is a {type(value).__name__}")
    if subclasses.holds_wrappers(_examples_of(graph.graph.output_node().all_input_nodes)):
        raise NotPlain("a result is a tensor subclass")
    held = itertools.chain(graph.named_parameters(), graph.named_buffers())
    if any(not name.startswith("_tensor_constant") for name, _ in held):
        raise NotPlain("the graph holds tensors of its own")
    for node in graph.graph.nodes:
        if "functorch" in (getattr(node.target, "__module__", None) or ""):
            raise NotPlain("the graph uses torch.func")


def _examples_of(nodes: Sequence[Node]) -> list[Any]:
    return [node.meta.get("example_value") for node in nodes]


class Interpreter(PropagateUnbackedSymInts):
    """An interpreter that notes the source line and the autocast mode of each ATen node."""

    def __init__(self, graph: GraphModule) -> None:
        super().__init__(graph)
        self.extra_traceback = False
        self._open_autocasts: list[Any] = []

    def run(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return tuple(super().run(*args, **kwargs))
        finally:
            with DisableTorchFunction():
                for autocast in reversed(self._open_autocasts):
                    exit_autocast(autocast)

    def run_node(self, n: Node) -> Any:
        if n.target in _AUTOCAST_SWITCHES:
            return self._switch_autocast(n)
        mode: Any = get_proxy_mode()
        nodes = mode.tracer.graph.nodes
        last = next(iter(reversed(nodes)), None)
        is_wrapped = subclasses.holds_wrappers(_examples_of([n, *n.all_input_nodes]))
        with subclasses.tracing_inside_wrappers() if is_wrapped else contextlib.nullcontext():
            result = super().run_node(n)
        if n.op.startswith("call"):
            self.check(n, result)
        for node in itertools.takewhile(lambda node: node is not last, reversed(nodes)):
            node.meta["stack_trace"] = n.meta.get("stack_trace")
            node.meta[_AUTOCAST] = _autocast_for(node)
        return result

    def check(self, node: Node, result: Any) -> None:
        # What returns nothing, such as `x[i] = y`, has written to an operand.
        touched = self.fetch_args_kwargs_from_env(node) if result is None else result
        needs = (getattr(leaf, "requires_grad", False) for leaf in pytree.tree_leaves(touched))
        if torch.is_grad_enabled() and any(needs):
            raise NeedsGradients

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if getattr(target, "__name__", "") == "_get_data_attr":  # The tracer would not see it.
            return args[0].detach()
        return super().call_function(target, args, kwargs)

    def _switch_autocast(self, node: Node) -> Any:
        with DisableTorchFunction():  # So that the tracer records no node.
            result = super().run_node(node)
        if node.target is enter_autocast:
            self._open_autocasts.append(result)
        else:
            self._open_autocasts.pop()
        return result


def _autocast_for(node: Node) -> Autocast | None:
    if not is_any_autocast_enabled():
        return None
    examples = pytree.tree_leaves([operand.meta.get("val") for operand in node.all_input_nodes])
    for device in sorted({x.device.type for x in examples if isinstance(x, torch.Tensor)}):
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            return Autocast(device, torch.get_autocast_dtype(device))
    return None


def _make_modes_explicit(module: GraphModule, outer: Autocast | None) -> None:
    """Write out autocast's casts, and drop the grad mode, which by now changes nothing."""
    graph = module.graph
    for node in list(graph.nodes):
        autocast = node.meta.get(_AUTOCAST, outer)
        if node.target is set_grad_enabled:
            graph.erase_node(node)
        elif isinstance(node.target, HigherOrderOperator):
            for operand in node.all_input_nodes:
                region = getattr(module, str(operand.target)) if operand.op == "get_attr" else None
                if isinstance(region, GraphModule):
                    _make_modes_explicit(region, autocast)
        elif autocast and (explicit := autocast.explicit(node)):
            parameters = explicit.graph.find_nodes(op="placeholder")
            operands = dict(zip(parameters, node.all_input_nodes, strict=True))
            with graph.inserting_before(node):
                result: Any = graph.graph_copy(explicit.graph, operands)
            if isinstance(result, Node):
                node.replace_all_uses_with(result)
            for user in list(node.users):
                index: Any = user.args[1]
                user.replace_all_uses_with(result[index])
                graph.erase_node(user)
            graph.erase_node(node)


def _equate_key_and_value_lengths(module: GraphModule) -> None:
    """Guard that the two halves of a KV cache, which get a symbol each, are equally long."""
    attention = torch.ops.aten.scaled_dot_product_attention.default
    for node in module.graph.find_nodes(op="call_function", target=attention):
        key, value = (operand.meta["val"] for operand in node.args[1:3])
        for left, right in zip(key.shape[:-1], value.shape[:-1], strict=False):
            guard_or_false(left == right)


def _drop_unused_meta_tensors(module: GraphModule) -> None:
    """Drop the tensors that a model makes to work out strides. They say nothing of its device."""
    for node in reversed(module.graph.nodes):
        is_meta = getattr(node.meta.get("val"), "is_meta", False)
        if node.op == "call_function" and is_meta and not node.users:
            module.graph.erase_node(node)


def _short_name(mangled: str) -> str:
    """Shorten `l_self_modules_fc_parameters_weight_` to `fc_weight`."""
    name = re.sub(r"^[lg]_(self_|args_0_(?=modules))?", "_", mangled)
    return re.sub(r"_(modules|parameters|buffers)(?=_)", "", name).strip("_") or mangled


def _lift_constants(module: GraphModule) -> Iterator[tuple[str, torch.Tensor]]:
    """Make each tensor such as `torch.tensor([1, 2])` an argument."""
    graph = module.graph
    first = next(node for node in graph.nodes if node.op != "placeholder")
    anchor = first.prev
    for node in graph.find_nodes(op="get_attr"):
        constant = getattr(module, str(node.target))
        if isinstance(constant, FakeTensor):
            raise NotPlain("tracing lost track of where a tensor came from")
        if isinstance(constant, torch.Tensor):
            with graph.inserting_after(anchor):
                anchor = graph.placeholder(node.name)
            anchor.meta["val"] = node.meta.get("val", constant)
            node.replace_all_uses_with(anchor)
            graph.erase_node(node)
            yield anchor.name, constant
