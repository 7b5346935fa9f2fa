"""The cost model's estimates for whole models on several cards of an Ascend 910B host."""

from collections.abc import Callable, Mapping

import torch
from torch.export import ExportedProgram

from ascir.compiler.entries import import_entries
from ascir.compiler.sharding import build_sharded
from ascir.pretrained.exporting import export_model
from ascir.pretrained.sizes import Sizes
from ascir.rewrite import Options
from ascir.targets.catalog import find_target
from ascir.transforms.sharding.shard import Shard
from benchmarks.dry_run import hollow
from benchmarks.tables import Table
from benchmarks.workloads.by_name import qwen3_32b
from benchmarks.workloads.full_size import wan

_CARDS = (1, 2, 4, 8)
_CALLS = {"prefill": "a prompt of 2,048", "decode": "a step of 8", "denoise": "32,760 tokens"}


def _qwen3(layers: int) -> Mapping[str, ExportedProgram]:
    return export_model(hollow(lambda: qwen3_32b(layers)), Sizes(8, 8192)).programs


def _wan(layers: int) -> Mapping[str, ExportedProgram]:
    model, args, kwargs = hollow(lambda: wan(layers))
    return {"denoise": torch.export.export(model, args, kwargs)}


def _figures(programs: Mapping[str, ExportedProgram], shard: Shard) -> dict[str, torch.Tensor]:
    built = build_sharded(import_entries(programs), find_target("ascend910b"), Options(), shard)
    estimates = {name: entry.report.estimate for name, entry in built.programs.items()}
    return {
        name: torch.tensor([x.device_us / 1e3, x.host_us / 1e3, x.peak_bytes / 1e9])
        for name, x in estimates.items()
    }


def _add(table: Table, name: str, export: Callable, layers: int, option: str) -> None:
    """Add the rows of a model, from what a second layer adds to one."""
    shallow, deep = export(1), export(2)
    by_cards = {}
    for cards in _CARDS:
        one, two = (_figures(programs, Shard(**{option: cards})) for programs in (shallow, deep))
        by_cards[cards] = {x: (one[x] + (layers - 1) * (two[x] - one[x])).tolist() for x in one}
    for entry, (alone, *_) in by_cards[1].items():
        for cards, figures in by_cards.items():
            device, host, memory = figures[entry]
            table.add(name, _CALLS[entry], cards, device, alone / device, host, memory)


def estimate_table() -> Table:
    columns = ["Estimated device time, ms", "Speed over one card", "Estimated host time, ms"]
    table = Table(
        "many-cards", ["Model", "Call", "Cards", *columns, "Estimated GB a card"], texts=2
    )
    _add(table, "Qwen3-32B", _qwen3, 64, "tensor_parallel")
    _add(table, "Wan 2.1 14B", _wan, 40, "sequence_parallel")
    return table
