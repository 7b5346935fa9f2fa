# ruff: noqa: F821  (lit provides `config`)
import os
import sys
from pathlib import Path

import lit.formats

_SOURCES = Path(__file__).parent

config.name = "ascir"
# lit's own shell, which has `not` and `diff` built in.
config.test_format = lit.formats.ShTest(execute_external=False)
config.suffixes = [".mlir"]
config.test_source_root = str(_SOURCES)
config.test_exec_root = str(_SOURCES.parents[1] / "build" / "lit")
config.environment["PATH"] = os.pathsep.join(
    [str(Path(sys.executable).parent), config.environment["PATH"]]
)
config.environment["PYTHONUTF8"] = "1"
