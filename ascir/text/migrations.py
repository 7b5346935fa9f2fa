"""Reads IR as earlier releases wrote it."""

import re

from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import Rewriter

from ascir.dialects.kernel.functions import KernelFuncOp, KernelTable, LaunchOp, launches_in
from ascir.ir import LiteralAttr, parse_schema
from ascir.ir.call import literal_attribute
from ascir.ir.literals import Symbol

INLINE_LAUNCH = re.compile(r"\s*\((?:\s|//.*\n)*(?:\[|(?:inputs|into|strides)\b)")
"""The start of the arguments of a launch that names no kernel."""


class InlineLaunchOp(LaunchOp):
    """A launch as formats 1 and 2 spell it, with its segments in a region."""

    SCHEMA = parse_schema(
        "kernel::launch(Tensor[] inputs, *, Tensor(a!)[] into=[], int[][] strides, "
        'bool flags=False, str purpose="") -> Tensor(a!)[]'
    )


def outline_kernels(module: ModuleOp) -> None:
    """Move the region of each launch that names no kernel into a kernel of the module."""
    for old in list(launches_in(module)):
        if not isinstance(old, InlineLaunchOp) and ("kernel" in old.properties or not old.regions):
            continue
        name = Symbol(str(literal_attribute(old.properties, "purpose", "")))
        regions = [old.detach_region(region) for region in old.regions]
        kernel = KernelFuncOp.call({"name": name}, regions=regions, location=old.location)
        symbol = LiteralAttr.of(KernelTable.around(module).define(kernel, old))
        kept = {key: value for key, value in old.properties.items() if key != "purpose"}
        new = LaunchOp.create(
            operands=old.operands,
            result_types=old.result_types,
            properties={"kernel": symbol, **kept},
            attributes=old.attributes,
            location=old.location,
        )
        Rewriter.replace_op(old, new)
