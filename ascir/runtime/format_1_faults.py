"""Repairs what the release of format 1 is known to have emitted wrongly."""

import ast
import itertools
import re
import textwrap
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from ascir.torch_internals.operators import OpOverload, schema_of

_C_KERNEL = "static __attribute__((noinline))"
_C_SUM = re.compile(
    r"float sum = 0;(?P<rest>(?:(?!_total).)*?sum \+= (?P<row>v\d+);\s*}\s*(?P<mean>v\d+)_total)",
    re.S,
)
_VIEWS = ("reshape", "permute", "expand", "contiguous", "as_strided", "select", "as_complex")
"""The view operators that the source spells without `aten`."""
_SWITCHES = ("training", "use_input_stats")


def repair(manifest: dict[str, Any]) -> None:
    """Mend the source and the facts of a manifest in place."""
    # Lines are edited, because printing the tree would lose the kernels' signatures.
    tree, lines = ast.parse(manifest["source"]), manifest["source"].split("\n")
    _warn_of_undetectable_faults(tree, len(manifest["signature"]["inputs"]))
    manifest["capture"]["written_weights"] = _written_weights(tree)
    for node in ast.walk(tree):
        match node:
            # A guessed size could start a loop below zero. Any other shift only rotates programs.
            case ast.BinOp(ast.BinOp(ast.Name("program"), right=ast.UnaryOp() as shift), ast.Mod()):
                line, sign = lines[shift.lineno - 1], shift.col_offset
                lines[shift.lineno - 1] = line[:sign] + line[sign + 1 :]
    # LayerNorm scaled up the rounding error of its mean, which is all of a constant row.
    kernels = (x for x in tree.body if isinstance(x, ast.FunctionDef) and x.decorator_list)
    insertions = [x for kernel in kernels for x in _triton_mean_corrections(kernel)]
    if "ada_layer_norm" in manifest["report"]["applied"]:
        insertions += _aten_mean_corrections(tree)
    for statement, code in insertions:
        lines[statement.end_lineno - 1] += "\n" + textwrap.indent(code, " " * statement.col_offset)
    manifest["source"] = _C_KERNEL.join(map(_with_double_sums, "\n".join(lines).split(_C_KERNEL)))


def _warn_of_undetectable_faults(tree: ast.Module, inputs: int) -> None:
    """Warn and do not raise, since nearly all such artifacts are right."""
    cases = []
    if {"size_of", "integer_of"} & {x.id for x in ast.walk(tree) if isinstance(x, ast.Name)}:
        cases.append("its model branches on a dynamic size through / or **")
    if inputs > 1:
        cases.append("a call gives by position what was exported by keyword")
    if cases:
        warnings.warn(
            f"this artifact of format 1 gives wrong results if {', or if '.join(cases)}; "
            "compile such a model again",
            stacklevel=8,  # The caller of `ascir.load`.
        )


def _blocks(tree: ast.AST) -> Iterator[list[Any]]:
    return (x.body for x in ast.walk(tree) if isinstance(x, ast.FunctionDef | ast.For))


def _normalised_rows(kernel: ast.FunctionDef) -> set[tuple[str, str]]:
    """Return each (row, mean) pair whose difference is squared, in a kernel that takes a root."""
    differences, squared, has_root = [], set(), False
    for node in ast.walk(kernel):
        match node:
            case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(row), ast.Sub(), ast.Name(mean))):
                differences.append((name, row, mean))
            case ast.BinOp(ast.Name(left), ast.Mult(), ast.Name(right)) if left == right:
                squared.add(left)
            case ast.Attribute(attr=name):
                has_root |= "sqrt" in name
    return {(row, mean) for name, row, mean in differences if has_root and name in squared}


