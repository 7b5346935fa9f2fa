"""`ascir generate`: streams the answer to a prompt, or to each line of standard input."""

import argparse
import json
import math
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch

from ascir.checkpoints.sources import Source
from ascir.checkpoints.tokenizers import load_tokenizer
from ascir.errors import AscirError, failing_as
from ascir.runtime.api import load
from ascir.runtime.encoder_decoder import CompiledEncoderDecoder
from ascir.runtime.generating_program import GeneratingProgram
from ascir.tools import followers
from ascir.tools.output import Output
from ascir.utils.status import step

_NEW_TOKENS = 128
_DECODING = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}


class _Streamer:
    """A streamer for transformers, which gets first the prompt, then the new tokens."""

    def __init__(self, tokenizer: Any, output: Output) -> None:
        self.tokenizer, self.output = tokenizer, output
        self.prompt: list[int] = []
        self.tokens: list[int] = []
        self.before = self.text = ""
        self.times: list[float] = []

    def start_clock(self) -> None:
        self.times = self.times or [time.perf_counter()]

    def put(self, tokens: Any) -> None:
        if not self.prompt:
            self.start_clock()
            self.prompt = tokens.flatten().tolist()
            self.before = self._decoded()
            return
        self.tokens += tokens.flatten().tolist()
        self.times.append(time.perf_counter())
        self._show(self._decoded().rstrip("\ufffd"))  # A character may take several tokens.

    def end(self) -> None:
        self._show(self._decoded())
        self.output.write("\n")

    def _decoded(self) -> str:
        return str(self.tokenizer.decode(self.prompt + self.tokens, **_DECODING))

    def _show(self, whole: str) -> None:
        new = whole[len(self.before) + len(self.text) :]
        self.text += new
        self.output.write(new)

    @property
    def findings(self) -> dict[str, Any]:
        start, first, *rest = self.times
        return {
            "text": self.text,
            "tokens": self.tokens,
            "first_token_seconds": first - start,
            "tokens_per_second": len(rest) / (rest[-1] - first) if rest else None,
        }


def _strategy(options: argparse.Namespace) -> dict[str, Any]:
    """Return the settings that the flags ask for, by transformers' names."""
    if options.temperature is not None and not 0 <= options.temperature < math.inf:
        raise AscirError(f"--temperature takes 0 or a positive number, not {options.temperature}")
    if options.top_p is not None and not 0 < options.top_p <= 1:
        raise AscirError(f"--top-p takes a number above 0 and at most 1, not {options.top_p}")
    if options.seed is not None and not 0 <= options.seed < 2**64:
        raise AscirError(f"--seed takes a number from 0 to 2^64 - 1, not {options.seed}")
    given = {name: getattr(options, name) for name in ("temperature", "top_p", "top_k")}
    given = {name: value for name, value in given.items() if value is not None}
    if options.greedy and given and options.temperature != 0:
        raise AscirError(f"--greedy does not go with --{min(given).replace('_', '-')}")
    if options.greedy or options.temperature == 0:
        return {"do_sample": False, "num_beams": 1}
    return {"do_sample": True, **given} if given else {}


def _open_model(options: argparse.Namespace) -> GeneratingProgram:
    step(f"loading {options.artifact}")
    model = load(options.artifact, simulate=options.simulate, capture=options.capture)
    if not isinstance(model, GeneratingProgram):
        raise AscirError(
            f"{options.artifact} is no language model from `ascir compile --from-pretrained`"
        )
    # Building the shell here also keeps it out of the time to the first token.
    if isinstance(model, CompiledEncoderDecoder) and model._shell.main_input_name != "input_ids":
        raise AscirError(
            f"{options.artifact} takes no text; call its generate in Python, with its processor"
        )
    return model


def _tokenizer(options: argparse.Namespace, model: GeneratingProgram) -> Any:
    name = options.tokenizer
    if (tokenizer := load_tokenizer(Source(name)) if name else model.load_tokenizer()) is None:
        raise AscirError(
            f"{name or options.artifact} holds no tokenizer; name one with --tokenizer"
        )
    if not tokenizer.chat_template and (options.chat or options.system is not None):
        flag = "--chat" if options.chat else "--system"
        raise AscirError(f"the tokenizer has no chat template; leave {flag} out")
    return tokenizer


