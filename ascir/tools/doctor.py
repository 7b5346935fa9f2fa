"""`ascir doctor`: what is installed, what each use still needs, and which packages clash."""

import argparse
import os
import platform
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from ascir.errors import AscirError
from ascir.runtime.cache import cache_folder
from ascir.targets.catalog import target_of_soc
from ascir.tools import self_test
from ascir.tools.diagnosis import clashes_of, describe_set, needs_of
from ascir.tools.installation import SHOWN, Installation, find_installation
from ascir.tools.output import Output
from ascir.tools.terminal import table
from ascir.utils.status import step


def _devices(machine: Installation) -> Iterator[tuple[str, str | None]]:
    """Yield each device's name, with its target if it has one."""
    if soc := machine.answers.get("npu"):
        try:
            yield soc, target_of_soc(soc).name
        except AscirError:
            yield soc, None
    if gpu := machine.answers.get("gpu"):
        yield gpu, "cuda"


def _unwritable(folder: Path) -> str | None:
    """Return why nothing can be kept in the folder. It tries, since the disk may be full."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"ascir")
    except OSError as error:
        return error.strerror or type(error).__name__
    return None


def _say_installed(machine: Installation, output: Output) -> None:
    packages = {name: machine.versions.get(name) for name in (*SHOWN, *machine.tritons)}
    devices = dict(_devices(machine))
    described = (
        f"{name} ({f'target {target}' if target else 'ascir has no target for it'})"
        for name, target in devices.items()
    )
    folder = cache_folder()
    fault = _unwritable(folder)
    registered = bool(metadata.entry_points(group="torch_dynamo_backends", name="ascir"))
    cache = f"not writable ({fault}); set ASCIR_CACHE_DIR" if fault else "writable"
    backend = "registered" if registered else "not registered; install ascir again with pip"
    rows = [
        ("Python", platform.python_version()),
        *((name, version or "not installed") for name, version in packages.items()),
        ("CANN", machine.cann or "not found (ASCEND_HOME_PATH names no folder)"),
        *([("Ascend set", describe_set(machine))] if "torch_npu" in machine.versions else []),
        ("C compiler", machine.compiler or "not found"),
        ("device", "; ".join(described) or "no NPU or GPU"),
        ("cache", f"{folder}, {cache}"),
        ("torch.compile", f'backend="ascir" is {backend}'),
    ]
    output.say(
        "Installed",
        table(rows, indent=2),
        python=platform.python_version(),
        packages=packages,
        cann=machine.cann,
        ascend_set=machine.software_set and machine.software_set._asdict(),
        c_compiler=machine.compiler,
        devices=[{"name": name, "target": target} for name, target in devices.items()],
        cache={"folder": str(folder), "writable": fault is None, "fault": fault},
        backend_registered=registered,
    )


def run(options: argparse.Namespace, output: Output) -> int:
    """Return 1 if packages clash or the self-test fails. What is only missing is no failure."""
    if not options.self_test and (options.simulate or options.target or options.output):
        raise AscirError("--simulate, --target and -o go with --self-test")
    step("looking for torch and devices")
    machine = find_installation()
    _say_installed(machine, output)
    needs = needs_of(machine)
    uses = ((k, f"needs {'; '.join(x)}" if x else "has all it needs") for k, x in needs.items())
    output.say("\nUses", table(uses, indent=2), needs=needs)

    clashes = [{"problem": problem, "cure": cure} for problem, cure in clashes_of(machine)]
    output.say("\nClashes" if clashes else "\nNo known clashes.", clashes=clashes)
    for clash in clashes:
        output.say(table(clash.items(), indent=2))
    status = self_test.run(options, output, machine) if options.self_test else 0
    return status or int(bool(clashes))
