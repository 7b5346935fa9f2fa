"""What is installed here. `import torch` may crash, so only a subprocess tries it."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ascir.errors import AscirError
from ascir.hosts import SOFTWARE_SETS, SoftwareSet, release_of
from ascir.runtime.c_library import find_compiler
from ascir.tools.console import installed_version

SHOWN = ("ascir", "torch", "xdsl", "torch_npu", "triton", "triton-ascend", "ascendnpu-ir", "numpy")
# Each of these owns the package `triton`.
TRITONS = ("triton", "pytorch-triton", "triton-ascend")
AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
_TIMEOUT_SECONDS = 120
_MARK = "ascir-probe "
# Each step is announced before it runs, so that a crash is blamed on the step that caused it.
_PROBE = f"""
import json, sys
sys.path[:] = sys.argv[1:]
def step(name, code):
    print("\\n{_MARK}" + json.dumps([name, None, "it crashes or hangs"]), flush=True)
    try:
        answer = [str(eval(code)), None]
    except Exception as error:
        answer = [None, (str(error).strip() or type(error).__name__).splitlines()[0]]
    print("\\n{_MARK}" + json.dumps([name, *answer]), flush=True)
    return answer[1] is None
if step("torch", "__import__('torch').__version__"):
    import torch
    step("gpu", "torch.cuda.get_device_name() if torch.cuda.is_available() else ''")
    if step("torch_npu", "__import__('torch_npu').__name__"):
        step("npu", "torch.npu.get_device_name() if torch.npu.is_available() else ''")
if step("triton", "__import__('triton').__name__"):
    step("triton-ascend", "__import__('triton.backends.ascend').__name__")
"""


@dataclass(frozen=True)
class Installation:
    versions: Mapping[str, str]
    """The version of each package that is installed."""
    answers: Mapping[str, str]
    errors: Mapping[str, str]
    cann: str | None
    compiler: str | None

    def release(self, package: str, parts: int = 2) -> tuple[int, ...]:
        """Return the leading numbers of a package's version or CANN's, or none if unknown."""
        version = (self.cann or "") if package == "CANN" else self.versions.get(package, "")
        return release_of(version, parts)

    @property
    def software_set(self) -> SoftwareSet | None:
        """Return the set that Huawei pairs, if this is one. torch_npu's later fixes count."""
        for known in SOFTWARE_SETS:
            wanted = [("CANN", known.cann, 2), ("torch_npu", known.torch_npu, 2)]
            if "triton-ascend" in self.versions:
                wanted.append(("triton-ascend", known.triton_ascend, 3))
            if all(self.release(name, n) == release_of(version, n) for name, version, n in wanted):
                return known
        return None

    @property
    def tritons(self) -> list[str]:
        return [name for name in TRITONS if name in self.versions]


def _probe() -> tuple[dict[str, str], dict[str, str]]:
    """Return each step's answer, and the error of each that failed."""
    try:
        output = subprocess.run(
            [sys.executable, "-c", _PROBE, *sys.path],
            env=os.environ | {AUTOLOAD: "0"},
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        ).stdout
    except subprocess.TimeoutExpired as error:
        output = error.stdout or b""
    lines = re.findall(rf"^{_MARK}(.*)", output.decode(errors="replace"), re.M)
    steps = {name: outcome for name, *outcome in map(json.loads, lines)}
    steps.setdefault("torch", [None, "Python does not start"])
    answers = {name: answer for name, (answer, _) in steps.items() if answer}
    return answers, {name: error for name, (_, error) in steps.items() if error}


def _cann() -> str | None:
    """Describe the CANN that `set_env.sh` has put in reach, if any."""
    home = os.environ.get("ASCEND_HOME_PATH")
    if not home or not os.path.isdir(home):
        return None
    for pattern in ("ascend_*_install.info", "*/ascend_*_install.info"):
        for path in sorted(Path(home).glob(pattern)):
            text = path.read_text(errors="replace") if os.access(path, os.R_OK) else ""
            if version := re.search(r"^version=(\S+)", text, re.M):
                return f"{version[1]} in {home}"
    return f"unknown version in {home}"


def _compiler() -> str | None:
    try:
        command = find_compiler()
        run = subprocess.run([*command, "--version"], capture_output=True, timeout=_TIMEOUT_SECONDS)
    except (AscirError, OSError, subprocess.TimeoutExpired):
        return None
    lines = run.stdout.decode(errors="replace").splitlines()
    return (lines[0] if lines else command[0]) if run.returncode == 0 else None


def find_installation() -> Installation:
    packages = (*SHOWN, *TRITONS, "pybind11")
    versions = {name: version for name in packages if (version := installed_version(name))}
    return Installation(versions, *_probe(), _cann(), _compiler())
