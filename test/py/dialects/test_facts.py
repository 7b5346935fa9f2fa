"""The tables of ATen's facts, of kernel primitives and of vendor operators."""

import collections
import fnmatch

import pytest

from ascir.dialects.kernel import formulas
from ascir.dialects.kernel.primitives import PRIMITIVES
from ascir.dialects.registry import find_operation
from ascir.dialects.samples import tensor
from ascir.dialects.torch.facts import ROWS, Fact, facts_of
from ascir.dialects.torch.schemas import aten_table, vendor_operators
from ascir.ir.dtypes import DType


def test_each_name_has_one_row_and_names_an_operator():
    patterns = collections.Counter(name for row in ROWS for name in row.operators.split())
    assert max(patterns.values()) == 1
    paths = [(*name.split(".")[1:], "default")[:2] for name in aten_table()]
    known = {spelled for path in paths for spelled in (path[0], ".".join(path))}
    assert not [pattern for pattern in patterns if not fnmatch.filter(known, pattern)]


def test_an_overload_adds_to_its_operator_and_a_stranger_has_no_facts():
    assert facts_of("aten.view") == Fact.VIEW_OR_COPY | Fact.RESHAPES
    assert facts_of("aten.view.dtype") == Fact.VIEW_OR_COPY | Fact.READS_STRIDES
    assert facts_of("mylib.view") == Fact.NONE


def test_a_primitive_without_a_row_is_an_error():
    x = formulas.read(tensor(DType.f32, 2, 8))
    with pytest.raises(AssertionError, match="no reduction prod"):
        formulas.reduce("prod", x)
    with pytest.raises(KeyError, match="tan"):
        formulas.apply("tan", x)
    assert find_operation("kernel.prod") is None


@pytest.mark.parametrize("name", sorted(PRIMITIVES.keys() - {"cast"}))
def test_each_primitive_names_an_aten_overload(name):
    assert f"aten.{PRIMITIVES[name].aten}" in aten_table()


def test_each_vendor_operator_has_a_fallback():
    unguarded = "npu_convert_weight_to_int4pack"  # It runs at load, on constant sizes.
    operators = (x for x in vendor_operators().values() if x.name != unguarded)
    assert all(x.means for x in operators)
