"""The flags that several commands have."""

import argparse
from typing import Any

from ascir.tools import console

_FLAGS: dict[str, dict[str, Any]] = {
    "--disable": {"action": "extend", "type": console.items, "default": [], "metavar": "RULES",
        "help": "switch these rules off"},
    "--fast-math": {"action": "store_true", "help": "allow lossy rewrites"},
    "--import": {"action": "append", "dest": "imports", "default": [], "metavar": "MODULE",
        "help": "import this module or .py file, for its patterns, operators or pytree types"},
    "--no-kernels": {"action": "store_false", "dest": "kernels",
        "help": "use only vendor operators and ATen, for a host without Triton"},
    "--simulate": {"action": "store_true", "help": "run a device's source on the CPU"},
}  # fmt: skip


def add(parser: argparse._ActionsContainer, *names: str) -> None:
    for name in names:
        parser.add_argument(name, **_FLAGS[name])
