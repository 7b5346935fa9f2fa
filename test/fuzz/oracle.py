"""Holds a compiled program against eager."""

import re
from dataclasses import dataclass

import torch
from builder import EAGER_ERRORS
from harness import TOLERANCE, assert_close
from programs import DTYPES, EXAMPLE_SIZE, laid_out, split

from ascir.verification.accuracy import compare

POOLED_CALLS = 12


@dataclass(frozen=True)
class Call:
    size: int = EXAMPLE_SIZE
    layout: str | None = None
    aliased: tuple[int, int] | None = None
    lag: int = 0

    def inputs(self, program, seed=0, wide=False):
        inputs = program.inputs(self.size, seed, wide)
        if self.layout:
            inputs |= {
                k: laid_out(x.contiguous(), self.layout) for k, x in split(inputs)[0].items()
            }
        if self.aliased:
            first, second = (program.names[index] for index in self.aliased)
            inputs[second] = x = inputs[first]
            if self.lag and first[0] == "x":
                whole = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage())
                longer = torch.cat([whole, whole.flip(0).repeat(self.lag)])
                for name, lag in ((first, 0), (second, self.lag)):
                    inputs[name] = longer.as_strided(x.shape, x.stride(), x.storage_offset() + lag)
        return inputs

    def eager(self, program, seed=0, wide=False):
        """The outputs, then the arguments and the weights as the call leaves them."""
        inputs = self.inputs(program, seed, wide)
        arguments, weights = split(inputs)
        return [*program.forward(inputs, wide), *arguments.values(), *weights.values()]

    def compiled(self, program, compiled, seed=0):
        arguments, weights = split(self.inputs(program, seed))
        state = compiled.state_dict()
        for name, weight in weights.items():  # An earlier call may have written to it.
            if not torch.equal(state[name].isnan(), weight.isnan()) or not torch.equal(
                state[name].nan_to_num(), weight.nan_to_num()
            ):
                state[name].copy_(weight)
        if self.aliased and (first := program.names[self.aliased[0]]) in weights:
            arguments[program.names[self.aliased[1]]] = state[first]
        results = compiled(*arguments.values())
        return [*results, *arguments.values(), *(state[name] for name in weights)]


def sharing(tensors):
    places = [x.untyped_storage().data_ptr() if x.numel() else 0 for x in tensors]
    return [places.index(place) if place else None for place in places]


def is_close(got, want, precision):
    tolerance = max(TOLERANCE.get(want.dtype, 0), TOLERANCE[DTYPES[precision]])
    return torch.allclose(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)


def assert_pooled(calls, what):
    """On a few elements eager may be exact by luck, so the errors of several calls are pooled."""
    pooled = [], [], []
    for got, eager, wide in calls:
        # Where eager overflows and the wide reference does not, to follow the latter is right.
        is_better = ~eager.isfinite() & wide.isfinite() & got.isfinite()
        for values, x in zip(pooled, (got, eager, wide), strict=True):
            values.append(x[~is_better])
    finding = compare(*map(torch.cat, pooled))
    assert finding.ok, f"{what}: {finding.text}"


def _assert_as_accurate(program, compiled, call, index):
    def sides(seed):
        got = call.compiled(program, compiled, seed)[index].clone()
        return got, *(call.eager(program, seed, wide)[index] for wide in (False, True))

    assert_pooled(map(sides, range(POOLED_CALLS)), f"result {index}")


@torch.no_grad()
def assert_equals_eager(program, compiled, call, counts):
    try:
        want = call.eager(program)
    except EAGER_ERRORS:
        assert call != Call(), "the program is not valid"
        return  # Such as a `view` of other strides.
    got = call.compiled(program, compiled)
    counts["calls compared with eager"] += 1
    kinds = [[(x.dtype, x.shape) for x in side] for side in (got, want)]
    assert kinds[0] == kinds[1], f"the types are {kinds[0]}, and eager's {kinds[1]}"
    shared = sharing(got), sharing(want)
    assert shared[0] == shared[1], f"storage is shared as {shared[0]}, in eager as {shared[1]}"
    if program.precision is None:
        counts["calls equal to the bit"] += 1
        if re.search("relu|clamp|max|min", program.source):  # Either zero is the larger of two.
            got, want = ([x + 0 if x.is_floating_point() else x for x in xs] for xs in (got, want))
        assert_close(got, want, exact=True)
        return
    pairs = enumerate(zip(got, want, strict=True))
    doubts = [index for index, (x, y) in pairs if not is_close(x, y, program.precision)]
    for index in doubts:
        counts["results judged against fp64"] += 1
        _assert_as_accurate(program, compiled, call, index)
