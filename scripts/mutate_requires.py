"""Switches off each of ascir's preconditions in turn, and lists those that no test misses.

A site is a `raise Refusal`, or a call of `require`, `required`, a `require_*` helper, `allow_only`
or a size limit (`within`, `above`). Its mutant is killed by a test that passes with the site on and
fails with it off, each time alone in a fresh fork with an empty cache. Only tests that make a site
refuse can tell, so each file is first run once to record those. Quick files go first, and the rest
run only while a mutant lives. Everything happens in a copy of the checkout.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import gc
import importlib
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from mutation import probe
from mutation.sites import instrument

T = TypeVar("T")
Test = Callable[[], bool]
"""Runs, and says whether it passed."""

ROOT = Path(__file__).resolve().parents[1]
QUICK = ("test_driver.py", "test_contracts.py", "test_distributed.py")
SECONDS_FOR_A_TEST = 600


def in_fork(function: Callable[[], T]) -> T | None:
    """What the function returns in a copy of this process, or None if that dies."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    gc.freeze()  # A collection in the child would touch, and so copy, every page.
    child = context.Process(target=lambda: sender.send(function()))
    child.start()
    sender.close()
    try:
        result: T = receiver.recv()
    except EOFError:
        return None
    finally:
        child.join()
    return result


def isolated(function: Callable[[], T]) -> T | None:
    def run() -> T:
        os.environ["ASCIR_CACHE_DIR"] = tempfile.tempdir = cache  # Mutants leave reproducers.
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        return function()

    with tempfile.TemporaryDirectory() as cache:
        return in_fork(run)


def record(tests: Mapping[str, Test]) -> list[tuple[str, bool, set[str]]]:
    """Each test, the quickest first, with whether it passed and the sites that it made refuse."""
    records = []
    for name, test in tests.items():
        probe.refused.clear()
        start = time.perf_counter()
        entry = (name, test(), set(probe.refused))
        records.append((time.perf_counter() - start, entry))
    return [entry for _, entry in sorted(records, key=lambda timed: timed[0])]


def hunt(tests: Mapping[str, Test], alive: Collection[str]) -> dict[str, tuple[str, bool]]:
    """For each mutant that these tests kill: by which, and whether for its reason's text alone."""

    @functools.cache
    def seconds_to_pass(name: str) -> float | None:
        return isolated(lambda: time.process_time() if tests[name]() else None)

    def passes_without(site: str, name: str, seconds: float, *, lends_reason: bool) -> bool:
        def run() -> bool:
            # A mutant may loop, or wait, for ever.
            signal.setitimer(signal.ITIMER_PROF, 10 + 20 * seconds)
            signal.alarm(SECONDS_FOR_A_TEST)
            probe.switch_off(site, lends_reason=lends_reason)
            return tests[name]()

        return bool(isolated(run))

    records = isolated(lambda: record(tests))
    if records is None:
        raise RuntimeError(f"the recording run died, among the tests from {next(iter(tests))}")
    kills: dict[str, tuple[str, bool]] = {}
    for name, passed, refused in records:
        if not passed:
            print(f"ignored, as it fails anyway: {name}", file=sys.stderr)
            continue
        for site in sorted(refused.intersection(alive).difference(kills)):
            if (seconds := seconds_to_pass(name)) is None:
                print(f"ignored, as it fails when it runs alone: {name}", file=sys.stderr)
                break
            if not passes_without(site, name, seconds, lends_reason=False):
                kills[site] = (name, passes_without(site, name, seconds, lends_reason=True))
    return kills


def hunt_with_lit(path: Path, alive: Collection[str]) -> dict[str, tuple[str, bool]]:
    from mutation import lit_in_process

    return hunt({str(path): lambda: lit_in_process.passes(path)}, alive)


