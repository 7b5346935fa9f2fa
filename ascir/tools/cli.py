"""The `ascir` command. Subcommands import what they need, so `doctor` works when torch fails."""

import argparse
import contextlib
import importlib
import sys
from collections.abc import Sequence

from ascir.errors import AscirError, suggestion
from ascir.tools import console, flags, programs
from ascir.tools.output import Output
from ascir.utils.status import step


def _count(word: str) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise argparse.ArgumentTypeError(f"takes a positive number, not '{word}'")
    return int(word)


def _image_size(word: str) -> tuple[int, int]:
    sides = word.lower().split("x")
    if len(sides) > 2 or not all(side.isdecimal() and int(side) for side in sides):
        raise argparse.ArgumentTypeError(f"takes pixels, such as 224 or 480x640, not '{word}'")
    return int(sides[0]), int(sides[-1])


# fmt: off
def _add_compiling(parser: argparse.ArgumentParser, program: str, batch: int, length: int) -> None:
    parser.add_argument("program", nargs="?", help=program)
    parser.add_argument("--target", help="default: the device that it was exported on")
    flags.add(parser, "--disable", "--fast-math", "--no-kernels", "--import")
    add = parser.add_argument_group("in place of a .pt2").add_argument
    add("--from-pretrained", metavar="NAME",
        help="a model of transformers or diffusers, a peft adapter, or the folder of one")
    add("--subfolder", help="such as a pipeline's transformer")
    add("--dtype", choices=programs.DTYPES,
        help="default: the checkpoint's on cpu, else half precision")
    add("--widen", action="store_true", help="store FP8 and MX weights in --dtype, for any target")
    add("--max-batch", type=_count, metavar="N",
        help=f"default: {batch} for a model that generates, else any")
    add("--max-length", type=_count, metavar="N",
        help=f"of a prompt and its new tokens (default: up to {length}), or of an encoder's input")
    add("--image-size", type=_image_size, metavar="HxW", help="default: what the processor makes")
    add("--no-pooling", action="store_true",
        help="of a sentence-transformers model, take only the transformer")
    add("--trust-remote-code", action="store_true", help="let the model run code of its own")
    parser.set_defaults(default_limits=(batch, length))


def _compile(parser: argparse.ArgumentParser) -> None:
    _add_compiling(parser, "a .pt2", 8, 2048)
    add = parser.add_argument
    add("-o", "--output", metavar="FOLDER", help="save an artifact here, for ascir.load")
    add("--report", metavar="HTML", help="write the report as one self-contained page")
    add("--capture", action="store_true", help="compile for ascir.load(..., capture=True)")
    add = parser.add_argument_group("for several cards").add_argument
    add("--tensor-parallel", type=_count, default=1, metavar="N",
        help="split the heads and channels of each layer among N ranks")
    add("--expert-parallel", action="store_true", help="give each of those ranks whole experts")
    add("--sequence-parallel", type=_count, default=1, metavar="N",
        help="split the tokens among N ranks, as for a diffusion model")


def _generate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("artifact", help="a folder from ascir compile --from-pretrained")
    add("--prompt", help="default: answer each line of standard input, as one conversation")
    add("--system", metavar="TEXT", help="a system prompt; it implies --chat")
    add("--max-new-tokens", type=_count, metavar="N", help="default: up to 128")
    add("--chat", action="store_true", help="put the prompt in the model's chat template")
    add("--greedy", action="store_true", help="take the likeliest token, even if the model samples")
    add("--temperature", type=float, metavar="T", help="sample at this temperature; 0 is --greedy")
    add("--top-p", type=float, metavar="P", help="sample from the likeliest tokens that sum to P")
    add("--top-k", type=_count, metavar="K", help="sample from the K likeliest tokens")
    add("--seed", type=int, metavar="N", help="make sampling repeatable")
    add("--tokenizer", metavar="NAME", help="default: the one in the artifact")
    flags.add(parser, "--simulate")
    add("--capture", action="store_true", help="replay each step as a device graph")


