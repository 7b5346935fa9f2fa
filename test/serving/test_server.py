"""`vllm serve` on loopback, with a published model and OpenAI's own client."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    "What is the capital of France?",
    "Name three colours.",
    "Say why the sky is blue. " * 12,
]
_SMALL = "--dtype float32 --max-model-len 256 --max-num-seqs 4 --max-num-batched-tokens 64"


@contextlib.contextmanager
def served(log, *flags):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("vllm"), "serve", MODEL, *_SMALL.split(), *flags]
    command += ["--host", "127.0.0.1", "--port", str(port), "--kv-cache-memory-bytes", str(1 << 27)]
    environment = {**os.environ, "VLLM_ENABLE_V1_MULTIPROCESSING": "1"}
    with log.open("w") as out:
        server = subprocess.Popen(
            command, stdout=out, stderr=out, env=environment, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 600
        while "Application startup complete" not in (said := log.read_text()):
            assert server.poll() is None and time.monotonic() < deadline, said
            time.sleep(0.5)
        with openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none") as client:
            yield client
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def answers(client):
    """Ask one question alone, and then all at once."""

    def ask(question):
        (choice,) = client.chat.completions.create(
            model=MODEL,
            messages=[{"role": "user", "content": question}],
            temperature=0,
            max_tokens=24,
            extra_body={"return_token_ids": True},
        ).choices
        return choice.token_ids, choice.message.content

    with ThreadPoolExecutor() as pool:
        return [ask(QUESTIONS[0]), *pool.map(ask, QUESTIONS)]


@pytest.fixture(scope="module")
def eager(tmp_path_factory):
    with served(tmp_path_factory.mktemp("eager") / "log", "--enforce-eager") as client:
        return answers(client)


@pytest.mark.parametrize("ranks", [1, 3])
def test_it_answers_with_the_tokens_of_eager(eager, ranks, tmp_path):
    flags = "--load-format", "ascir", "--tensor-parallel-size", str(ranks)
    with served(log := tmp_path / "log", *flags) as client:
        at_start = log.read_text()
        assert answers(client) == eager
    assert "Paris" in eager[0][1]
    assert at_start.count("ascir compiled LlamaModel for 1 to 64 tokens") == ranks
    assert "ascir" not in log.read_text().removeprefix(at_start)
