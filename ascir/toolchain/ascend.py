"""Puts a kernel through triton-ascend and `bishengir-compile`.

That covers the front end, the linalg adapter and the HFusion and HIVM pipelines with their memory
planning. The last step, `hivmc`, is part of CANN and is not run, so no binary comes out and nothing
is learnt about results or speed.
"""

from __future__ import annotations

import importlib.util
import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

from ascir.errors import AscirError, first_line
from ascir.runtime.devices import restore_slices
from ascir.toolchain.emitted import TritonKernel, Verdict, root_cause
from ascir.toolchain.transfers import count_transfers

_TIMEOUT_SECONDS = 300
_FLAGS = (
    *("--enable-auto-multi-buffer=true", "--enable-hfusion-compile=true"),
    "--enable-triton-kernel-compile=true",
)
_FLAGS_BEFORE_950 = ("--enable-auto-bind-sub-block=true", "--enable-hivm-compile=true")
# On threads, the memory report crashes now and then for a kernel that has a matmul.
_FLAGS_FOR_REPORTS = ("--enable-memory-display", "--save-temps=.", "--mlir-disable-threading")
_INSTALL = "install ascir[check] in an environment that has no upstream triton"
_FRONT_END = threading.Lock()


class _Rejected(Exception):
    pass


class _Lowered(BaseException):
    """Ends a compile before the step that needs CANN. Triton catches every `Exception`."""


@cache
def _compiler() -> tuple[str, str]:
    """Return the compiler's path and its help, which names its flags and the SoCs that it knows."""
    try:
        importlib.import_module("triton.backends.ascend.compiler")
        restore_slices()
    except ImportError as error:
        raise AscirError(f"triton-ascend is missing ({first_line(error)}); {_INSTALL}") from None
    package = importlib.util.find_spec("ascendnpuir")
    if package and package.origin:
        path = str(Path(package.origin).parent / "bin" / "bishengir-compile")
    elif not (path := shutil.which("bishengir-compile") or ""):
        raise AscirError(f"bishengir-compile is missing; {_INSTALL}")
    return path, subprocess.run([path, "--help"], capture_output=True, text=True).stdout


def known_soc(socs: Sequence[str]) -> str:
    """Return the first SoC that the installed compiler knows, which may be older than the chip."""
    listed = re.findall(r"=(Ascend[\w-]+)", _compiler()[1])
    if (found := next((soc for soc in socs if soc in listed or not listed), None)) is None:
        raise AscirError(f"{_compiler()[0]} is too old for an {socs[0]}; {_INSTALL}")
    return found


def check_kernels(kernels: Sequence[TritonKernel], soc: str) -> Iterator[Verdict]:
    """Check on all cores, with an empty cache, since a cached kernel would skip the stages."""
    # The environment changes only while no thread runs: starting a process meanwhile can fail.
    with (
        tempfile.TemporaryDirectory(prefix="ascir-") as folder,
        mock.patch.dict(os.environ, TRITON_CACHE_DIR=folder),
        ThreadPoolExecutor(os.cpu_count()) as pool,
    ):
        yield from pool.map(partial(check_kernel, soc=soc), kernels)


def check_kernel(kernel: TritonKernel, soc: str) -> Verdict:
    _compiler()
    try:
        with _FRONT_END:
            triton_ir, linalg = _front_end(kernel, soc)
        with tempfile.TemporaryDirectory(prefix="ascir-") as folder:
            faults, used, hivm = _back_end(linalg, soc, Path(folder))
    except _Rejected as rejection:
        return Verdict(kernel.name, (f"rejected: {rejection}",))
    faults = [*_access_faults(triton_ir, linalg), *faults]
    if hivm is None or _is_950(soc):  # The 950's final IR has no library calls to count.
        return Verdict(kernel.name, tuple(faults), used)
    counts = count_transfers(hivm, kernel.name)
    slow = tuple(counts.inefficiencies(kernel.needed_bytes))
    return Verdict(kernel.name, tuple(faults), used, counts, slow)


def _explain(log: str) -> str:
    errors: list[str] = re.findall(r"(?:error|LLVM ERROR): (.*)", log)
    specific = [error for error in errors if not error.startswith("Failed to run")]
    return (specific or errors or [" ".join(log.split())[-200:]])[0].split(" (possible reason")[0]


