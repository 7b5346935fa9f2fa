"""A model whose own code stops the export is refused by the name of that layer."""

import pytest
import torch
import transformers
from pretrained_models import SMALL

from ascir.errors import AscirError
from ascir.pretrained.exporting import export_model
from ascir.pretrained.sizes import Sizes


class Branching(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Raising(torch.nn.Module):
    def forward(self, x):
        raise ValueError("no fixed cache")


@pytest.mark.parametrize(
    ("layer", "cause"),
    [(Branching, "branches or loops on a tensor's values"), (Raising, "fails .*: no fixed cache")],
)
def test_the_error_names_the_layer_and_its_line(layer, cause):
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL)).eval()
    model.model.layers[0].mlp = layer()
    with pytest.raises(AscirError, match=rf"{layer.__name__} at test_failures.py:\d+ {cause}"):
        export_model(model, Sizes(2, 16))
