"""`examples/train.py`, for a few steps. `test/checkpoints` runs all 200."""

import copy

import torch

from examples import train


def test_the_ranking_model_follows_eagers_loss():
    model, *task = train.ranking()
    compiled = torch.compile(copy.deepcopy(model), backend="ascir")
    torch.testing.assert_close(train.losses(compiled, *task, 5), train.losses(model, *task, 5))
