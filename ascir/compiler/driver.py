"""Compiles IR to emitted source, by running the passes or from the persistent cache."""

import contextlib
import hashlib
import importlib.metadata
import itertools
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ascir.codegen.module import print_python
from ascir.compiler.capture_facts import capture_facts
from ascir.compiler.estimate import Example, estimate
from ascir.compiler.facts import (
    fused_all_reduces,
    joined_weights,
    kernel_language,
    vendor_calls,
    weights_in_nz,
)
from ascir.compiler.pass_manager import PassManager
from ascir.compiler.pipeline import BeforeAutograd, Fuse, LowerToHost, LowerToKernels
from ascir.errors import AscirError
from ascir.frontend.meta_check import check_replacement
from ascir.ir import describe_location, sizes
from ascir.report import Report
from ascir.rewrite import Options, Pass, PassContext, Rule
from ascir.rewrite.launches import count_launches
from ascir.rewrite.reuse import reusing_graphs
from ascir.runtime.artifact import CompiledModule
from ascir.runtime.cache import entry_name, fetch, store
from ascir.targets.catalog import Target
from ascir.transforms.canonicalize import Canonicalize
from ascir.transforms.fuse_patterns import foreign_patterns
from ascir.utils.collector import collecting_only_young_cycles

Observer = Callable[[str, ModuleOp], None]
"""An observer is called after the import, after each pass, and after `lower-to-kernels`."""

_log = logging.getLogger("ascir")


@collecting_only_young_cycles()
@reusing_graphs()
def compile_module(
    module: ModuleOp,
    target: Target,
    options: Options,
    observe: Observer | None = None,
    example: Example | None = None,
) -> CompiledModule:
    """Optimise and lower the module in place, and print it."""
    context, observe = PassContext(target, options), observe or (lambda name, module: None)

    @contextlib.contextmanager
    def observing(step: Pass, module: ModuleOp) -> Iterator[None]:
        yield
        observe(step.name, module)

    if foreign := foreign_patterns(options.rules):
        context.on_commit = partial(_check_declared_types, foreign)
    run = PassManager(context, module, observing).run
    observe("import", module)
    run(Canonicalize())
    before = count_launches(module, target, with_constants=True)
    example = example or Example()
    context.example_sizes = example.sizes
    eager = estimate(module, target, example, is_eager=True)
    is_training = options.direction is not None
    run(Fuse(is_training), LowerToKernels(is_training))
    ours = replace(estimate(module, target, example, is_eager=False), eager=eager)
    after = count_launches(module, target, with_constants=False)
    remarks, rewrites = tuple(context.remarks), tuple(context.rewrites)
    report = Report(target.name, before, after, remarks, rewrites, context.near_misses, ours)
    facts: dict[str, Any] = {
        "capture": capture_facts(module, target),
        "joined": joined_weights(module, target),
        "vendor_calls": vendor_calls(module, target),
        "kernel_language": kernel_language(module, target),
        "fused_all_reduces": fused_all_reduces(module),
        **weights_in_nz(module, target),
    }
    with sizes.guessing(example.sizes):
        observe(LowerToKernels.name, module)
    run(LowerToHost(is_training, backward=options.direction == "backward"))
    return CompiledModule(source=print_python(module, target), report=report, **facts)


def _check_declared_types(foreign: Sequence[Rule], rule: Rule, made: Sequence[Operation]) -> None:
    """Passes take a result's type on trust, so a wrong `like=` would change the program."""
    if rule in foreign and (fault := check_replacement(made)):
        raise AscirError(f"{rule}: {fault}")


@collecting_only_young_cycles()
@reusing_graphs()
def fused_for_autograd(
    module: ModuleOp, target: Target, options: Options, example: Example
) -> Report:
    """Fuse the module in place. The report's launches and estimate are eager's."""
    context = PassContext(target, options)
    run = PassManager(context, module).run
    run(Canonicalize())
    before = count_launches(module, target, with_constants=True)
    eager = estimate(module, target, example, is_eager=True)
    run(BeforeAutograd())
    remarks, rewrites = tuple(context.remarks), tuple(context.rewrites)
    return Report(target.name, before, before, remarks, rewrites, context.near_misses, eager)


@collecting_only_young_cycles()
def compile_cached(
    module: ModuleOp, target: Target, options: Options, example: Example
) -> CompiledModule:
    # Nothing tells whether a user's pattern, which may call anything, is the same as last time.
    if foreign_patterns(options.rules):
        return compile_module(module, target, options, None, example)
    name = entry_name(_key(module, target, options, example), ".translation")
    if (entry := fetch(name)) is not None:
        _log.info("found %s in the cache", name)
        return CompiledModule.from_json(json.loads(entry))
    compiled = compile_module(module, target, options, None, example)
    store(name, json.dumps(compiled.to_json()).encode())
    return compiled


def _key(module: ModuleOp, target: Target, options: Options, example: Example) -> str:
    """Return all that the passes depend on. They never see a weight's values or torch."""
    settings: list[Any] = [_compiler_digest(), asdict(target), asdict(options), asdict(example)]
    numbers: dict[SSAValue, int] = {}
    text = cache(str)  # Printing the whole module would take several times as long.
    for op in module.walk():
        made = (*op.results, *(x for region in op.regions for x in region.block.args))
        numbers.update(zip(made, itertools.count(len(numbers))))
        attributes = (*op.properties.items(), *op.attributes.items())
        settings += (op.name, describe_location(op), [len(r.block.ops) for r in op.regions])
        settings += ([numbers[x] for x in op.operands], [(x.name_hint, text(x.type)) for x in made])
        settings.append([(name, text(value)) for name, value in attributes])
    return json.dumps(settings, default=lambda members: sorted(map(str, members)))


@cache
def _compiler_digest() -> str:
    """Hash the compiler's files. An edit to a checkout does not change its version."""
    digest, package = hashlib.sha256(importlib.metadata.version("xdsl").encode()), Path(__file__)
    for path in sorted(package.parents[1].rglob("*")):
        if path.suffix in (".py", ".txt", ".h"):
            digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()
