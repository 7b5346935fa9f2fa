"""200 steps of each task of `examples/train.py`."""

import copy

import pytest
import torch

from examples import train


@pytest.mark.parametrize("task", [train.ranking, train.lora])
def test_the_loss_curve_is_eagers(task):
    torch.manual_seed(0)
    model, *schedule = task()
    compiled = torch.compile(copy.deepcopy(model.train()), backend="ascir")
    ours, eager = (train.losses(x, *schedule, 200) for x in (compiled, model))
    torch.testing.assert_close(ours, eager, rtol=0, atol=1e-2)
    assert ours[-20:].mean() < 0.95 * ours[:20].mean()