def hunt_with_pytest(path: Path, alive: Collection[str]) -> dict[str, tuple[str, bool]]:
    import pytest
    from _pytest.runner import runtestprotocol

    kills = {}

    def passes(item: Any) -> bool:
        item.repr_failure = lambda *args, **kwargs: ""  # That costs more than most tests do.
        return not any(report.failed for report in runtestprotocol(item, log=False))

    class Hunter:
        def pytest_runtestloop(self, session: Any) -> bool:
            tests = {item.nodeid: functools.partial(passes, item) for item in session.items}
            kills.update(hunt(tests, alive))
            return True

    def session() -> Any:
        quiet = ["-qq", "--tb=no", "--capture=no", "--disable-warnings", "-p", "no:cacheprovider"]
        status = pytest.main([str(path), *quiet], [Hunter()])
        return kills if status in (0, pytest.ExitCode.NO_TESTS_COLLECTED) else None

    found: dict[str, tuple[str, bool]] | None = in_fork(session)
    if found is None:
        sys.exit(f"pytest cannot run {path}")
    return found


def test_files(given: list[Path]) -> list[Path]:
    """The cheapest first."""
    patterns = ["lit/**/*.mlir", *(f"py/**/{name}" for name in (*QUICK, "test_*.py"))]
    files = dict.fromkeys(file for glob in patterns for file in sorted(Path("test").glob(glob)))
    return [file for file in files if not given or any(map(file.is_relative_to, given))]


@contextlib.contextmanager
def inside_a_copy() -> Iterator[Path]:
    """This process, and those that it starts, import ascir from a copy of the checkout."""
    with tempfile.TemporaryDirectory(prefix="ascir-mutants-") as folder:
        copy = Path(folder, "checkout")
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
        sys.path.insert(0, str(copy))
        os.environ["PYTHONPATH"] = os.pathsep.join([str(copy), str(copy / "scripts")])
        os.environ["OMP_NUM_THREADS"] = "1"  # Threads do not survive a fork.
        os.chdir(copy)
        try:
            yield copy
        finally:
            os.chdir(ROOT)


def warm_up() -> None:
    """Does once what each fork would otherwise begin with."""
    from ascir.compiler import registry
    from ascir.dialects.torch import schemas
    from ascir.targets import inventory

    # A lit test's mutant needs torch too if it crashes: ascir-opt then checks its input with it.
    for module in (
        "torch._dynamo",
        "ascir.compiler.graph_compiler",
        "ascir.runtime.simulation.operators",
    ):
        importlib.import_module(module)
    registry.all_passes()
    inventory.pools()
    schemas.aten_table()


def main() -> int:
    def in_checkout(text: str) -> Path:
        path = Path(text).resolve()
        if not (path.exists() and path.is_relative_to(ROOT)):
            raise argparse.ArgumentTypeError(f"{text} is no file or folder of this checkout")
        return path.relative_to(ROOT)

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = functools.partial(parser.add_argument, type=in_checkout, nargs="*", metavar="PATH")
    add("sources", default=[Path("ascir")], help="mutate only these files or folders")
    add("--tests", default=[], help="run only these files or folders of test/lit and test/py")
    parser.add_argument("-v", "--verbose", action="store_true", help="say what kills each mutant")
    options = parser.parse_args()

    with inside_a_copy() as copy:
        alive = {
            site: source
            for site, source in instrument(copy).items()
            if any(map(Path(site.partition(":")[0]).is_relative_to, options.sources))
        }
        if not (total := len(alive)):
            parser.error("there is no precondition in those files")
        warm_up()
        by_text = 0
        for path in test_files(options.tests):
            kills = (hunt_with_lit if path.suffix == ".mlir" else hunt_with_pytest)(path, alive)
            for site, (test, is_by_text) in kills.items():
                del alive[site]
                by_text += is_by_text
                if options.verbose:
                    print(f"{site}: killed by {test}{' (by its reason alone)' * is_by_text}")
            spent = sum(os.times()[:4])
            print(f"{len(alive)} alive after {path} ({spent:.0f} s of CPU)", file=sys.stderr)
            if not alive:
                break
    for site, source in alive.items():
        print(f"{site}: survived: {source}")
    print(
        f"{total - len(alive)} of {total} mutants killed, "
        f"{by_text} of them by a test that sees only another reason given"
    )
    return int(bool(alive))


if __name__ == "__main__":
    sys.exit(main())
