"""The operation that makes a function a joint one, which holds a forward and its backward."""

from typing import Any

from xdsl.irdl import traits_def

from ascir.ir import CallOp, check, is_tensor, leaves, parse_schema
from ascir.ir.effects import OrderedEffects


class BoundaryOp(CallOp):
    """Ends the forward of a joint function, and gives the tangent of each root to the backward.

    The forward returns the `roots` and the `others`, which have no gradient. The caller makes the
    `views` from roots and inputs, and may overwrite the `writable` tensors before the backward.
    Each group in `shared` holds inputs that have one storage. Eager would save `eager_bytes`.
    """

    name = "torch.boundary"
    traits = traits_def(OrderedEffects())
    SCHEMA = parse_schema(
        "torch::boundary(Any[] roots, *, Any[] others=[], Any[] views=[], Any[] writable=[], "
        "Any[] shared=[], int eager_bytes=0) -> Tensor[]"
    )

    def verify_call(self, *_: Any) -> None:
        given = self.arguments()
        kinds = [getattr(root, "type", None) for root in given["roots"]]
        check(kinds == list(self.result_types), "the tangents do not have the types of the roots")
        check(all(map(is_tensor, given["writable"])), "'writable' is not a list of tensors")
        groups = given["shared"]
        is_grouped = all(isinstance(x, tuple) for x in groups)
        check(is_grouped and all(map(is_tensor, leaves(groups))), "'shared' holds no groups")
        check(type(given["eager_bytes"]) is int, "'eager_bytes' is not a constant")
