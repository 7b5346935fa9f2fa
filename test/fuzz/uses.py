"""Random sequences of uses of a compiled program, each beside eager.

`python test/fuzz/uses.py --count 200 --seed 1` runs more of them than `test_uses.py` does.
"""

import argparse
import collections
import contextlib
import copy
import functools
import io
import tempfile
from pathlib import Path

import hypothesis
import safetensors.torch
import torch
import transformers
from hypothesis import HealthCheck
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from torch import nn
from torch.testing import assert_close

import ascir
from ascir.tools.cli import main as command

TARGETS = ("cpu", "ascend910b")
WIDTH = 96
"""A square weight of this width is large enough to be watched by a mark."""
SEEDS = st.integers(0, 1000)
done = collections.Counter()


class Block(nn.Module):
    """Weights that are merged, packed, folded, looked up, tied and written."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.tables = nn.ModuleList(nn.Embedding(WIDTH, WIDTH // 3) for _ in range(3))
        self.gate, self.up, self.down, self.tied = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.tied.weight = self.down.weight
        self.wide = nn.Linear(WIDTH, 2 * WIDTH)
        self.gain = nn.Parameter(torch.randn(WIDTH) / 4)
        self.register_buffer("shift", torch.randn(WIDTH))
        self.register_buffer("calls", torch.zeros(()))
        self.requires_grad_(False)

    def forward(self, ids):
        x = torch.cat([table(ids[:, n]) for n, table in enumerate(self.tables)], 1)
        x = self.down(nn.functional.silu(self.gate(x)) * self.up(x)) * (1 + self.gain)
        return self.wide(self.tied(x + self.shift)).relu() + self.calls.add_(1)


def _fused_step(weight):
    weight.grad = torch.zeros_like(weight)
    weight.grad[len(weight) // 2] = 1
    torch.optim.Adam([weight], lr=0.5, fused=True).step()
    weight.grad = None


def _in_inference_mode(weight):
    with torch.inference_mode():
        weight.data[len(weight) // 2].add_(0.5)


WRITES = {
    "counted": lambda weight: weight[len(weight) // 2].add_(0.5),
    "data": lambda weight: weight.data[len(weight) // 2].sub_(0.5),
    "numpy": lambda weight: weight.numpy()[len(weight) // 3 :][:1].fill(0.25),
    "fused optimiser": _fused_step,
    "inference mode": _in_inference_mode,
    "shared memory": lambda weight: weight.share_memory_()[len(weight) // 2].add_(0.5),
}
MOVES = {
    "new data": lambda model, _: [setattr(x, "data", x.data * 0.9) for x in model.parameters()],
    "there and back": lambda model, _: model.double().float(),
    "share": lambda model, _: model.share_memory(),
    "load": lambda model, seed: model.load_state_dict(Block(seed).state_dict()),
    "assign": lambda model, seed: model.load_state_dict(Block(seed).state_dict(), assign=True),
}
NAMES = [name for name, x in Block(0).state_dict().items() if x.dim()]


takes_its_own = precondition(lambda self: self.steps >= self.shares_for)
"""Otherwise most programs would stop sharing before their model has changed."""


class _Machine(RuleBasedStateMachine):
    steps = shares_for = 0

    def __init__(self):
        super().__init__()
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)

    def teardown(self):
        self._folder.cleanup()

    @takes_its_own
    @rule()
    def save_and_load(self):
        self.program.save(self.folder / "artifact")
        self.program = ascir.load(self.folder / "artifact", simulate=True)
        self.took_its_own("save and load")

    @takes_its_own
    @rule()
    def deep_copy(self):
        self.program = copy.deepcopy(self.program)
        self.took_its_own("deep copy")

    def took_its_own(self, use):
        done[use] += 1


class Weights(_Machine):
    """`eager` has the weights that the program should have. It came from `model`."""

    @initialize(
        chip=st.sampled_from(TARGETS), shares_for=st.integers(0, 10), every=st.integers(1, 3)
    )
    def compile(self, chip, shares_for, every):
        self.shares_for, self.calls_every = shares_for, every
        self.model, self.eager, self.is_shared = Block(0), Block(0), True
        sizes = ({0: torch.export.Dim("batch")},)
        exported = torch.export.export(self.model, (self.ids(4),), dynamic_shapes=sizes)
        self.program = ascir.compile(exported, chip, simulate=True)
        assert self.program.report.applied["merge_projections"] == 1

    @staticmethod
    def ids(rows):
        return (torch.arange(rows * 3).view(rows, 3) * 16) % WIDTH

    def took_its_own(self, use):
        self.is_shared = False
        super().took_its_own(use)

    @property
    def followers(self):
        return [self.model, self.eager] if self.is_shared else [self.model]

    @rule(name=st.sampled_from(NAMES), how=st.sampled_from(list(WRITES)))
    def write_the_model(self, name, how):
        for model in self.followers:
            WRITES[how](model.state_dict(keep_vars=True)[name])
        done["write the model"] += 1

    @rule(how=st.sampled_from(list(MOVES)), seed=SEEDS)
    def move_the_model(self, how, seed):
        for model in self.followers:
            MOVES[how](model, seed)
            model.tied.weight = model.down.weight
        done["move the model"] += 1

    @rule(name=st.sampled_from(NAMES), how=st.sampled_from(list(WRITES)))
    def write_the_state_dict(self, name, how):
        for holder in (self.program, self.eager):
            WRITES[how](holder.state_dict()[name])
        done["write the state_dict"] += 1

    @takes_its_own
    @rule(seed=SEEDS, names=st.none() | st.sets(st.sampled_from(NAMES), min_size=1, max_size=3))
    def load_state_dict(self, seed, names):
        state = {k: x for k, x in Block(seed).state_dict().items() if names is None or k in names}
        for holder in (self.program, self.eager):
            holder.load_state_dict(state, strict=names is None)
        self.took_its_own("load_state_dict")

    @takes_its_own
    @rule(seed=SEEDS)
    def load_checkpoint(self, seed):
        safetensors.torch.save_model(tuned := Block(seed), file := self.folder / "a.safetensors")
        self.program.load_checkpoint(file)
        self.eager.load_state_dict(tuned.state_dict())
        self.took_its_own("load_checkpoint")

    @rule(rows=st.integers(1, 70))
    def call(self, rows):
        assert_close(self.program(self.ids(rows)), self.eager(self.ids(rows)), atol=1e-3, rtol=1e-3)
        done["call"] += 1

    @invariant()
    def call_between_steps(self):
        self.steps += 1
        if self.steps % self.calls_every == 0:
            self.call(6)


def _llama(seed):
    torch.manual_seed(seed)
    widths = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    tokens = {"vocab_size": 50, "pad_token_id": 0, "eos_token_id": 2}
    config = transformers.LlamaConfig(
        num_hidden_layers=1, initializer_range=0.3, **widths, **tokens
    )
    return transformers.LlamaForCausalLM(config).eval().requires_grad_(False)


@functools.cache
def _compiled_llama(target):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        _llama(0).save_pretrained(f"{folder}/model")
        limits = ("--dtype", "fp32", "--max-batch", "3", "--max-length", "16")
        given = ("--from-pretrained", f"{folder}/model", "--target", target, "-o", f"{folder}/a")
        assert command(["compile", *given, *limits]) == 0
        return ascir.load(f"{folder}/a", simulate=True)


SETTINGS = st.fixed_dictionaries(
    {},
    optional={
        "repetition_penalty": st.sampled_from([0.7, 1.4]),
        "suppress_tokens": st.just(list(range(10, 30))),
        "no_repeat_ngram_size": st.just(1),
        "eos_token_id": st.just(list(range(2, 12))),
        "do_sample": st.just(True),
    },
)
_SPOILT = 49
"""A token that only some requests hold. Its embedding is infinite."""


class Generation(_Machine):
    @initialize(chip=st.sampled_from(TARGETS))
    def compile(self, chip):
        self.eager, self.program = _llama(0), copy.deepcopy(_compiled_llama(chip))

    @rule(seed=SEEDS)
    def load_state_dict(self, seed):
        for holder in (self.program, self.eager):
            holder.load_state_dict(_llama(seed).state_dict())
        done["load_state_dict"] += 1

    @rule(seed=SEEDS, settings=SETTINGS)
    def load_checkpoint(self, seed, settings):
        self.eager = _llama(seed)
        self.eager.generation_config.update(**settings)
        self.eager.save_pretrained(self.folder / "model")
        self.program.load_checkpoint(self.folder / "model")
        done["load_checkpoint"] += 1

    @rule(how=st.sampled_from(list(WRITES)))
    def write_the_state_dict(self, how):
        for holder in (self.program, self.eager):
            WRITES[how](holder.state_dict()["model.layers.0.self_attn.v_proj.weight"])
        done["write the state_dict"] += 1

    @precondition(lambda self: not self.eager.generation_config.do_sample)
    @rule(by_entry=st.booleans())
    def leave_nan_in_the_cache(self, by_entry):
        row = self.program.state_dict()["model.embed_tokens.weight"][_SPOILT]
        kept, tokens = row.clone(), torch.full((3, 14), _SPOILT)
        row.fill_(torch.inf)
        if by_entry:
            self.program["prefill"](tokens, torch.arange(14).repeat(3, 1), tokens > 0)
        else:
            self.program.generate(tokens, max_new_tokens=1)
        row.copy_(kept)
        done["leave NaN"] += 1

    @rule(seed=SEEDS, rows=st.integers(1, 3), length=st.integers(1, 8), interrupts=st.booleans())
    def generate(self, seed, rows, length, interrupts):
        tokens = torch.randint(3, 48, (rows, length), generator=torch.manual_seed(seed))
        tokens[1:, : length // 2] = 0

        def interrupt(so_far, scores):
            self.program.generate(so_far.flip(1) % 40 + 3, max_new_tokens=1, do_sample=False)
            return scores

        given = {"attention_mask": (tokens != 0).long(), "max_new_tokens": 3}
        torch.manual_seed(seed)
        ours = self.program.generate(
            tokens, logits_processor=[interrupt] if interrupts else None, **given
        )
        torch.manual_seed(seed)
        assert ours.tolist() == self.eager.generate(tokens, **given).tolist()
        done["generate"] += 1

    def teardown(self):
        if hasattr(self, "program"):
            self.generate(0, 2, 4, False)
        super().teardown()


def run(machine, count, seed, steps=12):
    settings = hypothesis.settings(
        max_examples=count,
        stateful_step_count=steps,
        database=None,
        deadline=None,
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(hypothesis.seed(seed)(lambda: machine()), settings=settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200, help="sequences of each kind")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    for machine in (Weights, Generation):
        run(machine, options.count, options.seed, steps=25)
    for use, count in sorted(done.items()):
        print(f"{count:7} {use}")


if __name__ == "__main__":
    main()
