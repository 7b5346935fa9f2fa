"""Rewrites what Triton's compilers, and Huawei's above all, get wrong or do badly."""

from collections.abc import Sequence
from typing import Any

from ascir.dialects.kernel import KernelFuncOp, KernelOp, KernelRewriter, Value
from ascir.dialects.kernel.ops import LoadOp, StoreOp
from ascir.dialects.kernel.types import type_of
from ascir.ir import DType, SSAValue
from ascir.rewrite import Node, PassContext
from ascir.rewrite.kernels import KernelPass
from ascir.targets.catalog import KernelSupport


def _moves_bools(op: KernelOp) -> bool:
    """triton-ascend 3.2 crashes on some kernels with pointers to bool."""
    return isinstance(op, LoadOp | StoreOp) and op.dtype is DType.bool


def _has_stride_two(op: KernelOp, support: KernelSupport) -> bool:
    """triton-ascend 3.2 takes it for an interleaved pair of accesses, and miscompiles others."""
    is_access = isinstance(op, LoadOp | StoreOp)
    return support.miscompiles_stride_two and is_access and op.literal("strides")[1:] == (2,)


def _wraps_to_int8(op: KernelOp, support: KernelSupport) -> bool:
    """Its values must fit. To make others wrap would take 400 bytes of buffer for each."""
    is_cast = support.saturates_int8 and op.function == "cast" and op.dtype is DType.i8
    return is_cast and type_of(op.operands[0]).dtype is DType.f32


class LegalizeTriton(KernelPass):
    """Avoid bool pointers, constant strides of 2 and wrapping casts to int8 in Triton kernels."""

    name = "legalize-triton"

    def applies_to(self, kernel: KernelFuncOp, support: KernelSupport) -> bool:
        if not support.has_tiles or kernel.segments:
            return False
        return any(x.type.dtype is DType.bool for x in kernel.buffers) or any(
            _has_stride_two(op, support) or _wraps_to_int8(op, support) for op in kernel.all_ops
        )

    def rewrite(
        self, context: PassContext, kernel: KernelFuncOp, launches: Sequence[Node]
    ) -> KernelFuncOp:
        assert context.target.kernels is not None
        return _Legalizer(kernel, context.target.kernels).copy().finish()


class _Legalizer(KernelRewriter):
    def __init__(self, kernel: KernelFuncOp, support: KernelSupport) -> None:
        super().__init__(kernel)
        self._support = support

    def argument(self, old: SSAValue[Any]) -> Value:
        if old.type.dtype is DType.bool:
            return self.k.buffer(old.name_hint, DType.i8)
        return super().argument(old)

    def rewrite(self, op: KernelOp, arguments: dict[str, Any]) -> Value:
        k = self.k
        if _wraps_to_int8(op, self._support):
            return k.emit("saturate", *op.type.data, **arguments)
        if _has_stride_two(op, self._support):
            two = k.apply("minimum", k.programs + 1, 2).named("two")  # It is 2, but no constant.
            arguments["strides"] = (arguments["strides"][0], two)
        if _moves_bools(op) and isinstance(op, LoadOp):
            return k.emit("load", op.type.shape, DType.i8, **arguments).ne(0)
        if _moves_bools(op):
            arguments["value"] = arguments["value"].to(DType.i8)
        return super().rewrite(op, arguments)
