"""Text that is refused before it is parsed. Imports no xDSL."""

import re

from ascir.errors import AscirError

MAX_TEXT = 128 << 20
"""The limit in bytes. A large model's IR has about 2 MB."""
HEAD = 1 << 16
"""The characters that are read to recognise another project's IR."""

# Strings and comments may say anything.
_FOREIGN = re.compile(
    r'"(?:[^"\\\n]|\\.)*"|//.*'
    r"|(!torch\.(?:vtensor|list|nn\.Module)\b|\btorch\.(?:constant\.\w+ |aten\.[\w.]+ %))"
)


def is_from_torch_mlir(text: str) -> bool:
    return any(match[1] for match in _FOREIGN.finditer(text, 0, HEAD))


def check_text(name: str, size: int, text: str) -> None:
    if is_from_torch_mlir(text):
        raise AscirError(
            f"{name}: this is IR from torch-mlir, whose torch dialect is not ascir's; "
            "give the .pt2 of the model, from torch.export.save"
        )
    if size > MAX_TEXT:
        raise AscirError(f"{name}: IR text may have at most {MAX_TEXT >> 20} MB; give the .pt2")
