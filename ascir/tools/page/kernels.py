"""The generated kernels in an emitted module, Triton or C."""

from __future__ import annotations

import re

from ascir.toolchain.kernels import kernels_in

_C_KERNEL = re.compile(r"^static [^\n]* (\w+)_part\(.*?^int \1\(.*?^}$", re.M | re.S)
_CALL = re.compile(r"^ +(\w+)[\[(]", re.M)


def kernels_of(source: str) -> tuple[list[dict[str, str]], list[str]]:
    """Each distinct kernel, and the name of the one that each launch runs, in program order."""
    found = [(kernel.name, "Triton", kernel.text) for kernel in kernels_in(source)]
    found += ((match[1], "C", match[0]) for match in _C_KERNEL.finditer(source))
    names = {name for name, _, _ in found}
    return (
        [{"name": name, "language": language, "text": text} for name, language, text in found],
        [name for name in _CALL.findall(source) if name in names],
    )