def _triton_mean_corrections(kernel: ast.FunctionDef) -> Iterator[tuple[Any, str]]:
    """Yield each mean of a norm, with code that adds to it the mean of what it leaves."""
    pairs = _normalised_rows(kernel)
    for block, n in ((x, n) for x in _blocks(kernel) for n in range(len(x))):
        match block[n]:
            case ast.Assign([ast.Name(mean)], ast.BinOp(ast.Subscript(total), ast.Div()) as value):
                # A long row is summed by the two statements before: a start value and a loop.
                is_long = ast.unparse(total) == f"tl.sum({mean}_partial, 1)"
                for row in ast.walk(block[n - 1].body[-1] if is_long else total):
                    if isinstance(row, ast.Name) and (row.id, mean) in pairs:
                        row.id = f"({row.id} - {mean})"
                        summing = map(ast.unparse, block[n - 2 : n] if is_long else ())
                        correction = f"{mean} = {mean} + {ast.unparse(value)}"
                        yield block[n], "\n".join([*summing, correction])


def _aten_mean_corrections(tree: ast.Module) -> Iterator[tuple[Any, str]]:
    """Yield each subtraction of a row's mean, with code that centres the result again."""
    for first, second in (pair for block in _blocks(tree) for pair in itertools.pairwise(block)):
        match first, second:
            case (
                ast.Assign([ast.Name(mean)], ast.Call(function, [ast.Name(row), *_]) as call),
                ast.Assign([ast.Name(centred)], difference),
            ) if ast.unparse(function) == "aten.mean.dim":
                centrings = f"{row}.sub({mean})", f"{row}.sub_({mean})"
                if ast.unparse(difference) in centrings and "keepdim=True" in ast.unparse(call):
                    call.args[0] = ast.Name(centred)
                    yield second, f"{centred} -= {ast.unparse(call)}"


def _with_double_sums(kernel: str) -> str:
    """Sum a norm's mean in double precision. The kernel is C, which `ast` cannot read."""

    def widened(found: re.Match[str]) -> str:
        centred = re.findall(rf"(v\d+) = {found['row']} - {found['mean']}\b", kernel)
        is_norm = "sqrt" in kernel and any(f"= {x} * {x}" in kernel for x in centred)
        return f"double sum = 0;{found['rest']}" if is_norm else found[0]

    return _C_SUM.sub(widened, kernel)


def _written_weights(tree: ast.Module) -> list[str]:
    """Return the weights that the module writes. Format 1 checked no input against them."""
    viewed: dict[str, set[str]] = {}
    written: set[str] = set()

    def weights_in(node: ast.expr) -> set[str]:
        names = (x.id for x in ast.walk(node) if isinstance(x, ast.Name))
        return {weight for name in names for weight in viewed.get(name, ())}

    statements = (x for x in ast.walk(tree) if isinstance(x, ast.Assign | ast.Expr))
    for statement in sorted(statements, key=lambda x: x.lineno):
        sources = set()
        match statement.value:
            case ast.Subscript(ast.Name("weights"), ast.Constant(str(name))):
                sources = {name}
            case ast.Call() as call:
                for operand, is_written in _aliased_operands(call):
                    sources |= weights_in(operand)
                    written.update(weights_in(operand) if is_written else ())
        for target in getattr(statement, "targets", ()):
            viewed |= {x.id: sources for x in ast.walk(target) if isinstance(x, ast.Name)}
    return sorted(written)


def _aliased_operands(call: ast.Call) -> list[tuple[ast.expr, bool]]:
    """Return the operands that the result may view, each with whether the call writes it."""
    path = ast.unparse(call.func).removeprefix("torch.ops.").split(".")
    if path[-1] in _VIEWS:
        return [(call, False)]
    operator: Any = torch.ops
    for step in path if len(path) == 3 else ():
        operator = getattr(operator, step, None)
    if not isinstance(operator, OpOverload):
        return []
    parameters = schema_of(operator).arguments
    given = dict(zip((p.name for p in parameters), call.args, strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    # No schema says that a norm in training updates its statistics.
    tracks = any(getattr(given.get(name), "value", None) is True for name in _SWITCHES)
    return [
        (given[p.name], not p.alias_info or p.alias_info.is_write)
        for p in parameters
        if p.name in given and (p.alias_info or (tracks and p.name.startswith("running_")))
    ]
