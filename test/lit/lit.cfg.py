# ruff: noqa: F821  (lit provides `config` and `lit_config`)
import os
import sys
from pathlib import Path

import lit.formats

_SOURCES = Path(__file__).parent

config.name = "ascir"
# Both use lit's own shell, which has `not` and `diff` built in.
sys.path.append(str(_SOURCES))
if lit_config.params.get("exec"):  # `lit -Dexec=1` starts each command as a shell would.
    config.test_format = lit.formats.ShTest()
else:
    from forking_format import ForkingShTest

    config.test_format = ForkingShTest()
config.suffixes = [".mlir"]
config.test_source_root = str(_SOURCES)
config.test_exec_root = str(_SOURCES.parents[1] / "build" / "lit")
config.environment["PATH"] = os.pathsep.join(
    [str(Path(sys.executable).parent), config.environment["PATH"]]
)
config.environment["PYTHONUTF8"] = "1"
if "PYTHONPATH" in os.environ:  # Or a second checkout would test the installed one.
    config.environment["PYTHONPATH"] = os.environ["PYTHONPATH"]
