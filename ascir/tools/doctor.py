"""`ascir doctor`: what is installed, what each use still needs, and which packages clash."""

from __future__ import annotations

import argparse
import os
import platform
import shutil
import tempfile
import textwrap
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from ascir.errors import AscirError
from ascir.runtime.cache import cache_folder
from ascir.steps import step
from ascir.targets.catalog import find_target
from ascir.tools.installation import AUTOLOAD, SHOWN, TRITONS, Installation, find_installation
from ascir.tools.output import Output


def _devices(machine: Installation) -> Iterator[tuple[str, str | None]]:
    """Each device's name, with its target if it has one."""
    if soc := machine.answers.get("npu"):
        try:
            yield soc, find_target(soc).name
        except AscirError:
            yield soc, None
    if gpu := machine.answers.get("gpu"):
        yield gpu, "cuda"


def _unwritable(folder: Path) -> str | None:
    """Why nothing can be kept in the folder. It tries, since a full disk has the permissions."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"ascir")
    except OSError as error:
        return error.strerror or type(error).__name__
    return None


def _has_entry_point() -> bool:
    return bool(metadata.entry_points(group="torch_dynamo_backends", name="ascir"))


def _needs(machine: Installation) -> dict[str, list[str]]:
    def absent(*packages: str) -> list[str]:
        return [name for name in packages if name not in machine.versions]

    def working(package: str) -> list[str]:
        error = machine.errors.get(package)
        return absent(package) or ([f"a {package} that loads ({error})"] if error else [])

    def extra(name: str, packages: list[str]) -> list[str]:
        return [f"{', '.join(packages)} (pip install 'ascir[{name}]')"] if packages else []

    core = [*working("torch"), *absent("xdsl")]
    simulation = ([] if machine.tritons else ["triton"]) + absent("numpy")
    simulation += absent("pybind11") if "triton-ascend" in machine.versions else []
    check = absent("triton-ascend", "pybind11")
    check += [] if shutil.which("bishengir-compile") else absent("ascendnpu-ir")
    npu = extra("npu", absent("torch_npu", "triton-ascend", "pybind11"))
    if machine.cann is None:
        npu.append("CANN (install it, then source its set_env.sh)")
    elif "torch_npu" in machine.versions:
        npu += working("torch_npu")
    if "npu" not in machine.answers:
        npu.append("a device" + (f" ({machine.errors['npu']})" if "npu" in machine.errors else ""))
    compiler = [] if machine.compiler else ["a C compiler for its kernels (install gcc, or set CC)"]
    return {
        "cpu": core + compiler,
        "simulation": core + extra("simulate", simulation),
        "ascir check": core + extra("check", check),
        "a real NPU": core + npu,
    }


def _clashes(machine: Installation) -> Iterator[tuple[str, str]]:
    """Each clash, with its cure."""
    versions = machine.versions
    if "torch_npu" in versions and "torch" in versions:
        wanted = machine.release("torch_npu")
        is_mismatched = wanted != machine.release("torch")
        if is_mismatched:
            yield (
                f"torch_npu {versions['torch_npu']} does not go with torch {versions['torch']}",
                f"pip install 'torch=={'.'.join(map(str, wanted))}.*', or the torch_npu "
                "whose first two numbers are torch's",
            )
        error = machine.errors.get("torch_npu")
        if error and os.environ.get(AUTOLOAD, "1") == "1":
            bypass = f"to work without a device, set {AUTOLOAD}=0 or uninstall torch_npu"
            if machine.cann is None:
                yield (
                    f"torch_npu without CANN breaks `import torch` ({error})",
                    f"install CANN and source its set_env.sh; {bypass}",
                )
            elif not is_mismatched:
                yield (
                    f"torch_npu does not load, which breaks `import torch` ({error})",
                    f"source the set_env.sh of a CANN that goes with this torch_npu; {bypass}",
                )
    if len(machine.tritons) > 1:
        yield (
            f"{' and '.join(machine.tritons)} overwrite each other's files",
            f"pip uninstall {' '.join(machine.tritons)}, then install one; "
            "use a second environment for the other",
        )
    for name in machine.tritons:
        if machine.release("numpy") >= (2, 4) and machine.release(name) <= TRITONS[name]:
            yield (
                f"the interpreter of {name} {versions[name]}, which simulation uses, "
                f"fails on numpy {versions['numpy']}",
                "pip install 'numpy<2.4'",
            )


def _row(label: str, text: str) -> str:
    lines = textwrap.wrap(text, 84, break_long_words=False, break_on_hyphens=False)
    return f"  {label:<14}" + ("\n" + " " * 16).join(lines)


def _say_installed(machine: Installation, output: Output) -> None:
    packages = {name: machine.versions.get(name) for name in (*SHOWN, *machine.tritons)}
    devices = dict(_devices(machine))
    described = (
        f"{name} ({f'target {target}' if target else 'ascir has no target for it'})"
        for name, target in devices.items()
    )
    output.say(
        "Installed",
        _row("Python", platform.python_version()),
        *(_row(f"{name} ", version or "not installed") for name, version in packages.items()),
        _row("CANN", machine.cann or "not found (ASCEND_HOME_PATH names no folder)"),
        _row("C compiler", machine.compiler or "not found"),
        _row("device", "; ".join(described) or "no NPU or GPU"),
        python=platform.python_version(),
        packages=packages,
        cann=machine.cann,
        c_compiler=machine.compiler,
        devices=[{"name": name, "target": target} for name, target in devices.items()],
    )


def _say_setup(output: Output) -> None:
    folder = cache_folder()
    fault = _unwritable(folder)
    state = f"not writable ({fault}); set ASCIR_CACHE_DIR" if fault else "writable"
    output.say(
        _row("cache", f"{folder}, {state}"),
        cache={"folder": str(folder), "writable": fault is None, "fault": fault},
    )
    registered = _has_entry_point()
    state = "registered" if registered else "not registered; install ascir again with pip"
    output.say(_row("torch.compile", f'backend="ascir" is {state}'), backend_registered=registered)


def doctor(output: Output | None = None) -> int:
    """The exit status is 1 if packages clash; what is only missing is no failure."""
    output = output or Output()
    step("looking for torch and devices")
    machine = find_installation()
    _say_installed(machine, output)
    _say_setup(output)
    needs = _needs(machine)
    output.say("\nUses", needs=needs)
    for use, missing in needs.items():
        output.say(_row(use, f"needs {'; '.join(missing)}" if missing else "has all it needs"))
    clashes = [{"problem": problem, "cure": cure} for problem, cure in _clashes(machine)]
    output.say("\nClashes" if clashes else "\nNo known clashes.", clashes=clashes)
    for clash in clashes:
        output.say(_row("problem", clash["problem"]), _row("  cure", clash["cure"]))
    return int(bool(clashes))


def run(options: argparse.Namespace, output: Output) -> int:
    return doctor(output)
