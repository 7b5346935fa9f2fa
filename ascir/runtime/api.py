"""Defines `ascir.load`."""

import os

from ascir.runtime import devices, ranks, saving
from ascir.runtime.artifact import Entries
from ascir.runtime.encoder_decoder import CompiledEncoderDecoder
from ascir.runtime.entries import CompiledEntries
from ascir.runtime.language_model import CompiledLanguageModel
from ascir.runtime.program import CompiledProgram, most_graphs


def load(
    folder: str | os.PathLike[str], *, simulate: bool = False, capture: bool | int = False
) -> CompiledProgram:
    """Load an artifact onto the current device. This executes the artifact's Python source.

    Every rank of a sharded artifact must call this, and gets its own part.
    """
    graphs = most_graphs(capture)
    machine, count, digest = saving.read_header(folder)
    if count == 1:
        return _loaded(saving.read(folder), simulate, graphs)
    rank = ranks.join(count, machine, simulate, digest)
    with ranks.failing_together():
        program = _loaded(saving.read(folder, rank), simulate, graphs)
    return program._checked_against_other_ranks()


def _loaded(stored: Entries, simulate: bool, graphs: int) -> CompiledProgram:
    device = devices.find_device(stored.machine, simulate)
    devices.check_soc(stored.machine, device)
    if "" in stored.programs:
        return CompiledProgram(stored, device, simulate, graphs)
    if stored.decoding is None:
        return CompiledEntries(stored, device, simulate, graphs)
    kind = CompiledEncoderDecoder if "encode" in stored.programs else CompiledLanguageModel
    return kind(stored, device, simulate, graphs)
