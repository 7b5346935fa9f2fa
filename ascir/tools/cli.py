"""The `ascir` command. Subcommands import what they need, so `doctor` works when torch fails."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Sequence

from ascir.errors import AscirError, suggestion
from ascir.tools import console


def _targets(options: argparse.Namespace) -> int:
    from ascir.tools import targets

    print("\n".join(targets.details(options.name) if options.name else targets.overview()))
    return 0


def _check(options: argparse.Namespace) -> int:
    from ascir.tools.check import check

    return check(options.program, options.target)


def _items(words: Sequence[str]) -> list[str]:
    """Of a flag that may be repeated, or given a list with commas."""
    return [item.strip() for word in words for item in word.split(",") if item.strip()]


def _expectations(words: Sequence[str]) -> dict[str, int]:
    expected: dict[str, int] = {}
    for item in _items(words):
        if not (parts := re.fullmatch(r"(.+?)\s*=\s*(\d+)", item)):
            raise AscirError(f"--expect takes RULE=N, such as attention=2, not '{item}'")
        if expected.setdefault(parts[1], int(parts[2])) != int(parts[2]):
            raise AscirError(f"--expect gives two counts for {parts[1]}")
    return expected


def _verify(options: argparse.Namespace) -> int:
    expected = _expectations(options.expect)
    if "ASCEND_HOME_PATH" not in os.environ:
        # Without CANN, an installed torch_npu would break `import torch`.
        os.environ.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
    from ascir.verification import verify

    try:
        result = verify(
            options.program,
            target=options.target,
            simulate=options.simulate,
            expect=expected,
            profile=options.profile,
            disable=_items(options.disable),
            fast_math=options.fast_math,
        )
    except AscirError as error:
        raise AscirError(str(error).replace("simulate=True", "--simulate")) from error
    print(result)
    return int(not result.ok)


def _doctor(options: argparse.Namespace) -> int:
    from ascir.tools.doctor import doctor

    return doctor()


def _run(argv: Sequence[str]) -> int:
    parser = console.ArgumentParser(
        "ascir", description="Compiles PyTorch inference for Ascend NPUs.", allow_abbrev=False
    )
    parser.add_version()
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, run: object, does: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=does, description=does, allow_abbrev=False)
        subparser.set_defaults(run=run)
        return subparser

    targets = command("targets", _targets, "list the targets, or show what one would use and why")
    targets.add_argument("name", nargs="?", help="a target or a SoC")

    check = command("check", _check, "compile a program's Triton kernels, without a device")
    check.add_argument("program", help="a .pt2, a .mlir, or a module that ascir emitted")
    check.add_argument("--target", help="default: ascend910b, or the emitted module's own")

    verify = command("verify", _verify, "check that the fusions applied, ran, and are right")
    verify.add_argument("program", help="a .pt2 with example inputs")
    verify.add_argument("--target", help="default: the device that it was exported on")
    verify.add_argument("--simulate", action="store_true", help="run a device's source on the CPU")
    verify.add_argument(
        "--expect",
        action="extend",
        nargs="+",
        default=[],
        metavar="RULE=N",
        help="fail unless the rule applies exactly N times",
    )
    verify.add_argument(
        "--profile",
        metavar="CSV",
        help="read the Ascend profiler's kernel_details.csv, not a trace",
    )
    verify.add_argument(
        "--disable", action="append", default=[], metavar="RULES", help="switch these rules off"
    )
    verify.add_argument("--fast-math", action="store_true", help="allow lossy rewrites")

    command("doctor", _doctor, "report versions, devices, what is missing and what clashes")

    if not argv:
        parser.print_help()
        return 2
    if argv[0] not in commands.choices and not argv[0].startswith("-"):
        raise AscirError(f"unknown command '{argv[0]}'{suggestion(argv[0], commands.choices)}")
    chosen = commands.choices.get(argv[0])
    options = parser.parse_strictly(argv, list(chosen._option_string_actions) if chosen else [])
    status: int = options.run(options)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    return console.run_command("ascir", lambda: _run(sys.argv[1:] if argv is None else argv))
