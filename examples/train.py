"""Trains a model twice, in eager PyTorch and with ascir, and compares the two loss curves.

python -m examples.train ranker
python -m examples.train lora      # downloads distilgpt2
"""

import argparse
import copy
import inspect
import time
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.workloads import ranker
from benchmarks.workloads.training import LoRA

Batches = Callable[[], Iterator[tuple]]


class Clicks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ranker = ranker.Ranker()

    def forward(self, clicked: torch.Tensor, *features: object) -> torch.Tensor:
        return F.binary_cross_entropy(self.ranker(*features), clicked)


def ranking() -> tuple[nn.Module, Batches, float]:
    """A click follows from one dense feature, and every batch is new."""
    model = Clicks()

    def batches() -> Iterator[tuple]:
        while True:
            dense = [torch.randn(64, size) for size in model.ranker.towers.sizes]
            table, missing = torch.randn(64, ranker.COLUMNS) / 8, torch.rand(64, 1) < 0.3
            yield (dense[0].sum(1, keepdim=True) > 0).float(), table, missing, dense

    return model, batches, 1e-3


class NextToken(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.model(ids, labels=ids, use_cache=False).loss


def lora(name: str = "distilbert/distilgpt2") -> tuple[nn.Module, Batches, float]:
    """Adapters on the attention's projections learn Python, with the model's dropout on."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(name).requires_grad_(False)
    model.loss_type = "ForCausalLM"
    for attention in (block.attn for block in model.transformer.h):
        attention.c_attn = LoRA(attention.c_attn, *attention.c_attn.weight.shape)
    text = " ".join(inspect.getsource(argparse).split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(name).backend_tokenizer.encode(text).ids)

    def batches() -> Iterator[tuple]:
        while True:
            yield (tokens[torch.randint(len(tokens) - 32, (2, 1)) + torch.arange(32)],)

    return NextToken(model), batches, 1e-3


def losses(model: nn.Module, batches: Batches, rate: float, steps: int) -> torch.Tensor:
    torch.manual_seed(1)
    optimiser = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], rate)
    curve = []
    for _, batch in zip(range(steps), batches(), strict=False):
        optimiser.zero_grad()
        loss = model(*batch)
        loss.backward()
        optimiser.step()
        curve.append(loss.item())
    return torch.tensor(curve)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("ranker", "lora"))
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    torch.manual_seed(0)
    model, batches, rate = (ranking if options.task == "ranker" else lora)()
    programs: list = []
    compiled = torch.compile(
        copy.deepcopy(model.train()), backend="ascir", options={"on_compile": programs.append}
    )
    curves = []
    for name, own in (("eager", model), ("ascir", compiled)):
        start = time.perf_counter()
        curves.append(losses(own, batches, rate, options.steps))
        print(f"{name}: {options.steps} steps in {time.perf_counter() - start:.0f} s")
    print(programs[0].report.saved)
    print("mean loss over steps   eager    ascir")
    width = max(options.steps // 10, 1)
    for start in range(0, options.steps, width):
        eager, ours = (curve[start : start + width].mean() for curve in curves)
        print(f"{start + 1:>13} to {start + width:<3} {eager:8.4f} {ours:8.4f}")
    print(f"largest difference in a step: {(curves[0] - curves[1]).abs().max():.1e}")


if __name__ == "__main__":
    main()
