"""ascir-opt: reads IR or an exported program, runs passes on it, and prints the result."""

import argparse
import dataclasses
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ascir.codegen.host import print_python
from ascir.compiler.pipeline import Lower
from ascir.compiler.registry import (
    ALIASES,
    all_passes,
    checked_options,
    make_pass,
    make_pipeline,
    options_of,
)
from ascir.dialects.verify import verify
from ascir.errors import AscirError
from ascir.rewrite import Pass, PassContext
from ascir.targets.catalog import TARGETS, Target, find_target
from ascir.text.printer import print_module
from ascir.tools import console, programs
from ascir.tools.explain import Explanation
from ascir.tools.terminal import table

_PROGRAM = "ascir-opt"
_SEPARATOR = "// -----"
_PASSES = 'passes, run in the order given; options go as --pass="name=value name=value":'
_EXAMPLES = """examples:
  ascir-opt model.pt2 --canonicalize --fuse-grouped-matmul="min-groups=8" --remarks
  ascir-opt model.pt2 --optimize --lower --emit=python -o model.py
  ascir-opt model.pt2 --canonicalize --decompose=legal-ops= --emit=fx -o plain.pt2
  ascir-opt in.mlir --target=cpu -p 'canonicalize,fuse-stack-sum{max-operands=8},lower'"""


def _pass_help() -> Iterator[tuple[str, str]]:
    for name, kind in all_passes().items():
        yield f"--{name}", (kind.__doc__ or "").partition("\n")[0]
        for option, field in options_of(kind).items():
            default = "..." if field.default is None else str(field.default).lower()
            yield f"    {option}={default}", field.metadata["help"]


