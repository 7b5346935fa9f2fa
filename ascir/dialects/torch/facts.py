"""One table holds what ascir knows of ATen's operators beyond their schemas.

A row names operators, with `*` for any text. A row for `operator.overload` adds to the operator's.
"""

import enum
import functools
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple


class Fact(enum.Flag):
    NONE = 0
    ALIASES = enum.auto()
    """It can return an operand or a view of one, though its schema does not say so."""
    FRESH = enum.auto()  # Its result is sure to be a new tensor.
    VIEW_OR_COPY = enum.auto()  # Its operand's strides decide which it returns.
    RESHAPES = enum.auto()  # It gives the same elements in the same order.
    SPLITS = enum.auto()  # It gives slices along one axis, which have their source's strides.
    SELECTS = enum.auto()  # Each element of its result is one of its first argument.
    KEEPS_LAYOUT = enum.auto()
    ELEMENTWISE = enum.auto()
    """It has no `pointwise` tag, or ignores promotion: the result has its first operand's dtype."""
    PREDICATE = enum.auto()
    TAKES_NUMBERS = enum.auto()
    """A number may stand for its first tensor, as in a pointwise operator."""
    LIKE = enum.auto()  # It makes a tensor with its operand's strides.
    ALLOCATES = enum.auto()  # It launches nothing.
    BLANK = enum.auto()  # Models make one to fill it by slices.
    CHECKS = enum.auto()  # It runs for its effect, whatever it returns.
    SYNCHRONIZES = enum.auto()
    """It waits for the device, to check a result or to read an argument, though no type says so."""
    ITEM = enum.auto()
    READS_LAYOUT = enum.auto()  # It reads no element.
    READS_STRIDES = enum.auto()
    READS_OFFSET = enum.auto()
    """It sees past its operand's elements, so a copy of that would not do."""
    _CHANGES_METADATA = enum.auto()
    CHANGES_METADATA = _CHANGES_METADATA | READS_STRIDES | READS_OFFSET
    """It changes its operand itself, and no view of it: the shape, the strides or the storage."""
    AUTOCAST_NARROWS = enum.auto()
    # These bindings take the schema's arguments and cost about half the host time of `torch.ops`.
    IN_TORCH = enum.auto()
    IN_FUNCTIONAL = enum.auto()
    METHOD = enum.auto()


class Row(NamedTuple):
    operators: str
    facts: Fact = Fact.NONE
    profile_types: str | None = None
    """The types that the Ascend profiler may list for a call, casts and layout copies aside."""


