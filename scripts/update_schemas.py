"""Rewrites ascir/dialects/torch/aten.txt from the installed torch."""

from pathlib import Path

import torch

from ascir.frontend.operators import schema_line


def aten_lines() -> list[str]:
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    lines = []
    for name in sorted(names):
        operator, _, overload = name.removeprefix("aten::").partition(".")
        lines.append(schema_line(getattr(getattr(torch.ops.aten, operator), overload or "default")))
    return lines


if __name__ == "__main__":
    table = Path(__file__).parents[1] / "ascir/dialects/torch/aten.txt"
    table.write_text("\n".join(aten_lines()) + "\n")
