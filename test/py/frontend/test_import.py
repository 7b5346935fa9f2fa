import collections
import dataclasses
import runpy
from pathlib import Path

import pytest
import torch
from harness import BATCH, IS_PINNED_TORCH, Backend, assert_close, assert_round_trips, export
from torch.export import Dim

import ascir
from ascir.dialects.torch.schemas import aten_table, vendor_operators
from ascir.ir.schema import parse_schema
from ascir.text.printer import print_module

CPU = Backend("cpu")
Pair = collections.namedtuple("Pair", "low high")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test.Pair")


@dataclasses.dataclass
class Batch:
    values: torch.Tensor
    scale: torch.Tensor


torch.export.register_dataclass(Batch, serialized_type_name="test.Batch")


@torch.library.custom_op("ascir_test::halves", mutates_args=())
def halves(
    x: torch.Tensor, bias: torch.Tensor | None = None, *, tag: str = "a,b)"
) -> list[torch.Tensor]:
    return [x[:1] * len(tag), x[1:] + (0 if bias is None else bias)]


@halves.register_fake
def _(x, bias=None, *, tag=""):
    return [x[:1].clone(), x[1:].clone()]


@torch.library.custom_op("ascir_test::bump", mutates_args=("x",))
def bump(x: torch.Tensor, amount: float) -> None:
    x.add_(amount)


class Nested(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(3))
        self.register_buffer("kept", torch.randn(3))
        self.register_buffer("unsaved", torch.randn(3), persistent=False)
        self.plain = torch.randn(3)

    def forward(self, pair, items, mode, *, batch, absent=None):
        total = pair.low * self.weight + pair.high * self.kept + self.unsaved + self.plain
        total = total + items["a"][1] * batch.values / batch.scale + torch.tensor([1.0, 2.0, 3.0])
        return {
            "total": total,
            "rest": (None, 3, 2.5, mode == "fast", [items["b"]]),
            "pair": Pair(total, 1),
        }


def nested_inputs():
    def new():
        return torch.randn(2, 3)

    items = {"a": [new(), new()], "b": new()}
    return (Pair(new(), new()), items, "fast"), {"batch": Batch(new(), new()), "absent": None}


@pytest.mark.parametrize("from_file", [False, True])
def test_nested_signature_and_every_kind_of_state(tmp_path, from_file):
    model, (args, kwargs) = Nested(), nested_inputs()
    program = torch.export.export(model, args, kwargs)
    if from_file:
        program.example_inputs = None
        torch.export.save(program, program := tmp_path / "model.pt2")
    assert_round_trips(ascir.import_program(program))
    compiled, expected = ascir.compile(program), model(*args, **kwargs)
    pair, items, mode = args
    reordered = {"b": items["b"], "a": items["a"]}
    for result in (compiled(*args, **kwargs), compiled(pair, **kwargs, mode=mode, items=reordered)):
        assert result.keys() == expected.keys() and result["pair"]._fields == Pair._fields
        assert_close(result, expected)


def test_sizes_have_the_users_names():
    def join(x, y):
        return torch.cat([x.reshape(-1), y]) * x.shape[0] ** -0.5, x.shape[0] * 2, x.shape[0] > 3

    rows = Dim("行", max=100)
    compiled = CPU.check(
        join, torch.randn(4, 15), torch.randn(9), dynamic=({0: rows}, {0: 2 * rows + 1})
    )
    CPU.compare(compiled, join, torch.randn(2, 15), torch.randn(5))
    program = export(lambda x: x.flatten(), torch.randn(4, 15), dynamic=({0: BATCH},))
    assert "!torch.tensor<[15*batch], f32>" in print_module(ascir.import_program(program))


def test_a_size_that_only_appears_derived():
    compiled = CPU.check(lambda x: x * 2 + 1, torch.randn(9), dynamic=({0: 2 * Dim("half") + 1},))
    CPU.compare(compiled, lambda x: x * 2 + 1, torch.randn(21))
    with pytest.raises(ascir.AscirError, match=r"has shape \[20\]"):
        compiled(torch.randn(20))


def grad_wrappers(x):
    with torch.no_grad():
        y = x.sin() + 1
    with torch.autocast("cpu", enabled=False):
        return y @ y.t()


