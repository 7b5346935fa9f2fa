"""Holds a program's gradients under `torch.compile` against eager's."""

import re
import warnings

import torch
from builder import EAGER_ERRORS
from oracle import POOLED_CALLS, assert_pooled, is_close, sharing
from torch._dynamo.exc import InternalTorchDynamoError

_LEFT_TO_EAGER = "leaves (it|a backward|a graph) to eager"


def _step(program, forward, seed=0, wide=False):
    """The outputs, then a gradient or None for each input."""
    inputs = program.inputs(seed=seed, wide=wide)
    floats = [name for name, x in inputs.items() if x.is_floating_point()]
    # Each program freezes other inputs.
    trained = [n for place, n in enumerate(floats) if program.trains >> place % 8 & 1] or floats
    leaves = [inputs[name].requires_grad_() for name in trained]
    results = forward(**inputs)
    outputs = [x for x in results if x.requires_grad]
    generator = torch.Generator().manual_seed(seed)
    weights = [(torch.randint(-8, 9, x.shape, generator=generator) / 8).to(x) for x in outputs]
    gradients = torch.autograd.grad(outputs, leaves, weights, allow_unused=True)
    return [*(x.detach() for x in results), *gradients]


def assert_trains_as_eager(program, tally):
    counts, eager, programs = tally.counts, program.function(), []
    try:
        want = _step(program, eager)
    except EAGER_ERRORS:
        counts["graphs that eager cannot differentiate"] += 1
        return
    options = {"target": program.target, "simulate": program.target != "cpu"}
    torch._dynamo.reset()
    compiled = torch.compile(
        eager, backend="ascir", options=options | {"on_compile": programs.append}
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", f".*{_LEFT_TO_EAGER}")
        try:
            got = _step(program, compiled)
        except InternalTorchDynamoError:
            counts["graphs that Dynamo fails on"] += 1
            return
    counts["graphs trained"] += 1
    reasons = (re.search(f"{_LEFT_TO_EAGER}.*?: (.{{,70}})", str(x.message)) for x in caught)
    counts.update(f"graphs left to eager, since {found[2]}" for found in filter(None, reasons))
    tally.fired.update({rule for x in programs for rule in x.report.applied if "gradients" in rule})
    kinds = [[x is not None and (x.dtype, x.shape) for x in side] for side in (got, want)]
    assert kinds[0] == kinds[1], f"the types are {kinds[0]}, and eager's {kinds[1]}"
    outputs = len(eager(**program.inputs()))
    assert sharing(got[:outputs]) == sharing(want[:outputs]), "storage is shared differently"
    for index, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        if theirs is not None and not is_close(ours, theirs, program.precision or "f32"):
            counts["results of a step judged against fp64"] += 1
            sides = ((compiled, False), (eager, False), (program.function(wide=True), True))
            calls = (
                [_step(program, forward, seed, wide)[index] for forward, wide in sides]
                for seed in range(POOLED_CALLS)
            )
            assert_pooled(calls, f"result {index} of the step")
