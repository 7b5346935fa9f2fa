"""The vendor's operators for `npu.grouped_matmul` and `npu.matmul_all_reduce`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ascir.dialects.npu.int4 import PER_WORD
from ascir.dialects.npu.matmul import GroupedMatmulOp, MatmulAllReduceOp
from ascir.dialects.npu.quantized import as_matrix
from ascir.dialects.torch import VendorOperator, build
from ascir.ir import DType, TensorType, Term, layouts, require, sizes
from ascir.targets.ascend.conditions import below, no_rows, packed, require_dtype, within
from ascir.targets.inventory import Query, vendor
from ascir.targets.timing import Speeds
from ascir.targets.work import GROUPING_LOSS, elements, idle_bytes, linear_time

_MAX_GROUPS = 128
_MAX_INNERMOST = 65535
_MAX_SIZE = 2**31 - 1


def _columns(weight: Term) -> sizes.Size:
    return weight.shape[-1] * (PER_WORD if weight.dtype is DType.i32 else 1)


def _grouped_time(given: Mapping[str, Any], speeds: Speeds) -> float:
    def alone(x: Term, weight: Term) -> float:
        size = sum(y.dtype.size * elements(y) for y in (x, weight))
        reading = speeds.memory_time(size - idle_bytes(x, weight))
        return max(reading, linear_time(x, _columns(weight), speeds))

    return GROUPING_LOSS * sum(map(alone, given["x"], given["weight"]))


def _grouped(x: Sequence[Term], weight: Sequence[Term], bias: Any, **given: Any) -> Sequence[Term]:
    if given["group_type"] == 0:
        require(len(x) == 1 and given["split_item"] in (2, 3), "the experts' rows are not joined")
        return no_rows(x[0], _columns(weight[0]), given["output_dtype"] or x[0].dtype)
    is_plain = given.pop("group_type") == -1 and not any(given.values())
    require(is_plain, "the groups are not separate, unquantised matrices")
    biases = tuple(build.cast(part, x[0].dtype) for part in bias or ())
    return GroupedMatmulOp.plan(x, weight, biases).results


GROUPED_MATMUL = VendorOperator(
    "npu::npu_grouped_matmul(Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None, "
    "Tensor[]? scale=None, Tensor[]? offset=None, Tensor[]? antiquant_scale=None, "
    "Tensor[]? antiquant_offset=None, Tensor[]? per_token_scale=None, Tensor? group_list=None, "
    "Tensor[]? activation_input=None, Tensor[]? activation_quant_scale=None, "
    "Tensor[]? activation_quant_offset=None, int? split_item=0, int? group_type=None, "
    "int? group_list_type=0, int? act_type=0, int[]? tuning_config=None, int? output_dtype=None, "
    "int? x_dtype=None, int? weight_dtype=None, int? scale_dtype=None, "
    "int? per_token_scale_dtype=None) -> Tensor[]",
    profile_types="GroupedMatmul",
    means=_grouped,
    means_options=(
        *("group_type", "group_list", "group_list_type", "split_item"),
        *("antiquant_scale", "antiquant_offset", "scale", "per_token_scale", "output_dtype"),
    ),
    nz_weight="weight",
    compute_time=_grouped_time,
    unread_bytes=lambda given: sum(map(idle_bytes, given["x"], given["weight"])),
)
MM_ALL_REDUCE_BASE = VendorOperator(
    'npu::npu_mm_all_reduce_base(Tensor x1, Tensor x2, str hcom, *, str reduce_op="sum", '
    "Tensor? bias=None, Tensor? antiquant_scale=None, Tensor? antiquant_offset=None, "
    "Tensor? x3=None, Tensor? dequant_scale=None, Tensor? pertoken_scale=None, "
    "Tensor? comm_quant_scale_1=None, Tensor? comm_quant_scale_2=None, "
    "int antiquant_group_size=0, int comm_turn=0, int[]? group_sizes=None, int? y_dtype=None, "
    "int? x1_dtype=None, int? x2_dtype=None, int? dequant_scale_dtype=None, "
    "int? pertoken_scale_dtype=None, int comm_quant_mode=0, str? comm_mode=None) -> Tensor",
    profile_types="MatmulAllReduce",
    means=lambda x1, x2, hcom, bias, x3: (
        MatmulAllReduceOp.plan(x1, x2, bias, x3, group_name=hcom).results
    ),
    nz_weight="x2",
    compute_time=lambda given, speeds: linear_time(given["x1"], given["x2"].shape[1], speeds),
)


def vendor_bias(bias: Term, x: Term) -> Term:
    """Plan a bias as the grouped matmul takes it, which beside bf16 is in f32."""
    return packed(build.cast(bias, DType.f32 if x.dtype is DType.bf16 else x.dtype), False)


@vendor("npu.grouped_matmul", "A2", "A3", "950", summary="multi-tensor grouped matmul")
def npu_grouped_matmul(
    query: Query, inputs: Sequence[Term], weights: Sequence[Term], biases: Sequence[Term]
) -> Sequence[Term]:
    # The vendor's pages disagree on fp32 with several tensors.
    require_dtype(query, inputs[0], DType.f16, DType.bf16)
    require(len(inputs) <= _MAX_GROUPS, f"there are more than {_MAX_GROUPS} groups")
    transposed, guards = layouts.is_transposed(weights[0]), []
    widest = None if transposed else _MAX_INNERMOST
    for x, weight in zip(inputs, weights, strict=True):
        require(not layouts.is_transposed(x), "an input is a transposed view")
        require(layouts.is_transposed(weight) == transposed, "only some weights are transposed")
        guards += within(query, x.shape[0], None, "the number of rows")
        guards += within(query, x.shape[1], _MAX_INNERMOST, "the inner size")
        guards += within(query, weight.shape[1], widest, "the output width")
    return build.torch_npu(
        GROUPED_MATMUL,
        tuple(map(build.contiguous, inputs)),
        tuple(packed(weight, transposed) for weight in weights),
        bias=tuple(vendor_bias(bias, inputs[0]) for bias in biases) or None,
        group_type=-1,
        gives=query.results,
        guards=guards,
    ).results


@vendor("npu.matmul_all_reduce", "A2", summary="fused matmul and all-reduce")
def npu_mm_all_reduce_base(
    query: Query, x: Term, weight: Term, bias: Term | None, addend: Term | None, group_name: str
) -> Term:
    """Plan the fused call, and refuse only on what all ranks share: the result's shape and dtype.

    A rank that fuses cannot talk to one that does not, so it adapts to each shard's own operands.
    """
    require_dtype(query, x, DType.f16, DType.bf16)
    (*leading, inner), columns = x.shape, weight.shape[1]
    guards = within(query, sizes.product(leading), _MAX_SIZE, "the number of rows")
    guards += within(query, columns, _MAX_SIZE, "the output width")
    guards += below(query, 1, leading[-1], "it is meant for prefill, not for a single token")
    if inner == 0:  # An empty shard must still take part.
        x, weight = build.full((*leading, 1), 0, x.dtype), build.full((1, columns), 0, x.dtype)
    else:
        require(query.bounds.at_most(1, inner), "the inner size may be 0 on some ranks only")
    x = build.contiguous(x if x.rank <= 3 else as_matrix(x))
    shape = (*x.shape[:-1], columns)
    call = build.torch_npu(
        MM_ALL_REDUCE_BASE,
        *(x, packed(weight, layouts.is_transposed(weight)), ""),
        bias=bias and packed(bias, False),
        x3=addend and build.contiguous(build.reshape(addend, shape)),
        gives=[TensorType.of(shape, x.dtype)],
        guards=guards,
        process_group=group_name,
    )
    return build.reshape(call.result, query.result.shape)