def _front_end(kernel: TritonKernel, soc: str) -> tuple[str, str]:
    """Return Triton's IR and the adapter's. Only `triton.compile` is the same in each release."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, CompilationError, make_backend

    texts: dict[str, str] = {}
    target = GPUTarget("npu", soc, 0)
    backend_class = type(make_backend(target))
    add_stages = backend_class.add_stages

    def noting(name: str, stage: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            try:
                texts[name] = str(result := stage(*args))
            except subprocess.CalledProcessError as error:
                raise _Lowered(_explain(error.stderr.decode())) from None
            except RuntimeError as error:
                raise _Lowered(root_cause(error)) from None
            if name == "ttadapter":
                raise _Lowered
            return result

        return run

    def add_noting_stages(backend: Any, stages: dict[str, Any], *rest: Any) -> None:
        add_stages(backend, stages, *rest)
        stages.update({name: noting(name, stages[name]) for name in ("ttir", "ttadapter")})

    # The backend would take these from the card that the host has.
    options = dict.fromkeys(("compile_on_910_95", "enable_select_analysis"), _is_950(soc))
    with mock.patch.object(backend_class, "add_stages", add_noting_stages):
        try:
            triton.compile(ASTSource(*kernel.load()), target, options)
        except _Lowered as end:
            if end.args:
                raise _Rejected(*end.args) from None
        except (CompilationError, RuntimeError) as error:
            raise _Rejected(root_cause(error)) from None
    # The real driver drops this attribute too.
    return texts["ttir"], re.sub(r', mix_mode = "\w+"', "", texts["ttadapter"])


def _is_950(soc: str) -> bool:
    return soc.startswith("Ascend950")


def _access_faults(triton_ir: str, linalg: str) -> Iterator[str]:
    from triton.backends import ascend

    command = [
        str(Path(ascend.__file__).with_name("triton-adapter-opt")),
        "--discrete-mask-access-conversion",
    ]
    converted = subprocess.run(command, input=triton_ir, capture_output=True, text=True, check=True)
    gained_select = converted.stdout.count("arith.select") > triton_ir.count("arith.select")
    if gained_select or re.search(r"arith\.select .*DiscreteMemAccess", linalg):
        yield "a mask was dropped, so masked-off addresses are accessed"
    if "ExtractedLoadOrStore" in linalg:
        yield "a memory access became an element loop"


def _back_end(linalg: str, soc: str, folder: Path) -> tuple[list[str], int | None, str | None]:
    compiler, usage = _compiler()
    keeps_files = "--save-temps" in usage  # As ascendnpu-ir 1.2 does.
    (folder / "kernel.mlir").write_text(linalg)
    command = [compiler, "kernel.mlir", "-o", "kernel", f"--target={soc}", *_FLAGS]
    command += () if _is_950(soc) else _FLAGS_BEFORE_950
    # For the 950 it hands over to a second program, which it looks for on the path.
    env = os.environ | {"PATH": os.pathsep.join([str(Path(compiler).parent), *os.get_exec_path()])}
    command += _FLAGS_FOR_REPORTS if keeps_files else ()
    try:
        run = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise _Rejected(f"no answer in {_TIMEOUT_SECONDS} s") from None
    log = run.stdout + run.stderr
    # Without hivmc, 1.2 fails even for a good kernel, but only a good one leaves this file.
    result = folder / "module.hivm.opt.mlir"
    if not (result.exists() if keeps_files else run.returncode == 0):
        raise _Rejected(_explain(log))
    # 1.2 retries with such options off. The compiler in CANN 8.5 rejects the kernel instead.
    retried = dict.fromkeys(re.findall(r"set (enable-[\w-]+) to false", log))
    faults = [f"fits only with {option} off" for option in retried]
    hivm = result.read_text() if keeps_files else None
    if hivm and _has_element_loop(hivm):
        faults.append("arithmetic became an element loop")
    return faults, _buffer_peak(folder), hivm


def _has_element_loop(hivm: str) -> bool:
    """Return whether a loop stores to the unified buffer one element at a time."""
    counters = set(re.findall(r"scf\.for (%\w+) =", hivm))
    stores = re.findall(r"memref\.store %\S+, %\S+?\[(.*?)\] .*address_space<ub>", hivm)
    return any(counters & set(indices.split(", ")) for indices in stores)


def _buffer_peak(folder: Path) -> int | None:
    """Return the highest planned address. Offsets are in bytes and extents in bits."""
    ends = (
        offset + buffer["extent"] // 8
        for report in folder.glob("memory_info_*.json")
        for record in json.loads(report.read_text())["Record"]
        for buffer in record["memory_info_array"]
        if "address_space<ub>" in buffer["buffer"]
        for offset in buffer["offset"]
    )
    return max(ends, default=None)
