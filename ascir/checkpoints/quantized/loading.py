"""Builds transformers' model of a quantised checkpoint, with its large weights deferred.

The library loads the floats, and is given zeros for each quantised weight. Those layers are then
replaced.
"""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ascir.checkpoints import files, models
from ascir.checkpoints.deferred import LARGE, Deferred, Pieces, lazy_zeros
from ascir.checkpoints.quantized.layers import (
    OF_INPUT,
    QuantizedLinear,
    add_bias,
    install,
)
from ascir.checkpoints.quantized.layout import has_a_matmul
from ascir.checkpoints.quantized.meaning import Format
from ascir.checkpoints.quantized.projections import Projection, find_projections
from ascir.checkpoints.quantized.stored import FLOATS, Shards
from ascir.checkpoints.sources import Source
from ascir.errors import AscirError
from ascir.report import in_bytes
from ascir.utils.status import step


def load_quantized(
    source: Source, form: Format, kind: str | None, is_needed: Callable[[str], bool]
) -> tuple[Any, dict[str, Pieces]]:
    """Return the model, as `load_model` does, and what is left to read into it."""
    shards, skeleton = _shards(source, form), models.skeleton(source, kind)
    source = replace(source, dtype=(dtype := source.dtype or _own_dtype(skeleton, shards)))
    layers, rename = form.layers(shards), models.renaming(skeleton)
    projections, unplaced = find_projections(skeleton, rename, form, shards, layers)
    quantized = {name for parts in layers.values() for name in parts.values()}
    floats = {name: rename(name) for name in shards if name not in quantized}
    _check_floats(skeleton, form, shards, floats)
    biases = _gained_biases(skeleton, shards, floats)
    # The library says whether a layer that the model lacks, such as a draft layer, may be left out.
    state, deferred = {f"{name}.weight": torch.empty(0) for name in unplaced}, dict[str, Pieces]()
    wanted = skeleton.state_dict()
    for name, (own, converter) in floats.items():
        stored, shape = shards.type_of(name)
        if stored in FLOATS and math.prod(shape) >= LARGE and converter is None:
            state[name] = lazy_zeros(shape, dtype)
            if own in wanted:
                deferred[own] = functools.partial(shards.pieces, name)
        elif own not in biases:
            state[name] = shards[name]
    kept, widened = [], []
    for number, projection in enumerate(projections, 1):
        step(f"reading the scales of weight {number} of {len(projections)}")
        if _must_be_widened(projection, source):
            widened.append(projection)
            state[projection.parameter] = lazy_zeros(projection.shape, dtype)
            deferred[projection.parameter] = functools.partial(projection.widened, dtype)
            biases |= {f"{projection.name}.bias": x for x in _bias_of_widened(projection)}
        else:
            state[projection.parameter] = torch.zeros((), dtype=dtype).expand(projection.shape)
            kept.append((projection, *projection.tensors(dtype)))
        if projection.has_bias:
            state[f"{projection.name}.bias"] = torch.zeros(projection.stored[0][0].shape[0])
    _check_widening(source, shards, widened, dtype)
    model = models.load_model(source, kind, is_needed, state=state)
    _untie_unequal(model, deferred)
    for name, bias in biases.items():
        _give_bias(model.get_submodule(name.removesuffix(".bias")), bias)
    known: dict[object, Tensor] = {}
    for projection, tensors, pieces in kept:
        _tie_among_siblings(projection.name, tensors, known)
        layer = QuantizedLinear(projection.first().activations, tensors, dtype, projection.name)
        install(model, projection.name, layer)
        deferred |= {f"{projection.name}.{name}": read for name, read in pieces.items()}
    return model, deferred


def _shards(source: Source, form: Format) -> Shards:
    if (first := next(filter(None, map(source.file, form.weights)), None)) is None:
        raise AscirError(f"{source} has neither {form.weights[0]} nor {form.weights[1]}")
    paths = files.shards_of(first)
    for number, path in enumerate(paths, 1):
        step(f"finding file {number} of {len(paths)}")
        source.file(path.name)
    return Shards(paths)


def _own_dtype(skeleton: Any, shards: Shards) -> torch.dtype:
    types = (shards.type_of(name) for name in shards)
    largest = max(types, key=lambda x: (x[0] in FLOATS, math.prod(x[1])), default=FLOATS)
    dtype: torch.dtype = skeleton.config.dtype or largest[0]
    return dtype


def _module(model: Any, name: str) -> Any:
    with contextlib.suppress(AttributeError):
        return model.get_submodule(name)
    return None


