"""lit's shell tests, with `ascir-opt` and `filecheck` forked from a process that has imported them.

Starting Python and importing xDSL is nine tenths of what a RUN line costs. Each command still has a
process of its own, with the arguments, streams, folder and environment that lit gives it.
"""

import gc
import os
import subprocess
import sys
import traceback
from functools import cache
from importlib import metadata
from unittest import mock

import lit.formats

_COMMANDS = ("ascir-opt", "filecheck")


@cache
def _main_of(command):
    (script,) = set(metadata.entry_points(group="console_scripts", name=command))
    main = script.load()
    gc.freeze()  # A collection in the child would touch, and so copy, every page.
    return main


def _run_and_exit(main, args, env):
    status = 1
    try:
        # Popen waits until a pipe among these is closed, which `exec` would have done.
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        os.environ.clear()
        os.environ.update(env)
        sys.argv = args
        sys.stdin, sys.stdout, sys.stderr = (
            open(descriptor, mode, encoding="utf-8", closefd=False)  # noqa: SIM115
            for descriptor, mode in enumerate("rww")
        )
        sys.stderr.reconfigure(line_buffering=True, errors="backslashreplace")
        try:
            sys.exit(main())
        except SystemExit as stop:
            if isinstance(stop.code, str):
                print(stop.code, file=sys.stderr)
            sys.stdout.flush()
            status = 1 if isinstance(stop.code, str) else stop.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


class _ForkingPopen(subprocess.Popen):
    def __init__(self, args, **options):
        # Python reads PYTHONPATH only when it starts.
        if args[0] in _COMMANDS and options["env"].get("PYTHONPATH") == os.getenv("PYTHONPATH"):
            main = _main_of(args[0])
            options["preexec_fn"] = lambda: _run_and_exit(main, args, options["env"])
        super().__init__(args, **options)


class ForkingShTest(lit.formats.ShTest):
    def execute(self, test, lit_config):
        with mock.patch.object(subprocess, "Popen", _ForkingPopen):
            return super().execute(test, lit_config)
