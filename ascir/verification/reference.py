"""Runs the exported graph itself: as eager does, or in wider dtypes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Interpreter, Node

from ascir.frontend.autocast import Autocast
from ascir.frontend.operators import bound_arguments, live_schema
from ascir.runtime.control_flow import higher_order
from ascir.torch_internals.operators import OpOverload
from ascir.torch_internals.pytree import tree_leaves, tree_map, tree_map_only
from ascir.verification.state import CPU, State, wider


def run_graph(program: ExportedProgram, state: State, run: Callable[..., Any]) -> list[Any]:
    """Return the model's flat outputs. A functional graph's mutations are written to the state."""
    inputs = iter(state.inputs)
    arguments = {}
    for spec in program.graph_signature.input_specs:
        if spec.kind is InputKind.TOKEN:
            arguments[spec.arg.name] = torch.empty(0)
        else:
            given = next(inputs) if spec.target is None else state.weights[spec.target]
            arguments[spec.arg.name] = given
    results = run(*arguments.values())
    specs = list(zip(program.graph_signature.output_specs, results, strict=True))
    for output, value in specs:
        if output.kind is OutputKind.USER_INPUT_MUTATION:
            arguments[str(output.target)].copy_(value)
        elif output.kind.name.endswith("_MUTATION"):
            state.weights[str(output.target)].copy_(value)
    return [value for output, value in specs if output.kind is OutputKind.USER_OUTPUT]


class Eager(Interpreter):
    """An interpreter that runs control flow as Python, so that a trace sees what is inside."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        value = super().get_attr(target, args, kwargs)
        return Eager(value).run if isinstance(value, GraphModule) else value

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if getattr(target, "__name__", "") in ("cond", "while_loop"):
            target = higher_order(target.__name__)
        return target(*args, **kwargs)


def under_autocast_of(module: GraphModule, run: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `run` in the autocast mode of the graph's export, if it had one."""
    mode = Autocast.around(module)
    return run if mode is None else torch.autocast(mode.device, mode.dtype)(run)


def eager_call(module: GraphModule) -> Callable[..., Any]:
    return under_autocast_of(module, Eager(module).run)


def wide_call(module: GraphModule, narrow: set[str]) -> Callable[..., Any]:
    return Wide(module, narrow, Autocast.around(module)).run


class Wide(Eager):
    """An interpreter on the CPU, which has fp64, with each tensor and dtype one step wider."""

    def __init__(
        self, module: GraphModule, narrow: set[str], autocast: Autocast | None = None
    ) -> None:
        super().__init__(module)
        self._narrow = narrow
        """The operators that have run at the program's own precision."""
        self._autocast = autocast

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        value = self.fetch_attr(target)
        if isinstance(value, GraphModule):
            return Wide(value, self._narrow, self._autocast).run
        return value

    def run_node(self, n: Node) -> Any:
        if n.op != "call_function":
            return super().run_node(n)
        if self._autocast and (explicit := self._autocast.explicit(n)):
            return Wide(explicit, self._narrow).run(*(self.env[x] for x in n.all_input_nodes))
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        if getattr(n.target, "__name__", "") == "wrap_with_autocast":
            return self._autocast_region(n, args)
        if not isinstance(n.target, OpOverload):
            return self.call_function(n.target, args, kwargs)
        if n.target is torch.ops.aten._assert_tensor_metadata.default:
            return None
        # A cast of bits means something else in another dtype.
        if n.target is not torch.ops.aten.view.dtype:
            rng_state = torch.get_rng_state() if _may_use_rng(n.target) else None
            try:
                result = self._widened(n, n.target, args, kwargs)
                if rng_state is None or rng_state.equal(torch.get_rng_state()):
                    return result
            except (RuntimeError, TypeError, ValueError, AssertionError):
                pass  # It has no wider kernel. Any other fault comes back below.
            if rng_state is not None:  # One seed gives other numbers in another dtype.
                torch.set_rng_state(rng_state)
        return self._as_exported(n, n.target)

    def _autocast_region(self, node: Node, args: Sequence[Any]) -> Any:
        body, autocast = node.args[4], Autocast.entered(args, self._autocast)
        assert isinstance(body, Node)
        return Wide(self.fetch_attr(str(body.target)), self._narrow, autocast).run(*args[5:])

    def _widened(self, node: Node, operator: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = tree_map_only(torch.dtype, wider, (args, kwargs))
        args, kwargs = tree_map_only(torch.device, lambda _: CPU, (args, kwargs))
        result, example = operator(*args, **kwargs), node.meta.get("val")
        if isinstance(result, Tensor) and isinstance(example, Tensor):
            return result.to(wider(example.dtype))  # The default dtype is no literal.
        return result

    def _as_exported(self, node: Node, operator: Any) -> Any:
        self._narrow.add(str(operator))

        def like(value: Any, example: Any) -> Any:
            return value.to(example.device, example.dtype) if isinstance(value, Tensor) else value

        def widen(value: Any) -> Any:
            return value.to(CPU, wider(value.dtype)) if isinstance(value, Tensor) else value

        given = {x: like(self.env[x], x.meta.get("val")) for x in node.all_input_nodes}
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), given.__getitem__)
        result = operator(*args, **kwargs)
        for name in live_schema(operator).written:
            for x in filter(None, tree_leaves(bound_arguments(node)[name])):
                self.env[x].copy_(given[x])
                result = self.env[x] if result is given[x] else result
        originals = {id(self.env[x]) for x in given}
        return tree_map(lambda value: value if id(value) in originals else widen(value), result)


def _may_use_rng(operator: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags or operator.namespace != "aten"