def _lines() -> Iterator[str]:
    """Yield each line of standard input that is not blank, as soon as it comes."""
    while sys.stdin is not None:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        with failing_as("cannot read standard input"):
            line = sys.stdin.readline()
        if not line:
            return
        if line.strip():
            yield line.rstrip("\r\n")


def _in_template(tokenizer: Any, messages: list[dict[str, str]]) -> list[int]:
    with failing_as("the chat template refuses the conversation"):
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    if messages[0]["role"] == "system" and messages[0]["content"].strip() not in text:
        raise AscirError("the chat template drops a system prompt; leave --system out")
    return _tokens(tokenizer, text, add_special_tokens=False)


def _tokens(tokenizer: Any, text: str, **options: Any) -> list[int]:
    with failing_as("the prompt is not valid UTF-8"):
        text.encode()
    if not (ids := tokenizer(text, **options)["input_ids"]):
        raise AscirError("the prompt is empty")
    return list(ids)


def _answer(
    model: GeneratingProgram,
    ids: list[int],
    settings: dict[str, Any],
    stream: _Streamer,
    announce: followers.Announce,
) -> None:
    decoding, is_decoder = model._decoding, not isinstance(model, CompiledEncoderDecoder)
    own = json.loads(decoding.settings)
    # An encoder-decoder's own limit is that of its task, such as the length of a summary.
    if is_decoder or not own.keys() & {"max_length", "max_new_tokens"}:
        room = decoding.max_length - (len(ids) if is_decoder else 1)
        settings = {"max_new_tokens": max(min(_NEW_TOKENS, room), 1), **settings}
    if not is_decoder:  # Its encoder runs before the streamer hears of the request.
        stream.start_clock()
    announce(ids, settings := {"attention_mask": [[1] * len(ids)], **settings})
    given = {"tokenizer": stream.tokenizer, **settings}
    if is_decoder or (own | settings).get("num_beams", 1) == 1:
        model.generate([ids], streamer=stream, **given)
    else:  # No token is certain before the search ends.
        best = model.generate([ids], **given)[0]
        stream.put(best[:1])
        stream.put(best[1:])
        stream.end()


def _speed(findings: dict[str, Any], is_simulated: bool) -> str:
    speed = f"the first in {findings['first_token_seconds']:.2f} s"
    if rate := findings["tokens_per_second"]:
        speed += f", then {rate:.1f} tokens a second"
    if is_simulated:
        speed += " (simulated, which says nothing of a device)"
    return f"{len(findings['tokens'])} tokens: {speed}"


def run(options: argparse.Namespace, output: Output) -> int:
    settings = _strategy(options)
    if options.max_new_tokens:
        settings["max_new_tokens"] = options.max_new_tokens
    loading = {
        "simulate": options.simulate,
        "capture": options.capture,
        "tokenizer_name": options.tokenizer,
    }
    if followers.is_follower(options.artifact):
        output.mute()
        followers.follow(options.artifact, **loading)
    else:
        with followers.leading(options.artifact, **loading) as announce:
            _converse(options, settings, output, announce)
    return 0


def _converse(
    options: argparse.Namespace,
    settings: dict[str, Any],
    output: Output,
    announce: followers.Announce,
) -> None:
    tokenizer = _tokenizer(options, model := _open_model(options))
    messages = [] if options.system is None else [{"role": "system", "content": options.system}]
    is_chat = options.chat or messages or (options.prompt is None and tokenizer.chat_template)
    if options.seed is not None:
        torch.manual_seed(options.seed)
    step("")

    turns = []
    for prompt in _lines() if options.prompt is None else [options.prompt]:
        messages.append({"role": "user", "content": prompt})
        ids = _in_template(tokenizer, messages) if is_chat else _tokens(tokenizer, prompt)
        _answer(model, ids, settings, stream := _Streamer(tokenizer, output), announce)
        reply = tokenizer.decode(stream.tokens, **_DECODING)
        messages.append({"role": "assistant", "content": reply})
        turns.append(stream.findings)
        output.say(**turns[-1], turns=turns)
    if not turns:
        raise AscirError("there is no prompt; give --prompt, or lines on standard input")
    if options.prompt is not None:
        output.say(_speed(turns[0], options.simulate and model.report.target != "cpu"))
