"""ascir compiles PyTorch programs for Huawei Ascend NPUs."""

import importlib
from typing import TYPE_CHECKING, Any

from ascir.errors import AscirError as AscirError

if TYPE_CHECKING:
    from ascir.compiler.graph_compiler import compile as compile
    from ascir.export_fx import export_program as export_program
    from ascir.import_fx import import_program as import_program
    from ascir.report import Report as Report
    from ascir.runtime.api import load as load
    from ascir.runtime.program import CompiledProgram as CompiledProgram
    from ascir.verification import Verification as Verification
    from ascir.verification import verify as verify

# Loaded on first use: `ascir-opt` needs no torch on text, and the runtime needs no xDSL.
_MODULES = {
    "CompiledProgram": "runtime.program",
    "Report": "report",
    "Verification": "verification",
    "compile": "compiler.graph_compiler",
    "export_program": "export_fx",
    "import_program": "import_fx",
    "load": "runtime.api",
    "verify": "verification",
}
__all__ = ["AscirError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ascir' has no attribute '{name}'")
    return getattr(importlib.import_module(f"ascir.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
