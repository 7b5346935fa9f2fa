"""Lets an elementwise call write its result over an operand that is no longer needed."""

from collections.abc import Iterator

from ascir.analysis.liveness import Liveness
from ascir.dialects import host
from ascir.dialects.torch import Fact, TorchOp, facts_of, find_schema
from ascir.dialects.torch.ops import overload_class
from ascir.ir import CallOp, SSAValue, is_tensor, sizes, tensor_type
from ascir.lower.host.stages import HostPass, Stages
from ascir.rewrite import Edit, Replace, call_like
from ascir.targets.catalog import Target

_MIN_BYTES = 64 << 10


class ReuseBuffers(HostPass):
    """Run a unary elementwise call in place, on a large temporary that dies there."""

    name = "reuse-buffers"

    def edits_of(self, stages: Stages, target: Target) -> Iterator[Edit]:
        for region in (region for op in stages.forward.walk() for region in op.regions):
            calls = (op for op in region.block.ops if isinstance(op, TorchOp))
            candidates = list(filter(_could_overwrite, calls))
            liveness = Liveness(region.block.ops if candidates else ())
            for op in candidates:
                (x,) = op.operands
                if liveness.last_use[x] == liveness.places[op] and _is_private_to(x, op):
                    yield Replace(op, call_like(op, overload_class(f"{op.name}_")))


def _could_overwrite(op: TorchOp) -> bool:
    if "pointwise" not in op.schema.tags or op.schema.overload:
        return False
    if len(op.results) != 1 or op.operand_types != op.result_types or not is_tensor(op.results[0]):
        return False
    kind, in_place = tensor_type(op.results[0]), find_schema(f"{op.schema.name}_")
    is_large = sizes.typical(sizes.product(kind.shape)) * kind.dtype.size >= _MIN_BYTES
    return is_large and in_place is not None and [*in_place.defaults] == [*op.schema.defaults]


def _is_private_to(value: SSAValue, user: CallOp) -> bool:
    """Return whether the value is a new tensor of this call, of which nothing else has a view."""
    maker = value.owner
    if not isinstance(maker, CallOp) or maker.parent is not user.parent:
        return False
    is_fresh = isinstance(maker, host.EmptyOp | host.ApplyOp) or Fact.FRESH in facts_of(maker.key)
    others = (use.operation for use in value.uses if use.operation is not user)
    return is_fresh and all(isinstance(other, host.LaunchOp) for other in others)
