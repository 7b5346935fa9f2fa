"""A kernel that stores into a slice of its operand."""

from dataclasses import replace

import pytest
import torch
from harness import run_passes

from ascir.dialects.kernel import Access, LaunchOp, SegmentBuilder, kernel_of
from ascir.dialects.torch import build
from ascir.ir import Call, DType
from ascir.rewrite.context import PassContext
from ascir.rewrite.driver import apply_rules
from ascir.rewrite.rules import rule
from ascir.targets.catalog import find_target
from ascir.text.parser import parse_module
from ascir.text.printer import print_module

TEXT = """
!cache = !torch.tensor<[batch, 8], f32>
!new = !torch.tensor<[batch, 3], f32>
func.func @main(%cache: !cache, %new: !new) -> (!cache, !cache) {
  %before = torch.aten.neg(%cache) : !cache
  %unused = kernel.launch([%new], into=[%cache], strides=[[3, 1], [8, 1]]) {
  ^entry(%from: !kernel.buffer<f32>, %to: !kernel.buffer<f32>):
    kernel.segment(rows=[batch], width=3) {
      %row = kernel.load(%from, strides=[3, 1]) : !kernel.row<3, f32>
      %twice = kernel.add(%row, %row) : !kernel.row<3, f32>
      kernel.store(%twice, %to, offset=2, strides=[8, 1])
    }
  } : !cache
  %after = torch.aten.neg(%cache) : !cache
  func.return %before, %after : !cache, !cache
}"""


def update(cache, new):
    before = -cache
    cache[:, 2:5] = new + new
    return before, -cache


def overlapping():
    cache = torch.randn(5, 8)
    return cache, cache.flatten()[:15].view(5, 3)


@pytest.mark.parametrize(
    "inputs",
    [
        lambda: (torch.randn(70, 8), torch.randn(70, 3)),
        lambda: (torch.randn(8, 5).t(), torch.randn(5, 3)),
        lambda: (torch.randn(5, 9)[:, 1:], torch.randn(3, 5).t()),
        lambda: (torch.randn(0, 8), torch.randn(0, 3)),
        overlapping,
    ],
    ids=["dense", "transposed", "sliced", "empty", "overlapping"],
)
def test_it_is_kept_and_ordered_and_leaves_the_rest(backend, inputs):
    compiled = backend.compile_ir(TEXT, update, torch.randn(4, 8), torch.randn(4, 3))
    assert "with in_place(" in compiled.source
    backend.compare(compiled, update, *inputs(), exact=True)


def test_autograd_sees_the_write(backend):
    cache, new = backend.place((torch.randn(4, 8), torch.randn(4, 3)))
    version = cache._version
    backend.compile_ir(TEXT, update, torch.randn(4, 8), torch.randn(4, 3))(cache, new)
    assert cache._version > version


COPY = """
!t = !torch.tensor<[4, 3], f32>
func.func @main(%cache: !torch.tensor<[4, 8], f32>, %new: !t) -> !t {
  %other = torch.aten.neg(%new) : !t
  %slice = torch.aten.slice.Tensor(%cache, dim=1, start=2, end=5) : !t
  %written = torch.aten.copy_(%slice, %other) : !t
  %sum = torch.aten.add.Tensor(%other, %new) : !t
  func.return %sum : !t
}"""


def copy(source, destination):
    new, strides = SegmentBuilder(), (source.strides, destination.strides)
    row = new.add("load", DType.f32, 3, access=Access(0, 0, source.strides))
    new.add("store", DType.f32, 3, [row], Access(1, 0, destination.strides))
    kernel = kernel_of("copy", [DType.f32] * 2, [new.finish((4,), 3)])
    given = {"kernel": kernel, "inputs": (source,), "into": (destination,), "strides": strides}
    return Call(LaunchOp, given, [destination.type]).result


def rewritten(root, function):
    module, context = parse_module(COPY), PassContext(find_target("cpu"))
    apply_rules(context, module, [replace(rule(root)(function), name="copy")])
    return print_module(module), [remark.message for remark in context.remarks]


def test_a_rule_may_replace_a_write_by_a_kernel_with_that_write(backend):
    def reference(cache, new):
        cache[:, 2:5] = -new
        return -new + new

    text, _ = rewritten("aten.copy_", lambda node: copy(*node.args("src", "self")))
    assert "into=[%slice]" in text and "copy_" not in text
    args = torch.randn(4, 8), torch.randn(4, 3)
    backend.compare(backend.compile_ir(text, reference, *args), reference, *args, exact=True)


@pytest.mark.parametrize(
    ("root", "function", "reason"),
    [
        ("aten.copy_", lambda n: build.aten("clone", n.args("src", "self")[0]), "has side effects"),
        ("aten.copy_", lambda n: copy(*n.args("self", "src")), "overwrite a tensor in use"),
        ("aten.add.Tensor", lambda n: copy(*n.args("other", "self")), "overwrite a tensor in use"),
    ],
    ids=["drops it", "writes elsewhere", "adds one"],
)
def test_a_plan_has_the_writes_of_its_root_and_no_other(root, function, reason):
    text, (message,) = rewritten(root, function)
    assert reason in message and text == print_module(parse_module(COPY))


def test_a_plan_may_write_to_its_own_temporary():
    def through_a_temporary(node):
        left, right = node.args("self", "other")
        return copy(build.aten("add.Tensor", right, left, alpha=1), build.aten("clone", left))

    def once(node):
        return None if node.operands[0].is_argument else through_a_temporary(node)

    text, _ = rewritten("aten.add.Tensor", once)
    assert "into=[%clone]" in print_module(run_passes(text, "optimize", "lower-to-kernels")[0])
