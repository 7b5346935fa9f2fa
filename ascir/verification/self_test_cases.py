"""Small programs that reach each vendor operator, and each kind of generated kernel."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from xdsl.dialects.builtin import ModuleOp

from ascir.dialects.npu.attention_gradients import AttentionBackwardOp, AttentionForwardOp
from ascir.dialects.npu.rotary import RotaryBackwardOp
from ascir.dialects.registry import NPU_OPERATIONS
from ascir.dialects.samples import sample_calls, tensor
from ascir.dialects.torch import build, vendor_operator
from ascir.frontend.fx_graph import graph_module, torch_dtype
from ascir.ir import Bounds, Call, DType, ancestor_calls, sizes
from ascir.lower.host.fallbacks import in_aten
from ascir.rewrite.commit import module_of
from ascir.targets.catalog import Target
from ascir.targets.inventory import Query, Selection

KERNEL = "kernel"


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable[..., Any]
    shapes: Sequence[tuple[int, ...]]
    reaches: tuple[str, ...]
    """The calls under test. A target that would make none of them skips the case."""
    dtype: torch.dtype = torch.float16
    captured: bool = False
    is_collective: bool = False
    has_private_formats: bool = False
    has_dynamic_rows: bool = False
    module: ModuleOp | None = None
    """The IR to compile, if it is not the function's."""
    dtypes: Sequence[torch.dtype] = ()
    """The dtype of each input, if they differ."""

    def inputs(self) -> list[Tensor]:
        return list(map(_example, self.shapes, self.dtypes or [self.dtype] * len(self.shapes)))


def _example(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    if dtype in (torch.int32, torch.int64):  # Indices: small, and distinct within a row.
        return torch.rand(shape).argsort(-1).to(dtype)
    if dtype is torch.uint8:
        return torch.randint(124, 128, shape, dtype=dtype)  # MX exponents, of scales up to 1.
    if dtype is torch.int8:
        return torch.randint(-8, 8, shape, dtype=dtype)  # So that they may stand for int4.
    return torch.randn(shape) > -0.5 if dtype is torch.bool else torch.randn(shape).to(dtype)


def _rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], weight, 1e-6)