F = Fact
_MATMUL = "MatMul BatchMatMul Gemm Mul Add"
_ATTENTION = f"FlashAttentionScore FusedInferAttentionScore PromptFlashAttention {_MATMUL} Softmax"
ROWS = (
    Row("reshape", F.RESHAPES | F.VIEW_OR_COPY | F.METHOD),
    Row("reshape_as view_as ravel", F.RESHAPES | F.VIEW_OR_COPY),
    Row("view flatten view_as_complex", F.VIEW_OR_COPY),
    Row("_unsafe_view", F.VIEW_OR_COPY | F.ALIASES),
    Row("view.default _unsafe_view.default flatten.using_ints unflatten.int", F.RESHAPES),
    Row("unsqueeze squeeze.default squeeze.dim squeeze.dims", F.RESHAPES),
    Row("split.Tensor split.sizes split_with_sizes.default chunk.default", F.SPLITS),
    Row("tensor_split.sections tensor_split.indices", F.SPLITS),
    Row("contiguous", F.VIEW_OR_COPY | F.SELECTS | F.METHOD),
    Row("permute expand", F.SELECTS | F.METHOD),
    Row("slice.Tensor view_as_real repeat index.Tensor index_select gather flip roll", F.SELECTS),
    Row("select.int cat.default stack.default embedding.default", F.SELECTS | F.IN_TORCH),
    Row("data einsum broadcast_tensors meshgrid sum_to_size to_dense dequantize lift", F.ALIASES),
    Row("unsafe_split unsafe_split_with_sizes flatten_dense_tensors histogramdd", F.ALIASES),
    Row("unflatten_dense_tensors _remove_batch_dim _to_cpu set resize_as", F.ALIASES),
    Row("atleast_?d _cast_*", F.ALIASES),
    Row("resize", F.ALIASES | F.READS_STRIDES),
    Row("set_ set_data", F.ALIASES | F.CHANGES_METADATA),
    Row("as_strided_ resize_ resize_as_ unsqueeze_ squeeze_", F.CHANGES_METADATA),
    Row("t_ transpose_ swapaxes_ swapdims_", F.CHANGES_METADATA),
    Row("as_strided as_strided_copy as_strided_scatter", F.READS_STRIDES | F.READS_OFFSET),
    Row("as_strided.default", F.METHOD),
    Row("is_set_to", F.READS_STRIDES | F.READS_OFFSET),
    Row("_reshape_alias view.dtype", F.READS_STRIDES),
    Row("size sym_size numel sym_numel dim stride storage_offset is_same_size", F.READS_LAYOUT),
    Row("sym_stride is_contiguous sym_is_contiguous", F.READS_LAYOUT | F.READS_STRIDES),
    Row("sym_storage_offset", F.READS_LAYOUT | F.READS_STRIDES | F.READS_OFFSET),
    Row("to", F.KEEPS_LAYOUT | F.TAKES_NUMBERS),
    Row("_to_copy", F.KEEPS_LAYOUT | F.TAKES_NUMBERS, ""),
    Row("type_as", F.KEEPS_LAYOUT | F.ALIASES),
    Row("alias slice_scatter", F.KEEPS_LAYOUT),
    Row("detach dropout", F.KEEPS_LAYOUT | F.ELEMENTWISE),
    Row("copy", F.KEEPS_LAYOUT | F.ELEMENTWISE | F.TAKES_NUMBERS),
    Row("copy_", F.TAKES_NUMBERS, ""),
    Row("clone", F.SELECTS, ""),
    Row("fill zero masked_fill", F.ELEMENTWISE),
    Row("*_like", F.LIKE),
    Row("empty* new_empty*", F.ALLOCATES | F.BLANK),
    Row("_empty_*", F.ALLOCATES),
    Row("zeros* new_zeros", F.BLANK),
    Row("eq ne lt le gt ge logical_* not_equal less* greater*", F.PREDICATE),
    Row("add", F.TAKES_NUMBERS, "Add Mul"),
    Row("sub", F.TAKES_NUMBERS, "Sub Add Mul"),
    Row("mul", F.TAKES_NUMBERS, "Mul"),
    Row("div", F.TAKES_NUMBERS, "RealDiv Mul"),
    Row("rsub subtract* multiply* divide* true_divide* floor_divide* conj _conj", F.TAKES_NUMBERS),
    Row("add.Tensor sub.Tensor mul.Tensor div.Tensor sum.dim_IntList", F.METHOD),
    Row("mm addmm bmm matmul linear", F.AUTOCAST_NARROWS, _MATMUL),
    Row("baddbmm einsum.default conv?d conv_transpose?d", F.AUTOCAST_NARROWS),
    Row("mm.default addmm.default bmm.default matmul.default", F.FRESH | F.IN_TORCH),
    Row("linear.default", F.FRESH | F.IN_FUNCTIONAL),
    Row("convolution.default conv?d.default", F.FRESH),
    Row("relu.default sigmoid.default tanh.default softmax.int where.self", F.IN_TORCH),
    Row("layer_norm.default native_layer_norm.default rms_norm.default", F.IN_TORCH),
    Row("gelu.default scaled_dot_product_attention.default", F.IN_FUNCTIONAL),
    Row("item _local_scalar_dense", F.ITEM),
    Row("_assert* _functional_assert* sym_constrain* _print record_*", F.CHECKS),
    Row("_linalg_check*", F.CHECKS | F.SYNCHRONIZES),
    Row("_assert_async _functional_assert_async _pack_padded_sequence", F.SYNCHRONIZES),
    Row("linalg_cholesky linalg_inv linalg_solve linalg_lu_factor linalg_eig*", F.SYNCHRONIZES),
    Row("_linalg_eigh linalg_svd* _linalg_svd linalg_pinv linalg_lstsq svd", F.SYNCHRONIZES),
    Row("linalg_matrix_rank cholesky inverse pinverse bincount histc cov corrcoef", F.SYNCHRONIZES),
    Row("ctc_loss _ctc_loss _fused_moving_avg_obs_fq_helper narrow.Tensor", F.SYNCHRONIZES),
    Row("masked_fill.Tensor masked_fill_.Tensor index_fill*.int_Tensor", F.SYNCHRONIZES),
    Row(
        "tensor_split.tensor_indices_or_sections l*space.Tensor_* l*space.*_Tensor", F.SYNCHRONIZES
    ),
    # An assertion may have fixed the size that these give.
    Row("nonzero nonzero_numpy argwhere masked_select _unique _unique2 unique_*", F.SYNCHRONIZES),
    Row("cat stack", profile_types="ConcatD Concat Pack"),
    Row("softmax _softmax", profile_types="Softmax"),
    Row("layer_norm native_layer_norm", profile_types="LayerNorm"),
    Row("group_norm native_group_norm", profile_types="GroupNorm"),
    Row("rms_norm", profile_types="RmsNorm Pows Square ReduceMean Add Rsqrt Mul"),
    Row("scaled_dot_product_attention", profile_types=_ATTENTION),
    Row("neg", profile_types="Neg"),
    Row("pow", profile_types="Pows Pow Square"),
    Row("rsqrt", profile_types="Rsqrt"),
    Row("mean", profile_types="ReduceMean"),
    Row("sum", profile_types="ReduceSum"),
    Row("relu", profile_types="Relu"),
    Row("sigmoid", profile_types="Sigmoid"),
    Row("tanh", profile_types="Tanh"),
    Row("silu", profile_types="Swish"),
    Row("gelu", profile_types="Gelu"),
    Row("embedding", profile_types="Gather"),
)


def rows_of(name: str) -> list[Row]:
    """Return the rows for a name such as `aten.slice.Tensor`. Only torch's operators have any."""
    namespace, operator, overload, *_ = *name.split("."), "default", "default"

    def is_named(pattern: str) -> bool:
        subject = f"{operator}.{overload}" if "." in pattern else operator
        has_wildcard = "*" in pattern or "?" in pattern
        return fnmatchcase(subject, pattern) if has_wildcard else pattern == subject

    rows = ROWS if namespace in ("aten", "prims") else ()
    return [row for row in rows if any(map(is_named, row.operators.split()))]


@cache
def facts_of(name: str) -> Fact:
    return functools.reduce(Fact.__or__, (row.facts for row in rows_of(name)), Fact.NONE)


def operations_that(fact: Fact) -> list[str]:
    """Return the operations that have a fact whose rows name each overload."""
    names = (name for row in ROWS if fact in row.facts for name in row.operators.split())
    return [f"aten.{name.removesuffix('.default')}" for name in names]
