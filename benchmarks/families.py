"""Compiles a small model of each family of transformers by name, and counts its launches.

Run it as python -m benchmarks.families [FAMILY ...].
"""

import argparse
import contextlib
import copy
import gc
import io
import json
import multiprocessing
import os
import re
import statistics
import tempfile
import time
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait

import torch
import transformers
from transformers.models.auto import modeling_auto

import ascir
from ascir.errors import whole_cause
from ascir.tools.cli import main as command
from benchmarks.dry_run import dry_run
from benchmarks.measure import relative_error
from benchmarks.small_configs import layer_types, small_config
from benchmarks.tables import Table
from scripts.update_docs import DOCS, replace_block

_BATCH, _PROMPT, _REACH = 8, 100, 16
_SECONDS = 180


@dataclass(frozen=True)
class Family:
    name: str
    """The `model_type` of its configuration."""
    is_encoder_decoder: bool = False

    def build(self, periods: int, reach: int | None = None):
        config = small_config(self.name, periods, reach)
        auto = transformers.AutoModelForCausalLM
        if self.is_encoder_decoder:
            auto = transformers.AutoModelForSeq2SeqLM
        elif hasattr(config, "is_decoder"):  # BERT and its like generate only as decoders.
            config.is_decoder = True
        torch.manual_seed(0)
        model = auto.from_config(config, dtype=torch.bfloat16).eval()
        start = {"decoder_start_token_id": 0} if self.is_encoder_decoder else {}
        model.generation_config = transformers.GenerationConfig(pad_token_id=0, **start)
        return model


@dataclass(frozen=True)
class Counted:
    layers: str
    step: int
    prompt: int


@dataclass(frozen=True)
class Failed:
    outcome: str
    """One of "refused", "not built", "wrong" and "crashed"."""
    reason: str


class _Stop(Exception):
    """Carries a `Failed`."""


def families() -> dict[str, Family]:
    """Return each family once. One with an encoder counts as that, and not as its decoder."""
    found = {}
    for names, has_encoder in (
        (modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, False),
        (modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES, True),
    ):
        for name, kind in names.items():
            model = getattr(transformers, kind, None)
            config = getattr(model, "config_class", None)
            is_alias = config is None or name != config.model_type in names
            if not is_alias and getattr(config, "is_encoder_decoder", False) == has_encoder:
                found[name] = Family(name, has_encoder)
    return dict(sorted(found.items()))


def _describe(error: Exception) -> str:
    return " ".join(whole_cause(error).split())


def _built(family: Family, periods: int, reach: int | None = None):
    """Return the model if it generates, so that ascir is not blamed for a bad configuration."""
    try:
        model = family.build(periods, reach)
        model.generate(torch.full((1, 5), 5), max_new_tokens=2)
    except Exception as error:
        raise _Stop(Failed("not built", _describe(error))) from error
    return model


def _fewest_periods(family: Family) -> int:
    """Return 1, or 2 for a family that cannot have a single layer of each kind."""
    with contextlib.suppress(Exception):
        family.build(1)
        return 1
    return 2


def _compiled(model, *flags: str):
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(f"{folder}/model")
        words = ["--from-pretrained", f"{folder}/model", "-o", f"{folder}/artifact", *flags]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            status = command(["compile", *words, "--target", "ascend910b", "--json"])
        if status:
            error = json.loads(printed.getvalue())["error"]["message"].replace(
                f"{folder}/model", "the folder"
            )
            reason = error.removeprefix(f"cannot export {type(model).__name__}: ")
            raise _Stop(Failed("crashed" if status == os.EX_SOFTWARE else "refused", reason))
        return ascir.load(f"{folder}/artifact", simulate=True)


def _launches(model) -> tuple[int, int]:
    """Return the launches of a step, and of a prompt."""
    program = _compiled(model, "--max-batch", str(_BATCH))

    def count(batch: int, length: int, new: int) -> int:
        tokens = torch.full((batch, length), 5)
        calls = dry_run(lambda: program.generate(tokens, max_new_tokens=new))
        return sum(call.is_launch for call in calls)

    count(_BATCH, 16, 2)  # The first request also does what is done once.
    return count(_BATCH, 16, 3) - count(_BATCH, 16, 2), count(1, _PROMPT, 1)


def _layers(family: Family) -> str:
    config = small_config(family.name, 1).get_text_config(decoder=True)
    kinds = layer_types(config) or ["full"]
    return " + ".join(str(kind).removesuffix("_attention") for kind in kinds)


def _scores(model, tokens, forced) -> list[torch.Tensor]:
    """Return the scores at each step of a `generate` that is made to give these tokens."""
    seen = []

    def follow(_, scores):
        seen.append(scores.clone())
        return torch.full_like(scores, -torch.inf).scatter(1, forced[:, len(seen) - 1, None], 0.0)

    given = {"max_new_tokens": forced.shape[1], "attention_mask": (tokens != 0).long()}
    model.generate(tokens, logits_processor=transformers.LogitsProcessorList([follow]), **given)
    return seen


