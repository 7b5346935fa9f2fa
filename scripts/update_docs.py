"""Writes the pages of docs/reference from the source's docstrings, schemas and pipelines."""

import ast
import enum
import inspect
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from xdsl.ir import TypeAttribute

import ascir
from ascir import patterns
from ascir.compiler.registry import built_in_passes, options_of, spell_pass
from ascir.dialects.registry import HOST, KERNEL, NPU, TORCH
from ascir.ir.schema import Parameter, Schema
from ascir.report import Estimate, Remark, Saved
from ascir.rewrite import Pass, Rule, RulePass
from ascir.rewrite.passes import Pipeline
from ascir.transforms.fuse_patterns import built_in_patterns, pattern_pass
from ascir.verification.result import Layer

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
NOTICE = "`scripts/update_docs.py` writes this page from the source."
RESULT_CLASSES = (Estimate, Remark, Saved, Layer)
# These classes also have members that only ascir's own passes need.
PATTERN_MEMBERS = {
    "Node": ("result", "operands", "args", "fast_math"),
    "Plan": ("replacements", "applied"),
    "Term": ("shape", "dtype", "rank", "is_constant"),
    "Value": ("producer", "made_by", "users"),
}


def replace_block(page: Path, name: str, text: str) -> None:
    """Replaces what stands between `<!-- name -->` and `<!-- end -->`."""
    block = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.S)
    page.write_text(block.sub(lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text()))


def bullets(entries: Iterable[tuple[str, str]], indent: str = "") -> str:
    return "\n".join(f"{indent}- {term}: {text}" for term, text in entries)


def paragraphs(docstring: str | None, owner: object) -> list[str]:
    if not docstring:
        raise ValueError(f"{owner} needs a docstring, which the reference prints")
    return [" ".join(part.split()) for part in docstring.split("\n\n")]


