"""What it takes for a compiled sample to equal eager."""

import torch
from harness import TOLERANCE, assert_close

# A result is held to the bit unless one of these ATen operators lies on the way to it.
_ANY_ZERO = {"maximum", "minimum", "clamp", "hardtanh", "relu", "amax", "amin"}
"""Of 0.0 and -0.0, eager's own choice depends on the length of its vectors."""
_APPROXIMATED = {
    *("exp", "log", "erf", "sin", "cos", "sqrt", "rsqrt", "sigmoid", "tanh", "silu", "gelu", "pow"),
    *("softplus", "sum", "mean", "softmax", "_softmax", "log_softmax", "_log_softmax"),
    *("layer_norm", "native_layer_norm", "rms_norm", "scaled_dot_product_attention"),
    *("matmul", "mm", "bmm", "addmm", "linear"),
}
"""These have no correctly rounded form, or sum in an order of their own."""


def _plain(x):
    if not torch.is_tensor(x):
        return x
    x = x.to_dense() if x.layout is not torch.strided else x
    if x.is_floating_point() and x.element_size() == 1:
        return x.float()
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def _no_worse(got, want, wide):
    """Eager's result, except where `got` is as near to the float64 result, or within tolerance."""
    error, tolerance = (got.double() - wide).abs(), TOLERANCE[want.dtype]
    allowed = torch.maximum((want.double() - wide).abs(), tolerance * (1 + wide.abs()))
    is_right = (got == wide.to(got.dtype)) | (got.isnan() & wide.isnan())
    return torch.where(is_right | (wide.isfinite() & (error <= allowed)), got, want)


def assert_equal(got, want, operators, in_float64):
    """`operators` names those of the sample, and `in_float64` computes a wider reference."""
    assert len(got) == len(want), "the number of outputs differs"
    for number, (ours, eager) in enumerate(zip(got, want, strict=True)):
        if torch.is_tensor(eager):
            assert (ours.dtype, ours.layout) == (eager.dtype, eager.layout), "a type differs"
        ours, eager = _plain(ours), _plain(eager)
        if isinstance(eager, float | complex):
            assert repr(ours) == repr(eager), f"{ours} != {eager}"
        elif operators & _APPROXIMATED:
            try:
                assert_close(ours, eager)
            except AssertionError:
                if not eager.is_floating_point():
                    raise
                assert_close(ours, _no_worse(ours, eager, _plain(in_float64()[number])))
        elif operators & _ANY_ZERO and torch.is_tensor(eager) and eager.is_floating_point():
            assert_close(ours + 0.0, eager + 0.0, exact=True)
        else:
            assert_close(ours, eager, exact=True)


def storage_sharing(values):
    """For each value, the place of the first that has its storage."""
    first = {}
    return [
        first.setdefault(x.untyped_storage().data_ptr(), place)
        if torch.is_tensor(x) and x.layout is torch.strided and x.numel()
        else None
        for place, x in enumerate(values)
    ]
