"""The pass that splits a program among ranks, before any fusion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ascir.dialects.torch import collectives
from ascir.dialects.torch.traits import uses_rng
from ascir.errors import AscirError
from ascir.ir import CallOp, ModuleOp, describe_location, functions_of
from ascir.ir.function import bounds_of
from ascir.rewrite import Pass, PassContext, option
from ascir.rewrite.cleanup import DCE
from ascir.rewrite.driver import apply_rules
from ascir.rewrite.graph import Graph
from ascir.transforms.experts import experts
from ascir.transforms.fusions.expert_gate import expert_gate
from ascir.transforms.sharding.expert_parallel import split_experts
from ascir.transforms.sharding.partition import Decisions, Partitioner
from ascir.transforms.sharding.propagation import Programs
from ascir.transforms.sharding.sequence_parallel import split_tokens
from ascir.transforms.sharding.tensor_parallel import TensorParallel


@dataclass(frozen=True)
class Shard(Pass):
    """Split a canonical program among ranks, and insert the collectives."""

    name = "shard"

    tensor_parallel: int = option(1, "the ranks among which heads and channels are split")
    expert_parallel: bool = option(False, "give each of those ranks whole experts")
    sequence_parallel: int = option(1, "the ranks among which tokens are split")

    def __post_init__(self) -> None:
        for count in (self.tensor_parallel, self.sequence_parallel):
            if type(count) is not int or count < 1:
                raise AscirError(f"a number of ranks is a positive integer, not {count!r}")
        if min(self.tensor_parallel, self.sequence_parallel) > 1:
            raise AscirError("tensor and sequence parallelism do not go together; choose one")
        if self.expert_parallel and self.tensor_parallel == 1:
            raise AscirError(
                "expert parallelism takes its ranks from tensor parallelism; give both"
            )

    @property
    def ranks(self) -> int:
        return max(self.tensor_parallel, self.sequence_parallel)

    def run(self, context: PassContext, module: ModuleOp) -> None:
        self.run_together({module: context})

    def run_together(self, modules: Mapping[ModuleOp, PassContext]) -> None:
        """Split all their functions, so that the weights of one name get one part."""
        if self.ranks == 1:
            return
        graphs, contexts = [], dict[object, PassContext]()
        for module, context in modules.items():
            _check_calls(module)
            DCE().run(context, module)
            if self.expert_parallel:
                # Experts are split once they are fused, and a gate fuses only with its own ids.
                apply_rules(context, module, [experts.given(True)], backward=True)
                apply_rules(context, module, [expert_gate])
            for function in functions_of(module):
                graphs.append(Graph(function.body.block, bounds_of(function), context.target))
                contexts[function.body.block] = context
        self._choose(graphs, decisions := Decisions(self.ranks, contexts))
        for graph in graphs:
            Partitioner(graph, decisions).run()
        for module, context in modules.items():
            DCE().run(context, module)

    def _choose(self, graphs: Sequence[Graph], decisions: Decisions) -> None:
        if self.sequence_parallel > 1:
            for graph in graphs:
                split_tokens(graph, decisions)
            takes_all = (x for x in decisions.reasons("sequence_parallel") if "all tokens" in x)
            lack = next(takes_all, "it has no attention whose tokens can be split")
        else:
            if self.expert_parallel:
                split_experts(graphs, decisions)
            TensorParallel(Programs(graphs), decisions).choose()
            lack = next(
                decisions.reasons("tensor_parallel"), "it has no matmul with a constant weight"
            )
        if not (decisions.splits or decisions.rewrites):
            raise AscirError(
                f"nothing in the program can be split among {self.ranks} ranks: {lack}"
            )


def _check_calls(module: ModuleOp) -> None:
    for op in (op for op in module.walk() if isinstance(op, CallOp)):
        if uses_rng(op) or collectives.communicates(op.schema):
            does = (
                "draws random numbers, which would differ among the ranks"
                if uses_rng(op)
                else "communicates already"
            )
            raise AscirError(f"{describe_location(op)}: cannot split the program: {op.key} {does}")
