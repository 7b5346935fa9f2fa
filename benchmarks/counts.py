"""Launches on `ascend910b`, counted in simulated calls, and the rules that fire."""

import statistics
from collections.abc import Iterator

import torch
from torch.utils._pytree import tree_map_only

import ascir
from benchmarks.launches import count_launches
from benchmarks.tables import Table
from benchmarks.workloads import others, ranker, zoo

# From the thresholds of torch_npu 2.13's Inductor passes, with the three optional ones on.
_HUAWEI = {"features": "about 6", "towers": "4", "ranker": "about 13"}
_RULES = {
    "Norms": ("rms_norm", "ada_layer_norm"),
    "with the add": ("add_rms_norm", "add_layer_norm"),
    "RoPE": ("rope",),
    "Gated residuals": ("gated_residual",),
    "GELU": ("gelu",),
    "GLU": ("swiglu", "geglu"),
    "Attention": ("attention", "written_out_attention"),
    "Generated kernels": ("generated_kernel",),
}


def _count(model, args, kwargs=None, dynamic=None) -> tuple[int, int, ascir.Report]:
    program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic)
    compiled = ascir.compile(program, "ascend910b", simulate=True)
    eager, ours = (
        count_launches(lambda run=run: run(*args, **kwargs or {})).total()
        for run in (model, compiled)
    )
    return eager, ours, compiled.report


def ranker_launches() -> Table:
    table = Table(
        "ranker-launches", ["Model", "Eager", "Huawei's passes", "ascir", "Dynamic batch"]
    )
    batch = torch.export.Dim("batch")
    for build in (ranker.features, ranker.towers, ranker.ranker):
        model, args = build(200, torch.float16)
        eager, ours, _ = _count(model, args)
        dynamic = tree_map_only(torch.Tensor, lambda _: {0: batch}, args)
        table.add(
            build.__name__,
            eager,
            _HUAWEI[build.__name__],
            ours,
            _count(model, args, None, dynamic)[1],
        )
    return table


def zoo_launches() -> Iterator[Table]:
    launches = Table(
        "zoo-launches", ["Model", "Eager", "ascir", "Eager, a layer", "ascir, a layer"]
    )
    hits = Table("zoo-rules", ["Model", *_RULES])
    for name in zoo.ZOO:
        two, three = (_count(*zoo.build(name, torch.bfloat16, layers=layers)) for layers in (2, 3))
        launches.add(name, two[0], two[1], three[0] - two[0], three[1] - two[1])
        hits.add(name, *(sum(two[2].applied[rule] for rule in rules) for rules in _RULES.values()))
    yield from (launches, hits)


def other_launches() -> Table:
    table = Table("other-launches", ["Model", "Eager", "ascir", "Share"])
    for name in others.OTHERS:
        eager, ours, _ = _count(*others.build(name, torch.bfloat16))
        table.add(name, eager, ours, ours / eager)
    table.add("geometric mean", "", "", statistics.geometric_mean(table.column("Share")))
    return table
