"""Holds the compiler's analysis of effects against what each operator is seen to do in eager."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from xdsl.ir import Block

from ascir.dialects.registry import operation_class
from ascir.dialects.torch.ops import SCHEMA_ATTRIBUTE
from ascir.frontend.operators import describe
from ascir.ir import effects
from ascir.ir.dtypes import DType
from ascir.ir.literals import LiteralAttr
from ascir.ir.types import TensorType
from ascir.runtime.memory import storage_key

_DTYPES = {getattr(torch, dtype.torch_name, None): dtype for dtype in DType}


def _tensors(tree):
    return [x for x in tree_leaves(tree) if storage_key(x) and x.dtype in _DTYPES]


def _type_of(x):
    return TensorType.of(tuple(x.shape), _DTYPES[x.dtype])


def _operation(overload, args, kwargs, results):
    """The call in the torch dialect, and the tensor behind each of its operands."""
    block, tensors = Block(), {}

    def operand(leaf):
        if _tensors(leaf):
            tensors[value := block.insert_arg(_type_of(leaf), len(block.args))] = leaf
            return value
        return leaf if isinstance(leaf, int | float | str | None) else "opaque"

    name, line = describe(overload)
    names = [argument.name for argument in overload._schema.arguments]
    given = tree_map(operand, dict(zip(names, args, strict=False)) | kwargs)
    attributes = {SCHEMA_ATTRIBUTE: LiteralAttr.of(line)} if line else {}
    types = list(map(_type_of, results))
    return operation_class(name).call(given, types, attributes=attributes), tensors


class Audit(TorchDispatchMode):
    """In inference mode composite operators arrive whole, as export records them."""

    def __init__(self):
        super().__init__()
        self.surprises, self.calls = set(), 0

    def __torch_dispatch__(self, overload, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        before = {id(x): (x.shape, x.stride(), x.clone()) for x in _tensors((args, kwargs))}
        generator = torch.get_rng_state()
        result = overload(*args, **kwargs)
        if not (results := _tensors(result)):
            return result
        op, tensors = _operation(overload, args, kwargs, results)
        self.calls += 1

        def expected(values):
            return {storage_key(tensors[value]) for value in values}

        shared = set(map(storage_key, results)) & expected(tensors)
        written = {storage_key(x) for x in tensors.values() if _has_changed(x, *before[id(x)])}
        seen = {
            "returns an operand's storage": shared - expected(effects.aliased_operands(op)),
            "writes": written - expected(effects.written_operands(op)),
            "draws": effects.is_pure(op) and not generator.equal(torch.get_rng_state()),
        }
        self.surprises |= {f"{overload} {what}" for what, happened in seen.items() if happened}
        return result


def _has_changed(x, shape, strides, values):
    if (x.shape, x.stride()) != (shape, strides):
        return True
    as_bytes = (z.resolve_conj().resolve_neg().flatten().contiguous() for z in (x, values))
    return not torch.equal(*(z.clone().view(torch.uint8) for z in as_bytes))
