"""The schemas of ascir's own torch operators, which the runtime defines and the compiler matches.

Stored artifacts call these, so they never change.

All but the last are recurrences over tokens, which models write as a Python loop that cannot be
exported for every length. Each takes `[batch, tokens, ...]` and the state before them, or None for
zeros. Any strides will do. It returns its output and the state after them.
"""

NAMESPACE = "ascir"
CAUSAL_CONV = (
    "ascir::causal_conv(Tensor? state, Tensor x, Tensor weight, Tensor? bias, bool silu)"
    " -> (Tensor, Tensor)"
)
DELTA_RULE = (
    "ascir::delta_rule(Tensor? state, Tensor query, Tensor key, Tensor value, Tensor decay, "
    "Tensor? beta, float scale, float? eps) -> (Tensor, Tensor)"
)
SELECTIVE_SCAN = (
    "ascir::selective_scan(Tensor? state, Tensor x, Tensor dt, Tensor a, Tensor b, Tensor c)"
    " -> (Tensor, Tensor)"
)
SCALED_LINEAR = (
    "ascir::scaled_linear(Tensor x, Tensor weight, Tensor scale, Tensor? bias, str scheme)"
    " -> Tensor"
)
"""A linear layer in FP8 or MX, which rounds its input. `npu.scaled_matmul` lists the schemes."""
SCHEMAS = {
    x[: x.index("(")].replace("::", "."): x
    for x in (CAUSAL_CONV, DELTA_RULE, SELECTIVE_SCAN, SCALED_LINEAR)
}
RANKS = {
    "causal_conv": {"state": [3], "x": [3], "weight": [2], "bias": [1]},
    "delta_rule": {
        **{name: [4] for name in ("state", "query", "key", "value")},
        "decay": [3, 4],
        "beta": [3],
    },
    "selective_scan": {**{name: [3] for name in ("state", "x", "dt", "b", "c")}, "a": [2]},
    "scaled_linear": {"weight": [2], "scale": [2], "bias": [1]},
}
"""The ranks that each operator's tensors may have."""
