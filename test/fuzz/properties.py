"""What must hold for every program."""

import contextlib
import os
import random
import re
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from unittest.mock import patch

import torch
import torch.distributed as dist
from gradients import assert_trains_as_eager
from oracle import Call, assert_equals_eager
from programs import split
from torch.testing._internal.distributed.fake_pg import FakeStore
from tracing import export, record

import ascir
from ascir.compiler.building import build
from ascir.compiler.pipeline import LowerToHost
from ascir.compiler.registry import all_passes, make_pass
from ascir.dialects.verify import verify
from ascir.frontend.traced import from_export
from ascir.import_fx import import_traced
from ascir.rewrite.context import Options, PassContext
from ascir.rewrite.passes import Pipeline, RulePass
from ascir.targets.catalog import find_target
from ascir.text.printer import print_module

_TRAITS = {
    "a size that falls": " - n",
    "a change of shape in place": r"\.(t|transpose|unsqueeze|squeeze|set)_\(",
    "constant or offset rows": "(constant|offset) rows",
}


@dataclass
class Tally:
    counts: Counter = field(default_factory=Counter)
    fired: Counter = field(default_factory=Counter)
    refused: Counter = field(default_factory=Counter)
    """Like `fired`, the number of graphs for each rule."""


@contextlib.contextmanager
def isolated():
    """With a cache of its own, and a process group whose all-reduce leaves a tensor as it is."""
    dist.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    try:
        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, ASCIR_CACHE_DIR=cache):
            yield
    finally:
        dist.destroy_process_group()


class _Verifier:
    """Verifies after each pass that changed anything. Most leave a small graph as it is."""

    verified = None

    def __call__(self, name, module):
        contents = [
            (op, *op.operands, *op.result_types, *op.properties.items(), *op.attributes.items())
            for op in module.walk()
        ]
        if contents != self.verified:
            verify(module)
            self.verified = contents


def _loaded(imported, target):
    artifact = build(imported, target, Options(), _Verifier())
    return ascir.CompiledProgram(artifact, torch.device("cpu"), target.device != "cpu", 0)


def _state(module):
    """The text, and the number of uses of each value, which also counts uses by lost operations."""
    values = (
        value
        for op in module.walk()
        for value in (*op.results, *(x for region in op.regions for x in region.block.args))
    )
    return print_module(module), [sum(1 for _ in value.uses) for value in values]


def _check_shuffled(program, imported, target, counts):
    """Runs each pass once, in any order, and then the whole pipeline."""
    module, context = imported.module, PassContext(target)
    chooser = random.Random(f"{program.shuffle}{program.source}")
    last = {step.name for step in LowerToHost().steps()}  # No pass runs after these.
    kinds = all_passes().items()
    names = [name for name, kind in kinds if not issubclass(kind, Pipeline) and name not in last]
    chooser.shuffle(names)
    names.insert(names.index("lower-segments"), "tile-kernels")  # It takes only tiled segments.
    before, verifier = None, _Verifier()
    for name in ["canonicalize"] * chooser.randrange(2) + names:
        step = make_pass(name)
        tells = isinstance(step, RulePass) and not any(rule.is_exact for rule in step.rules())
        before = (before or _state(module)) if tells else None
        rewrites, remarks = len(context.rewrites), len(context.remarks)
        step.run(context, module)
        verifier(name, module)
        if len(context.rewrites) > rewrites:
            before = None
        elif tells and len(context.remarks) > remarks:
            counts["refusals that left the IR unchanged"] += 1
            assert _state(module) == before, f"{name} or a pass before it refused, and changed it"
    counts["graphs with the passes shuffled"] += 1
    compiled = _loaded(imported, target)
    assert_equals_eager(program, compiled, Call(), counts)


def _check_idempotent(module, target, counts):
    # Lowering makes views of its own, and a second run would only move them.
    for name, *tidying in (["optimize"], ["lower-to-kernels", "sink-views"]):
        texts = []
        for _ in range(2):
            for step in (name, *tidying):
                make_pass(step).run(PassContext(target), module)
            texts.append(print_module(module))
        assert texts[0] == texts[1], "a second --{} changes\n{}\nto\n{}".format(name, *texts)
    counts["graphs through the pipeline twice"] += 1


def _later_calls(program, is_symbolic):
    if is_symbolic:
        yield Call(size=program.second_size)
    if program.aliased:
        yield Call(aliased=program.aliased, lag=program.lag)
    # Tracing drops a `contiguous()` that is idle, and decomposing decides what a reshape copies.
    if program.second_layout and "contiguous" not in program.source:
        yield from [Call(layout=program.second_layout)] * (program.tracer != "decomposed")


def _feeds_state_back(program, call, error):
    is_weight = call.aliased and program.names[call.aliased[0]][0] == "w"
    return is_weight and re.search(r"_\(|\] = |True", program.source) and "own '" in str(error)


def _is_mistyped(program, exported):
    declared = [node.meta["val"].dtype for node in exported.graph.output_node().args[0]]
    return any(a != b.dtype for a, b in zip(declared, Call().eager(program), strict=False))


@torch.no_grad()
def _raises(program, exported, call):
    try:
        exported.module(check_guards=False)(*split(call.inputs(program))[0].values())
    except RuntimeError:
        return True
    return False


def check(program, tally=None):
    """Returns the compiled program."""
    tally = tally or Tally()
    counts, target = tally.counts, find_target(program.target)
    exported = None if program.tracer == "recorded" else export(program)
    counts["graphs"] += 1
    counts[f"graphs on {target}"] += 1
    for trait, pattern in _TRAITS.items():
        counts[f"graphs with {trait}"] += bool(re.search(pattern, program.source))
    counts["graphs with a second call that shares storage"] += bool(program.aliased)
    counts[f"graphs {program.tracer if exported else 'recorded'}"] += 1
    counts["graphs that export refused"] += program.tracer != "recorded" and not exported
    traced = from_export(exported) if exported else record(program)
    if exported:
        compiled = ascir.compile(exported, target.name, simulate=target.device != "cpu")
    else:
        compiled = _loaded(import_traced(traced), target)
    tally.fired.update(rule for rule, count in compiled.report.applied.items() if count)
    tally.refused.update({remark.rule for remark in compiled.report.remarks if not remark.applied})
    # A rule that looks at one argument of a call, and not at its operands, refuses itself.
    assert not [x for x in compiled.report.remarks if "has the operand '" in x.message]

    for call in (Call(), *_later_calls(program, exported and program.tracer == "symbolic")):
        try:
            assert_equals_eager(program, compiled, call, counts)
        except (ascir.AscirError, RuntimeError) as error:
            is_refusal = type(error) is ascir.AscirError
            if is_refusal and _feeds_state_back(program, call, error):
                counts["calls refused, since an input is the state that they write"] += 1
            elif is_refusal and call.size < 2:
                counts["calls refused at size 0 or 1"] += 1  # Export assumed at least 2.
            elif is_refusal and exported and _is_mistyped(program, exported):
                counts["graphs that export mistyped, and that were refused"] += 1
                return compiled
            elif exported and _raises(program, exported, call):
                counts["calls that raise, as the exported program does"] += 1
            else:
                raise
    if program.trains is not None:
        assert_trains_as_eager(program, tally)
    if program.shuffle is not None:
        _check_shuffled(program, import_traced(traced), target, counts)
    if program.twice:
        _check_idempotent(import_traced(traced).module, target, counts)
    return compiled
