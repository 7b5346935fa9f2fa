"""`ascir doctor --self-test`. Cases run in a worker, since a device's fault may end the process."""

import argparse
import collections
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ascir.errors import AscirError
from ascir.targets.catalog import Target, find_target, target_of_soc
from ascir.tools import console
from ascir.tools.installation import AUTOLOAD, Installation
from ascir.tools.output import Output
from ascir.tools.terminal import table
from ascir.utils.status import step

Row = dict[str, Any]

_DEFAULT_FILE = "ascir-self-test.json"
_SECONDS_FOR_A_CASE = 600
_POLL_SECONDS = 0.2


def _target(options: argparse.Namespace, machine: Installation) -> Target:
    if options.target or options.simulate:
        return find_target(options.target or "ascend910b")
    if soc := machine.answers.get("npu"):
        return target_of_soc(soc)
    if "gpu" in machine.answers:
        return find_target("cuda")
    raise AscirError("the self-test found no NPU; add --simulate to try it on the CPU")


def _worker(target: Target, simulate: bool, first: int, folder: Path) -> tuple[list[Row], str]:
    """Run a worker. Return what it reported before it ended, and the end of what it printed."""
    journal, log = folder / f"journal{first}", folder / "log"
    journal.touch()
    command = [sys.executable, "-m", "ascir.verification.self_test", str(journal), target.name]
    command += [str(int(simulate)), str(first)]
    env = os.environ | {"ASCIR_CACHE_DIR": str(folder)} | ({AUTOLOAD: "0"} if simulate else {})
    with (
        log.open("wb") as file,
        subprocess.Popen(command, stdout=file, stderr=file, env=env) as job,
    ):
        lines: list[str] = []
        idle = 0.0
        while job.returncode is None:
            try:
                job.wait(_POLL_SECONDS)
            except subprocess.TimeoutExpired:
                idle += _POLL_SECONDS
            if (seen := journal.read_text().split("\n")[:-1]) != lines:
                lines, idle = seen, 0.0
                step(f"testing {json.loads(lines[-1])['name']}")
            if idle > _SECONDS_FOR_A_CASE:
                job.kill()
    ending = f"no answer in {_SECONDS_FOR_A_CASE} s" if idle > _SECONDS_FOR_A_CASE else None
    tail = " ".join(log.read_text(errors="replace").split())[-400:]
    return list(map(json.loads, lines)), f"{ending or f'status {job.returncode}'}: {tail}"


def _rows(target: Target, simulate: bool) -> Iterator[Row]:
    """Yield each case's outcome, with a new worker whenever one stops at an error or dies."""
    done = 0
    with tempfile.TemporaryDirectory(prefix="ascir-") as folder:
        while True:
            entries, ending = _worker(target, simulate, done, Path(folder))
            if not entries:
                raise AscirError(f"the self-test did not start ({ending})")
            latest = {entry["number"]: entry for entry in entries}
            for entry in latest.values():
                yield {"status": "crashed", "calls": [], "detail": ending} | entry
            if (done := done + len(latest)) == entries[0]["count"]:
                return


def run(options: argparse.Namespace, output: Output, machine: Installation) -> int:
    target, path = _target(options, machine), options.output or _DEFAULT_FILE
    if not os.access(Path(path).absolute().parent, os.W_OK):
        raise AscirError(f"cannot write {path}; name another file with -o")
    place = "in simulation, which says nothing of a device" if options.simulate else "on the device"
    output.say(f"\nSelf-test of {target}, {place}")
    cases, rows = [], [("case", "status", "calls")]
    for row in _rows(target, options.simulate):
        cases.append({key: row[key] for key in ("name", "status", "calls", "detail")})
        notes = [", ".join(row["calls"]), "" if row["status"] == "ok" else row["detail"]]
        rows.append((row["name"], row["status"], "\n".join(filter(None, notes))))
    output.say(table(rows, indent=2))
    counts = collections.Counter(case["status"] for case in cases)
    is_ok = counts.keys() <= {"ok", "skipped"}
    result = {"target": target.name, "simulated": options.simulate, "ok": is_ok, "cases": cases}
    output.say(", ".join(f"{count} {status}" for status, count in counts.items()), self_test=result)
    console.write_text(path, json.dumps(output.findings, indent=2) + "\n")
    output.say(f"The results and the versions above are in {path}.", file=path)
    return int(not is_ok)
