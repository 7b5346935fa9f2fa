"""The host dialect: what the emitted module does around its calls and kernels.

A lowered function has two stages. Its body runs once, at load, and ends in `host.forward`, whose
region runs at each call. A private function is a repeated layer, which has the same two stages
once for each `func.call` of it, or the fallback of a guarded call, which has no load stage.
"""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from xdsl.dialects import func
from xdsl.irdl import traits_def
from xdsl.traits import IsTerminator

from ascir.dialects.kernel.functions import KernelCallOp, KernelFuncOp
from ascir.errors import AscirError
from ascir.ir import (
    Block,
    BlockArgument,
    Call,
    CallOp,
    FuncOp,
    ModuleOp,
    Operation,
    Polynomial,
    SchemaEffects,
    SSAValue,
    arguments_of,
    check,
    is_tensor,
    leaves,
    parse_schema,
)
from ascir.ir.call import literal_attribute
from ascir.ir.function import WEIGHT, is_private
from ascir.ir.schema import Parameter
from ascir.ir.terms import Body
from ascir.ir.types import NUMBER_TYPES

FunctionCallOp = func.CallOp
TARGET = "host.target"
"""The attribute that names the only target for which lowered kernels or host code are right."""
RELEASES = "host.releases"
"""The attribute of a function whose releases are placed, which no pass may edit any more. It is
"temporaries", or "inputs" if the function also frees those. It then empties a list of them."""


class HostOp(CallOp):
    SIGNATURE: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "SIGNATURE" in vars(cls):
            cls.SCHEMA = parse_schema(f"host::{cls.SIGNATURE}")
        super().__init_subclass__()

    @classmethod
    def plan(cls, *arguments: Any, gives: Any = None, body: Body | None = None) -> Call:
        """Plan a call from the arguments in schema order. `gives` is a type, or a list of them."""
        given = cls.schema_given({}).bind(arguments, {})
        types = gives if isinstance(gives, list) else [] if gives is None else [gives]
        return Call(cls, given, types, body=body)

    def accepts(self, parameter: Parameter, value: Any) -> bool:
        """Refuse a number for a tensor and an operand for a setting, which torch would take."""
        items = [x for x in leaves(value) if x is not None]
        match parameter.type.rstrip("[]?"):
            case "Any":
                fits = True
            case "Tensor":
                fits = all(map(is_tensor, items))
            case "SymInt":
                fits = all(type(x) in (int, Polynomial) for x in items)
            case _:
                fits = not any(isinstance(x, SSAValue) for x in items)
        return fits and super().accepts(parameter, value)


class YieldOp(HostOp):
    """Gives the results of the operation that holds it."""

    SIGNATURE = "yield(Any[] values) -> ()"
    traits = traits_def(IsTerminator(), SchemaEffects())

    def verify_call(self, values: Any) -> None:
        parent = self.parent_op()
        check(isinstance(parent, ForwardOp | GuardedOp), "it ends no host.forward or host.guarded")
        assert parent is not None
        check(values == tuple(self.operands), "it takes values, not literals")
        check(
            self.operand_types == parent.result_types, f"it does not give what {parent.name} does"
        )


class ForwardOp(HostOp):
    """Holds the work of each call. The operations before it run once, at load."""

    SIGNATURE = "forward() -> Any[]"
    REGIONS = 1

    def verify_call(self) -> None:
        function = self.parent_op()
        check(isinstance(function, FuncOp) and forward_of(function) is self, "it ends no function")
        assert isinstance(function, FuncOp) and self.next_op is not None
        check(tuple(self.next_op.operands) == tuple(self.results), "its results are not returned")
        check(isinstance(self.body.last_op, YieldOp), "its region does not end in host.yield")
        check(not self.body.args, "its region takes arguments")
        for argument in arguments_of(function):
            users = (use.operation for use in argument.ssa.uses)
            is_early = any(not self.is_ancestor(user) for user in users)
            check(
                argument.is_weight or not is_early, f"the input '{argument.name}' is used at load"
            )


class GuardedOp(HostOp):
    """Runs its region if the call in it is inside the vendor's contract, and else `fallback`.

    That is so if no entry of `sizes` is 0, the tensors in `contiguous` are, and the process group
    `group` can run a fused collective. `fallback` is a private function of `arguments`.
    """

    SIGNATURE = (
        "guarded(Any[] arguments, *, str fallback, SymInt[] sizes=[], Tensor[] contiguous=[], "
        "str? group=None) -> Any[]"
    )
    REGIONS = 1

    def verify_call(self, arguments: Any, _: Any, sizes: Any, contiguous: Any, group: Any) -> None:
        end = self.body.last_op
        check(isinstance(end, YieldOp), "its region does not end in host.yield")
        assert end is not None
        own = {x for op in self.body.ops for x in op.results}
        check(len(own.intersection(end.operands)) == len(end.operands), "it yields an outer value")
        check(all(isinstance(x, SSAValue) for x in arguments), "it takes values, not literals")
        check(sizes or contiguous or group is not None, "it has no condition")
        check(end.prev_op, "its region holds no call")
        check(not self.body.args, "its region takes arguments")


