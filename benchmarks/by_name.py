"""One more layer as users meet it: a folder, `ascir compile --from-pretrained`, and `generate`."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import torch

from benchmarks.decoding import compiled_from
from benchmarks.dry_run import Call, dry_run, hollow
from benchmarks.tables import Table
from benchmarks.workloads.by_name import BY_NAME

_LIMITS = "--max-batch", "8", "--max-length", "4096"


@dataclass(frozen=True)
class Layer:
    launches: int
    largest: int
    """The bytes of the largest tensor that the whole model makes."""
    device_us: float
    eager_device_us: float


def _generating(program, batch: int, length: int, new: int) -> list[Call]:
    return dry_run(lambda: program.generate(torch.full((batch, length), 5), max_new_tokens=new))


def _launches(calls: list[Call]) -> int:
    return sum(call.is_launch for call in calls)


def _whole_model(write: Callable[[str], object], target: str) -> list[Layer]:
    with tempfile.TemporaryDirectory() as folder:
        write(folder)
        program = compiled_from(folder, "--target", target, *_LIMITS)
    _generating(program, 8, 16, 2)  # The first call does more.
    two, three = (_generating(program, 8, 16, new) for new in (2, 3))
    prompt = _generating(program, 1, 2048, 1)
    counts = {
        "decode": (_launches(three) - _launches(two), three),
        "prefill": (_launches(prompt), prompt),
    }
    return [
        Layer(count, max(call.made for call in calls), estimate.device_us, estimate.eager.device_us)
        for name, (count, calls) in counts.items()
        for estimate in [program[name].report.estimate]
    ]


def _save(folder: str, model) -> None:
    model.save_pretrained(folder)


def one_more_layer(
    build: Callable, write: Callable | None = None, target: str = "ascend910b"
) -> list[Layer]:
    """Return the figures of a step of 8 sequences, and those of a prompt of 2,048 tokens.

    `write` takes a folder and the model, in place of `save_pretrained`.
    """

    def with_layers(count: int) -> list[Layer]:
        model = build(count) if write else hollow(lambda: build(count))
        return _whole_model(lambda folder: (write or _save)(folder, model), target)

    return [
        Layer(
            deep.launches - shallow.launches,
            deep.largest,
            deep.device_us - shallow.device_us,
            deep.eager_device_us - shallow.eager_device_us,
        )
        for shallow, deep in zip(with_layers(1), with_layers(2), strict=True)
    ]


def by_name_table() -> Table:
    columns = ["Launches", "Largest temporary, MB", "Estimated time over eager's"]
    table = Table("by-name-layers", ["Model", "Call", *columns])
    for name, build in BY_NAME.items():
        for call, layer in zip(("a step", "a prompt"), one_more_layer(build), strict=True):
            share = layer.device_us / layer.eager_device_us
            table.add(name, call, layer.launches, layer.largest / 1e6, share)
    return table
