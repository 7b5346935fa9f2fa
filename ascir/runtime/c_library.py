"""Builds the C kernels of an emitted module with the host's compiler, and loads them."""

from __future__ import annotations

import ctypes
import errno
import functools
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from ascir.errors import AscirError, NoKernelCompiler, first_line, os_errors
from ascir.runtime.cache import entry_name, entry_path, fetch, scratch_folder, store

# No flag here changes a result: integers wrap, and nothing is contracted or reassociated.
_FLAGS = (
    *("-O2", "-fopenmp-simd", "-std=gnu11", "-shared", "-fPIC", "-fwrapv"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
)
_SPEED_FLAGS = (("-march=native", "-fopenmp"), ("-fopenmp",), ("-march=native",), ())


_NO_ROOM = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))
_OMP_PAUSE_SOFT = 1
_pauses: dict[int | None, Callable[[int], int]] = {}


def _end_idle_threads() -> None:
    """End OpenMP's threads, for which a forked child would wait for ever. They restart by need."""
    for pause in _pauses.values():
        pause(_OMP_PAUSE_SOFT)


os.register_at_fork(before=_end_idle_threads)


@cache
def _use_one_thread_after_forks() -> None:
    """Keep forked children to one thread, since before OpenMP 5 threads cannot be ended."""

    def in_child() -> None:
        if (torch := sys.modules["torch"]).get_num_threads() > 1:
            torch.set_num_threads(1)
            warnings.warn(
                "this OpenMP runtime cannot start threads after a fork, so the process uses one",
                stacklevel=1,
            )

    os.register_at_fork(after_in_child=in_child)


class LookupOutOfRange(AscirError, IndexError, RuntimeError):
    """Eager raises IndexError here, or for a bag RuntimeError, so this is each of them too."""


class CLibrary:
    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path))
        # A library finds the symbols of the OpenMP runtime that it was linked with, if any.
        if pause := getattr(self._library, "omp_pause_resource_all", None):
            _pauses[ctypes.cast(pause, ctypes.c_void_p).value] = pause
        elif hasattr(self._library, "omp_get_max_threads"):
            _use_one_thread_after_forks()

    def kernel(self, name: str, arity: int, looks_up: bool = False) -> Callable[..., object]:
        """Return a function of pointers and 64-bit integers, which travel alike."""
        try:
            function = self._library[name]
        except AttributeError:
            raise AscirError(f"the C compiler's library does not export {name}; check CC") from None
        function.argtypes = [ctypes.c_void_p] * arity
        if looks_up:
            function.restype = _raise_if_out_of_range
        return function


def _raise_if_out_of_range(status: int) -> None:
    if status:
        raise LookupOutOfRange("an index into a table or a cache is out of range")


def find_compiler() -> list[str]:
    """Return `CC`, or else the first of cc, gcc and clang."""
    try:
        chosen = shlex.split(os.environ.get("CC", ""))
    except ValueError as error:
        raise AscirError(f"CC={os.environ['CC']} is no command: {error}") from None
    for command in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(command[0]):
            return [path, *command[1:]]
    raise NoKernelCompiler(
        f"no C compiler was found ({f'CC={chosen[0]}' if chosen else 'cc, gcc, clang'})"
    )


@cache
def _processor() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text(errors="replace") if info.exists() else platform.processor()
    features = re.search(r"^(flags|Features)\s*:.*", text, re.M)
    return f"{platform.machine()} {features[0] if features else text[:200]}"


@os_errors("build the kernels")
def load_c_library(source: str) -> CLibrary:
    compiler = find_compiler()
    installed = os.stat(compiler[0])
    identity = (source, compiler, installed.st_size, installed.st_mtime_ns, _FLAGS, _processor())
    name = entry_name(repr(identity), ".so")
    path = entry_path(name)
    # Loading a truncated library would kill the process, so the entry is checked first.
    if fetch(name) is None and store(name, binary := _build(compiler, source)) is None:
        path = Path(tempfile.mkdtemp(dir=scratch_folder()), name)
        path.write_bytes(binary)
    try:
        return CLibrary(path)
    except OSError as error:
        raise AscirError(f"cannot load the built kernels: {first_line(error)}") from None


def _build(compiler: Sequence[str], source: str) -> bytes:
    binary, log = _run(compiler, _SPEED_FLAGS[0], source)
    if binary is not None:
        return binary
    for flags in _SPEED_FLAGS:
        if _run(compiler, flags, "int probe(void) { return 0; }")[0] is None:
            continue
        binary, log = _run(compiler, flags, source)
        if binary is None:
            raise AscirError(f"{compiler[0]} rejected the generated kernels:\n{log[:2000]}")
        missing = " or ".join(flag for flag in _SPEED_FLAGS[0] if flag not in flags)
        warnings.warn(
            f"{compiler[0]} does not take {missing}; kernels will be slower", stacklevel=2
        )
        return binary
    raise NoKernelCompiler(
        f"the C compiler {compiler[0]} does not work ({log.strip()[:200] or 'no output'})"
    )


def _units(source: str) -> list[str]:
    """Deal the kernels out to the cores, and put the helpers before each share."""
    helpers, *kernels = re.split(r"(?m)^(?=static __attribute__\(\(noinline\)\))", source)
    count = max(1, min(os.cpu_count() or 1, len(kernels) // 2))
    return [helpers + "".join(kernels[first::count]) for first in range(count)]


def _run(compiler: Sequence[str], flags: Sequence[str], source: str) -> tuple[bytes | None, str]:
    with tempfile.TemporaryDirectory(prefix="ascir-") as folder, ThreadPoolExecutor() as pool:

        def run(*words: str) -> subprocess.CompletedProcess[str]:
            command = [*compiler, *_FLAGS, *flags, *words]
            return subprocess.run(command, cwd=folder, capture_output=True, errors="replace")

        files = {f"kernels{number}.c": unit for number, unit in enumerate(_units(source))}
        for name, unit in files.items():
            Path(folder, name).write_text(unit)
        try:
            runs = list(pool.map(functools.partial(run, "-c"), files))
            if not any(done.returncode for done in runs):
                runs.append(run(*(f"{name[:-1]}o" for name in files), "-o", "kernels.so", "-lm"))
        except OSError as error:
            return None, first_line(error)
        log, binary = "".join(done.stderr for done in runs), Path(folder, "kernels.so")
        if cause := next((c for c in _NO_ROOM if c in log), None):
            raise AscirError(f"cannot build the kernels in {tempfile.gettempdir()}: {cause}")
        return binary.read_bytes() if not runs[-1].returncode and binary.exists() else None, log