class InPlaceOp(HostOp):
    """Gives its region a buffer for each of `tensors`, for a kernel to store into.

    The buffer is the entry of `fitted`, or a copy if that overlaps one of its `reads`. Afterwards
    it is copied into the tensor, unless it is the tensor itself.
    """

    SIGNATURE = "in_place(Tensor[] tensors, Tensor[] fitted, Tensor[][] reads) -> ()"
    REGIONS = 1

    def verify_call(self, tensors: Any, fitted: Any, reads: Any) -> None:
        check(0 < len(tensors) == len(fitted) == len(reads), "its lists differ in length")
        types = tuple(x.type for x in tensors)
        check(self.body.arg_types == types, "its region does not take one buffer for each tensor")
        check([type(op) for op in self.body.ops] == [LaunchOp], "its region is not one launch")


class LaunchOp(HostOp, KernelCallOp):
    """Runs a kernel on buffers that have the strides that it assumes.

    An entry `[symbol, buffer, axis]` of `pitches` says which stride a symbol in `sizes` stands for.
    The runtime watches the buffers in `watched` for writes, and must not take this read for one.
    """

    SIGNATURE = (
        "launch(Symbol kernel, Tensor[] buffers, *, SymInt[] sizes=[], SymInt programs=1, "
        "Any[][] pitches=[], int[] watched=[]) -> ()"
    )

    def verify_call(self, _: Any, buffers: Any, *rest: Any) -> None:
        for pitch in self.literal("pitches"):
            is_typed = list(map(type, pitch)) == [str, int, int]
            check(is_typed, "a pitch is not [symbol, buffer, axis]")
            _, buffer, axis = pitch
            is_there = 0 <= buffer < len(buffers) and 0 <= axis < len(buffers[buffer].type.shape)
            check(is_there, "a pitch names no axis of a buffer")
        self.check_kernel(buffers)


class EmptyOp(HostOp):
    """Allocates a tensor, with the given strides or else contiguous."""

    SIGNATURE = "empty(SymInt[]? strides=None) -> Tensor"

    def verify_call(self, strides: Any) -> None:
        check(is_tensor(result := self.results[0]), "the result is no tensor")
        rank = len(getattr(result.type, "shape", ()))
        check(strides is None or len(strides) == rank, "there is not one stride for each axis")


class ReleaseOp(HostOp):
    """Drops the references to values that nothing uses later, which frees their memory."""

    SIGNATURE = "release(Any[] values) -> ()"

    def verify_call(self, values: Any) -> None:
        check(values and values == tuple(self.operands), "it takes values, not literals")
        check(len(set(values)) == len(values), "it releases a value twice")
        check(all(map(holds_memory, values)), "it releases a number")
        are_owned = all(owns(self.parent, x) for x in values)
        check(are_owned, "it releases a value that its block does not own")


class ApplyOp(HostOp):
    """Multiplies `x` by the weight of a `host.packed_linear`, into a new contiguous tensor."""

    SIGNATURE = "apply(Any packed, Tensor x) -> Tensor"
    traits = traits_def(SchemaEffects())

    def verify_call(self, packed: Any, x: Any) -> None:
        check(isinstance(packed, SSAValue), "it takes values, not literals")


class RuntimeOp(HostOp):
    """A call of the function of its name in `runtime.support`."""

    traits = traits_def(SchemaEffects())


class PackedLinearOp(RuntimeOp):
    """Packs a weight for the CPU's matmul library. `rows` is that of each call, if it is fixed."""

    SIGNATURE = (
        "packed_linear(Tensor weight, Tensor? bias, str activation, int? rows, bool packs) -> Any"
    )


class ConcatenatedOp(RuntimeOp):
    """Concatenates weights, with no copy if they already lie end to end, as in an artifact."""

    SIGNATURE = "concatenated(Tensor[] parts, int axis) -> Tensor"


class FitOp(RuntimeOp):
    """Checks a tensor's type, and copies it unless it has these strides. `none` stands for any."""

    SIGNATURE = "fit(Tensor(a) x, SymInt[] shape, SymInt?[] strides, ScalarType dtype) -> Tensor(a)"


class BaseFormatOp(RuntimeOp):
    """Casts a tensor out of Ascend's private formats, if it is in one."""

    SIGNATURE = "base_format(Tensor(a) x) -> Tensor(a)"


class FractalNzOp(RuntimeOp):
    """Casts a weight to Ascend's NZ format, if the process allows private formats."""

    SIGNATURE = "fractal_nz(Tensor(a) x) -> Tensor(a)"


class WithDtypeOp(RuntimeOp):
    """Casts the result of a call that may give another dtype than its type says."""

    SIGNATURE = "with_dtype(Tensor(a) x, ScalarType dtype) -> Tensor(a)"


class SizeOfOp(RuntimeOp):
    """Reads one size of an input, which must be a tensor of that rank."""

    SIGNATURE = "size_of(Tensor x, str name, int axis, int rank) -> SymInt"


class IntegerOfOp(RuntimeOp):
    """Reads an input that must be an integer."""

    SIGNATURE = "integer_of(Any x, str name) -> SymInt"


