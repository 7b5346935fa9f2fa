"""The `ascir` command. Subcommands import what they need, so `doctor` works when torch fails."""

from __future__ import annotations

import argparse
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
