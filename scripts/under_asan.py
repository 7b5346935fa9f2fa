"""Runs Python with ascir's C kernels under gcc's AddressSanitizer.

    python scripts/under_asan.py -m pytest test/py/lower/test_kernels.py -k cpu

The first bad access prints a report and ends the process.
"""

import os
import subprocess
import sys


def library(name: str) -> str:
    path = subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
    if not os.path.isabs(path):
        sys.exit(f"gcc has no {name}")
    return path


settings = {
    # Preloaded, it puts red zones around torch's tensors. It must find C++'s `throw` at once.
    "LD_PRELOAD": f"{library('libasan.so')} {library('libstdc++.so')}",
    "CC": "env -u LD_PRELOAD gcc -fsanitize=address",
    "ASAN_OPTIONS": "detect_leaks=0:redzone=256:malloc_context_size=0:alloc_dealloc_mismatch=0",
    # Or the report would die with the process, in pytest's capture file.
    "PYTEST_ADDOPTS": f"--capture=sys {os.environ.get('PYTEST_ADDOPTS', '')}",
}
os.execve(sys.executable, [sys.executable, *sys.argv[1:]], os.environ | settings)
