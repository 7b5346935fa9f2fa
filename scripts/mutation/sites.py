"""Finds the places at which ascir refuses, and routes each through the probe."""

from __future__ import annotations

import ast
import re
from pathlib import Path

_CHECK = re.compile(r"required?|require_\w+|allow_only|within|above")
_DEFINITIONS = Path("ascir/ir/refusal.py")


def _called(node: ast.AST | None) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "id", None) or getattr(function, "attr", "")


class _Instrumenter(ast.NodeTransformer):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.sites: dict[str, str] = {}

    def _guard(self, node: ast.Call | ast.Raise, check: ast.expr) -> ast.expr:
        site = f"{self.path}:{node.lineno}:{node.col_offset + 1}"
        self.sites[site] = ast.unparse(node)
        return ast.Call(ast.Name("_probe.guard"), [ast.Constant(site), check], [])

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _CHECK.fullmatch(_called(node)):
            node.func = self._guard(node, node.func)
        return self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        if node.exc is None or _called(node.exc) != "Refusal":
            return self.generic_visit(node)
        throw = self._guard(node, ast.Name("_probe.throw"))
        return ast.Expr(ast.Call(throw, [self.visit(node.exc)], []))


def instrument(root: Path) -> dict[str, str]:
    """Rewrites the package under `root` in place. Returns each site's place and source."""
    sites = {}
    for file in sorted(root.glob("ascir/**/*.py")):
        instrumenter = _Instrumenter(file.relative_to(root))
        module = instrumenter.visit(ast.parse(file.read_bytes()))
        if not instrumenter.sites or instrumenter.path == _DEFINITIONS:
            continue
        # It must follow the docstring and `from __future__`.
        start = next(
            index
            for index, node in enumerate(module.body)
            if not isinstance(node, ast.Expr) and getattr(node, "module", "") != "__future__"
        )
        module.body[start:start] = ast.parse("from mutation import probe as _probe").body
        file.write_text(ast.unparse(module), encoding="utf-8")
        sites |= instrumenter.sites
    return sites
