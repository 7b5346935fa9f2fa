"""Options and counts. Importing the database changes torch's settings, so run this folder alone."""

import itertools
import sys
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).parents[1] / "py"))


def pytest_addoption(parser):
    parser.addoption("--samples", type=int, help="the most of each kind for an operator and dtype")
    parser.addoption("--seed", type=int, default=0, help="of the slice and of the values")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    torch.set_num_threads(1)
    # This also fills new memory with NaN, so a kernel that skips an element cannot pass by luck.
    torch.use_deterministic_algorithms(True, warn_only=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ASCIR_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        # Export spends a fifth of its time on these.
        patch.setattr(torch.fx.config, "do_not_emit_stack_traces", True, raising=False)
        yield


@pytest.fixture(autouse=True)
def quiet_and_seeded(request):
    torch.manual_seed(request.config.option.seed)
    warnings.simplefilter("ignore")  # The database calls deprecated operators on purpose.


def pytest_terminal_summary(terminalreporter):
    totals, operators = defaultdict(Counter), defaultdict(set)
    reports = map(terminalreporter.getreports, ("passed", "failed", "skipped"))
    for report in itertools.chain(*reports):
        for _, (name, counts) in report.user_properties:
            suite = report.head_line.partition("[")[0]
            totals[suite].update(counts)
            operators[suite].add(name)
    for suite, counts in totals.items():
        terminalreporter.section(f"{suite}: {len(operators[suite])} operators", sep="-")
        for what, count in counts.most_common():
            terminalreporter.line(f"{count:>7,} {what}")
