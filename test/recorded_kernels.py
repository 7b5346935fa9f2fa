"""The Triton kernels that test/py recorded, and the sample of them that `make test` compiles."""

import re
from pathlib import Path

from ascir.toolchain.emitted import kernels_in

EMITTED = Path(__file__).parents[1] / "build" / "emitted"
_CONSTRUCT = re.compile(r"tl\.[\w.]+| [-+*/%&|^<>=!~]+ |\b(?:for|if|while|mask|other|None)\b")
_LARGE_BYTES = 1 << 20
_LINES_OF_OVERHEAD = 40
"""Starting a compiler costs about as much as this many lines."""


def recorded_kernels(device, is_wanted=lambda source: True):
    """Maps each distinct kernel to the name of a module that has it."""
    found = {}
    for path in sorted((EMITTED / device).glob("*.py")):
        if is_wanted(source := path.read_text()):
            kernels = kernels_in(source)
            assert len(kernels) == source.count("@triton.jit")
            found |= {kernel.identity: (kernel, path.name) for kernel in kernels}
    return dict(found.values())


def _features(kernel):
    """Its kinds of statement, each function with each operand type, and what it was made from."""
    statements = {tuple(dict.fromkeys(_CONSTRUCT.findall(x))) for x in kernel.text.splitlines()}
    functions = re.findall(r"tl\.\w+\(", kernel.text)
    typed = {(function, kind) for function in functions for kind in kernel.types}
    return statements | typed | set(kernel.name.split("_")[2:])


def sample_of(kernels):
    """Every kernel of a real model's size, and enough of the others to show each feature once.

    The large ones are those whose tiles fill the buffer, and whose transfers are judged.
    """
    features = {kernel: _features(kernel) for kernel in kernels}
    chosen = [kernel for kernel in kernels if (kernel.needed_bytes or 0) >= _LARGE_BYTES]
    missing = set().union(*features.values()).difference(*map(features.get, chosen))

    def worth(kernel):
        return len(features[kernel] & missing) / (_LINES_OF_OVERHEAD + kernel.text.count("\n"))

    while missing:
        chosen.append(max(kernels, key=worth))
        missing -= features[chosen[-1]]
    return chosen