def _add_layer_norm(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    return F.layer_norm(total := x + y, x.shape[-1:], weight, bias), total


def _gated(activation: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def gated(x: Tensor) -> Tensor:
        gate, up = x.chunk(2, -1)
        return activation(gate) * up

    return gated


def _rope(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat((-second, first), -1) * angles.sin()


def _causal(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def _masked(q: Tensor, k: Tensor, v: Tensor, scores: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, scores > -0.5, enable_gqa=True)


def _towers(*operands: Tensor) -> Tensor:
    return torch.cat([x @ w for x, w in zip(operands[::2], operands[1::2], strict=True)], 1)


def _row_parallel(x: Tensor, weight: Tensor) -> Any:
    collectives = torch.ops._c10d_functional
    return collectives.wait_tensor(collectives.all_reduce(x @ weight, "sum", "0"))


def _modulated(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale) + shift


def _constant_rows(x: Tensor, column: Tensor) -> Tensor:
    return F.layer_norm(x * 0 + column, x.shape[-1:], eps=1e-5) + x


def _slices(x: Tensor) -> Tensor:
    return torch.cat([x[:, 37 * n : 37 * n + 5 + n] for n in range(12)], 1)


def _interleaved(x: Tensor) -> Tensor:
    return torch.stack((x[:, 1::2] * 2, x[:, ::2] + 1), -1).flatten(1)


def _lookup(table: Tensor, scores: Tensor) -> Tensor:
    return F.embedding(scores.argmax(-1), table) * 2 + 1


def _gradients_of(function: Callable[..., Tensor], count: int) -> Callable[..., Any]:
    """Return a function of the result's gradient and the inputs, for the first `count` of them."""

    def gradients(given: Tensor, *inputs: Tensor) -> Any:
        if torch.compiler.is_exporting():  # Export gives only the signature here.
            return inputs[:count]
        with torch.enable_grad():
            leaves = [x.detach().requires_grad_() for x in inputs[:count]]
            return torch.autograd.grad(function(*leaves, *inputs[count:]), leaves, given)

    return gradients


def _attention_step() -> ModuleOp:
    given, *operands = inputs = [tensor(DType.f16, *x) for x in (_HEADS, _HEADS, _KEYS, _KEYS)]
    form = *operands, None, 0.125, True
    results = AttentionForwardOp.plan(*form).results
    return module_of(inputs, AttentionBackwardOp.plan(given, *results, *form).results)


def _rope_backward() -> ModuleOp:
    given, _, angles = inputs = [tensor(DType.f16, *x) for x in (_HEADS, _HEADS, _HEADS[2:])]
    tables = (build.aten(name, angles) for name in ("cos", "sin"))
    call = RotaryBackwardOp.plan(given, *tables, unit_tables=True, dtype=DType.f16)
    return module_of(inputs, call.results)


_ROWS, _ROW = (24, 256), (256,)
_HEADS, _KEYS = (2, 4, 32, 64), (2, 2, 32, 64)
_ATTENTIONS = ("npu_fusion_attention", "npu_prompt_flash_attention")
_F32, _BF16 = torch.float32, torch.bfloat16

CASES = (
    Case("RMSNorm", _rms_norm, [_ROWS, _ROW], ("npu_rms_norm",)),
    Case("RMSNorm, bf16", _rms_norm, [_ROWS, _ROW], ("npu_rms_norm",), _BF16),
    Case("add and RMSNorm", lambda x, y, w: (_rms_norm(z := x + y, w), z), [_ROWS, _ROWS, _ROW],
         ("npu_add_rms_norm",)),
    Case("add and LayerNorm", _add_layer_norm, [_ROWS, _ROWS, _ROW, _ROW], ("npu_add_layer_norm",)),
    Case("GroupNorm and SiLU", lambda x, w, b: F.silu(F.group_norm(x, 4, w, b)),
         [(2, 16, 8, 8), (16,), (16,)], ("npu_group_norm_silu",)),
    Case("erf GELU", lambda x: 0.5 * x * (1 + torch.erf(x / 2**0.5)), [_ROWS], ("npu_gelu",)),
    Case("quick GELU", lambda x: x * torch.sigmoid(1.702 * x), [_ROWS], ("npu_fast_gelu",)),
    Case("SwiGLU", _gated(F.silu), [_ROWS], ("npu_swiglu",)),
    Case("GeGLU", _gated(lambda x: F.gelu(x, approximate="tanh")), [_ROWS], ("npu_geglu",)),
    Case("RoPE", _rope, [(2, 4, 16, 128), (16, 128)], ("npu_rotary_mul",)),
    Case("causal attention", _causal, [_HEADS, _KEYS, _KEYS], _ATTENTIONS),
    Case("causal attention, bf16", _causal, [_HEADS, _KEYS, _KEYS], _ATTENTIONS, _BF16),
    Case("masked attention", _masked, [_HEADS, _KEYS, _KEYS, (2, 1, 32, 32)], _ATTENTIONS),
    Case("attention for one query", _masked, [(2, 4, 1, 64), _KEYS, _KEYS, (2, 1, 1, 32)],
         ("npu_fused_infer_attention_score",)),
    Case("attention for capture", _causal, [_HEADS, _KEYS, _KEYS],
         ("npu_fusion_attention_v3", "npu_fused_infer_attention_score"), captured=True),
    Case("gradient of attention", _gradients_of(_causal, 3), [_HEADS, _HEADS, _KEYS, _KEYS],
         ("npu_fusion_attention_grad",), module=_attention_step()),
    Case("gradient of RoPE", _gradients_of(_rope, 1), [_HEADS, _HEADS, _HEADS[2:]],
         ("npu_rotary_mul_backward",), module=_rope_backward()),
    Case("grouped matmul", _towers, [(16, 32), (32, 48)] * 8, ("npu_grouped_matmul",)),
    Case("matmul and all-reduce", _row_parallel, [(2, 32, 256), (256, 128)],
         ("npu_mm_all_reduce_base",), is_collective=True),
    Case("elementwise chain", lambda x, y: torch.where(x > y, x * 2 + 1, y.tanh()),
         [(70, 333), (333,)], (KERNEL,), has_dynamic_rows=True),
    Case("elementwise chain, bf16", lambda x, y: (x * y + 1).relu() * x, [_ROWS, _ROWS],
         (KERNEL,), _BF16),
    Case("softmax of long rows", lambda x: (x * 2 + 1).softmax(-1), [(3, 20_001)], (KERNEL,), _F32),
    Case("modulated LayerNorm", _modulated, [(2, 12, 384), (2, 1, 384), (2, 1, 384)], (KERNEL,)),
    Case("LayerNorm of constant rows", _constant_rows, [(8, 768), (8, 1)], (KERNEL,), _F32),
    Case("slices and cat", _slices, [(40, 500)], (KERNEL,)),
    Case("interleaved columns", _interleaved, [_ROWS], (KERNEL,)),
    Case("embedding", _lookup, [(50, 96), (9, 50)], (KERNEL,), _BF16),
    Case("kernel after a convolution", lambda x, w: F.silu(F.conv2d(x, w)) * 2 + 1,
         [(2, 16, 10, 10), (32, 16, 3, 3)], (KERNEL,), has_private_formats=True),
)  # fmt: skip


def sampled_cases(target: Target) -> Iterator[Case]:
    """Yield a sample of its npu operation for each vendor operator that no case above reaches."""
    reached = {name for case in CASES for name in case.reaches}
    for kind in NPU_OPERATIONS:
        halves, singles = (sample_calls(kind.name, dtype) for dtype in (DType.f16, DType.f32))
        for call, wide in zip(halves, singles if halves else (), strict=True):
            best = Selection(Query.about(call, target, Bounds({}))).best_call
            planned = ancestor_calls(best.terms if best else ())
            called = {c.schema.operator for c in planned if vendor_operator(c.schema.name)}
            if new := called - reached:
                reached |= new
                yield _sampled(call, wide, tuple(new))


def _sampled(call: Call, wide: Call, reaches: tuple[str, ...]) -> Case:
    def function(*inputs: Tensor) -> Any:
        sample = call if any(x.dtype is torch.float16 for x in inputs) else wide
        plain = in_aten(list(dict.fromkeys(sample.operands)), sample.results)
        return graph_module(plain, inputs[0].device).forward(*inputs)

    operands = list(dict.fromkeys(call.operands))
    shapes = [tuple(map(sizes.typical, x.shape)) for x in operands]
    module, dtypes = module_of(operands, call.results), [torch_dtype(x.dtype) for x in operands]
    return Case(call.key, function, shapes, reaches, module=module, dtypes=dtypes)
