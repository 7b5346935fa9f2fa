"""Which operations communicate with other ranks, and what their schemas leave unsaid."""

from ascir.ir import Schema

ALL_REDUCE = "torch._c10d_functional.all_reduce"
WAIT = "torch._c10d_functional.wait_tensor"
GROUP_ATTRIBUTE = "torch.process_group"
"""On a torch_npu call: the group whose HCCL name is its `hcom`, which only the run can know."""

_FUNCTIONAL = ("_c10d_functional", "_c10d_functional_autograd", "c10d_functional", "_dtensor")


def is_functional(schema: Schema) -> bool:
    """Whether it starts a collective of torch.distributed on a group that it names."""
    return schema.namespace in _FUNCTIONAL and "group_name" in schema.defaults


def is_wait(schema: Schema) -> bool:
    """Whether it gives its operand back, once the collective that fills that has finished."""
    waits = schema.operator in ("wait_tensor", "_wrap_tensor_autograd")
    return waits and schema.namespace in _FUNCTIONAL


def communicates(schema: Schema) -> bool:
    """Whether other ranks take part, so that it must run once, at its place in the order."""
    if schema.namespace == "npu":
        return "hcom" in schema.defaults or "group_name" in schema.defaults
    return schema.namespace == "c10d" or is_functional(schema)


def receives_in_place(schema: Schema) -> bool:
    """Whether it may write to its operands, or return them, without declaring so."""
    if schema.namespace == "c10d":
        return schema.operator.endswith("_")
    return is_functional(schema) and schema.operator in ("irecv", "isend", "batch_p2p_ops")
