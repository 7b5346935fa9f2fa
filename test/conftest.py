"""What all suites share. pytest finds options only this near the root when it has no path."""

import gc
import zlib
from collections import defaultdict

import pytest

# At Python's default of 700, a tenth of the suites' time goes to collections.
gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=("cpu", "npu", "cuda"),
        default="cpu",
        help="run the numeric suite on a real device in place of the simulator",
    )
    parser.addoption("--soc", default="ascend910b", help="the Ascend target to simulate")
    parser.addoption("--whole", action="store_true", help="run all of a sweep, not its sample")
    parser.addoption(
        "--quick", action="store_true", help="run one case of each test that is not marked slow"
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("quick"):
        return
    cases = defaultdict(list)
    for item in items:
        if not item.get_closest_marker("slow"):
            cases[item.nodeid.partition("[")[0]].append(item)
    # The name picks the case, so that it is the same in each run and all backends get some.
    items[:] = [own[zlib.crc32(name.encode()) % len(own)] for name, own in cases.items()]


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Hides all that is imported from collections, and from each compile's search for its model."""
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # Or Triton's bindings report their objects as leaks.