def _check_values(model) -> None:
    """Stop unless the simulated program is about as near to fp32 as the model itself is."""
    golden = copy.deepcopy(model).float()
    program = _compiled(model, "--max-batch", "2", "--max-length", "80")
    # The second request must not see what the first one left.
    for batch, length in ((2, 70), (1, 5)):
        tokens, forced = torch.randint(3, 200, (batch, length + 4)).split([length, 4], 1)
        tokens[1:, slice(-9, None) if model.config.is_encoder_decoder else slice(9)] = 0
        wanted = _scores(golden, tokens.contiguous(), forced)
        ours, eager = (
            statistics.median(map(relative_error, _scores(x, tokens.contiguous(), forced), wanted))
            for x in (program, model)
        )
        if not ours <= 2 * eager + 5e-3:
            raise _Stop(Failed("wrong", f"its error is {ours:.2g}, and eager's {eager:.2g}"))


@torch.no_grad()
def measure(family: Family, check: bool = False) -> Counted | Failed:
    try:
        periods = _fewest_periods(family)
        shallow, deep = (_launches(_built(family, n)) for n in (periods, periods + 1))
        if check:
            _check_values(_built(family, periods, _REACH))
    except _Stop as stop:
        return stop.args[0]
    return Counted(_layers(family), deep[0] - shallow[0], deep[1] - shallow[1])


def _send(family: Family, check: bool, connection: Connection) -> None:
    torch.set_num_threads(1)  # Or the loader's threads would race to remake torch's pool.
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            connection.send(measure(family, check))
    except Exception as error:
        connection.send(Failed("crashed", _describe(error)))
        traceback.print_exc(limit=-3)


def measure_apart(chosen: list[Family], check: bool) -> Iterator[tuple[Family, Counted | Failed]]:
    """Measure each in a child process, so that a crash or a hang loses only that family."""
    context, waiting, running = multiprocessing.get_context("fork"), chosen[::-1], {}
    while waiting or running:
        while waiting and len(running) < (os.cpu_count() or 1):
            (receiver, sender), family = context.Pipe(duplex=False), waiting.pop()
            child = context.Process(target=_send, args=(family, check, sender))
            child.start()
            sender.close()
            running[receiver] = family, child, time.monotonic() + _SECONDS
        ready = wait(list(running), timeout=1)
        for receiver, (family, child, deadline) in list(running.items()):
            if receiver in ready:
                yield family, _received(receiver)
            elif time.monotonic() > deadline:
                yield family, Failed("crashed", f"it took more than {_SECONDS} s")
            else:
                continue
            del running[receiver]
            child.join(1)
            child.kill()


def _received(receiver: Connection) -> Counted | Failed:
    try:
        return receiver.recv()
    except EOFError:
        return Failed("crashed", "its process ended")


def tables(results: dict[Family, Counted | Failed]) -> Iterator[Table]:
    headings = ["Family", "Layers", "A step", "A prompt"]
    decoders, pairs = (Table(name, headings, texts=2) for name in ("decoders", "encoder-decoders"))
    others = Table("others", ["Family", "Outcome", "Reason"], texts=3)
    for family, result in results.items():
        if isinstance(result, Failed):
            others.add(
                f"`{family.name}`", result.outcome, re.sub(r"([|<*])", r"\\\1", result.reason)
            )
        else:
            table = pairs if family.is_encoder_decoder else decoders
            table.add(f"`{family.name}`", result.layers, result.step, result.prompt)
    yield from (decoders, pairs, others)


def summary(results: dict[Family, Counted | Failed]) -> str:
    compiled = sum(isinstance(x, Counted) for x in results.values())
    version = transformers.__version__
    return f"Of {len(results)} families in transformers {version}, {compiled} compile."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FAMILY", help="a model_type; all by default")
    parser.add_argument("--check", action="store_true", help="also compare scores with the model's")
    parser.add_argument("--update-docs", action="store_true", help="rewrite docs/families.md")
    options, known = parser.parse_args(), families()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"transformers has no family {unknown[0]}")
    if options.names and options.update_docs:
        parser.error("--update-docs takes all families")

    torch.set_num_threads(1)  # A child of a process with a pool of threads would hang.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    measure(known["llama"])  # Each child then finds all modules imported.
    gc.freeze()
    results = dict.fromkeys(known[name] for name in options.names or known)
    for family, result in measure_apart(list(results), options.check):
        results[family] = result
        print(f"{family.name}: {result}", flush=True)
    if options.update_docs:
        replace_block(DOCS / "families.md", "summary", summary(results))
        for table in tables(results):
            replace_block(DOCS / "families.md", table.name, str(table))
    failures = (x for x in results.values() if isinstance(x, Failed))
    return int(any(x.outcome in ("wrong", "crashed") for x in failures))


if __name__ == "__main__":
    raise SystemExit(main())