def _verify(parser: argparse.ArgumentParser) -> None:
    _add_compiling(parser, "a .pt2 with example inputs, or a .mlir, which gets random ones", 2, 64)
    add = parser.add_argument
    add("--function", dest="functions", action="extend", type=console.items, default=[],
        metavar="NAMES", help="of a .mlir, verify only these functions")
    flags.add(parser, "--simulate")
    add("--expect", action="extend", nargs="+", type=console.items, default=[],
        metavar="RULE=N", help="fail unless the rule applies exactly N times")
    add("--gradients", action="store_true", help="also check a training step's gradients")
    add("--profile", metavar="CSV", help="read the Ascend profiler's kernel_details.csv, no trace")


def _bench(parser: argparse.ArgumentParser) -> None:
    _add_compiling(parser, "a .pt2 with example inputs", 2, 64)
    add = parser.add_argument
    add("--inductor", action="store_true", help="time torch.compile's default backend too")
    add("--capture", action="store_true", help="replay the program as a device graph")
    add("--seconds", type=console.seconds, default=2.0, help="how long to time (default: 2)")
    add("--simulate", action="store_true", help=argparse.SUPPRESS)  # Refused, with the reason.


def _check(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("program", help="a .pt2, a .mlir, a saved artifact, or a module that ascir emitted")
    add("--target", help="default: ascend910b, or the one that it was compiled for")
    flags.add(parser, "--import")


def _targets(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="a target or a SoC")


def _doctor(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--self-test", action="store_true",
        help="run each vendor operator and some kernels against ATen on the device")
    add("--simulate", action="store_true", help="run the self-test on the CPU")
    add("--target", help="default: the device's, or ascend910b in simulation")
    add("-o", "--output", metavar="JSON", help="default: ascir-self-test.json")
# fmt: on


# Each is the function `run(options, output) -> exit status` in the module of its name.
_COMMANDS = {
    "compile": (_compile, "compile a program, without a device; save it, or write a report page"),
    "generate": (_generate, "continue a prompt with a compiled language model"),
    "verify": (_verify, "check that the fusions applied, ran, and are right"),
    "bench": (_bench, "time the compiled program beside eager, after checking that they agree"),
    "check": (_check, "compile a program's Triton kernels, without a device"),
    "targets": (_targets, "list the targets, or show what one would use and why"),
    "doctor": (_doctor, "report versions, devices, what is missing and what clashes"),
}


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = console.ArgumentParser(
        "ascir", description="Compiles PyTorch programs for Ascend NPUs."
    )
    parser.add_version()
    group = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")
    for name, (add_flags, does) in _COMMANDS.items():
        add_flags(command := group.add_parser(name, help=does, description=does))
        command.add_argument("--json", action="store_true", help="print one JSON document")

    if not argv:
        parser.print_help()
    elif argv[0] == "--json":
        raise AscirError("--json goes after the command, as in: ascir doctor --json")
    elif argv[0] not in _COMMANDS and not argv[0].startswith("-"):
        raise AscirError(f"unknown command '{argv[0]}'{suggestion(argv[0], _COMMANDS)}")
    chosen = group.choices.get(argv[0]) if argv else None
    return parser.parse_strictly(argv, list(chosen._option_string_actions) if chosen else [])


def _run(argv: Sequence[str], output: Output) -> int:
    options = _parse(argv)
    if options.command is None:
        return 2
    modules = programs.importing(getattr(options, "imports", ()))
    # The doctor must see the environment as the user has it.
    with output.working(), contextlib.nullcontext() if options.command == "doctor" else modules:
        step("starting")
        status: int = importlib.import_module(f"ascir.tools.{options.command}").run(options, output)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    # Found before parsing, so that a mistyped flag is an error in JSON too.
    output = Output(as_json="--json" in words)
    status = console.run_command("ascir", lambda: _run(words, output), output.fail)
    command = words[0] if words and words[0] in _COMMANDS else None
    return console.run_command("ascir", lambda: output.finish(command, status))
