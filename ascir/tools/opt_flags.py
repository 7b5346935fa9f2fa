"""The command line of `ascir-opt`."""

import argparse
import re
from collections.abc import Iterator, Sequence

from ascir.compiler.registry import all_passes, make_pass, make_pipeline, options_of
from ascir.errors import AscirError
from ascir.rewrite import Pass
from ascir.targets.catalog import TARGETS
from ascir.text.parts import SEPARATOR
from ascir.tools import console, flags
from ascir.tools.terminal import table

PROGRAM = "ascir-opt"
DEFAULT_TARGET = "ascend910b"
_LONG_FLAG = r"-([a-np-z][^=]|optimize$|output\b)"
_PASSES = 'passes, run in the order given; options go as --pass="name=value name=value":'
_EXAMPLES = """examples:
  ascir-opt model.pt2 --canonicalize --fuse-grouped-matmul="min-groups=8" --remarks
  ascir-opt model.pt2 --optimize --lower --emit=python -o model.py
  ascir-opt model.pt2 --canonicalize --decompose=legal-ops= --emit=fx -o plain.pt2
  ascir-opt in.mlir --target=cpu -p 'canonicalize,fuse-stack-sum{max-operands=8},lower'
  ascir-opt test.mlir --import my_pattern.py --fuse-my-pattern --verify-diagnostics"""


def imports_in(argv: Sequence[str]) -> list[str]:
    """Return the imports. They are read first, since a pattern in one brings its own flag."""
    parser = console.ArgumentParser(PROGRAM, add_help=False)
    flags.add(parser, "--import")
    names: list[str] = parser.parse_known_args(_with_two_dashes(argv))[0].imports
    return names


def parse(argv: Sequence[str]) -> tuple[list[Pass], argparse.Namespace]:
    passes, rest = _take_passes(_with_two_dashes(argv))
    return passes, _parser().parse_strictly(rest, [f"--{name}" for name in all_passes()])


def _with_two_dashes(argv: Sequence[str]) -> list[str]:
    """Add the dash that mlir-opt lets a long flag omit. Only `-o` may be joined to its value."""
    return [f"-{word}" if re.match(_LONG_FLAG, word) else word for word in argv]


def _take_passes(argv: Sequence[str]) -> tuple[list[Pass], list[str]]:
    """Take out the passes, since argparse would read `--cse in.mlir` as a flag and its value."""
    passes, rest, words, known = [], [], iter(argv), all_passes()
    for word in words:
        flag, has_value, options = word.partition("=")
        if flag in ("-p", "--passes", "--pass-pipeline"):
            if (pipeline := options if has_value else next(words, None)) is None:
                raise AscirError(f"{flag} needs a pipeline, such as 'canonicalize,cse'")
            passes += make_pipeline(pipeline)
        elif word.startswith("-") and flag.lstrip("-") in known:
            passes.append(make_pass(flag.lstrip("-"), options))
        else:
            rest.append(word)
    return passes, rest


def _size_hint(text: str) -> tuple[str, int]:
    if (found := re.fullmatch(r"(\w+)=([1-9][0-9]{0,17})", text)) is None:
        raise argparse.ArgumentTypeError(f"'{text}' is not a name and a positive size, as batch=8")
    return found[1], int(found[2])


def _pass_help() -> Iterator[tuple[str, str]]:
    for name, kind in all_passes().items():
        yield f"--{name}", (kind.__doc__ or "").partition("\n")[0]
        for option, field in options_of(kind).items():
            default = "..." if field.default is None else str(field.default).lower()
            yield f"    {option}={default}", field.metadata["help"]


def _parser() -> console.ArgumentParser:
    parser = console.ArgumentParser(
        PROGRAM,
        usage="%(prog)s [INPUT] [PASS ...] [OPTION ...]",
        description="Reads IR or an exported program, runs passes on it, and prints the result.",
        epilog=f"{_PASSES}\n{table(_pass_help(), indent=2)}\n\n{_EXAMPLES}",
    )
    _add_compiling(parser)
    _add_reports(parser.add_argument_group("reports, on stderr"))
    _add_testing(parser.add_argument_group("tests and crashes"))
    parser.add_version()
    return parser


# fmt: off
def _add_compiling(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", nargs="?", default="-", help="a .mlir or .pt2 file; by default, standard input")
    add("-o", "--output", default="-", metavar="FILE",
        help="write here; an error leaves it as it was")
    add("--target", help=f"{', '.join(TARGETS)} or a SoC (default: {DEFAULT_TARGET})")
    add("--emit", choices=("mlir", "generic", "python", "fx"), default="mlir",
        help="IR in custom or generic form; the module that runs it, which implies --lower; "
        "or the source of an FX module, and with -o FILE.pt2 an exported program")
    add("--print-op-generic", "--mlir-print-op-generic", dest="emit", action="store_const",
        const="generic", help="the same as --emit=generic")
    add("--print-debuginfo", "--mlir-print-debuginfo", action="store_true",
        help="print each operation's location")
    add("-p", "--passes", "--pass-pipeline", metavar="PIPELINE",
        help="passes as 'name,name{option=value}'")
    flags.add(parser, "--disable", "--import", "--fast-math")
    add("--size-hint", action="append", type=_size_hint, default=[], metavar="NAME=SIZE",
        help="plan for this value of a symbolic size")
    add("--no-kernels", action="store_true",
        help="use only vendor operators and ATen, for a host without Triton")


def _add_reports(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--remarks", action="store_true", help="what each rule applied or refused, and why")
    add("--nearest-miss", action="append", default=[], metavar="RULE",
        help="where a pattern came closest without applying")
    add("--explain-selection", action="store_true",
        help="how each operation runs, and why in no other way")
    for when in ("before", "after"):
        add(f"--print-ir-{when}-all", f"--mlir-print-ir-{when}-all", action="store_true",
            help=f"the IR {when} each pass")
        add(f"--print-ir-{when}", f"--mlir-print-ir-{when}", action="extend", type=console.items,
            default=[], metavar="PASSES", help=f"the IR {when} these passes")
    add("--print-ir-after-change", "--mlir-print-ir-after-change", action="store_true",
        help="the IR after a pass, only if that changed it")
    add("--pass-statistics", "--mlir-pass-statistics", action="store_true",
        help="each pass's rewrites and misses, and the operations that it created and erased")
    add("--time-passes", "--mlir-timing", action="store_true", help="the time of each pass")


def _add_testing(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--split-input-file", action="store_true",
        help=f"treat the parts between '{SEPARATOR}' lines separately")
    add("--verify-diagnostics", "--verify-diagnostics=all", action="store_const", const="all",
        help="check errors and remarks against expected-error and expected-remark comments")
    add("--verify-diagnostics=only-expected", dest="verify_diagnostics", action="store_const",
        const="only-expected", help="the same, but allow those that no comment expects")
    add("--verify-unchanged", action="store_true", help="fail if a pass changes the IR")
    add("--crash-reproducer", "--mlir-pass-pipeline-crash-reproducer", metavar="FILE",
        help="where a pass that crashes leaves its reproducer (default: a temporary file)")
    add("--run-reproducer", action="store_true",
        help="take the passes, the target and the options from the input, which is a reproducer")
# fmt: on
