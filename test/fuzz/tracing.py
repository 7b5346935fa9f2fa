"""Programs as ATen graphs: through `torch.export`, or recorded from one eager call.

Recording gives the same operations as export for static sizes, at a small part of the cost.
"""

import operator
import warnings

import torch
from programs import EXAMPLE_SIZE, split
from torch.export.graph_signature import (
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ascir.frontend.traced import Traced
from ascir.runtime.calling import Signature


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.graph = torch.fx.Graph()
        self.nodes, self.alive = {}, []

    def define(self, node, value):
        # As it is now, since `t_` may change it.
        node.meta["val"] = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, value)
        if isinstance(value, torch.Tensor):
            self.nodes[id(value)] = node
            self.alive.append(value)
        else:
            for index, part in enumerate(value):
                self.define(self.graph.call_function(operator.getitem, (node, index)), part)

    def operand(self, value):
        if isinstance(value, list | tuple):
            return [self.operand(part) for part in value]
        return self.nodes[id(value)] if isinstance(value, torch.Tensor) else value

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        named = {name: self.operand(value) for name, value in kwargs.items()}
        node = self.graph.call_function(function, tuple(self.operand(args)), named)
        self.define(node, result := function(*args, **kwargs))
        return result


def record(program):
    recorder, specs = _Recorder(), []
    with torch.inference_mode():  # Without autograd, composite operators arrive whole.
        inputs = program.inputs()
        for name, value in inputs.items():
            recorder.define(recorder.graph.placeholder(name), value)
            kind, target = (InputKind.USER_INPUT, None)
            if name[0] == "w":
                kind, target = InputKind.PARAMETER, name
            specs.append(InputSpec(kind, TensorArgument(name), target))
        with recorder:
            results = program.forward(inputs)
    recorder.graph.output(recorder.operand(results))
    arguments, weights = split(program.inputs())
    leaf = pytree.tree_structure(0)
    return Traced(
        torch.fx.GraphModule({}, recorder.graph),
        specs,
        [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(""), None)] * len(results),
        Signature(tuple(arguments), (leaf,) * len(arguments), pytree.tree_structure(results)),
        weights,
        frozenset(weights),
        {},
    )


class _Model(torch.nn.Module):
    def __init__(self, program):
        super().__init__()
        self.run = program.forward
        arguments, weights = split(program.inputs())
        self.names = list(arguments)
        for name, weight in weights.items():
            self.register_buffer(name, weight)

    def forward(self, *args):
        weights = {name: getattr(self, name) for name in self._buffers}
        return self.run(dict(zip(self.names, args, strict=True)) | weights)


def export(program):
    """None if export itself refuses, as when the program holds for one value of `n` only."""
    arguments, dynamic = tuple(split(program.inputs())[0].values()), None
    if program.tracer == "symbolic":
        n = torch.export.Dim("n", max=12 if " - n" in program.source else None)
        larger = split(program.inputs(EXAMPLE_SIZE + 1))[0].values()
        sizes = (zip(x.shape, y.shape, strict=True) for x, y in zip(arguments, larger, strict=True))
        dynamic = (tuple([n if a != b else None for a, b in pairs] for pairs in sizes),)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            exported = torch.export.export(_Model(program), arguments, dynamic_shapes=dynamic)
            return exported.run_decompositions() if program.tracer == "decomposed" else exported
    except Exception:  # No code of ascir's runs here. The caller counts these.
        return None
