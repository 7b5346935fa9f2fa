"""Builds the one artifact that several ranks run."""

import fnmatch
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from ascir.checkpoints.deferred import lazy_zeros
from ascir.compiler.building import build_entries, weights_of, with_own_hints
from ascir.compiler.driver import Observer
from ascir.compiler.pass_manager import PassManager
from ascir.frontend.traced import Traced
from ascir.import_fx import Imported
from ascir.ir import LiteralAttr, arguments_of, main_function, sizes
from ascir.ir.call import literal_attribute
from ascir.ir.function import PART, SEED, WEIGHT, annotate_arguments, argument_attributes
from ascir.rewrite import Options, PassContext
from ascir.runtime.artifact import Artifact, Entries
from ascir.runtime.sharding import Cut, Sharding
from ascir.runtime.weights import are_one_tensor, storage_groups
from ascir.targets.catalog import Target
from ascir.transforms.canonicalize import Canonicalize
from ascir.transforms.sharding.shard import Shard
from ascir.utils.collector import collecting_only_young_cycles
from ascir.utils.status import step

_STYLES = {"colwise": "columns", "rowwise": "rows"}


@collecting_only_young_cycles()
def build_sharded(
    entries: Mapping[str, Imported],
    target: Target,
    options: Options,
    shard: Shard,
    whole: Collection[str] = (),
    observe: Observer | None = None,
) -> Entries:
    """Build the entries for the ranks of `shard`, over whole weights. `whole` are never split."""
    if shard.ranks == 1:
        return build_entries(entries, target, options, observe)
    step(f"splitting the program among {shard.ranks} ranks")
    target, traced = replace(target, ranks=shard.ranks), list(entries.values())[-1].traced
    contexts = {entry.module: PassContext(target, options) for entry in entries.values()}
    hints: dict[str, int] = {}
    seeds = dict(_planned(traced)) | dict.fromkeys(_with_twins(traced, whole), "whole")
    for entry in entries.values():
        function = main_function(entry.module)
        named = (x for x in arguments_of(function) if x.is_weight and x.name in seeds)
        annotate_arguments(function, {x.ssa: {SEED: LiteralAttr.of(seeds[x.name])} for x in named})
        PassManager(contexts[entry.module], entry.module).run(Canonicalize())
        hints = {**entry.example_sizes, **dict(with_own_hints(entry, options).size_hints), **hints}
    with sizes.guessing(hints):
        shard.run_together(contexts)

    cuts = _cuts(entries, traced.weights)
    added = {
        name: torch.arange(cut.size) for name, cut in cuts.items() if name not in traced.weights
    }
    sharding, values = Sharding(shard.ranks, cuts), {**traced.weights, **added}
    # The estimate is that of one rank.
    parts = dict(values)
    for names in sharding.groups(values):
        x = values[names[0]]
        parts |= dict.fromkeys(names, lazy_zeros(cuts[names[0]].shape_of_part(x), x.dtype))
    own = {
        k: replace(x, traced=replace(x.traced, weights=parts, slots={})) for k, x in entries.items()
    }
    built = build_entries(own, target, options, observe)
    programs = {
        name: _with_remarks(x, contexts[entries[name].module]) for name, x in built.programs.items()
    }
    weights = weights_of(replace(traced, weights=values, slots={}))
    return Entries(programs, sharding=sharding).with_weights(weights)


def _planned(traced: Traced) -> Iterator[tuple[str, str]]:
    """Yield the weights that a model's `tp_plan` names, each with how its matmul is split."""
    for pattern, style in traced.tp_plan.items():
        if seed := _STYLES.get(str(style).partition("_")[0]):
            yield from ((name, seed) for name in fnmatch.filter(traced.weights, f"{pattern}.*"))


def _with_twins(traced: Traced, names: Collection[str]) -> Iterator[str]:
    groups = storage_groups(traced.weights)
    return (name for group in groups if any(x in names for x in group) for name in group)


def _cuts(entries: Mapping[str, Imported], weights: Mapping[str, Any]) -> dict[str, Cut]:
    cuts, used = {}, set[str]()
    for entry in entries.values():
        for ssa, attributes in argument_attributes(main_function(entry.module)).items():
            name = literal_attribute(attributes, WEIGHT)
            used |= {name} if ssa.first_use else set()
            if part := literal_attribute(attributes, PART):
                cuts[name] = Cut(*part)
    # Export reads a tied weight by one of its names, and the others must not keep it whole.
    for names in storage_groups(weights):
        cut = next((cuts[name] for name in names if name in cuts), None)
        if cut and are_one_tensor(weights, names):
            cuts |= {name: cut for name in names if name not in used}
    return cuts


def _with_remarks(artifact: Artifact, context: PassContext) -> Artifact:
    report = artifact.report
    report = replace(
        report,
        remarks=(*context.remarks, *report.remarks),
        rewrites=(*context.rewrites, *report.rewrites),
    )
    return replace(artifact, compiled=replace(artifact.compiled, report=report))
