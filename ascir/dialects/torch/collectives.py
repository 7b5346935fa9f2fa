"""These functions say which operations communicate with other ranks, and what schemas omit."""

from ascir.ir import DType, Schema

ALL_REDUCE = "torch._c10d_functional.all_reduce"
WAIT = "torch._c10d_functional.wait_tensor"
GROUP_ATTRIBUTE = "torch.process_group"
"""The attribute for the group whose HCCL name, known only at run time, is a call's `hcom`."""
WORLD = "0"
"""The name that torch gives to the default process group."""
SCHEMAS = {
    line.partition("(")[0]: f"_c10d_functional::{line}"
    for line in (
        "all_reduce(Tensor input, str reduce_op, Any group_name) -> Tensor",
        "all_reduce_(Tensor(a!) input, str reduce_op, Any group_name) -> Tensor(a!)",
        "all_gather_into_tensor(Tensor input, int group_size, Any group_name) -> Tensor",
        "all_to_all_single(Tensor input, SymInt[] output_split_sizes, SymInt[] input_split_sizes, "
        "Any group_name) -> Tensor",
        "wait_tensor(Tensor tensor) -> Tensor",
    )
}
"""The operators that ascir itself calls."""
SENDABLE = frozenset(x for x in DType if x.is_float) | {DType.i8, DType.u8, DType.i32, DType.i64}
"""The dtypes that every backend's collectives take."""

_FUNCTIONAL = ("_c10d_functional", "_c10d_functional_autograd", "c10d_functional", "_dtensor")


def is_functional(schema: Schema) -> bool:
    """Return whether the operator starts a collective on a group that it names."""
    return schema.namespace in _FUNCTIONAL and "group_name" in schema.defaults


def is_wait(schema: Schema) -> bool:
    """Return whether the operator gives its operand back, once a collective has filled it."""
    waits = schema.operator in ("wait_tensor", "_wrap_tensor_autograd")
    return waits and schema.namespace in _FUNCTIONAL


def communicates(schema: Schema) -> bool:
    """Return whether other ranks take part, so that a call must run once and at its place."""
    if schema.namespace == "npu":
        return "hcom" in schema.defaults or "group_name" in schema.defaults
    return schema.namespace == "c10d" or is_functional(schema)


def receives_in_place(schema: Schema) -> bool:
    """Return whether the operator may write or return its operands without declaring so."""
    if schema.namespace == "c10d":
        return schema.operator.endswith("_")
    return is_functional(schema) and schema.operator in ("irecv", "isend", "batch_p2p_ops")
