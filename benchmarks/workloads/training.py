"""Models in training. Each builder returns (module, args, kwargs), as those of the zoo do."""

import torch
from torch import nn

from benchmarks.workloads import ranker, zoo

_DECODER = {
    "vocab_size": 512, "hidden_size": 256, "intermediate_size": 704, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 0,
    "use_cache": False,
}  # fmt: skip


class LoRA(nn.Module):
    """A frozen layer, plus a product of low rank that starts at zero."""

    def __init__(self, layer: nn.Module, inputs: int, outputs: int, rank: int = 8) -> None:
        super().__init__()
        self.layer = layer
        self.down, self.up = nn.Linear(inputs, rank, False), nn.Linear(rank, outputs, False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x) + self.up(self.down(x)) * 2


def _with_labels(model: nn.Module, batch: int, length: int):
    ids = torch.randint(512, (batch, length))
    return model.train(), (ids,), {"labels": ids}


def llama(batch: int = 2, length: int = 32):
    return _with_labels(zoo.llama()[0], batch, length)


def llama_lora(batch: int = 2, length: int = 32):
    model = zoo.llama()[0].requires_grad_(False)
    for attention in (layer.self_attn for layer in model.model.layers):
        for name in ("q_proj", "v_proj"):
            layer = getattr(attention, name)
            setattr(attention, name, LoRA(layer, layer.in_features, layer.out_features))
            nn.init.normal_(getattr(attention, name).up.weight, std=0.02)
    return _with_labels(model, batch, length)


def qwen3(batch: int = 2, length: int = 32):
    from transformers import Qwen3Config, Qwen3ForCausalLM

    config = Qwen3Config(**_DECODER, head_dim=64)
    return _with_labels(Qwen3ForCausalLM(config), batch, length)


def gpt2(batch: int = 2, length: int = 32):
    """With its dropout, in attention too."""
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(**_DECODER))
    model.loss_type = "ForCausalLM"
    return _with_labels(model, batch, length)


def bert(batch: int = 2, length: int = 32):
    """Without dropout, with a padding mask."""
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[1, length // 2 :] = 0
    return zoo.bert()[0], (torch.randint(512, (batch, length)),), {"attention_mask": mask}


def vit(batch: int = 2, length: int = 32):
    from transformers import ViTConfig, ViTForImageClassification

    widths = {"hidden_size": 256, "intermediate_size": 1024, "num_attention_heads": 4}
    config = ViTConfig(**widths, num_hidden_layers=2, image_size=(32, length // 2), patch_size=4)
    config.num_labels, config.problem_type = 10, "single_label_classification"
    model, images = (
        ViTForImageClassification(config).train(),
        torch.randn(batch, 3, 32, length // 2),
    )
    return model, (images,), {"labels": torch.randint(10, (batch,))}


def features(rows: int = 200):
    """The table stands for looked-up embeddings, so it has a gradient."""
    model, (table, missing) = ranker.features(rows)
    return model, (table.requires_grad_(), missing), {}


def whole_ranker(rows: int = 200):
    model, (table, missing, dense) = ranker.ranker(rows)
    return model, (table.requires_grad_(), missing, [x.requires_grad_() for x in dense]), {}


TRANSFORMERS = {make.__name__: make for make in (llama, llama_lora, qwen3, gpt2, bert, vit)}
