"""Writes to a cache."""

from templates.common import template


@template
def cache_write(g):
    dtype, heads, depth, count = g.floats(), g.pick(2, 1, 3), g.pick(16, 4, 6), g.pick(1, 2, 3)
    start = g.pick(0, 2, 7 - count)
    places = g.let(f"torch.arange({start}, {start + count}){g.pick('', '.flip(0)')}")
    spelling, cache, rows = g.pick(
        ("{c}.index_copy_(2, {i}, {x})", (2, heads, 7, depth), (2, heads, count, depth)),
        ("{c}.index_put_(({i},), {x})", (16, heads, depth), (count, heads, depth)),
        ("{c}.index_put_(({i} - 7,), {x})", (7, depth), (count, depth)),
    )
    for _ in range(g.pick(2, 1)):
        new = g.pick("{}", "{} * 2", "-{} + 1").format(g.tensor(rows, dtype))
        written = g.let(spelling.format(c=g.input(cache, dtype), i=places, x=new))
    return g.let(f"{written} + 1")
