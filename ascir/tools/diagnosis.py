"""What an installation lacks for each use, and which of its packages clash."""

import os
import shutil
from collections.abc import Iterator

from ascir.hosts import OLDEST_TORCH_NPU, SOFTWARE_SETS, release_of, settings_against_capture
from ascir.tools.installation import AUTOLOAD, Installation

Clash = tuple[str, str]
"""A problem and its cure."""

_SETS = "; ".join(map(str, SOFTWARE_SETS))
_FIRST_TRITON_ASCEND = (3, 2, 0)


def describe_set(machine: Installation) -> str:
    if known := machine.software_set:
        return f"one that Huawei pairs: {known}"
    return f"none of those that Huawei pairs, which are: {_SETS}"


def needs_of(machine: Installation) -> dict[str, list[str]]:
    def absent(*packages: str) -> list[str]:
        return [name for name in packages if name not in machine.versions]

    def working(package: str, *steps: str) -> list[str]:
        error = next(filter(None, map(machine.errors.get, (package, *steps))), None)
        return absent(package) or ([f"a {package} that loads ({error})"] if error else [])

    def extra(name: str, packages: list[str]) -> list[str]:
        return [f"{', '.join(packages)} (pip install 'ascir[{name}]')"] if packages else []

    core = [*working("torch"), *absent("xdsl")]
    simulation = ([] if machine.tritons else ["triton"]) + absent("numpy")
    simulation += absent("pybind11") if "triton-ascend" in machine.versions else []
    if "triton" in machine.errors and len(machine.tritons) > 1:
        simulation.append("a Triton that loads")
    check = absent("triton-ascend", "pybind11")
    check += [] if shutil.which("bishengir-compile") else absent("ascendnpu-ir")

    npu = absent("torch_npu")
    if machine.cann is None:
        npu.append("CANN (install it, then source its set_env.sh)")
    elif "torch_npu" in machine.versions:
        npu += working("torch_npu")
    if "npu" not in machine.answers:
        npu.append("a device" + (f" ({machine.errors['npu']})" if "npu" in machine.errors else ""))
    kernels = working("triton-ascend", "triton") + absent("pybind11")
    compiler = [] if machine.compiler else ["a C compiler for its kernels (install gcc, or set CC)"]
    capture = settings_against_capture()
    return {
        "cpu": core + compiler,
        "simulation": core + extra("simulate", simulation),
        "ascir check": core + extra("check", check),
        "a real NPU": core + npu,
        "NPU kernels": [f"{', '.join(kernels)}; without, it runs slower"] if kernels else [],
        **({"NPU graph capture": capture} if capture else {}),
    }


def clashes_of(machine: Installation) -> Iterator[Clash]:
    if "torch_npu" in machine.versions and "torch" in machine.versions:
        yield from _with_torch_npu(machine)
        yield from _with_triton_ascend(machine)
    yield from _between_tritons(machine)


def _with_torch_npu(machine: Installation) -> Iterator[Clash]:
    versions, wanted = machine.versions, machine.release("torch_npu")
    is_mismatched = wanted != machine.release("torch")
    if wanted < release_of(OLDEST_TORCH_NPU):
        yield (
            f"torch_npu {versions['torch_npu']} is older than {OLDEST_TORCH_NPU}, ascir's oldest",
            f"move to one of: {_SETS}",
        )
    elif is_mismatched:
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


def _with_triton_ascend(machine: Installation) -> Iterator[Clash]:
    """triton-ascend builds its launchers on the host, against torch's headers and CANN's."""
    if machine.release("triton-ascend", 3) != _FIRST_TRITON_ASCEND:
        return
    cure = f"uninstall it to run without generated kernels, or move to one of: {_SETS}"
    if machine.release("torch") >= (2, 14):
        yield (
            f"triton-ascend 3.2.0 cannot launch a kernel with torch {machine.versions['torch']}: "
            "it builds as C++17, and these headers need C++20",
            cure,
        )
    if machine.release("CANN") >= (9, 0):
        yield ("triton-ascend 3.2.0 cannot build its driver against CANN 9 or later", cure)


def _between_tritons(machine: Installation) -> Iterator[Clash]:
    names = machine.tritons
    # Since 3.2.1 triton-ascend is installed over upstream's on purpose.
    is_layered = machine.release("triton-ascend", 3) > _FIRST_TRITON_ASCEND
    is_whole = "triton-ascend" in machine.answers or (
        is_layered and "triton" not in machine.answers
    )
    if len(names) > 1 and not is_whole:
        keep = "triton-ascend again, last" if is_layered else "one"
        yield (
            f"{' and '.join(names)} overwrite each other's files",
            f"pip uninstall {' '.join(names)}, then install {keep}; "
            "use a second environment for the other",
        )
