"""Whole test cases, and the share of them that gets each of the costlier checks."""

import re
from dataclasses import replace

import chains
from builder import Builder
from hypothesis import assume
from hypothesis import strategies as st
from mutations import mutate
from programs import LAYOUTS, Program, source_of, split
from templates.common import TEMPLATES

from ascir.utils.discovery import members_of

members_of("templates")  # Each file adds its own to the table.
RULES = sorted([*TEMPLATES, "generated_kernel"])
_WILD = ("extreme", "offset rows")
COSTLY = 6
"""About this percentage of graphs gets each of: symbolic sizes, gcc, shuffling, a second run.

Twice as many are trained.
"""


def _pattern(g, name):
    first_line, before = len(g.statements), set(g.values)
    if not g.attempt(TEMPLATES[name]):
        return
    if name != "slice_concat":  # That one only moves data.
        g.rounded |= {value for value in g.values.keys() - before if value[0] == "v"}
    # Beside an empty tensor eager skips checks, and takes programs that mean nothing.
    is_empty = any(0 in given.shape for given in g.inputs)
    if not is_empty and g.chance(55) and mutate(g, first_line):
        g.is_mutated = True
    else:
        g.replay()


def _write(g, rule):
    if rule == "generated_kernel":
        chains.start(g)
        steps = g.pick(2, 3, 4, 5, 6, 8, 11)
    else:
        _pattern(g, rule)
        if g.chance(8):
            _pattern(g, g.pick(*TEMPLATES))
        steps = g.pick(0, 0, 0, 1, 2, 4)
    assume(g.values)
    for _ in range(steps):
        g.attempt(chains.step)
    if g.chance(20):
        g.extra_outputs.append(g.pick(*list(g.values)[::-1][:20]))


_CPU_RULES = ("packed_linear", "unpacked_linear")


def _has_writes(g):
    return any("_(" in line or "] = " in line for line in g.statements)


def _aliased(g):
    kinds = [(x.shape, x.dtype, x.layout, x.values) for x in g.inputs]
    arguments = [index for index, x in enumerate(g.inputs) if x.name[0] == "x"]
    pairs = [
        (first, second)
        for second in arguments[:20]
        for first, kind in enumerate(kinds)
        if kind == kinds[second] and (first < second or first not in arguments)
    ]
    return g.pick(*pairs[:20]) if pairs and (_has_writes(g) or g.chance(10)) else None


def _program(g, rule, costly):
    _write(g, rule)
    trains = rule.endswith("_gradients") or g.chance(2 * costly)
    trains &= "ops.ascir" not in "".join(g.statements)  # They are for inference.
    if trains or re.search(r"scaled_dot|\bsoftmax.* @ ", " ".join(g.statements)):
        # On a NaN score ATen's own attention kernels disagree, and Huawei's document nothing.
        # Which elements of a gradient a NaN reaches depends on how the derivative is written.
        g.inputs = [replace(x, values="normal") if x.values in _WILD else x for x in g.inputs]
    if "_int_mm" in "".join(g.statements):  # It leaves its result unwritten for an expanded factor.
        g.inputs = [
            replace(x, layout="dense") if (x.dtype, x.layout) == ("i8", "expanded") else x
            for x in g.inputs
        ]
    assume(g.statements and split(g.values)[0])
    can_vary = any("n" in given.shape for given in g.inputs)
    tracer = g.rarely(costly // 2, "recorded", "exported", "exported", "decomposed")
    has_falling_size = costly and " - n" in "".join(g.statements)
    tracer = "symbolic" if can_vary and (g.chance(2 * costly) or has_falling_size) else tracer
    # Decomposing turns views of what is written into copies, mistypes training's statistics, and
    # lays attention out in another order. The program that ascir is given is then not eager's.
    changes = re.search(r"batch_norm.*True|(?s:scaled_dot.*as_strided)", "\n".join(g.statements))
    tracer = "exported" if tracer == "decomposed" and (_has_writes(g) or changes) else tracer
    target = g.rarely(12, "ascend910b", "ascend310p", "cuda", "ascend910_93", "ascend950")
    target = "cpu" if g.chance(costly) or rule in _CPU_RULES else target
    target = "ascend950" if rule == "scaled_matmul" else target
    return Program(
        source_of(g.inputs, g.statements, g.outputs()),
        target,
        tracer,
        g.precision(),
        second_size=g.pick(3, 9, 2, 1, int(g.is_mutated)) if tracer == "symbolic" else None,
        second_layout=g.rarely(8, None, *LAYOUTS[:5]),
        aliased=_aliased(g),
        lag=g.pick(0, 0, 1, 3),
        shuffle=g.rarely(costly, None, *range(99)),
        twice=g.chance(costly),
        trains=g.pick(0, 0, g.pick(*range(256))) if trains else None,
    )


class Programs(st.SearchStrategy):
    """Programs around one rule's pattern. For `generated_kernel` they are free-form.

    With `st.composite`, Hypothesis would spend five runs in six on near copies of the last program.
    """

    def __init__(self, rule, costly=COSTLY):
        super().__init__()
        self.rule, self.costly = rule, costly

    def do_draw(self, data):
        return _program(Builder(data.draw_integer), self.rule, self.costly)
