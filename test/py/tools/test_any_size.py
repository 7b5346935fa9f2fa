"""Steps whose guards torch cannot prove for every batch and length."""

import pytest
import torch
import transformers
from pretrained_models import compiled, greedy, padded, saved
from torch.export import Dim

from ascir.errors import AscirError
from ascir.pretrained.any_size import export_for_any_size
from ascir.pretrained.sizes import Sizes
from ascir.tools.cli import main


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


def treating_short_prompts_apart(monkeypatch, kind):
    stock = kind.forward

    def forward(self, x):
        return stock(self, x) if x.shape[1] > 3 else stock(self, x.clone())

    monkeypatch.setattr(kind, "forward", forward)


def test_a_prompt_that_takes_another_path_for_being_short_is_padded(tmp_path, monkeypatch):
    treating_short_prompts_apart(monkeypatch, transformers.models.llama.modeling_llama.LlamaMLP)
    model, program = saved(tmp_path, "Llama", num_hidden_layers=1), compiled(tmp_path)
    for batch, length in ((1, 1), (1, 3), (2, 4), (3, 7)):
        tokens, mask = padded(batch, length)
        given = {"max_new_tokens": 5, "repetition_penalty": 1.5}
        assert torch.equal(
            greedy(program, tokens, mask, **given), greedy(model, tokens, mask, **given)
        )
    with pytest.raises(AscirError, match="a prompt of 1, padded to 4, and 21 new tokens"):
        program.generate(tokens[:1, :1], max_new_tokens=21)


def test_it_is_not_padded_if_that_changes_the_scores(tmp_path, monkeypatch, capsys):
    # The bias of its first matmul makes padding count in the convolution.
    treating_short_prompts_apart(monkeypatch, transformers.models.lfm2.modeling_lfm2.Lfm2MLP)
    model = saved(tmp_path, "Lfm2", layer_types=["conv", "full_attention"], conv_bias=True)
    torch.nn.init.normal_(model.model.layers[0].conv.in_proj.bias)
    model.save_pretrained(tmp_path / "model")
    assert main(["compile", "--from-pretrained", str(tmp_path / "model")]) != 0
    assert "under 4 tokens, and padding them changes its scores" in capsys.readouterr().err
