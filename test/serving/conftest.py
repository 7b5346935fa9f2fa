"""Puts this process and its children on the platform of `cpu_platform`, and on loopback only."""

import os
import tempfile
from pathlib import Path

_FOLDER = tempfile.TemporaryDirectory(prefix="ascir-vllm-")
os.environ.update(
    PYTHONPATH=os.pathsep.join(map(str, Path(__file__).resolve().parents[:3])),
    ASCIR_CACHE_DIR=f"{_FOLDER.name}/ascir",
    VLLM_CACHE_ROOT=f"{_FOLDER.name}/vllm",
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
    VLLM_WORKER_MULTIPROC_METHOD="spawn",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
)


def pytest_unconfigure():
    _FOLDER.cleanup()
