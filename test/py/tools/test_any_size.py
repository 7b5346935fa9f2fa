"""Steps whose guards torch cannot prove for every batch and length."""

import pytest
import torch
import transformers
from pretrained_models import compiled, greedy, padded, saved
from torch.export import Dim

from ascir.errors import AscirError
from ascir.pretrained.any_size import export_for_any_size
from ascir.pretrained.sizes import Sizes


class Chunked(torch.nn.Module):
    def forward(self, x):
        return x + 1 if x.shape[1] <= 16 else x - 1


def test_a_size_that_takes_another_path_is_named():
    axes = {0: Dim("batch", max=4), 1: Dim("length", max=64)}
    with pytest.raises(AscirError, match="another path for a length of 17"):
        export_for_any_size(Chunked(), [torch.zeros(2, 8)], [axes])


@pytest.mark.slow
def test_a_guard_that_always_holds_stops_nothing(tmp_path):
    widths = {"intermediate_size_mlp": 96, "head_dim": 16, "num_local_experts": 4}
    model = saved(tmp_path, "Llama4Text", num_hidden_layers=1, **widths)
    program = compiled(tmp_path)
    for batch, length in ((3, 7), (1, 1)):
        tokens, mask = padded(batch, length)
        wanted = greedy(model, tokens, mask, max_new_tokens=4)
        assert torch.equal(program.generate(tokens, mask, max_new_tokens=4), wanted)


def test_a_table_of_biases_limits_the_cache_as_positions_do():
    config = transformers.MptConfig(
        vocab_size=97, d_model=64, n_heads=4, n_layers=1, max_seq_len=32
    )
    model = transformers.MptForCausalLM(config)
    assert Sizes().cache_length(model) == 32
    with pytest.raises(AscirError, match="32 positions, fewer than --max-length 64"):
        Sizes(length=64).check(model)
