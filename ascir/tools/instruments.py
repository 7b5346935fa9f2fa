"""What `ascir-opt` does around each pass: verifying, printing, counting and timing."""

import collections
import difflib
import itertools
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp

from ascir.compiler.registry import built_in_passes
from ascir.dialects.verify import verify
from ascir.errors import AscirError, suggestion
from ascir.rewrite import Pass, PassContext
from ascir.rewrite.passes import Pipeline
from ascir.text.printer import print_module

_LINES_OF_A_DIFF = 20


class UnwantedChange(AscirError):
    """A change under `--verify-unchanged`. It is no diagnostic, so no comment can expect it."""


@contextmanager
def verifying(step: Pass, module: ModuleOp) -> Iterator[None]:
    yield
    verify(module)


@contextmanager
def forbidding_changes(step: Pass, module: ModuleOp) -> Iterator[None]:
    before = print_module(module).splitlines()
    yield
    if (after := print_module(module).splitlines()) != before:
        lines = difflib.unified_diff(before, after, n=1, lineterm="")
        shown = "\n".join(itertools.islice(lines, 2, 2 + _LINES_OF_A_DIFF))
        raise UnwantedChange(f"--verify-unchanged: {step.name} changes the IR\n{shown}")


def places_of(names: Collection[str], passes: Sequence[Pass], end: int) -> list[int]:
    """Find the steps with these names. A pipeline's name stands for its step at this end."""
    order = [step.name for given in passes for step in given.steps()]
    named = [(name, place) for place, name in enumerate(order)]
    pipelines = (kind() for kind in built_in_passes().values() if issubclass(kind, Pipeline))
    for pipeline in (*passes, *pipelines) if names else ():
        own = [step.name for step in pipeline.steps()]
        runs = (slice(start, start + len(own)) for start in range(len(order)))
        named += ((pipeline.name, range(len(order))[x][end]) for x in runs if order[x] == own)
    for name in names:
        if name not in (known := dict(named)):
            raise AscirError(f"there is no pass '{name}' in this run{suggestion(name, known)}")
    return [place for name, place in named if name in names]


@dataclass
class Printing:
    before: Collection[int]
    """The places of steps in the pipeline, as is `after`."""
    after: Collection[int]
    only_changes: bool
    locations: bool
    _places: Iterator[int] = field(default_factory=itertools.count)

    @contextmanager
    def __call__(self, step: Pass, module: ModuleOp) -> Iterator[None]:
        place, before = next(self._places), None
        if place in self.before or (self.only_changes and place in self.after):
            before = print_module(module, locations=self.locations)
        if place in self.before:
            sys.stderr.write(f"// IR before {step.name}\n{before}")
        yield
        if place in self.after:
            after = print_module(module, locations=self.locations)
            if not self.only_changes or after != before:
                sys.stderr.write(f"// IR after {step.name}\n{after}")


class Statistics:
    def __init__(self, context: PassContext) -> None:
        self._context = context
        self._lines = ["pass statistics:\n"]

    @contextmanager
    def __call__(self, step: Pass, module: ModuleOp) -> Iterator[None]:
        context = self._context
        before, rewrites, remarks = set(module.walk()), context.commits.copy(), len(context.remarks)
        yield
        after = set(module.walk())
        missed = collections.Counter(x.rule for x in context.remarks[remarks:] if not x.applied)
        counts = {
            **{f"rewrites by {rule}": n for rule, n in (context.commits - rewrites).items()},
            **{f"misses of {rule}": n for rule, n in missed.items()},
            "operations created": len(after - before),
            "operations erased": len(before - after),
        }
        self._lines.append(f"{step.name}\n")
        self._lines += (f"  (S) {n:5} {label}\n" for label, n in counts.items() if n)

    def __str__(self) -> str:
        return "".join(self._lines)


class Timing:
    def __init__(self) -> None:
        self._seconds: list[tuple[float, str]] = []

    @contextmanager
    def __call__(self, step: Pass, module: ModuleOp) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds.append((time.perf_counter() - start, step.name))

    def __str__(self) -> str:
        rows = (*self._seconds, (sum(seconds for seconds, _ in self._seconds), "total"))
        return "".join(f"{seconds * 1000:10.1f} ms  {name}\n" for seconds, name in rows)
