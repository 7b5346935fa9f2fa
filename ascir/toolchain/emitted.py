"""The Triton kernels in an emitted module, found without running it."""

import re
from dataclasses import dataclass
from typing import Any

from ascir.runtime.execution import execute
from ascir.toolchain.transfers import Transfers

_KERNEL = re.compile(
    r"^(?:# needs (\d+) bytes.*\n)?"
    r"# signature: (.*)\n(@triton\.jit.*\ndef (\w+)\(.*\n(?:[ )].*\n)+)",
    re.M,
)


@dataclass(frozen=True)
class TritonKernel:
    name: str
    text: str
    types: tuple[str, ...]
    needed_bytes: int | None = None
    """The bytes if each element moved once. They are not known for symbolic sizes."""

    @property
    def identity(self) -> tuple[str, tuple[str, ...]]:
        """A value that is equal for kernels that differ only in name."""
        return self.text.replace(f"def {self.name}(", "def kernel("), self.types

    def load(self) -> tuple[Any, dict[str, str]]:
        """Return the compilable function, and the type of each of its arguments."""
        from triton.runtime.jit import JITFunction

        function = execute(f"import triton\nimport triton.language as tl\n{self.text}")[self.name]
        # Under TRITON_INTERPRET the decorator gives a function that cannot be compiled.
        function = function if isinstance(function, JITFunction) else JITFunction(function.fn)
        return function, dict(zip(function.arg_names, self.types, strict=True))


@dataclass(frozen=True)
class Verdict:
    kernel: str
    faults: tuple[str, ...] = ()
    """The reasons why the kernel was rejected, or is unsafe or slow although accepted."""
    buffer_bytes: int | None = None
    """The unified buffer that the Ascend compiler planned to use."""
    transfers: Transfers | None = None
    inefficiencies: tuple[str, ...] = ()
    """The findings about its transfers, which do not make it wrong."""


def kernels_in(source: str) -> list[TritonKernel]:
    found = _KERNEL.findall(source)
    return [
        TritonKernel(name, text, tuple(types.split(", ")), int(needed) if needed else None)
        for needed, types, text, name in found
    ]


def root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return " ".join(str(getattr(error, "error_message", None) or error).split())[:300]
