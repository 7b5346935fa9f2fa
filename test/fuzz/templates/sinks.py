"""Softmaxes that have a sink, or whose maximum the model subtracts."""

from templates.attention import _additive
from templates.common import template


def _shifted(g, x):
    top = g.pick("{}.max(-1, True)[0]", "{}.amax(-1, True)").format(x)
    return g.let(f"{x} - {top}")


def _weights(g, scores, sinks):
    shape = (*g.shape(scores)[:-1], 1)
    joint = g.let(f"torch.cat([{scores}, {sinks}.expand({shape})], -1)")
    joint = _shifted(g, joint) if g.pick(True, False) else joint
    return g.let(f"{joint}.softmax(-1)[..., :-1]")


@template
def shifted_softmax(g):
    x = g.tensor((*g.rows(1, 2), g.pick(5, 1, 16)), g.floats())
    return g.let(f"{_shifted(g, x)}.softmax(-1)")


@template
def sink_softmax(g):
    rows, dtype = g.rows(1, 2), g.floats()
    sinks = g.tensor(g.pick((*rows, 1), (1,)), dtype)
    return _weights(g, g.tensor((*rows, g.pick(5, 16, 1)), dtype), sinks)


@template
def attention_sinks(g):
    batch, heads, queries, keys = g.pick(2, 1), g.pick(2, 3), g.pick(3, 1), g.pick(3, 5)
    dtype, shape = g.floats(), (batch, heads, queries, keys)
    q, k, v = (g.tensor((batch, heads, n, 16), dtype) for n in (queries, keys, keys))
    scores = g.let(f"{q} @ {k}.transpose(-1, -2) * 0.25")
    scores = g.let(f"{scores} + {_additive(g, shape, dtype)}") if g.chance(70) else scores
    sinks = g.let(f"{g.weight((heads,), dtype, 'normal')}.view(1, -1, 1, 1)")
    if g.pick(True, False):
        return g.let(f"{_weights(g, scores, sinks)} @ {v}")
    return g.let(f"{scores}.softmax(-1) @ {v} * ({scores}.logsumexp(-1, True) - {sinks}).sigmoid()")
