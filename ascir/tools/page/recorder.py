"""Watches the passes, and gathers what the page shows."""

import collections
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ascir.compiler.pipeline import LowerToKernels
from ascir.report import Report
from ascir.rewrite.launches import count_launches
from ascir.targets.catalog import Target
from ascir.tools.page.document import document
from ascir.tools.page.excerpts import Excerpts
from ascir.tools.page.history import History
from ascir.tools.page.kernel_sources import kernels_of
from ascir.tools.page.launch_graph import launch_graph, layers_in
from ascir.tools.page.originals import number_originals
from ascir.transforms.canonicalize import Canonicalize

# A report counts its launches "before" once these have run, so fused regions start there too.
_PRELUDE = ("import", *(step.name for step in Canonicalize().steps()))


class Recorder:
    """An observer of one compilation, whose page `render` then gives."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def observe(self, name: str, module: ModuleOp) -> None:
        if name == "import":
            self._module, self._history = module, History()
            self._passes: list[dict[str, Any]] = []
            self._originals: list[dict[str, Any]] = []
            self._excerpts = Excerpts()
            self._nodes: list[dict[str, Any]] | None = None
        if name == LowerToKernels.name:  # The cost model reads this level, where layers are apart.
            self._nodes = launch_graph(
                module, self._target, self._originals, self._history, self._excerpts
            )
            self._graph_pass = len(self._passes) - 1
            return
        edits = self._history.advance(module)
        is_prelude = name in _PRELUDE and len(self._passes) < len(_PRELUDE)
        if edits and is_prelude:
            self._originals = number_originals(module, self._target)
        launches = (
            count_launches(module, self._target, with_constants=False)
            if edits and self._nodes is None
            else self._passes[-1]["launches"]
        )
        self._passes.append(
            {"name": name, "edits": edits, "launches": launches, "prelude": is_prelude}
        )

    def render(self, title: str, source: str, report: Report) -> str:
        estimate = report.estimate
        assert estimate is not None and estimate.eager is not None
        excerpts, remarks = self._excerpts, collections.Counter(report.remarks)
        # Layers repeat a remark, and the report may have dropped one copy. So it goes by identity.
        numbers = {remark: number for number, remark in enumerate(remarks)}
        kept = {id(remark): numbers[remark] for remark in report.remarks}
        nodes = [dict(node) for node in self._nodes or ()]
        for node in (node for node in nodes if "remarks" in node):
            node["remarks"] = list({kept[id(x)]: x for x in node["remarks"] if id(x) in kept})
        return document(
            title,
            {
                "target": report.target,
                "before": report.launches_before,
                "after": report.launches_after,
                "estimate": {
                    "title": estimate.title,
                    "figures": list(estimate.figures()),
                    "eager_us": estimate.eager.host_us + estimate.eager.device_us,
                    "lines": [(excerpts.add(line), us) for line, us in estimate.by_line],
                },
                "passes": self._passes,
                "origins": self._originals,
                "nodes": nodes,
                "repeats": layers_in(self._module),
                "graph_pass": self._graph_pass,
                "remarks": [
                    {
                        "rule": remark.rule,
                        "applied": remark.applied,
                        "message": remark.message,
                        "place": excerpts.add(remark.location),
                        "count": count,
                    }
                    for remark, count in remarks.items()
                ],
                "excerpts": list(excerpts.added.items()),
                "kernels": kernels_of(source),
                "source": source,
            },
        )