class CheckTensorOp(RuntimeOp):
    """Raises unless an input is a dense tensor of this shape and dtype, on this device."""

    SIGNATURE = (
        "check_tensor(Tensor x, str name, SymInt[] shape, ScalarType dtype, Device device) -> ()"
    )


class CheckValueOp(RuntimeOp):
    """Raises unless an input is the value for which the program was exported."""

    SIGNATURE = "check_value(Any x, str name, Any expected) -> ()"


class CheckRangeOp(RuntimeOp):
    """Raises unless the size `symbol`, which was read from the input `name`, is in its range."""

    SIGNATURE = "check_range(SymInt size, str name, str symbol, Scalar low, Scalar high) -> ()"


class CheckGuardOp(RuntimeOp):
    """Raises if `holds` is 0, which means that the inputs `names` break what export assumed."""

    SIGNATURE = "check_guard(SymInt holds, str[] names) -> ()"


class CheckExtentsOp(RuntimeOp):
    """Raises if the least extent of a kernel's loops is negative."""

    SIGNATURE = "check_extents(SymInt least) -> ()"


OPERATIONS = [
    *(kind for kind in HostOp.__subclasses__() if kind is not RuntimeOp),
    *RuntimeOp.__subclasses__(),
]


def forward_of(function: FuncOp) -> ForwardOp | None:
    end = function.body.block.last_op
    return end.prev_op if end is not None and isinstance(end.prev_op, ForwardOp) else None


def is_lowered(module: ModuleOp) -> bool:
    return any(forward_of(op) for op in module.body.ops if isinstance(op, FuncOp))


def check_target(function: FuncOp, target: str) -> None:
    if (own := literal_attribute(function.attributes, TARGET, target)) != target:
        raise AscirError(f"the IR was lowered for {own}, not for {target}; pass --target={own}")


def frees_inputs(function: FuncOp) -> bool:
    return bool(literal_attribute(function.attributes, RELEASES) == "inputs")


def holds_memory(value: SSAValue) -> bool:
    """Return False for a number, which a symbol or an assertion may read after its last use."""
    return not isinstance(value.type, NUMBER_TYPES)


def owns(block: Block | None, value: SSAValue) -> bool:
    """Return whether the block makes the value, or gets it from a caller that gives it up."""
    if not isinstance(value, BlockArgument):
        return value.owner.parent is block
    function = value.block.parent_op()
    if not isinstance(function, FuncOp) or not frees_inputs(function):
        return False
    is_weight = function.arg_attrs and WEIGHT in function.arg_attrs.data[value.index].data
    return not is_weight and (forward := forward_of(function)) is not None and forward.body is block


def callee_of(call: FunctionCallOp) -> str:
    return call.callee.root_reference.data


def verify_in_module(op: Operation, earlier: Mapping[str, FuncOp]) -> None:
    """Check what involves the other functions of a lowered module, given the earlier ones."""
    if isinstance(op, FuncOp):
        check(is_private(op) or forward_of(op), "it has no host.forward, but another function has")
        is_known = literal_attribute(op.attributes, RELEASES) in (None, "temporaries", "inputs")
        check(is_known, f'\'{RELEASES}\' is neither "temporaries" nor "inputs"')
    elif isinstance(op, KernelFuncOp):
        check(not op.segments, "it still has segments")
        check(re.fullmatch(r"kernel_\w+", op.symbol, re.ASCII), "its name is not kernel_NAME")
    elif isinstance(op, FunctionCallOp):
        _verify_callee(op, callee_of(op), earlier)
    elif isinstance(op, GuardedOp):
        _verify_callee(op, op.literal("fallback"), earlier)


def _verify_callee(op: Operation, name: str, earlier: Mapping[str, FuncOp]) -> None:
    callee = earlier.get(name)  # It comes earlier, so that no function recurses.
    check(callee is not None and is_private(callee), f"no private function @{name} comes before it")
    assert callee is not None
    given = op.arguments()["arguments"] if isinstance(op, GuardedOp) else op.operands
    types = callee.function_type
    check(tuple(x.type for x in given) == types.inputs.data, f"@{name} takes other types")
    check(op.result_types == types.outputs.data, f"@{name} gives other types")
    is_layer = isinstance(op, FunctionCallOp)
    check(bool(forward_of(callee)) == is_layer, "only a layer, and every layer, has a host.forward")
    check(not frees_inputs(callee), f"@{name} may not free its inputs")
    if is_layer:
        forward = op.parent_op()
        caller = forward.parent_op() if isinstance(forward, ForwardOp) else None
        is_public = isinstance(caller, FuncOp) and not is_private(caller)
        check(is_public, "it is not in the host.forward of a public function")
        assert isinstance(caller, FuncOp)
        inputs = {x.ssa for x in arguments_of(caller) if not x.is_weight}
        for parameter, value in zip(arguments_of(callee), given, strict=True):
            is_late = value in inputs or value.owner.parent is op.parent
            check(not (parameter.is_weight and is_late), f"'{parameter.name}' is unknown at load")
