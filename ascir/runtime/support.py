"""Emitted modules import from here. Stored modules rely on these names and their arguments."""

# ruff: noqa: F401

from ascir.checkpoints.quantized import small_floats
from ascir.runtime import collectives, recurrences, vendor_fallback
from ascir.runtime.c_library import load_c_library
from ascir.runtime.control_flow import higher_order
from ascir.runtime.corrections import corrected, unless_all
from ascir.runtime.formats import base_format
from ascir.runtime.guards import (
    as_complex,
    check_assertion,
    check_extents,
    check_guard,
    check_range,
    check_tensor,
    check_value,
    fit,
    float_bits,
    in_place,
    integer_of,
    size_of,
)
from ascir.runtime.host_reads import checked_index, read_on_host
from ascir.runtime.memory import address_of, concatenated
from ascir.runtime.packing import library_linear, packed_linear
from ascir.runtime.quantized_matmuls import column_sums, int8_linear, quantized_linear
from ascir.runtime.repacking import fractal_nz
from ascir.runtime.tables import dense_tables, numbers_on, table_places
from ascir.runtime.vendor_module import with_dtype
from ascir.torch_internals.pytree import tree_leaves

flatten = tree_leaves
