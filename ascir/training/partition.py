"""Partitions a joint function, and notes what a call of the step must know of its two halves."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from torch.fx import GraphModule

from ascir.compiler.pass_manager import PassManager
from ascir.compiler.reproducer import leaving_reproducer
from ascir.dialects.torch import TorchOp
from ascir.dialects.torch.traits import uses_rng
from ascir.import_fx import Imported, import_traced
from ascir.ir import CallOp, ModuleOp, SSAValue, effects, functions_of, is_tensor, main_function
from ascir.ir.call import literal_attribute
from ascir.report import Saved
from ascir.rewrite import Options, PassContext
from ascir.rewrite.extraction import into_own_module
from ascir.targets.catalog import Target
from ascir.training.finish import finish_graph
from ascir.training.paths import Paths
from ascir.training.recording import NotCompiled, Recording, storage_bytes
from ascir.transforms.autograd.joint import JointFunction, ancestors
from ascir.transforms.autograd.partition import (
    COPIED_INPUT,
    SAVED,
    SAVED_BYTES,
    SAVED_INPUT,
    Partition,
)
from ascir.transforms.autograd.tangents import numbered_by, readers_of

_STATISTICS = ("running_mean", "running_var")


@dataclass(frozen=True)
class StepParts:
    """The parts of a step refer to inputs, roots and saved values by their numbers."""

    forward: ModuleOp
    backward: ModuleOp
    paths: Paths
    finish: GraphModule
    """The graph that makes the results from a call, the inputs and the forward's first results."""
    finished: int
    """How many results of the forward `finish` takes: the roots, the others and the sizes."""
    saved_inputs: Sequence[int]
    """The inputs that are saved as they are. They come first among the saved values."""
    inputs_saved_at: Mapping[int, int]
    """The saved value of each input that is saved, as it is or as a copy."""
    saved_groups: Sequence[tuple[frozenset[int], Sequence[int]]]
    """The saved values, grouped by the roots whose backward reads them."""
    saved: Saved
    updated: frozenset[int]
    """The inputs that the forward writes, and whose old values decide nothing else."""
    overwritten: frozenset[int]
    """The other inputs that the forward writes."""
    decisive: frozenset[int]
    """The inputs that the forward does not write, and whose values the gradients depend on."""
    unguarded: frozenset[int]
    """The decisive inputs that eager does not save, so that the caller may write them."""
    reads_results: bool
    """Whether the gradients depend on a result, so that their own gradients pass through it."""
    uses_rng: bool

    @functools.cached_property
    def saved_positions(self) -> dict[int, tuple[int, int]]:
        """The group of each saved value, and its position in that group."""
        groups = enumerate(self.saved_groups)
        return {
            place: (group, n) for group, (_, places) in groups for n, place in enumerate(places)
        }

    @functools.cached_property
    def input_groups(self) -> dict[frozenset[int], list[int]]:
        """The inputs that get a gradient, grouped by the roots that they lead to directly."""
        roots = self.paths.roots
        places = sorted(frozenset().union(*(root.inputs for root in roots)))
        return _grouped(
            (n, {r for r, root in enumerate(roots) if n in root.inputs}) for n in places
        )


def _grouped(pairs: Iterable[tuple[int, Iterable[int]]]) -> dict[frozenset[int], list[int]]:
    groups: dict[frozenset[int], list[int]] = {}
    for place, roots in pairs:
        groups.setdefault(frozenset(roots), []).append(place)
    return groups


def partition(imported: Imported, paths: Paths, recording: Recording, target: Target) -> StepParts:
    joint = JointFunction(main_function(imported.module))
    calls = [x for op in joint.forward for x in op.walk() if isinstance(x, TorchOp)]
    for op in calls:
        _check_seed(op)
    inputs = dict(enumerate(joint.inputs))
    written = {n for n, x in inputs.items() if joint.storage.of(x) in joint.written}
    updated = frozenset(n for n in written if _is_only_updated(inputs[n], joint))
    read = {
        *joint.needed,
        *(x for op in ancestors(joint.needed, joint.forward) for x in op.operands),
    }
    decisive = frozenset(n for n, x in inputs.items() if x in read and is_tensor(x)) - written
    finish = finish_graph(joint, paths, recording)

    # Eager's saved bytes are those at the example's sizes.
    options = Options(size_hints=tuple(imported.example_sizes.items()))
    with leaving_reproducer(lambda: import_traced(imported.traced).module):
        PassManager(PassContext(target, options), imported.module).run(Partition())
    forward, backward = functions_of(imported.module)
    numbers, readers = numbered_by(backward, SAVED), dict(enumerate(readers_of(backward)))
    direct = numbered_by(backward, SAVED_INPUT)
    of_inputs = direct | numbered_by(backward, COPIED_INPUT)
    # A replay may hold the inputs for longer, so they get groups of their own.
    input_readers = [(numbers[x], readers.pop(numbers[x])) for x in of_inputs]
    saved_bytes = literal_attribute(forward.attributes, SAVED_BYTES)
    return StepParts(
        forward=into_own_module(forward),
        backward=into_own_module(backward),
        paths=paths,
        finish=finish,
        finished=len(joint.roots) + len(joint.others) + len(joint.bounds.ranges),
        saved_inputs=list(direct.values()),
        inputs_saved_at={place: numbers[x] for x, place in of_inputs.items()},
        saved_groups=[*_grouped(input_readers).items(), *_grouped(readers.items()).items()],
        saved=Saved(saved_bytes, recording.saved_bytes, _held_bytes(recording)),
        updated=updated,
        overwritten=frozenset(written - updated),
        decisive=decisive,
        unguarded=decisive - recording.saved_inputs,
        reads_results=bool(recording.saved_results) or any(root.sources for root in paths.roots),
        uses_rng=any(map(uses_rng, calls)),
    )


def _held_bytes(recording: Recording) -> int:
    """Return the bytes of the inputs that only a replay keeps alive."""
    counted = recording.saved_inputs | recording.kept
    loose = (x for n, x in enumerate(recording.examples.fakes) if n not in counted)
    return sum(storage_bytes(loose).values())


def _check_seed(op: TorchOp) -> None:
    """Refuse torch_npu's attention with dropout: tracing takes its int seed for a constant."""
    gives_numbers = any(result.type in ("int", "SymInt") for result in op.schema.returns)
    if gives_numbers and op.arguments().get("keep_prob", 1) != 1:
        raise NotCompiled(f"the backward would not get the dropout seed of {op.schema.name}")


def _is_only_updated(value: SSAValue, joint: JointFunction) -> bool:
    """Return whether only its own updates read it, as with running statistics and counters."""

    def is_update(user: CallOp) -> bool:
        written = effects.written_operands(user)
        if value in written and value in user.tensors_named(_STATISTICS):
            return True
        return written == [value] and all(_is_only_updated(x, joint) for x in user.results)

    users = (use.operation for use in value.uses if use.operation is not joint.boundary)
    return value not in joint.others and all(isinstance(x, CallOp) and is_update(x) for x in users)
