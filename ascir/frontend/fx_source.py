"""An FX module as a Python file. FX's own `code` lacks the imports and the submodules."""

import ast
import itertools
import textwrap
from types import ModuleType
from typing import Any

from torch.fx import GraphModule


def _import(name: str, value: Any) -> str:
    if isinstance(value, float):
        return f"from math import {value} as {name}".removesuffix(f" as {value}")
    alias = "" if value.__name__ == name else f" as {name}"
    if isinstance(value, ModuleType):
        return f"import {value.__name__}{alias}"
    home = value.__module__.removeprefix("_")  # `operator` is implemented in `_operator`.
    return f"from {home} import {value.__name__}{alias}"


def module_source(root: GraphModule) -> str:
    """Return source that defines the module as the class `Program`."""
    imports, classes, numbers = {"import torch"}, [], itertools.count()

    def define(module: GraphModule, name: str) -> str:
        lines = [f"class {name}(torch.nn.Module):"]
        if children := list(module.named_children()):
            lines += ["    def __init__(self):", "        super().__init__()"]
            for attribute, child in children:
                assert isinstance(child, GraphModule)
                lines.append(
                    f"        self.{attribute} = {define(child, f'Body{next(numbers)}')}()"
                )
            lines.append("")
        code = module.graph.python_code("self")
        used = {node.id for node in ast.walk(ast.parse(code.src)) if isinstance(node, ast.Name)}
        imports.update(_import(key, value) for key, value in code.globals.items() if key in used)
        classes.append("\n".join([*lines, textwrap.indent(code.src.strip(), "    ")]))
        return name

    define(root, "Program")
    header = sorted(imports, key=lambda line: (line.startswith("from"), line))
    return "\n\n\n".join(["\n".join(header), *classes]) + "\n"