def _check_floats(
    skeleton: Any, form: Format, shards: Shards, floats: Mapping[str, tuple[str, object]]
) -> None:
    """Refuse a tensor that the library would cast to floats, or that has another shape."""
    wanted = skeleton.state_dict()
    for name, (own, converter) in floats.items():
        (dtype, shape), at = shards.type_of(name), f"{shards.path_of(name)}: '{name}'"
        if own not in wanted:
            continue
        if wanted[own].is_floating_point() and (dtype.itemsize == 1 or not dtype.is_floating_point):
            raise AscirError(f"{at} is {str(dtype).removeprefix('torch.')}, but has no scale")
        if converter is None and shape != wanted[own].shape:
            raise AscirError(f"{at} is {list(shape)}, and the model's {list(wanted[own].shape)}")
        is_linear = type(_module(skeleton, own.removesuffix(".weight"))) is nn.Linear
        if is_linear and name.endswith(".weight"):
            form.check_float((name.removesuffix(".weight"), own.removesuffix(".weight")))


def _gained_biases(
    skeleton: Any, shards: Shards, floats: Mapping[str, tuple[str, object]]
) -> dict[str, Tensor]:
    """Return the biases that smoothing gave to norms, and to the linear layers after them."""
    found = {}
    for name, (own, _) in floats.items():
        owner = _module(skeleton, own.removesuffix(".bias"))
        is_norm = type(owner).__name__.endswith("RMSNorm") and not hasattr(owner, "bias")
        if is_norm or (type(owner) is nn.Linear and owner.bias is None):
            if shards.type_of(name)[1] != owner.weight.shape[:1]:
                raise AscirError(f"{shards.path_of(name)}: '{name}' does not fit its layer")
            found[own] = shards[name]
    return found


def _give_bias(module: Any, bias: Tensor) -> None:
    if not hasattr(module, "bias"):
        module.register_forward_hook(add_bias)
    module.bias = nn.Parameter(bias.to(module.weight.dtype), requires_grad=False)


def _must_be_widened(projection: Projection, source: Source) -> bool:
    if not (first := projection.first()).is_float:
        return False
    is_native = source.takes_fp8 and not projection.is_of_experts
    return source.widens or not (
        is_native and has_a_matmul(first, projection.stored[0][0].shape[1])
    )


def _bias_of_widened(projection: Projection) -> list[Tensor]:
    biases = [x.bias for parts in projection.checked() for x in parts if x.bias is not None]
    if biases and projection.is_of_experts:
        raise AscirError(f"the experts of {projection.name} have biases, and the model's have none")
    return biases


def _check_widening(
    source: Source, shards: Shards, widened: list[Projection], dtype: torch.dtype
) -> None:
    if not widened:
        return
    whole = shards.bytes_of(shards)
    narrow = sum(layer.nbytes for x in widened for layers in x.stored for layer in layers)
    wide = whole - narrow + dtype.itemsize * sum(math.prod(x.shape) for x in widened)
    cost = (
        f"{str(dtype).removeprefix('torch.')}, so the weights take {in_bytes(wide)} "
        f"in place of {in_bytes(whole)}"
    )
    if not source.widens:
        raise AscirError(
            f"the target has no matmul for the FP8 or MX weights of {source}, such as "
            f"'{widened[0].name}'. --widen stores them in {cost}"
        )
    warnings.warn(f"FP8 and MX weights are stored in {cost}", stacklevel=1)


def _untie_unequal(model: Any, deferred: Deferred) -> None:
    """The library ties two stored weights only if they are equal, and it has seen zeros."""
    first: dict[int, str] = {}
    for name, weight in list(model.named_parameters(remove_duplicate=False)):
        twin = first.setdefault(id(weight), name) if name in deferred else name
        if twin != name and not all(map(torch.equal, deferred[twin](), deferred[name]())):
            owner, _, attribute = name.rpartition(".")
            own = nn.Parameter(lazy_zeros(weight.shape, weight.dtype), requires_grad=False)
            setattr(model.get_submodule(owner), attribute, own)


def _tie_among_siblings(name: str, tensors: dict[str, Tensor], known: dict[object, Tensor]) -> None:
    """Tie the equal tensors that neighbours apply to their input, so that they can be merged."""
    for part in tensors.keys() & OF_INPUT:
        x = tensors[part]
        key = name.rpartition(".")[0], part, x.shape, x.dtype, x.view(torch.uint8).numpy().tobytes()
        tensors[part] = known.setdefault(key, x)
