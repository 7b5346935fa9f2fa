"""Kernel fusion stops at the limits of what a kernel can index, hold and gain."""

from dataclasses import replace

import pytest
from harness import run_passes
from ir_pairs import assert_only_the_hit_is_rewritten, each_case, program, rewritten

from ascir.targets.catalog import TARGETS
from ascir.text.printer import print_module

CPU = TARGETS["cpu"]
X = "f32[4, 8]"
NORM = f"npu.rms_norm({X}, eps=0.1, dtype=f32) : {X}"
CHAIN = f"%a = aten.neg({X}) : {X}\naten.exp(%a) : {X}"


def joined(count):
    return f"%a = aten.neg({X}) : {X}\naten.cat([%a{f', {X}' * count}]) : f32[{4 * count + 4}, 8]"


def with_kernels(monkeypatch, **limits):
    """Lowers the limits of `cpu`, so that a small program reaches them."""
    small = replace(CPU, kernels=replace(CPU.kernels, **limits))
    monkeypatch.setattr("harness.find_target", lambda name: small)


NEAR_MISSES = [
    (
        "aten.pow.Tensor_Scalar: the exponent is neither 2 nor 3",
        f"%a = aten.neg({X}) : {X}\naten.pow.Tensor_Scalar(%a, {{3|4}}) : {X}",
    ),
    (
        "its indices are not affine",
        """%a = aten.neg(f32[4, 6]) : f32[4, 6]
        %b = aten.permute(%a, [1, 0]) : f32[6, 4]
        aten.reshape(%b, [{24|4, 6}]) : f32[{24|4, 6}]""",
    ),
    (
        "costs more than",
        """%a = aten.neg(f32[4096]) : f32[4096]
        aten.add.Tensor(%a, f32[{1|4096}, 4096]) : f32[{1|4096}, 4096]""",
        "ascend910b",
    ),
]


@each_case({"fuse-kernels": NEAR_MISSES}, target="cpu")
def test_a_near_miss_stays_and_says_why(subject, reason, text, target):
    assert_only_the_hit_is_rewritten(subject, text, reason, target)


@pytest.mark.parametrize(
    ("text", "limits", "reason"),
    [
        (NORM, {"max_operations": 3}, "the kernel would be too large"),
        (joined(3), {"max_operands": 4}, "a kernel would need more than 4 operands"),
    ],
    ids=["operations", "operands"],
)
def test_a_kernel_keeps_to_the_targets_limits(text, limits, reason, monkeypatch):
    assert rewritten(program(text), "fuse-kernels", "cpu")[0]
    with_kernels(monkeypatch, **limits)
    changed, remarks = rewritten(program(text), "fuse-kernels", "cpu")
    assert not changed
    assert reason in remarks[0].message


@pytest.mark.parametrize(
    ("text", "limit", "reason"),
    [
        (joined(3), "segments._MAX_SEGMENTS", "it would have too many segments"),
        (CHAIN, "grouping._MAX_DEPTH", "the chain is too long for one kernel"),
    ],
    ids=["segments", "depth"],
)
def test_a_kernel_keeps_to_the_compilers_limits(text, limit, reason, monkeypatch):
    assert rewritten(program(text), "fuse-kernels", "cpu")[0]
    monkeypatch.setattr(f"ascir.lower.{limit}", 1)
    changed, remarks = rewritten(program(text), "fuse-kernels", "cpu")
    assert not changed
    assert reason in remarks[0].message


def test_a_kernel_is_not_tiled_for_a_target_that_cannot_build_it():
    fused = print_module(run_passes(program(CHAIN), "fuse-kernels")[0])
    assert rewritten(fused, "tile-kernels", "ascend910b")[0]
    assert not rewritten(fused, "tile-kernels", "ascend310p")[0]
