"""Every kernel that the main suite generated for `cuda` builds for sm_90, which needs no GPU."""

from pathlib import Path

import pytest

from ascir.toolchain import cuda
from ascir.toolchain.emitted import kernels_in

RECORDED = sorted((Path(__file__).parents[2] / "build" / "emitted" / "cuda").glob("*.py"))
KERNELS = list({k.identity: k for path in RECORDED for k in kernels_in(path.read_text())}.values())
SHARES = 8


@pytest.mark.parametrize("share", range(SHARES))
def test_every_recorded_kernel_builds(share):
    assert len(KERNELS) > 100, "run the main suite first: it records the kernels"
    verdicts = {kernel.text: cuda.check_kernel(kernel) for kernel in KERNELS[share::SHARES]}
    assert not {text: verdict.faults for text, verdict in verdicts.items() if verdict.faults}
