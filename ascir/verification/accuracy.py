"""Compares one result with eager's and a wider reference's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ascir.frontend.values import describe_value
from ascir.runtime.memory import same_values


@dataclass(frozen=True)
class Finding:
    ok: bool
    text: str


def describe_findings(findings: Mapping[str, Finding], *, ok: bool) -> list[str]:
    """Return a line for each finding that passed, or for each that failed."""
    return [f"{name}: {found.text}" for name, found in findings.items() if found.ok is ok]


def _slack(dtype: torch.dtype) -> float:
    """Return the relative error that is allowed even where eager happens to be exact."""
    epsilon = torch.finfo(dtype).eps
    # Half precision is computed in fp32 and rounded once. Other dtypes are their own accumulator,
    # and fp64 is also its own reference, so eager's error is unknown.
    return epsilon * {32: 4, 64: 4096}.get(torch.finfo(dtype).bits, 0.5)


def _where(differs: Tensor, got: Tensor, eager: Tensor) -> str:
    first = tuple(differs.nonzero()[0].tolist())
    return (
        f"at {int(differs.sum())} of {differs.numel()} elements, first at {list(first)}: "
        f"{got[first].item()} for eager's {eager[first].item()}"
    )


def _as_tensor(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.cpu().to_dense()
    return torch.tensor(value, dtype=torch.float64) if type(value) is float else value


def _as_real(x: Tensor) -> Tensor:
    return (torch.view_as_real(x.resolve_conj()) if x.is_complex() else x).double()


def has_a_number(value: Any) -> bool:
    if isinstance(value := _as_tensor(value), Tensor):
        return bool(_as_real(value).isfinite().any())
    return value is not None


def identical(a: Any, b: Any) -> bool:
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        return type(a) is type(b) and bool(a == b)
    a, b = _as_tensor(a), _as_tensor(b)
    return describe_value(a) == describe_value(b) and same_values(a, b)


def compare(got: Any, eager: Any, wide: Any) -> Finding:
    if identical(got, eager):
        return Finding(True, "equal to eager")
    got, eager, wide = map(_as_tensor, (got, eager, wide))
    if not isinstance(eager, Tensor) or describe_value(got) != describe_value(eager):
        return Finding(False, f"is {describe_value(got)}, but {describe_value(eager)} in eager")
    if not (eager.is_floating_point() or eager.is_complex()):
        return Finding(False, f"differs from eager {_where(got != eager, got, eager)}")
    # In a wider dtype, a size that depends on the data may differ, and a gradient may be absent.
    wide = wide if wide is not None and wide.shape == eager.shape else eager
    dtype = eager.dtype
    got, eager, wide = map(_as_real, (got, eager, wide))
    finite = got.isfinite() & eager.isfinite()
    if (differs := ~(finite | (got == eager) | got.isnan() & eager.isnan())).any():
        return Finding(False, f"NaN or infinity differs {_where(differs, got, eager)}")
    # The fill value of a mask would dwarf every error beside it.
    kept = finite & ~((got == eager) & (eager.abs() > torch.finfo(dtype).max / 2))
    wide = torch.where(wide.isfinite(), wide, eager)
    return _compare_errors(got[kept], eager[kept], wide[kept], _slack(dtype))


def _compare_errors(got: Tensor, eager: Tensor, wide: Tensor, slack: float) -> Finding:
    if not got.numel():
        return Finding(True, "equal to eager")
    # The ratio of two equally good roundings is near 1 only over many elements.
    factor = 2 + 8 / math.sqrt(got.numel())
    ok, texts = True, []
    # One wrong element barely moves the RMS, and the maximum is the noisier of the two.
    for measure, order, leeway in (("rms", 2, 1), ("max", math.inf, 2)):
        error, eagers, size = (float(x.norm(order)) for x in (got - wide, eager - wide, wide))
        limit = leeway * (factor * eagers + slack * size)
        ok &= error <= limit
        error, eagers, limit = (value / (size or 1) for value in (error, eagers, limit))
        texts.append(f"{measure} error {error:.1e} (eager {eagers:.1e}, limit {limit:.1e})")
    return Finding(ok, ", ".join(texts))
