"""The generated kernels in an emitted module, Triton or C."""

import re

from ascir.toolchain.emitted import kernels_in

_C_KERNEL = re.compile(r"^static [^\n]* (\w+)_part\(.*?^int \1\(.*?^}$", re.M | re.S)


def kernels_of(source: str) -> list[dict[str, str]]:
    found = [(kernel.name, "Triton", kernel.text) for kernel in kernels_in(source)]
    found += ((match[1], "C", match[0]) for match in _C_KERNEL.finditer(source))
    return [{"name": name, "language": language, "text": text} for name, language, text in found]
