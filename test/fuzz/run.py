"""Checks random graphs: `python test/fuzz/run.py --count 20000 --seed 1`."""

import argparse
import contextlib
import gc
import logging
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

import hypothesis
import torch
from hypothesis import HealthCheck, Phase

sys.path.append(str(Path(__file__).parents[1] / "py"))

from properties import Tally, check, isolated
from shrinking import shrunk
from strategies import COSTLY, RULES, Programs

_FREE_FORM_SHARE = 10
"""Free-form chains get as many graphs as this many patterns."""


class _Found(BaseException):
    """Takes a program and its error past Hypothesis, which only generates."""


def for_each_program(rule, count, seed, visit, costly=COSTLY):
    """Visits distinct programs. If that raises, so does this, with a smaller program as a note."""
    passed = set()

    @hypothesis.seed(f"{rule} {seed}")
    @hypothesis.settings(
        max_examples=count,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @hypothesis.given(Programs(rule, costly))
    def visit_new(program):
        hypothesis.assume(program.source not in passed)
        try:
            visit(program)
        except Exception as error:
            raise _Found(program, error) from None
        passed.add(program.source)

    try:
        return visit_new()
    except _Found as found:
        program, error = shrunk(*found.args, visit)
    error.add_note(repr(program))
    raise error


def count_for(rule, total):
    share = _FREE_FORM_SHARE if rule == "generated_kernel" else 1
    return -(-total * share // (len(RULES) - 1 + _FREE_FORM_SHARE))


def _arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="graphs in all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--costly", type=int, default=COSTLY, help="percent, for each slow check")
    parser.add_argument("--rule", choices=RULES, help="only graphs around this rule's pattern")
    parser.add_argument("--no-shrink", action="store_true", help="print every failure as it is")
    parser.add_argument("--emitted", type=Path, help="a folder for the modules with Ascend kernels")
    return parser.parse_args()


def main():
    options, tally = _arguments(), Tally()
    torch.set_num_threads(1)
    gc.freeze()  # Or each collection walks all of torch.
    warnings.filterwarnings("ignore", module="<string>")  # What eager says of odd programs.
    logging.disable(logging.CRITICAL)  # Export logs what it refuses.

    def report(error):
        tally.counts["failures"] += 1
        print("FAILED", *traceback.format_exception(error, limit=-4, chain=False), flush=True)

    def visit(program):
        try:
            source = check(program, tally).source
        except Exception as error:
            if not options.no_shrink:
                raise
            error.add_note(repr(program))
            report(error)
            return
        if options.emitted and program.target == "ascend910b" and "@triton.jit" in source:
            options.emitted.mkdir(parents=True, exist_ok=True)
            (options.emitted / f"{options.seed}-{tally.counts['graphs']}.py").write_text(source)

    # An interrupted run still prints its counts.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with isolated(), contextlib.suppress(KeyboardInterrupt):
        for rule in [options.rule] if options.rule else RULES:
            count = options.count if options.rule else count_for(rule, options.count)
            try:
                for_each_program(rule, count, options.seed, visit, options.costly)
            except Exception as error:
                report(error)
    print(f"seed {options.seed}, {time.process_time():.0f} s of CPU")
    for name, count in sorted(tally.counts.items()):
        print(f"{count:7} {name}")
    print(f"{'fired':>7} {'refused':>7}")
    for rule in RULES:
        print(f"{tally.fired[rule]:7} {tally.refused[rule]:7} {rule}")
    return int(tally.counts["failures"] > 0)


if __name__ == "__main__":
    sys.exit(main())
