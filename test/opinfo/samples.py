"""PyTorch's OpInfo samples, each as a function of a flat list of tensors."""

import copy
import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from harness import Backend
from torch.testing._internal import common_methods_invocations as database
from torch.testing._internal.common_utils import noncontiguous_like
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

# Export does not record a seed that an operator sets for itself, so the caller seeds instead.
database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


def _name(op):
    return ".".join(filter(None, (op.name, op.variant_test_name)))


OPERATORS = {_name(op): op for op in database.op_db if op.supported_dtypes("cpu")}


@dataclass(frozen=True, eq=False)
class Sample:
    label: str
    function: Callable
    """From a list of tensors to a list of results."""
    calls: tuple[list[torch.Tensor], ...]
    """The tensors of each call. The first are also those of the export."""


def copied(tensors):
    if all(x.layout is torch.strided for x in tensors):
        return Backend("cpu").place(tensors)
    return [x.clone() for x in tensors]


def with_gaps(x):
    return noncontiguous_like(x) if x.layout is torch.strided else x


def sample_of(op, *args, **kwargs):
    """It is called on the tensors as they are, and then on others with gaps between elements."""
    leaves, structure = tree_flatten((args, kwargs))

    def function(tensors):
        remaining = iter(tensors)
        given = [next(remaining) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        args, kwargs = tree_unflatten(given, structure)
        return tree_leaves(op(*args, **kwargs))

    tensors = copied([leaf for leaf in leaves if torch.is_tensor(leaf)])
    shown = tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}", (*args, kwargs))
    label = repr(shown).replace("'", "").replace("torch.", "").replace(", {})", ")")
    return Sample(_name(op) + label, function, (tensors, list(map(with_gaps, tensors))))


def in_place(op):
    """The operator's form that writes to its first operand, applied to a copy of that."""
    writer = copy.copy(op)
    writer.op = lambda x, *args, **kwargs: op.inplace_variant(x.clone(), *args, **kwargs)
    return writer


def dtypes_of(op):
    return sorted(op.supported_dtypes("cpu"), key=str)


def usual_dtype(op):
    usual = (torch.float32, torch.complex64, torch.int64, *dtypes_of(op))
    return next(dtype for dtype in usual if dtype in op.supported_dtypes("cpu"))


def pick(items, most, seed):
    """A seeded choice, in the items' own order."""
    items = list(items)
    if most is None or len(items) <= most:
        return items
    return [items[n] for n in sorted(random.Random(str(seed)).sample(range(len(items)), most))]


def samples_of(op, dtype, most=None, seed=0):
    # `op.sample_inputs` gives the same, after a slow walk of the stack and with one fixed seed.
    inputs = pick(op.sample_inputs_func(op, "cpu", dtype, False), most, (_name(op), dtype, seed))
    return [sample_of(op, given.input, *given.args, **given.kwargs) for given in inputs]
