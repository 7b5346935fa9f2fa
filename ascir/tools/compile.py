"""`ascir compile`: the report, an artifact and a page. Nothing runs, so it needs no device."""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

from ascir.compiler.building import target_of
from ascir.compiler.entries import import_entries
from ascir.compiler.sharding import build_sharded
from ascir.errors import AscirError
from ascir.import_fx import import_with_state
from ascir.runtime.artifact import Entries
from ascir.runtime.saving import save
from ascir.targets.catalog import find_target
from ascir.tools import console
from ascir.tools.output import Output
from ascir.tools.programs import compiler_options, open_programs
from ascir.transforms.sharding.shard import Shard
from ascir.utils.status import step


def _check_destinations(program: str | None, folder: str | None, html: str | None) -> None:
    if "-" in (folder, html) or "" in (folder, html):
        raise AscirError("-o takes the name of a folder, and --report the name of a file")
    if html is None:
        return
    if program is not None and console.is_same_file(html, program):
        raise AscirError(f"--report {html} would overwrite the program")
    if folder is not None and Path(html).resolve().is_relative_to(Path(folder).resolve()):
        raise AscirError(f"--report {html} must be outside {folder}, which is the artifact")
    console.check_destination(html)


def run(options: argparse.Namespace, output: Output) -> int:
    _check_destinations(options.program, options.output, options.report)
    named = None if options.target is None else find_target(options.target)
    shard = Shard(options.tensor_parallel, options.expert_parallel, options.sequence_parallel)
    exported = open_programs(options, keeps_files=bool(options.output), defers=True)
    if shard.ranks > 1 and "encode" in exported.programs:
        raise AscirError("ascir cannot split an encoder-decoder among ranks")
    if shard.sequence_parallel > 1 and exported.decoding:
        raise AscirError("a model that generates takes one token a step; use --tensor-parallel")
    chosen = compiler_options(options)
    step("importing the graph")
    if (only := exported.programs.get("")) is not None:
        imported = {"": import_with_state(only)}
    else:
        imported = import_entries(exported.programs)
    origin = next(iter(imported.values())).traced.device
    target = replace(named or target_of(origin), for_capture=options.capture)
    recorder = None
    if options.report:
        from ascir.tools.page import Recorder

        recorder = Recorder(target)
    observe = recorder.observe if recorder else None
    entries = build_sharded(imported, target, chosen, shard, exported.read_eagerly, observe)
    if exported.origin is not None:
        entries = entries.with_weights(replace(entries.weights, origin=exported.origin))
    artifact, report = entries.last, entries.last.report
    for name, entry in entries.programs.items():
        if options.capture:
            entry.compiled.capture.check()
        output.say(f"{name}:\n{entry.report}" if name else str(entry.report))
    output.say(target=report.target, report=report.to_json(), page=None, artifact=None)
    stored = Entries(
        entries.programs, exported.decoding, exported.files, exported.encoding, entries.sharding
    )
    if only is None:
        output.say(entries={name: x.report.to_json() for name, x in entries.programs.items()})
    if recorder:
        step(f"writing {options.report}")
        html = recorder.render(
            Path(options.program or options.from_pretrained).name, artifact.source, report
        )
        console.write_text(options.report, html)
        output.say(f"page: {options.report}", page=options.report)
    if options.output:
        step(f"saving to {options.output}")
        save(stored, options.output, exported.deferred)
        output.say(f"artifact: {options.output}", artifact=options.output)
        if absent := artifact.weights.absent:
            message = f"{len(absent)} weights are meta tensors, so only their shapes were saved"
            warnings.warn(f"{message}; call load_state_dict after ascir.load", stacklevel=1)
    return 0
