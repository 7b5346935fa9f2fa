"""What all suites share. pytest finds options only this near the root when it has no path."""

import atexit
import gc
import zlib
from collections import defaultdict

import pytest

# At Python's default of 700, a tenth of the suites' time goes to collections.
gc.set_threshold(50_000)
atexit.register(gc.unfreeze)  # Or Triton's bindings report their objects as leaks.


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


def _is_sampled(item, config):
    """cuda's kernels come from Ascend's printer, so without a GPU one case of each test will do."""
    if config.getoption("quick"):
        return True
    backend = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
    is_interpreted = backend == "cuda" and config.getoption("device") != "cuda"
    return is_interpreted and not (config.getoption("whole") or config.getoption("keyword"))


def pytest_collection_modifyitems(config, items):
    cases = defaultdict(list)
    for item in items:
        if _is_sampled(item, config):
            cases[item.nodeid.partition("[")[0]].append(item)
    dropped = {item for own in cases.values() for item in own}
    for name, own in cases.items():
        if not (config.getoption("quick") and own[0].get_closest_marker("slow")):
            # The name picks the case, so that it is the same in each run and all backends get some.
            dropped.remove(own[zlib.crc32(name.encode()) % len(own)])
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Hides all that is imported from collections, and from each compile's search for its model."""
    gc.collect()
    gc.freeze()
