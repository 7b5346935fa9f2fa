"""Writes and shared storage are eager's, whatever the passes do around them."""

import pytest
import torch
from harness import Backend, export


def read_before_a_write(x, y):
    early = x * 2
    x.add_(1)
    return early + x * 2 + y


def write_through_a_view(x, y):
    z = x * 2 + 1
    row = z[1]
    z.mul_(3)
    row.add_(y[0])
    return z.exp().neg(), row


def write_to_one_of_two_equals(x, y):
    a, b = x + y, x + y
    a[0].zero_()
    return a * b + 1


def write_through_a_reshape(x, y):
    z = (x.t() + 1).relu()
    z.t().reshape(-1).mul_(2)
    z.reshape(-1).mul_(5)
    return z


def write_after_a_stack(x, y):
    stacked = torch.stack([x, y])
    parts = torch.cat([x[:, :1], x[:, 2:]], 1)
    y.fill_(7)
    return stacked.sum(0), parts


def change_of_shape_in_place(x, y):
    z = x * 2 + 1
    same = z.detach()
    same.unsqueeze_(0)
    return z + 1, same * 2 + y


def private_temporaries(x, y):
    z = x * 2
    z += y
    return z.relu_().masked_fill_(y > 0, 3)


def narrower_target(x, y):
    z = x.half()
    z += y
    return z * 2


def as_strided(x, y):
    return (x.t() * 2 + 1).as_strided((2, 2), (1, 3), 1) + 1


def returns_the_input_that_it_wrote(x, y):
    x.copy_(y * 2 + 1)
    return x, x[1:], x * 1


def write_to_a_reshaped_broadcast(x, y):
    copy = (x[0] * 2).expand(2, 4).reshape(4, 2)
    copy.unflatten(0, (2, 2)).add_(y[0, :2])
    return copy


def views_of_one_copy(x, y):
    copy, repeated = (x.t() * y.t()).reshape(2, 8), (x + 1).repeat_interleave(2, 1)
    return copy[:, None], copy[None], repeated, repeated[None], (y[:1] + 1).repeat_interleave(3, 0)


CASES = [
    *(write_to_a_reshaped_broadcast, views_of_one_copy),
    *(read_before_a_write, write_through_a_view, write_to_one_of_two_equals),
    *(write_through_a_reshape, write_after_a_stack, change_of_shape_in_place),
    *(private_temporaries, narrower_target, as_strided, returns_the_input_that_it_wrote),
]


@pytest.mark.parametrize("function", CASES)
def test_equals_eager_also_when_inputs_are_one_tensor(backend, function):
    x, y = torch.randn(2, 4, 4)
    compiled = backend.check(function, x.clone(), y.clone())
    backend.compare(compiled, function, x, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x, x.view(2, 3)),
        lambda x: (x.t(), x.t()),
        lambda x: ((y := x + 1), y[:]),
        lambda x: (x.t(), x.t().detach()),
    ],
)
def test_outputs_that_are_two_tensors_stay_two(function):
    first, second = Backend("cpu").check(function, torch.randn(2, 3))(torch.randn(2, 3))
    first.unsqueeze_(0)
    assert second.dim() == 2


def test_private_temporaries_fuse():
    compiled = Backend("cpu").check(private_temporaries, *torch.randn(2, 4, 4))
    assert compiled.report.launches_after == 1


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(8, 4))
        self.register_buffer("first", self.keys[:2], persistent=False)

    def forward(self, key, position):
        self.keys.index_copy_(0, position, key * 2 + 1)
        return self.keys.sum(0) + self.first * 2 + 1


def test_a_cache_is_updated_in_place_and_its_alias_is_no_constant():
    compiled = Backend("cpu").check(Cache(), torch.randn(1, 4), torch.tensor([1]))
    assert "with in_place(keys," in compiled.source


def test_a_functionalised_program_writes_back(backend):
    x, y = torch.randn(2, 4, 4)
    program = export(read_before_a_write, x.clone(), y.clone()).run_decompositions()
    backend.compare(backend.compile(program), read_before_a_write, x, y)


def test_batch_norm_in_training_updates_its_statistics():
    class Statistics(torch.nn.BatchNorm1d):
        def forward(self, x):
            super().forward(x)
            return self.running_mean * 2 + 1

    Backend("cpu").check(Statistics(4), torch.randn(6, 4))


def test_an_output_that_only_weights_decide_is_fresh_each_call():
    class Table(torch.nn.Linear):
        def forward(self, x):
            return self.weight * 2, torch.zeros(3)

    compiled = Backend("cpu").check(Table(2, 2), torch.ones(1))
    for output in compiled(torch.ones(1)):
        output.fill_(torch.nan)
    assert not any(output.isnan().any() for output in compiled(torch.ones(1)))


def test_random_draws_are_neither_merged_nor_hoisted():
    def noisy(x):
        return x + torch.rand(4) - torch.rand(4), torch.nn.functional.dropout(x, 0.5, True)

    compiled = Backend("cpu").compile(export(noisy, torch.ones(4)))
    for seed in (1, 2):
        torch.manual_seed(seed)
        expected = noisy(torch.ones(4))
        torch.manual_seed(seed)
        torch.testing.assert_close(compiled(torch.ones(4)), expected)
