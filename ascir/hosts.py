"""Facts about real Ascend hosts and their software. This module imports no torch."""

import os
import re
from typing import NamedTuple

from ascir.errors import AscirError


class SoftwareSet(NamedTuple):
    cann: str
    torch_npu: str
    triton_ascend: str

    def __str__(self) -> str:
        return f"CANN {self.cann}, torch_npu {self.torch_npu}, triton-ascend {self.triton_ascend}"


SOFTWARE_SETS = (
    SoftwareSet("8.5", "2.9.0", "3.2.0"),
    SoftwareSet("9.0", "2.10.0", "3.2.1"),
    SoftwareSet("9.1", "2.10.0.post4", "3.2.2"),
)
"""The releases that Huawei and vllm-ascend pair."""

OLDEST_TORCH_NPU = SOFTWARE_SETS[0].torch_npu

LONGEST_AXIS = 65535
"""The longest axis that the weight of a quantised matmul may have."""

LARGE_WEIGHT_BYTES = 32 << 10
"""The size from which the runtime watches a shared weight by a copy-on-write mark, which a call
of its `data_ptr` would drop. The checksum of a smaller one takes about a microsecond."""

RUN_ON_THE_HOST = {
    "aten._int_mm": "copies its operands to the host and multiplies there",
    "aten._grouped_mm": "reads its offsets on the host, and multiplies group by group",
}
"""The operators that torch_npu lacks, with what each does on the host."""


def settings_against_capture() -> list[str]:
    """Return what must change in the environment before an NPU can capture a graph."""
    found = []
    if os.environ.get("TASK_QUEUE_ENABLE", "").strip() == "2":
        found.append("TASK_QUEUE_ENABLE set to 0 or 1, since torch_npu captures nothing with 2")
    if os.environ.get("TRITON_ENABLE_TASKQUEUE", "1").lower() not in ("1", "true"):
        found.append("TRITON_ENABLE_TASKQUEUE unset, since each kernel now waits for the stream")
    return found


def refuse_first_generation(soc: str) -> None:
    if re.fullmatch(r"Ascend910(Premium|Pro)?[AB]", soc):
        raise AscirError(
            f"this device is an {soc}, a first-generation 910, for which ascir has no target; "
            "'ascend910b' is the Atlas A2, whose names end in a digit, as Ascend910B3 does"
        )


def release_of(version: str, parts: int = 2) -> tuple[int, ...]:
    numbers = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, numbers[0].split(".")[:parts])) if numbers else ()
