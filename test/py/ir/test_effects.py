"""An operation's effects are those that it declares, and unknown if it declares none."""

import pytest
import torch
from xdsl.context import Context
from xdsl.irdl import traits_def
from xdsl.transforms.dead_code_elimination import DeadCodeElimination

from ascir.dialects.npu.fused import FusedOp
from ascir.dialects.registry import NPU_OPERATIONS
from ascir.dialects.samples import tensor
from ascir.dialects.torch import build
from ascir.ir import effects
from ascir.ir.dtypes import DType
from ascir.ir.effects import SchemaEffects
from ascir.ir.function import main_function
from ascir.ir.schema import parse_schema
from ascir.rewrite.cleanup import CSE, DCE
from ascir.rewrite.commit import module_of
from ascir.rewrite.context import PassContext
from ascir.targets.catalog import find_target


class Undeclared(FusedOp):
    name = "npu.undeclared"
    SCHEMA = parse_schema("npu::undeclared(Tensor cache, Tensor x) -> Tensor")

    @staticmethod
    def infer(cache, x):
        return [cache]


class Reads(Undeclared):
    traits = traits_def(SchemaEffects())


class Writes(Reads):
    SCHEMA = parse_schema("npu::writes(Tensor(a!) cache, Tensor x) -> Tensor(a!)")


def program(kind):
    """Two equal reads of the cache, around a call whose result is not used."""
    cache, x = tensor(DType.f32, 4), tensor(DType.f32, 4)
    before = build.aten("exp", cache)
    call = kind.plan(cache, x).result
    module = module_of(
        [cache, x], [call, build.aten("add.Tensor", before, build.aten("exp", cache))]
    )
    returning = main_function(module).body.block.last_op
    returning.operands = [returning.operands[1]] * 2
    return module


def names(module):
    return [op.name.rpartition(".")[2] for op in main_function(module).body.ops][:-2]


@pytest.mark.parametrize(("kind", "written"), [(Undeclared, [0, 1]), (Writes, [0]), (Reads, [])])
def test_a_write_is_kept_and_no_read_crosses_it(kind, written):
    module, context = program(kind), PassContext(find_target("cpu"))
    (op,) = (op for op in module.walk() if isinstance(op, kind))
    assert [x.index for x in effects.written_operands(op)] == written
    assert [x.index for x in effects.aliased_operands(op)] == written
    CSE().run(context, module)
    DCE().run(context, module)
    assert names(module) == (["exp", "undeclared", "exp"] if written else ["exp"])


@pytest.mark.parametrize("kind", [Undeclared, Writes, Reads])
def test_xdsls_own_pass_reads_the_same_trait(kind):
    DeadCodeElimination().apply(Context(), module := program(kind))
    assert ("undeclared" in names(module)) == (kind is not Reads)


@pytest.mark.parametrize("kind", NPU_OPERATIONS)
def test_each_npu_operation_declares_its_effects_and_its_meaning(kind):
    assert kind.has_trait(SchemaEffects) and (kind.FORMULA or kind.DECOMPOSITION)


def test_a_write_that_the_vendors_schema_hides(backend):
    def rotate(query, key, cos, sin):
        return query.mul_(cos), key.mul_(sin)

    def model(x, cos):
        query, key = (x * 2 + 1).t(), x.t() * 3
        before = (query + 1).relu()
        torch.ops.npu.npu_apply_rotary_pos_emb(query, key, cos, cos)
        return before * key + (query + 1).relu()

    with torch.library._scoped_library("npu", "FRAGMENT") as library:
        name = "npu_apply_rotary_pos_emb"
        library.define(
            f"{name}(Tensor query, Tensor key, Tensor cos, Tensor sin) -> (Tensor, Tensor)"
        )
        library.impl(name, rotate, "CPU")
        library.impl(name, lambda q, k, *_: (torch.empty_like(q), torch.empty_like(k)), "Meta")
        assert backend.check(model, torch.randn(4, 6), torch.randn(4)).report.applied
