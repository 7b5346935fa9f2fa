"""Exports samples, compiles them for each target, and says what became of each.

Export and the C compiler have large fixed costs, so one program holds many samples. It is split
only if it raises.
"""

import traceback
from dataclasses import dataclass, field, replace
from functools import cache

import torch
from comparison import assert_equal, storage_sharing
from harness import Function, assert_round_trips
from samples import copied
from xdsl.dialects.builtin import NameLoc

from ascir.compiler.building import build
from ascir.import_fx import import_with_state
from ascir.ir.function import main_function
from ascir.rewrite.context import Options
from ascir.runtime.program import CompiledProgram
from ascir.targets.catalog import find_target

TARGETS = ("cpu", "ascend910b")
_BATCH = 48


@dataclass
class Outcome:
    unusable: str | None = None
    """Why the sample says nothing about ascir."""
    faults: dict[str, str] = field(default_factory=dict)
    """By target."""
    in_kernel: set[str] = field(default_factory=set)
    """The targets on which generated kernels did all of its work."""


def _summary(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {place.name}: {' '.join(str(error).split())[:400]}"


def _eager(samples):
    return lambda inputs: [s.function(x) for s, x in zip(samples, inputs, strict=True)]


def _observe(program, samples, widen=False):
    """For each sample, its results and inputs after each call."""
    seen = [[] for _ in samples]
    for call in zip(*(sample.calls for sample in samples), strict=True):
        inputs = [copied(tensors) for tensors in call]
        if widen:
            inputs = [[x.double() if x.is_floating_point() else x for x in xs] for xs in inputs]
        torch.manual_seed(0)
        for values, results, tensors in zip(seen, program(inputs), inputs, strict=True):
            values += [*results, *tensors]
    return seen


def _as_eager_takes_it(sample):
    """Without a call that eager refuses, such as one whose strides allow no view."""
    first, *others = sample.calls
    sample.function(copied(first))

    def usable(tensors):
        try:
            sample.function(copied(tensors))
        except (RuntimeError, ValueError):
            return first
        return tensors

    return replace(sample, calls=(first, *map(usable, others)))


def _nodes_by_sample(program, results):
    """The operations on the way to each sample's results."""
    outputs = iter(program.graph.find_nodes(op="output")[0].args[0])
    for count in results:
        found, pending = set(), [next(outputs) for _ in range(count)]
        while pending:
            if isinstance(node := pending.pop(), torch.fx.Node) and node not in found:
                found.add(node)
                pending += node.all_input_nodes
        yield [node for node in found if node.op == "call_function"]


def _operator_of(node):
    """`exp`, for `aten.exp.default` and for its form in place."""
    return str(node.target).partition(".")[2].split(".")[0].removesuffix("_")


def _compile(imported, target):
    """The program, and the names of the FX nodes that it leaves outside kernels."""
    outside = set()

    def observe(name, module):
        if name == "lower-to-kernels":
            calls = (op for op in main_function(module).body.ops if op.name != "kernel.launch")
            outside.update(
                op.location.desc.data for op in calls if isinstance(op.location, NameLoc)
            )

    imported = replace(imported, module=imported.module.clone())
    artifact = build(imported, find_target(target), Options(), observe)
    return CompiledProgram(artifact, torch.device("cpu"), target != "cpu", 0), outside


class _Batch:
    def __init__(self, samples, outcomes):
        self.samples, self.outcomes = samples, outcomes

    def run(self, targets=TARGETS):
        if not self.samples or (program := self._export(targets)) is None:
            return
        want = _observe(_eager(self.samples), self.samples)
        counts = [
            len(values) // len(sample.calls) - len(sample.calls[0])
            for sample, values in zip(self.samples, want, strict=True)
        ]
        nodes = list(_nodes_by_sample(program, counts))
        operators = [set(map(_operator_of, own)) for own in nodes]
        as_exported = cache(lambda: _observe(program.module(), self.samples))

        @cache
        def imported():
            result = import_with_state(program)
            assert_round_trips(result.module)
            return result

        for target in targets:
            try:
                compiled, outside = _compile(imported(), target)
                got = _observe(compiled, self.samples)
            except Exception as error:
                self._raised(error, target, as_exported)
                continue
            faults = self._differences(got, want, operators)
            # Where export itself departs from eager, its program is all that ascir is given.
            remaining = self._differences(got, as_exported(), operators) if faults else {}
            for sample, own in zip(self.samples, nodes, strict=True):
                outcome = self.outcomes[sample]
                if sample in remaining and sample in faults:
                    outcome.faults[target] = faults[sample]
                elif sample in faults:
                    outcome.unusable = "export changes the result"
                if own and not outside & {node.name for node in own}:
                    outcome.in_kernel.add(target)

    def _export(self, targets):
        refused = set()

        def function(inputs):
            results = []
            for sample, tensors in zip(self.samples, inputs, strict=True):
                try:
                    results.append(sample.function(tensors))
                except Exception:
                    refused.add(sample)
            if refused:
                raise RuntimeError("some samples cannot be traced")
            return results

        try:
            inputs = [copied(sample.calls[0]) for sample in self.samples]
            return torch.export.export(Function(function), (inputs,))
        except Exception:
            if len(self.samples) > 1 and not refused:
                self._split(targets)
                return None
        for sample in refused or self.samples:
            self.outcomes[sample].unusable = "not exportable"
        _Batch([s for s in self.samples if refused and s not in refused], self.outcomes).run(
            targets
        )
        return None

    def _split(self, targets):
        middle = len(self.samples) // 2
        for half in (self.samples[:middle], self.samples[middle:]):
            _Batch(half, self.outcomes).run(targets)

    def _raised(self, error, target, as_exported):
        if len(self.samples) > 1:
            self._split([target])
            if not any(self.outcomes[s].faults or self.outcomes[s].unusable for s in self.samples):
                self.outcomes[self.samples[0]].faults[target] = f"together: {_summary(error)}"
            return
        outcome = self.outcomes[self.samples[0]]
        try:
            as_exported()
        except Exception:
            outcome.unusable = "the exported program raises"
        else:
            outcome.faults[target] = _summary(error)

    def _differences(self, got, want, operators):
        faults, start = {}, 0
        sharing = [storage_sharing([x for values in seen for x in values]) for seen in (got, want)]
        for sample, ours, eager, used in zip(self.samples, got, want, operators, strict=True):
            wide = cache(lambda alone=(sample,): _observe(_eager(alone), alone, widen=True)[0])
            own, start = slice(start, start + len(eager)), start + len(eager)
            try:
                assert_equal(ours, eager, used, wide)
                assert sharing[0][own] == sharing[1][own], "storage is shared differently"
            except AssertionError as error:
                faults[sample] = " ".join(str(error).split())[:400]
        return faults


@torch.no_grad()
def outcomes_of(samples):
    outcomes = {}
    for sample in samples:
        try:
            outcomes[_as_eager_takes_it(sample)] = Outcome()
        except Exception:
            outcomes[sample] = Outcome("eager raises")
    usable = [sample for sample, outcome in outcomes.items() if not outcome.unusable]
    for start in range(0, len(usable), _BATCH):
        _Batch(usable[start : start + _BATCH], outcomes).run()
    return outcomes
