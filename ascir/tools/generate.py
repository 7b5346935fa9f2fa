"""`ascir generate`: streams the text that follows a prompt, and then the tokens a second."""

import argparse
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ascir.checkpoints.sources import Source
from ascir.checkpoints.tokenizers import load_tokenizer, write_files
from ascir.errors import AscirError
from ascir.runtime.api import load
from ascir.runtime.language_model import CompiledLanguageModel
from ascir.tools.output import Output
from ascir.utils.status import step

_NEW_TOKENS = 128


class _Streamer:
    """A streamer for transformers, which gets first the prompt, then one token at a time."""

    def __init__(self, tokenizer: Any, output: Output) -> None:
        self.tokenizer, self.output = tokenizer, output
        self.tokens: list[int] = []
        self.times: list[float] = []
        self.before = self.text = ""

    def put(self, tokens: Any) -> None:
        self.tokens += tokens.flatten().tolist()
        self.times.append(time.perf_counter())
        if len(self.times) == 1:
            self.before = self._decoded()
        else:  # A character may take several tokens.
            self._show(self._decoded().rstrip("\ufffd"))

    def end(self) -> None:
        self._show(self._decoded())
        self.output.write("\n")

    def _decoded(self) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self.tokenizer.decode(self.tokens, **options))

    def _show(self, whole: str) -> None:
        new = whole[len(self.before) + len(self.text) :]
        self.text += new
        self.output.write(new)


def _tokenizer(options: argparse.Namespace, files: Mapping[str, bytes]) -> Any:
    with tempfile.TemporaryDirectory(prefix="ascir-") as folder:
        write_files(files, Path(folder))
        tokenizer = load_tokenizer(Source(options.tokenizer or folder))
    if tokenizer is None:
        name = options.tokenizer or options.artifact
        raise AscirError(f"{name} holds no tokenizer; name one with --tokenizer")
    if options.chat and not tokenizer.chat_template:
        raise AscirError("the tokenizer has no chat template; leave --chat out")
    return tokenizer


def run(options: argparse.Namespace, output: Output) -> int:
    step(f"loading {options.artifact}")
    model = load(options.artifact, simulate=options.simulate, capture=options.capture)
    if not isinstance(model, CompiledLanguageModel):
        raise AscirError(
            f"{options.artifact} is no language model from `ascir compile --from-pretrained`"
        )
    tokenizer, decoding = _tokenizer(options, model._artifact.tokenizer.files), model._decoding
    if options.chat:
        turn = [{"role": "user", "content": options.prompt}]
        prompt = tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_dict=True)
    else:
        prompt = tokenizer(options.prompt)
    if not (ids := prompt["input_ids"]):
        raise AscirError("the prompt is empty")
    count = options.max_new_tokens or max(min(_NEW_TOKENS, decoding.max_length - len(ids)), 1)
    step("")
    model.generate(
        [ids],
        [[1] * len(ids)],
        max_new_tokens=count,
        streamer=(stream := _Streamer(tokenizer, output)),
        **({"do_sample": False, "num_beams": 1} if options.greedy else {}),
    )

    start, first, *rest = stream.times
    rate = len(rest) / (rest[-1] - first) if rest else None
    speed = f"the first in {first - start:.2f} s"
    if rate:
        speed += f", then {rate:.1f} tokens a second"
    if options.simulate and model.report.target != "cpu":
        speed += " (simulated, which says nothing of a device)"
    output.say(
        f"{len(rest) + 1} tokens: {speed}",
        text=stream.text,
        tokens=stream.tokens[len(ids) :],
        first_token_seconds=first - start,
        tokens_per_second=rate,
    )
    return 0
