"""Opens the program that a command is given, after the modules that define what it uses."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from ascir.errors import AscirError, first_line
from ascir.utils.paths import shorten_path
from ascir.utils.status import step

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from xdsl.dialects.builtin import ModuleOp

    from ascir.checkpoints.sources import Source
    from ascir.pretrained.exporting import Exported
    from ascir.rewrite import Options

_SHORT_NAMES = {"float32": ("fp32", "f32"), "float16": ("fp16", "f16"), "bfloat16": ("bf16",)}
DTYPES = {name: dtype for dtype, short in _SHORT_NAMES.items() for name in (dtype, *short)}


@contextlib.contextmanager
def importing(names: Sequence[str]) -> Iterator[None]:
    """Import the modules. Inside, their patterns run as those of an installed package do."""
    if "ASCEND_HOME_PATH" not in os.environ:  # Without CANN, torch_npu would break `import torch`.
        os.environ.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
    if not names:
        yield
        return
    from ascir.patterns import pattern
    from ascir.transforms.fuse_patterns import adding_patterns, rules_in

    rules = []
    for name in names:
        step(f"importing {name}")
        try:
            module = _import(name)
        except (Exception, SystemExit) as error:
            raise AscirError(f"--import {name} fails{_cause(error)}") from error
        rules += (found := rules_in(module))
        # Without torch, it cannot have been meant for an operator or a pytree type.
        if not found and (vars(module).get("pattern") is pattern or "torch" not in sys.modules):
            advice = "define one with @pattern, or import one by its name"
            warnings.warn(f"--import {name} gives no pattern; {advice}", stacklevel=1)
    with adding_patterns(rules):
        yield


def _cause(error: BaseException) -> str:
    """Describe the error, with the line of the module that was being run."""
    frames = [x for x in traceback.extract_tb(error.__traceback__) if x.name == "<module>"]
    place = f" at {shorten_path(frames[0].filename)}:{frames[0].lineno}" if frames else ""
    kind = "" if isinstance(error, AscirError) else f"{type(error).__name__}: "
    return f"{place} ({kind}{first_line(error)})"


def _import(name: str) -> ModuleType:
    """Import under the name that the exporting process used, which a .pt2 may have recorded."""
    if not name.endswith(".py"):
        # Last, so that a stray file in the working folder cannot hide an installed package.
        sys.path.append(os.getcwd())
        return importlib.import_module(name)
    path = Path(name).resolve(strict=True)
    if "." in path.stem:
        raise ImportError("a module's name cannot hold a dot; rename the file")
    sys.path.append(str(path.parent))
    module = importlib.import_module(path.stem)
    if (found := getattr(module, "__file__", None)) is None or Path(found).resolve() != path:
        raise ImportError(f"another module is called {path.stem}; rename the file")
    return module


@contextlib.contextmanager
def parsed(text: str, name: str, line_offset: int = 0) -> Iterator[ModuleOp]:
    """Parse IR for passes. If one crashes and torch rejects a call, the error names the call."""
    from ascir.text.parser import parse_module

    module = parse_module(text, name, line_offset)
    try:
        yield module
    except (AscirError, OSError):
        raise
    except Exception:
        from ascir.frontend.meta_check import check_calls

        check_calls(parse_module(text, name, line_offset))
        raise


def open_programs(
    options: argparse.Namespace,
    prefilled: bool = False,
    keeps_files: bool = False,
    defers: bool = False,
) -> Exported:
    """Open the program of the `.pt2`, or export those of `--from-pretrained`."""
    if (options.program is None) == (options.from_pretrained is None):
        raise AscirError("give either a program (a .pt2) or --from-pretrained NAME")
    step("importing torch")
    from ascir.checkpoints.pretrained import Pretrained
    from ascir.pretrained.exporting import Exported, export_pretrained
    from ascir.pretrained.sizes import Sizes

    compiler_options(options)  # A mistyped rule is reported before any download.
    if options.program is not None:
        refuse_pretrained_flags(options)
        return Exported({"": open_program(options.program)})
    source = source_of(options)
    step(f"reading {source}")
    sizes = Sizes(
        options.max_batch, options.max_length, options.image_size, *options.default_limits
    )
    found = Pretrained(source, pools=not options.no_pooling)
    exported = export_pretrained(found, sizes, prefilled, keeps_files, defers)
    if exported.decoding:  # Packed copies would double the memory, to no gain for one token.
        options.disable = [*options.disable, "packed_linear"]
    return exported


def compiler_options(options: argparse.Namespace) -> Options:
    from ascir.compiler.registry import checked_options

    return checked_options(options.disable, (), options.fast_math, options.kernels)


def refuse_pretrained_flags(options: argparse.Namespace) -> None:
    sizes = ("max_batch", "max_length", "image_size")
    for flag in ("subfolder", "dtype", *sizes, "no_pooling", "widen", "trust_remote_code"):
        if getattr(options, flag):
            raise AscirError(f"--{flag.replace('_', '-')} goes with --from-pretrained")


def source_of(options: argparse.Namespace) -> Source:
    import torch

    from ascir.checkpoints.sources import Source
    from ascir.targets.catalog import find_target
    from ascir.targets.inventory import has_vendor_operator

    target, dtype = find_target(options.target or "cpu"), DTYPES.get(options.dtype)
    if dtype is None and target.device != "cpu":
        dtype = "float16" if target.series == "310P" else "bfloat16"
    name, kind = options.from_pretrained, getattr(torch, dtype) if dtype else None
    takes_fp8 = has_vendor_operator("npu.scaled_matmul", target) and kind is not torch.float32
    return Source(
        name, options.subfolder or "", kind, options.trust_remote_code, takes_fp8, options.widen
    )


def open_program(path: str) -> ExportedProgram:
    step("importing torch")
    from ascir.frontend.loading import load_program

    step(f"reading {path}")
    try:
        return load_program(path)
    except AscirError as error:
        if "not registered" not in str(error):
            raise
        raise AscirError(f"{str(error).rstrip('.')} (use --import MODULE)") from error
