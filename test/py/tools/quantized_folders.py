"""Small quantised checkpoints, and the check that a program has their scores."""

import copy
import statistics

import torch
import transformers
from pretrained_models import SMALL

from ascir.pretrained.comparing import Follower

WIDE = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 32, "initializer_range": 0.06}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}


def decoder(family="Qwen2", dtype=torch.bfloat16, **options):
    torch.manual_seed(0)
    options = SMALL | WIDE | {"eos_token_id": None} | options
    config = getattr(transformers, f"{family}Config")(**options)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(std=0.3)
    return model


def mixture(family="Qwen3Moe", **options):
    return decoder(family, **EXPERTS | options)


def loaded_by_transformers(folder, dtype):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


@torch.no_grad()
def scores(model, text, mask):
    """Return the scores of three steps of `generate` that follow the text."""
    follow = Follower(text)
    options = {"max_new_tokens": 3, "do_sample": False, "logits_processor": [follow]}
    model.generate(text[:, :-3], attention_mask=mask, **options)
    return follow.seen


def check_scores(program, model, golden=None, slack=5e-3):
    """The program is as near to the model in fp32 as the model itself, for few rows and many."""
    golden = golden or copy.deepcopy(model).float()
    for batch, length in ((3, 20), (1, 4)):
        text = torch.randint(3, 97, (batch, length + 3), generator=torch.manual_seed(length))
        mask = torch.ones(batch, length, dtype=torch.long)
        mask[1:, :5] = 0
        expected = scores(golden, text, mask)
        ours, eager = (
            statistics.median(
                float((got - want).norm() / want.norm())
                for got, want in zip(scores(x, text, mask), expected, strict=True)
            )
            for x in (program, model)
        )
        assert ours <= 2 * eager + slack, f"error {ours:.2g} against eager's {eager:.2g}"
