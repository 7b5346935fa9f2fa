"""Mends what older releases are known to have emitted wrongly.

`saving.read` passes each program through `migrated`, with the manifest's format version. The
printers of format 1 can no longer change, so their source is matched as text.
"""

import ast
import re
import warnings
from dataclasses import replace
from typing import Any

import torch

from ascir.runtime.artifact import Artifact
from ascir.torch_internals.operators import OpOverload, schema_of

_KERNEL = re.compile(r"(?=^@triton\.jit|^static __attribute__\(\(noinline\)\)|^def load\()", re.M)
_NEGATIVE_SHIFT = re.compile(r"(?<=range\(\(program \+ )-(?=\d+\) % programs)")
_C_MEAN = re.compile(
    r"float sum = 0;(?P<rest>(?:(?!_total).)*?sum \+= (?P<row>v\d+);\s*}\s*(?P<mean>v\d+)_total)",
    re.S,
)
_TRITON_MEAN = re.compile(
    r"^ +(?P<mean>v\d+) = tl\.sum\((?:tl\.where\(\w+, )?(?P<row>v\d+)\b.* / .*\n", re.M
)
_TRITON_MEAN_IN_A_LOOP = re.compile(
    r"^ +(?P<mean>v\d+)_partial = tl\.full.*\n(?:.*\n)*?"
    r" +(?P=mean)_partial = (?P=mean)_partial \+ (?:tl\.where\(\w+, )?(?P<row>v\d+)\b.*\n"
    r" +(?P=mean) = tl\.sum.* / .*\n",
    re.M,
)
_ATEN_CENTRING = re.compile(
    r"^(?P<indent> +)(?P<mean>\w+) = aten\.mean\.dim\((?P<row>\w+)(?P<axes>, .*keepdim=True)\)\n"
    r" +(?P<centred>\w+) = (?P=row)\.sub_?\((?P=mean)\)\n",
    re.M,
)
_VIEWS = ("reshape", "permute", "expand", "contiguous", "as_strided", "select", "as_complex")
"""Those that the source spells without `aten`."""
_SWITCHES = ("training", "use_input_stats")


def migrated(artifact: Artifact, version: int) -> Artifact:
    """Return the program of an artifact of this format version as it should run today."""
    if version > 1:
        return artifact
    old = artifact.compiled
    _warn_of_what_left_no_trace(artifact)
    # A guessed size could start a loop below zero. Any other shift only rotates the programs.
    source = _NEGATIVE_SHIFT.sub("", old.source)
    source = "".join(map(_with_exact_means, _KERNEL.split(source)))
    if old.report.applied["ada_layer_norm"]:
        again = r"\g<indent>\g<centred> -= aten.mean.dim(\g<centred>\g<axes>)\n"
        source = _ATEN_CENTRING.sub(r"\g<0>" + again, source)
    facts = replace(old.capture, written_weights=_written_weights(source))
    return replace(artifact, compiled=replace(old, source=source, capture=facts))


def _warn_of_what_left_no_trace(artifact: Artifact) -> None:
    """Nearly all such artifacts are right, and each must still open."""
    cases = []
    if re.search(r"= (size_of|integer_of)\(", artifact.source):
        cases.append("its model branches on a dynamic size through / or **")
    if len(artifact.signature.names) > 1:
        cases.append("a call gives by position what was exported by keyword")
    if cases:
        warnings.warn(
            f"this artifact of format 1 gives wrong results if {', or if '.join(cases)}; "
            "compile such a model again",
            stacklevel=5,
        )


def _with_exact_means(kernel: str) -> str:
    """LayerNorm scaled up the rounding error of its mean, which is all of a constant row."""

    def is_centred(found: re.Match[str]) -> bool:
        centred = re.findall(rf"(v\d+) = {found['row']} - {found['mean']}\b", kernel)
        return "sqrt" in kernel and any(f"= {x} * {x}" in kernel for x in centred)

    def in_double(found: re.Match[str]) -> str:
        return f"double sum = 0;{found['rest']}" if is_centred(found) else found[0]

    def corrected(found: re.Match[str]) -> str:
        """Add the mean of what is left."""
        if not is_centred(found):
            return found[0]
        row, mean = found.group("row", "mean")
        start, end = (place - found.start() for place in found.span("row"))
        again = f"{found[0][:start]}({row} - {mean}){found[0][end:]}"
        return found[0] + again.replace(f"{mean} = tl.sum", f"{mean} = {mean} + tl.sum")

    if not kernel.startswith("@triton"):
        return _C_MEAN.sub(in_double, kernel)
    return _TRITON_MEAN_IN_A_LOOP.sub(corrected, _TRITON_MEAN.sub(corrected, kernel))


def _written_weights(source: str) -> tuple[str, ...]:
    """Format 1 did not list them, so no call checked for an input that overlaps one."""
    viewed: dict[str, set[str]] = {}
    written: set[str] = set()

    def weights_in(node: ast.expr) -> set[str]:
        names = (x.id for x in ast.walk(node) if isinstance(x, ast.Name))
        return {weight for name in names for weight in viewed.get(name, ())}

    statements = (x for x in ast.walk(ast.parse(source)) if isinstance(x, ast.Assign | ast.Expr))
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
    return tuple(sorted(written))


def _aliased_operands(call: ast.Call) -> list[tuple[ast.expr, bool]]:
    """Return those that the result may view, each with whether the call writes it."""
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
