"""This module finds operators' schemas, so that reading IR needs neither torch nor torch_npu.

ATen's are in `aten.txt`, which `scripts/update_schemas.py` writes. torch_npu's are declared beside
their implementations, in the package that `_VENDOR` names, and are loaded when one is first met.
The table is that of torch 2.13. An operator whose schema differs carries its own in the IR.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib import resources
from typing import Any, NamedTuple

from ascir import own_operators
from ascir.ir import Schema, Term, parse_schema
from ascir.utils.discovery import members_of

_VENDOR = "ascir.targets.ascend"


@dataclass(frozen=True)
class VendorOperator:
    """An operator of torch_npu that ascir may call."""

    schema: str
    profile_types: str
    """The Ascend profiler lists each call as one launch of one of these."""
    means: Callable[..., Sequence[Term]] | None = None
    """A function that plans its leading results as npu or ATen calls, which run outside its guards.
    It gets the arguments that it names, and a call that sets any other is refused."""
    means_options: tuple[str, ...] = ()
    """The further arguments that `means` implements, which it takes through `**`."""
    has_legacy_form: bool = False
    """Whether it takes operands in a private format, so that its results may be in one too."""
    is_rowwise: bool = False
    """Whether it treats each row of the last axis alike, at any rank."""
    nz_weight: str | None = None
    """The argument that it is fastest with in NZ."""
    changed_defaults: tuple[str, ...] = ()
    """The arguments whose default differs between releases, so that a call must spell them."""
    changed_results: tuple[int, ...] = ()
    """The results whose dtype differs between releases, so that a call must cast them."""
    why_not_captured: Callable[[str | None, Mapping[str, Any]], str | None] | None = None
    """A function of the series and the arguments that says why a call cannot be captured."""
    compute_time: Callable[[Mapping[str, Any], Any], float] | None = None
    """A function of the arguments and the chip's speeds, if compute may outlast the transfers."""
    unread_bytes: Callable[[Mapping[str, Any]], int] | None = None
    """A function of the arguments that gives the bytes of its operands that it skips."""

    @property
    def name(self) -> str:
        return parse_schema(self.schema).operator


class HiddenWrites(NamedTuple):
    """The arguments that an operator of torch_npu writes and may return, unknown to its schema."""

    operator: str
    arguments: tuple[str, ...]


@cache
def aten_table() -> dict[str, str]:
    """Map each name, such as `aten.slice.Tensor`, to its schema, a tab and its tags."""
    lines = resources.files(__package__).joinpath("aten.txt").read_text().splitlines()
    return {line[: line.index("(")].replace("::", "."): line for line in lines}


@cache
def vendor_operators() -> dict[str, VendorOperator]:
    """Return the vendor's operators by name, as in `npu.npu_rms_norm`."""
    return {f"npu.{x.name}": x for x in members_of(_VENDOR) if isinstance(x, VendorOperator)}


def vendor_operator(name: str) -> VendorOperator | None:
    return vendor_operators().get(name) if name.startswith("npu.") else None


def find_schema(name: str) -> Schema | None:
    vendor = vendor_operator(name)
    line = vendor.schema if vendor else own_operators.SCHEMAS.get(name) or aten_table().get(name)
    return None if line is None else schema_in_effect(line)


@lru_cache(maxsize=8192)
def schema_in_effect(line: str) -> Schema:
    """Parse a schema, and mark its hidden writes as any others are."""
    schema = parse_schema(line)
    for hidden in members_of(_VENDOR) if schema.namespace == "npu" else ():
        if isinstance(hidden, HiddenWrites) and hidden.operator == schema.operator:
            parameters = tuple(
                replace(p, alias="a", is_written=True) if p.name in hidden.arguments else p
                for p in schema.parameters
            )
            returns = tuple(replace(result, alias="a") for result in schema.returns)
            return replace(schema, parameters=parameters, returns=returns)
    return schema
