"""Finds the model of transformers or diffusers that an exported program is, or holds."""

import torch
from torch.export import ExportedProgram

from ascir.checkpoints.origin import Origin
from ascir.frontend.signature import called_modules, classes_named
from ascir.runtime.holders import find_model

_LIBRARIES = ("transformers.models.", "diffusers.models.")


def origin_of(program: ExportedProgram, model: torch.nn.Module | None) -> Origin | None:
    """Return the origin of the first and outermost such module that ran."""
    found = (module for module in called_modules(program) if module[1].startswith(_LIBRARIES))
    path, kind = next(found, ("", ""))
    prefix, kinds = path and f"{path}.", classes_named(kind) if kind else set()
    state = {
        k.removeprefix(prefix): x for k, x in program.state_dict.items() if k.startswith(prefix)
    }
    if not kind or not state or any(not hasattr(x, "from_pretrained") for x in kinds):
        return None
    part = model if model is not None and not path else find_model(kinds, state, state)
    return Origin(kind.rpartition(".")[2], prefix) if part is None else Origin.of(part, prefix)