def autocast(x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        y = torch.einsum("ij,kj->ik", x, x).relu() @ x
    return y * 2, y.float()


def literals(x):
    return (
        x.clamp(-torch.inf, 1e30) + 1e-7,
        torch.full_like(x, torch.nan),
        x * (1 + 2j),
        torch.full((2,), -(2**63)),
        x.contiguous(memory_format=torch.contiguous_format).to(torch.float8_e4m3fn).float(),
        torch.div(x, 0.3, rounding_mode="floor"),
        x[None, [0, 2]],
    )


def several_results(x):
    return *x.max(1), *x.topk(2), torch.where(x > 0), torch.var_mean(x)


def data_dependent(x):
    chosen = x[x > 0]
    return chosen * 2 + 1, torch.ones(chosen.shape[0]) * x.sum().item(), chosen.shape[0]


def custom(x):
    y = x * 2 + 1
    bump(y, 1.5)
    return halves(y * 2, tag='"); \n#'), halves(x, x[0]), y


def branches(x):
    return torch.cond(x.sum() > 0, lambda x: (x + 1).relu() * 2, lambda x: x.cos() - 1, (x,))


def loop(x):
    def body(i, y):
        return i + 1, y * 0.5 + x

    return torch.while_loop(
        lambda i, y: i < 3, body, (torch.zeros((), dtype=torch.long), x.clone())
    )


def mapped(x):
    return torch._higher_order_ops.map(lambda row, y: row * 2 + y, x, x[0].clone())


PROGRAMS = [grad_wrappers, autocast, literals, several_results, data_dependent, custom]
PROGRAMS += [branches, loop, mapped]


@pytest.mark.parametrize("function", PROGRAMS)
@pytest.mark.parametrize("form", ["exported", "saved", "decomposed"])
def test_round_trips_and_runs(function, form, tmp_path):
    x = torch.randn(3, 4)
    program = export(function, x)
    if form == "saved":
        torch.export.save(program, program := tmp_path / "model.pt2")
    elif form == "decomposed" and function is not autocast:  # torch itself fails on that one.
        program = program.run_decompositions()
    assert_round_trips(ascir.import_program(program))
    compiled = ascir.compile(program)
    for sign in (1, -1):
        assert_close(compiled(x * sign), function(x * sign))


def test_kernels_are_generated_inside_regions(backend):
    backend.check(
        branches, torch.rand(3, 4), applied={"generated_kernel": 1 + (backend.target != "cpu")}
    )


def test_names_from_the_model_stay_text(backend):
    hostile = ["a\nb", 'x"); import os #', "*/ int", "'''", "class", "torch", "名", "</script>"]

    class Named(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleDict({k: torch.nn.Linear(3, 3) for k in ("class", "名")})

        def forward(self, device):
            return {
                key: self.layers["名"](self.layers["class"](x)) * 2 + 1 for key, x in device.items()
            }

    inputs = {key: torch.randn(2, 3) for key in hostile}
    dynamic = ({key: {0: Dim("lambda")} for key in hostile},)
    assert backend.check(Named(), inputs, dynamic=dynamic).report.applied["generated_kernel"]
    assert_round_trips(ascir.import_program(export(Named(), inputs, dynamic=dynamic)))


def test_the_program_is_left_as_it_was():
    program = export(autocast, torch.randn(3, 4))
    before = str(program)
    ascir.compile(program)
    assert str(program) == before


@pytest.mark.skipif(not IS_PINNED_TORCH, reason="an operator that differs carries its schema")
def test_the_schema_table_is_that_of_the_pinned_torch():
    script = runpy.run_path(str(Path(__file__).parents[3] / "scripts" / "update_schemas.py"))
    assert list(aten_table().values()) == script["aten_lines"]()


def test_schemas_are_read_as_torch_reads_them():
    for line in (*aten_table().values(), *(x.schema for x in vendor_operators().values())):
        ours, theirs = parse_schema(line), torch._C.parse_schema(line.partition("\t")[0])
        pairs = zip(ours.parameters + ours.returns, theirs.arguments + theirs.returns, strict=True)
        for parameter, argument in pairs:
            assert parameter.name == argument.name, line
            assert parameter.keyword_only == argument.kwarg_only, line
            assert parameter.is_written == bool(
                argument.alias_info and argument.alias_info.is_write
            )


def test_a_size_that_depends_on_data_does_not_change_the_order_of_axes():
    class Model(torch.nn.Module):
        def forward(self, x, keep):
            return torch.stack([x[keep], x[keep]])

    program = torch.export.export(Model(), (torch.randn(4, 512), torch.rand(4) < 0.5))
    assert "torch.order" not in print_module(ascir.import_program(program))
