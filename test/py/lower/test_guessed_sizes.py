"""A guess at a dynamic size may decide speed, and never an address."""

import pytest
import torch
from harness import export
from torch.export import Dim

import ascir
from ascir.ir import sizes

PADDINGS = {
    "after": lambda x, pad, room: torch.cat([x * 2 + 1, (pad * 3).expand(room, 64)]),
    "before": lambda x, pad, room: torch.cat([(pad * 3).expand(room, 64), x * 2 + 1]),
    "between": lambda x, pad, room: torch.cat([x + 1, x.new_zeros(room, 64), x * pad]),
    "columns": lambda x, pad, room: torch.cat([x.t() * 2, pad.t().expand(64, room) + 1], 1),
}


@pytest.mark.parametrize("length", [77, 256])
@pytest.mark.parametrize("padding", PADDINGS)
def test_padding_to_a_fixed_length(backend, padding, length):
    def padded(x, pad):
        return PADDINGS[padding](x, pad, length - x.shape[0])

    pad, dynamic = torch.randn(1, 64), ({0: Dim("tokens", max=length - 2)}, None)
    compiled = backend.check(
        padded, torch.randn(9, 64), pad, dynamic=dynamic, applied={"generated_kernel": 1}
    )
    for tokens in (2, 40, length - 2):
        backend.compare(compiled, padded, torch.randn(tokens, 64), pad, exact=True)


def test_a_size_below_zero_touches_no_memory(ascend):
    def padded(x):
        return torch.cat([x * 2 + 1, x.new_ones(x.shape[0] - 2, 8)])

    program = export(padded, torch.randn(9, 8), dynamic=({0: Dim.AUTO},))
    program._guards_code.clear()  # As if export had assumed only 2 or more.
    compiled = ascend.compile(program)
    assert compiled.report.applied["generated_kernel"] == 1
    with pytest.raises(ascir.AscirError, match="make a size of the program -8"):
        compiled(ascend.place(torch.randn(1, 8)))


def test_a_guess_is_a_possible_size():
    n = sizes.symbol("n")
    assert all(sizes.typical(size) > 0 for size in (77 - n, 256 - n, n // 512, n % 128))


def test_random_numbers_keep_their_order_beside_a_falling_size():
    def noise(x):
        return torch.rand_like((x.new_zeros(3, 77 - x.shape[0]) + 1).t() * 2)

    x = torch.randn(9)
    compiled = ascir.compile(export(noise, x, dynamic=({0: Dim.AUTO},)))
    got, want = (torch.manual_seed(0) and run(x) for run in (compiled, noise))
    assert torch.equal(got, want)
