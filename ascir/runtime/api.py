"""Defines `ascir.load`."""

import os

from ascir.runtime import devices, saving
from ascir.runtime.encoder_decoder import CompiledEncoderDecoder
from ascir.runtime.entries import CompiledEntries
from ascir.runtime.language_model import CompiledLanguageModel
from ascir.runtime.program import CompiledProgram, most_graphs


def load(
    folder: str | os.PathLike[str], *, simulate: bool = False, capture: bool | int = False
) -> CompiledProgram:
    """Load an artifact onto the current device. This executes the artifact's Python source."""
    graphs = most_graphs(capture)
    stored = saving.read(folder)
    device = devices.find_device(stored.machine, simulate)
    devices.check_soc(stored.machine, device)
    if "" in stored.programs:
        return CompiledProgram(stored, device, simulate, graphs)
    if stored.decoding is None:
        return CompiledEntries(stored, device, simulate, graphs)
    kind = CompiledEncoderDecoder if "encode" in stored.programs else CompiledLanguageModel
    return kind(stored, device, simulate, graphs)