def summary(kind: type) -> str:
    return paragraphs(kind.__doc__, kind)[0]


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def signature(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [x.replace(annotation=x.empty) for x in parameters if x.name != "self"]
    return str(inspect.Signature(bare))


def documented_members(kind: type) -> Iterator[tuple[str, str, str]]:
    """Yields the name, signature and docstring of each public method, property and attribute."""
    (definition,) = ast.parse(inspect.getsource(kind)).body
    for node, following in itertools.pairwise([*definition.body, None]):
        if isinstance(node, ast.FunctionDef):
            name, text = node.name, ast.get_docstring(node)
        elif isinstance(node, ast.AnnAssign) and isinstance(following, ast.Expr):
            name, text = node.target.id, following.value.value
        else:
            continue
        if text and not name.startswith("_"):
            member = getattr(kind, name, None)
            yield name, signature(member) if inspect.isfunction(member) else "", text


def api_entry(name: str, thing: Any) -> str:
    arguments = signature(thing) if inspect.isfunction(thing) else ""
    entry = f"**`{name}{arguments}`**<br>{' '.join(paragraphs(thing.__doc__, name))}"
    if not isinstance(thing, type):
        return entry
    if issubclass(thing, enum.IntEnum):
        return f"{entry} The members are {code(member.name for member in thing)}."
    members = [
        (f"`{member}{arguments}`", " ".join(paragraphs(text, member)))
        for member, arguments, text in documented_members(thing)
        if name not in patterns.__all__ or member in PATTERN_MEMBERS.get(name, ())
    ]
    return f"{entry}\n\n{bullets(members)}" if members else entry


def api_of(module: ModuleType) -> Iterator[str]:
    yield f"## `{module.__name__}`"
    for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
        yield api_entry(name, getattr(module, name))


def api_page() -> Iterator[str]:
    yield "# Python API"
    yield f"These names are public. Every other module is internal. {NOTICE}"
    yield from api_of(ascir)
    yield "## Parts of results"
    yield from (api_entry(kind.__name__, kind) for kind in RESULT_CLASSES)
    yield from api_of(patterns)


def flag(kind: type[Pass], source: Path) -> str:
    """The pass's flag, as a link to the lit file of the module that defines it."""
    lit = source.relative_to(Path(ascir.__file__).parent).with_suffix(".mlir")
    return f"[`--{kind.name}`](../../test/lit/{lit.as_posix()})"


def pass_flag(kind: type[Pass]) -> str:
    return flag(kind, Path(inspect.getfile(kind)))


def pattern_flag(rule: Rule) -> str:
    sources = (Path(ascir.__file__).parent / "transforms" / "fusions").rglob("*.py")
    (source,) = (path for path in sources if f"\ndef {rule.name}(" in path.read_text())
    return flag(pattern_pass(rule), source)


def own_rules(kind: type[Pass]) -> list[str]:
    """The rules that `disable` takes. Patterns are left to their own table."""
    rules = kind().rules() if issubclass(kind, RulePass) else ()
    names = dict.fromkeys(rule.name for rule in rules if not rule.is_exact)
    return [] if names.keys() & {rule.name for rule in built_in_patterns()} else list(names)


def option_bullets(kind: type[Pass], indent: str = "") -> str:
    options = [
        (f"`{name}`" if x.default is None else f"`{name}={x.default}`".lower(), x.metadata["help"])
        for name, x in options_of(kind).items()
    ]
    return bullets(options, indent)


def pass_entry(kind: type[Pass]) -> tuple[str, str]:
    rules = f" (rule {code(own_rules(kind))})" if own_rules(kind) else ""
    text = f"{summary(kind)}\n{option_bullets(kind, indent='  ')}"
    return pass_flag(kind) + rules, text.strip()


def passes_page() -> Iterator[str]:
    kinds = [kind for _, kind in sorted(built_in_passes().items())]
    pipelines = [kind for kind in kinds if issubclass(kind, Pipeline)]
    yield "# Passes and patterns"
    yield (
        "Each flag runs in `ascir-opt`, and links to a lit test that shows the rewrite. A rule's "
        "name appears in remarks, and `--disable` takes it. [Passes](../passes.md) explains the "
        f"main ones. {NOTICE}"
    )
    yield "## Pipelines"
    for kind in pipelines:
        steps = code(map(spell_pass, kind().steps()))
        yield f"**{pass_flag(kind)}**: {summary(kind)} The steps are {steps}."
        if options_of(kind):
            yield option_bullets(kind)
    yield "## Passes"
    yield (
        "Options are listed with their defaults. They follow the flag, as in "
        '`--fuse-grouped-matmul="min-groups=4 max-groups=16"`.'
    )
    yield bullets(pass_entry(kind) for kind in kinds if kind not in pipelines)
    yield "## Patterns"
    yield "`--fuse-patterns` runs all of these. They are listed in the order of their stages."
    yield bullets(
        (f"{pattern_flag(rule)} (rule `{rule.name}`)", paragraphs(rule.summary, rule.name)[0])
        for rule in built_in_patterns()
    )


def spell_type(parameter: Parameter) -> str:
    alias = f"({parameter.alias}{'!' if parameter.is_written else ''})" if parameter.alias else ""
    return parameter.type.replace("Tensor", f"Tensor{alias}")


def spell_schema(schema: Schema) -> str:
    items = []
    for parameter in schema.parameters:
        if parameter.keyword_only and "*" not in items:
            items.append("*")
        value = parameter.default
        default = list(value) if isinstance(value, tuple) else value
        suffix = "" if parameter.is_required else f"={default!r}"
        items.append(f"{spell_type(parameter)} {parameter.name}{suffix}")
    results = ", ".join(map(spell_type, schema.returns))
    return f"({', '.join(items)}) -> {results if len(schema.returns) == 1 else f'({results})'}"


def operation_entries(kinds: Iterable[Any]) -> Iterator[tuple[str, str]]:
    """Operations that differ only in name, as the kernel's scalar functions do, share one."""
    rows: dict[tuple[str, str], list[str]] = {}
    for kind in sorted(kinds, key=lambda kind: kind.name):
        documented = kind if kind.__doc__ or kind.__module__.startswith("ascir") else kind.__base__
        rows.setdefault((spell_schema(kind.SCHEMA), summary(documented)), []).append(kind.name)
    for (schema, text), names in rows.items():
        yield f"**{code(names)}**", f"{text}<br>`{schema}`"


def dialects_page() -> Iterator[str]:
    introductions = {
        "torch": "Any ATen or custom operator is also an operation, such as `torch.aten.cat`, "
        "with PyTorch's schema. Control flow, such as `torch.higher_order.cond`, has regions.",
        "npu": "These are the fused operations, and the helpers that lowering needs.",
        "kernel": "These operations describe generated kernels and their launches.",
        "host": "These say what the emitted module does around its calls and kernels.",
    }
    yield "# Dialects"
    yield (
        "Schemas are in PyTorch's notation, where `?` marks an optional argument and `(a!)` a "
        f"written one. [Architecture](../architecture.md#the-ir) explains the IR. {NOTICE}"
    )
    for dialect in (TORCH, NPU, KERNEL, HOST):
        yield f"## `{dialect.name}`"
        yield introductions[dialect.name]
        yield bullets(operation_entries(dialect.operations))
    yield "## Types"
    kinds = (x for x in (*TORCH.attributes, *KERNEL.attributes) if issubclass(x, TypeAttribute))
    yield bullets((f"`!{kind.name}`", summary(kind)) for kind in kinds)


def reference() -> dict[Path, str]:
    pages = {"api": api_page(), "passes": passes_page(), "dialects": dialects_page()}
    return {DOCS / "reference" / f"{name}.md": "\n\n".join(x) + "\n" for name, x in pages.items()}


if __name__ == "__main__":
    for path, text in reference().items():
        path.write_text(text)
