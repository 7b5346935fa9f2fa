"""These passes remove spelling noise once, so that no other rule has to know it."""

from collections.abc import Sequence

from ascir.ir import ModuleOp
from ascir.rewrite import PassContext, Rule
from ascir.rewrite.passes import Pass, Pipeline, RulePass
from ascir.transforms import canonical_calls, canonical_views
from ascir.transforms.functionalize import Functionalize, functionalize
from ascir.transforms.fuse_patterns import rules_in

_RULES = (*rules_in(canonical_views), *rules_in(canonical_calls))


class CanonicalizeOps(RulePass):
    """Rewrite views, casts, fills and 2-D matmuls into one canonical form each."""

    name = "canonicalize-ops"

    def rules(self) -> Sequence[Rule]:
        return _RULES


class CanonicalizeToFixpoint(CanonicalizeOps):
    """Repeat, since dropping a no-op view can let a write become a pure, non-canonical call."""

    def run(self, context: PassContext, module: ModuleOp) -> None:
        super().run(context, module)
        while functionalize(module):
            super().run(context, module)


class Canonicalize(Pipeline):
    """Bring the program into the canonical form that fusions match."""

    name = "canonicalize"

    def steps(self) -> Sequence[Pass]:
        return (Functionalize(), CanonicalizeToFixpoint())
