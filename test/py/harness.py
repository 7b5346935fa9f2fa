"""Holds compiled programs against eager PyTorch on the CPU."""

import copy
import re
from collections import Counter
from dataclasses import dataclass, replace

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import ascir
from ascir.codegen.module import print_python
from ascir.compiler.building import build
from ascir.compiler.pipeline import LowerToHost
from ascir.compiler.registry import make_pass, rule_names
from ascir.dialects.verify import verify
from ascir.errors import first_line, suggestion
from ascir.import_fx import import_with_state
from ascir.rewrite.context import Options, PassContext
from ascir.targets.catalog import find_target
from ascir.text.parser import parse_module
from ascir.text.printer import print_module

TOLERANCE = {torch.float16: 2e-3, torch.bfloat16: 1.6e-2, torch.float32: 2e-5, torch.float64: 1e-9}
IS_PINNED_TORCH = torch.__version__.startswith("2.13.")
BATCH = torch.export.Dim("batch")


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def export(function, *args, dynamic=None):
    """`dynamic` has an entry for each argument, as `dynamic_shapes` does."""
    if not isinstance(function, torch.nn.Module):
        function, dynamic = Function(function), dynamic and (dynamic,)
    try:
        return torch.export.export(function, args, dynamic_shapes=dynamic)
    except Exception as error:
        if IS_PINNED_TORCH:
            raise
        pytest.skip(f"torch {torch.__version__} cannot export it: {first_line(error)}")


def batched(*args):
    """Makes the first axis of each tensor the symbolic batch."""
    return tree_map_only(torch.Tensor, lambda _: {0: BATCH}, args)


def assert_close(actual, expected, exact=False):
    actual, expected = tree_leaves(actual), tree_leaves(expected)
    assert len(actual) == len(expected), "the number of outputs differs"
    for got, want in zip(actual, expected, strict=True):
        if not torch.is_tensor(want):
            assert type(got) is type(want) and got == want, f"{got!r} != {want!r}"
            continue
        got, tolerance = got.cpu(), 0 if exact else TOLERANCE.get(want.dtype, 0)
        torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)
        if exact and want.is_floating_point():
            numbers = ~want.isnan()
            assert torch.equal(got.signbit()[numbers], want.signbit()[numbers]), "a sign differs"


def assert_is_a_rule(name, extra=()):
    """Any program has applied a misspelt rule 0 times, and has never refused it."""
    known = rule_names(extra)
    assert name in known, f"no rule that makes remarks is named '{name}'{suggestion(name, known)}"


class RuleCounts(Counter):
    """Stands for `report.applied` in tests."""

    def __missing__(self, name):
        assert_is_a_rule(name)
        return 0


def _observe(run, args):
    """Outputs and inputs after each of two calls, and which of them share storage."""
    seen = []
    for _ in range(2):
        live = tree_leaves((run(*args), args))
        seen += [value.clone() if torch.is_tensor(value) else value for value in live]
    places = [
        x.untyped_storage().data_ptr() if torch.is_tensor(x) and x.numel() else 0 for x in live
    ]
    return seen, [place and places.index(place) for place in places]


@dataclass(frozen=True)
class Backend:
    target: str
    device: str = "cpu"

    @property
    def is_simulated(self):
        return self.device == "cpu" and self.target != "cpu"

    def compile(self, program, **options):
        return ascir.compile(program, self.target, simulate=self.is_simulated, **options)

    def compile_ir(self, text, reference, *args, **options):
        """Hand-written IR, called as the function that it stands for."""
        imported = import_with_state(export(reference, *Backend("cpu").place(args)))
        imported = replace(imported, module=parse_module(text))
        artifact = build(imported, find_target(self.target), Options(**options))
        return ascir.CompiledProgram(artifact, torch.device(self.device), self.is_simulated, 0)

    def place(self, tree):
        """A copy on the device with the same strides, in which shared storage is still shared."""
        storages = {}

        def move(x):
            stored = x.untyped_storage()
            if stored._cdata not in storages:
                as_bytes = torch.empty(0, dtype=torch.uint8).set_(stored)
                storages[stored._cdata] = as_bytes.to(self.device, copy=True).untyped_storage()
            empty = torch.empty(0, dtype=x.dtype, device=self.device)
            return empty.set_(storages[stored._cdata], x.storage_offset(), x.shape, x.stride())

        return tree_map_only(torch.Tensor, move, tree)

    @torch.no_grad()
    def compare(self, compiled, reference, *args, exact=False):
        """Values, dtypes, mutated inputs and shared storage must all equal eager's."""
        want, want_sharing = _observe(reference, Backend("cpu").place(args))
        got, got_sharing = _observe(compiled, self.place(args))
        assert_close(got, want, exact)
        assert got_sharing == want_sharing, "storage is shared differently"

    def check(self, function, *args, dynamic=None, exact=False, applied=None, **options):
        """Compiles, asserts how often the named rules applied, and compares with eager."""
        reference = copy.deepcopy(function)
        program = export(function, *Backend("cpu").place(args), dynamic=dynamic)
        compiled = self.compile(program, **options)
        for rule in applied or ():
            assert_is_a_rule(rule, options.get("rules", ()))
        counts = {rule: compiled.report.applied.get(rule, 0) for rule in applied or ()}
        assert counts == (applied or {}), compiled.report
        self.compare(compiled, reference, *args, exact=exact)
        return compiled


def run_passes(source, *passes, target="ascend910b"):
    """The module and the remarks after passes such as "fuse-stack-sum=max-operands=4"."""
    module = parse_module(source) if isinstance(source, str) else ascir.import_program(source)
    context = PassContext(find_target(target))
    for text in passes:
        make_pass(*text.split("=", 1)).run(context, module)
        verify(module)
    return module, context.remarks


def assert_round_trips(module):
    verify(module)
    text = print_module(module)
    for generic in (False, True):
        assert (
            print_module(parse_module(print_module(module, generic=generic, locations=True)))
            == text
        )


def python_of(module, target):
    """Return the source that runs the module's calls as they are, with no fusion or kernel."""
    LowerToHost().run(PassContext(target), module)
    return print_python(module, target)


def without_fallbacks(source):
    """Return emitted source without the functions that run outside a vendor call's guards."""
    return re.sub(r"(?m)^def npu_\w+_fallback\w*\(.*\n([ )].*\n)+", "", source)


def refusals(compiled, rule):
    remarks = [remark for remark in compiled.report.remarks if remark.rule == rule]
    if not remarks:
        assert_is_a_rule(rule)
    return [remark.message for remark in remarks if not remark.applied]