def _parser() -> console.ArgumentParser:
    parser = console.ArgumentParser(
        _PROGRAM,
        usage="%(prog)s [INPUT] [PASS ...] [OPTION ...]",
        description="Reads IR or an exported program, runs passes on it, and prints the result.",
        epilog=f"{_PASSES}\n{table(_pass_help(), indent=2)}\n\n{_EXAMPLES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )

    def switch(*flags: str, does: str) -> None:
        parser.add_argument(*flags, action="store_true", help=does)

    add = parser.add_argument
    add("input", nargs="?", default="-", help="a .mlir or .pt2 file; by default, standard input")
    add(
        "-o",
        "--output",
        default="-",
        metavar="FILE",
        help="write here; an error leaves it as it was",
    )
    add(
        "--target",
        default="ascend910b",
        help=f"{', '.join(TARGETS)} or a SoC (default: %(default)s)",
    )
    add(
        "--emit",
        choices=("mlir", "generic", "python", "fx"),
        default="mlir",
        help="IR in custom or generic form; the module that runs it, which implies --lower; "
        "or the source of an FX module, and with -o FILE.pt2 an exported program",
    )
    add("--print-op-generic", "--mlir-print-op-generic", dest="emit", action="store_const",
        const="generic", help="the same as --emit=generic")  # fmt: skip
    add("-p", "--passes", metavar="PIPELINE", help="passes as 'name,name{option=value}'")
    add("--disable", action="append", default=[], metavar="RULES", help="switch rules off, by name")
    add("--nearest-miss", action="append", default=[], metavar="RULE",
        help="say on stderr where a pattern came closest without matching")  # fmt: skip
    programs.add_import_flag(parser)
    switch("--fast-math", does="allow rewrites that change the function a little")
    switch("--no-kernels", does="use only vendor operators and ATen, for a host without Triton")
    switch("--remarks", does="say on stderr what each rule applied or refused, and why")
    switch(
        "--explain-selection", does="say on stderr how each operation runs, and why no other way"
    )
    switch("--split-input-file", does=f"treat the parts between '{_SEPARATOR}' lines separately")
    switch(
        "--print-ir-after-all",
        "--mlir-print-ir-after-all",
        does="print IR on stderr after each pass",
    )
    switch("--print-debuginfo", "--mlir-print-debuginfo", does="print each operation's location")
    switch("--time-passes", "--mlir-timing", does="print the time of each pass on stderr")
    parser.add_version()
    return parser


def _take_passes(argv: Sequence[str]) -> tuple[list[Pass], list[str]]:
    """argparse cannot do this: with an optional value, `--cse in.mlir` would eat the file name."""
    passes, rest, words = [], [], iter(argv)
    for word in words:
        flag, has_value, options = word.partition("=")
        if flag in ("-p", "--passes"):
            if (pipeline := options if has_value else next(words, None)) is None:
                raise AscirError(f"{flag} needs a pipeline, such as 'canonicalize,cse'")
            passes += make_pipeline(pipeline)
        elif word.startswith("-") and flag.lstrip("-") in (*all_passes(), *ALIASES):
            passes.append(make_pass(flag.lstrip("-"), options))
        else:
            rest.append(word)
    return passes, rest


def _chunks(text: str) -> Iterator[tuple[str, int]]:
    """Each part, with the number of lines before it."""
    line = 0
    for chunk in re.split(rf"(?m)^[ \t]*{_SEPARATOR}[ \t]*$", text):
        yield chunk, line
        line += chunk.count("\n")


def _target(options: argparse.Namespace) -> Target:
    target = find_target(options.target)
    return dataclasses.replace(target, kernels=None) if options.no_kernels else target


def _transform(module: ModuleOp, passes: Sequence[Pass], options: argparse.Namespace) -> ModuleOp:
    disabled = [name for names in options.disable for name in names.split(",") if name]
    chosen = checked_options(disabled, (), options.fast_math)
    checked_options(options.nearest_miss, (), False)
    context = PassContext(_target(options), chosen)
    explanation = Explanation(context, module) if options.explain_selection else None
    timings = []
    for step in (step for given in passes for step in given.steps()):
        start = time.perf_counter()
        step.run(context, module)
        timings.append((time.perf_counter() - start, step.name))
        verify(module)
        if options.remarks:
            sys.stderr.writelines(f"{remark}\n" for remark in context.remarks)
        context.remarks.clear()
        if options.print_ir_after_all:
            text = print_module(module, locations=options.print_debuginfo)
            sys.stderr.write(f"// IR after {step.name}\n{text}")
    for rule in options.nearest_miss:
        nothing = f"{rule}: nothing that it left comes near its pattern"
        print(context.near_misses.get(rule, (0, nothing))[1], file=sys.stderr)
    if explanation is not None:
        sys.stderr.write(str(explanation))
    if options.time_passes:
        timings.append((sum(seconds for seconds, _ in timings), "total"))
        sys.stderr.writelines(f"{seconds * 1000:10.1f} ms  {name}\n" for seconds, name in timings)
    return module


def _text(module: ModuleOp, options: argparse.Namespace) -> str:
    if options.emit == "python":
        return print_python(module, _target(options))
    if options.emit == "fx":
        from ascir.export_fx import print_fx

        return print_fx(module)
    return print_module(
        module, generic=options.emit == "generic", locations=options.print_debuginfo
    )


def _save(module: ModuleOp, weights: Mapping[str, Any] | None, path: str) -> None:
    from ascir.export_fx import export_program, save_program

    program = export_program(module, weights)
    console.write_file(path, lambda file: save_program(program, file))


def _run(argv: Sequence[str]) -> int:
    passes, rest = _take_passes(argv)
    options = _parser().parse_strictly(rest, [f"--{name}" for name in all_passes()])
    _target(options)
    if options.emit == "python" and not (passes and isinstance(passes[-1], Lower)):
        passes.append(Lower())
    saves_program = options.emit == "fx" and options.output.endswith(".pt2")
    if saves_program and options.split_input_file:
        raise AscirError("a .pt2 holds one program, so it cannot take --split-input-file")
    programs.import_modules(options.imports)
    if console.is_archive(options.input):
        if not saves_program and Path(options.output).resolve() == Path(options.input).resolve():
            raise AscirError(f"-o {options.output} would overwrite the program with text")
        program = programs.open_program(options.input)
        from ascir.import_fx import import_with_state

        imported = import_with_state(program)
        module = _transform(imported.module, passes, options)
        if saves_program:
            _save(module, imported.weights, options.output)
        else:
            console.write_text(options.output, _text(module, options))
        return 0

    text, name = console.read_text(options.input)
    if saves_program:
        with programs.parsed(text, name) as module:
            _save(_transform(module, passes, options), None, options.output)
        return 0
    outputs, failed = [], False
    for chunk, line in _chunks(text) if options.split_input_file else [(text, 0)]:
        try:
            with programs.parsed(chunk, name, line) as module:
                outputs.append(_text(_transform(module, passes, options), options))
        except AscirError as error:
            console.report_error(_PROGRAM, error)
            failed = True
    if not failed or options.output == "-":
        separator = "# -----" if options.emit in ("python", "fx") else _SEPARATOR
        console.write_text(options.output, f"{separator}\n".join(outputs))
    return int(failed)


def main(argv: Sequence[str] | None = None) -> int:
    return console.run_command(_PROGRAM, lambda: _run(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())
