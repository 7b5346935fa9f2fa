"""`ascir check`: puts a program's Triton kernels through the device's own compiler."""

from __future__ import annotations

import concurrent.futures
import functools
import os
import re
from collections.abc import Iterator, Sequence

from ascir.dialects.text import parse_module
from ascir.errors import AscirError
from ascir.lower.host import print_python
from ascir.lower.pipeline import Lower
from ascir.rewrite.context import PassContext
from ascir.targets.catalog import Target, find_target
from ascir.toolchain import ascend, cuda
from ascir.toolchain.kernels import TritonKernel, Verdict, kernels_in
from ascir.tools import console
from ascir.transforms.pipeline import Optimize

_EMITTED = re.compile(r'"""Compiled by ascir for ([\w-]+)\."""')


def check_kernels(kernels: Sequence[TritonKernel], target: Target) -> Iterator[Verdict]:
    if target.device == "cuda":
        yield from map(cuda.check_kernel, kernels)
        return
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        yield from pool.map(functools.partial(ascend.check_kernel, soc=target.socs[0]), kernels)


def _emitted_source(path: str, target_name: str | None) -> tuple[str, Target]:
    target = find_target(target_name or "ascend910b")
    if console.is_archive(path):
        if "ASCEND_HOME_PATH" not in os.environ:
            # Without CANN, an installed torch_npu would break `import torch`.
            os.environ.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
        from ascir.import_fx import import_program

        module = import_program(path)
    else:
        text, name = console.read_text(path)
        if emitted := _EMITTED.match(text):
            return text, find_target(target_name or emitted[1])
        module = parse_module(text, name)
    context = PassContext(target)
    for step in (Optimize(), Lower()):
        step.run(context, module)
    return print_python(module, target), target


def check(path: str, target_name: str | None) -> int:
    source, target = _emitted_source(path, target_name)
    if target.kernels is None or target.kernels.language != "triton":
        raise AscirError(f"{target} has no Triton kernels to check")
    kernels, failed = kernels_in(source), 0
    for verdict in check_kernels(kernels, target):
        used = f", {verdict.buffer_bytes} bytes of unified buffer" if verdict.buffer_bytes else ""
        print(f"{verdict.kernel}: {'; '.join(verdict.faults) or f'accepted{used}'}", flush=True)
        failed += bool(verdict.faults)
    print(f"{len(kernels) - failed} of {len(kernels)} kernels pass for {target}")
    return int(failed > 0)
