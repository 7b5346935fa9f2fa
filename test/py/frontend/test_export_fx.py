import copy
import math
import subprocess
import sys

import pytest
import torch
from harness import BATCH, assert_close, export, run_passes
from torch.export import Dim

import ascir
from ascir.dialects.torch.ops import SCALAR_FUNCTIONS
from ascir.export_fx import print_fx
from ascir.text.parser import parse_module
from ascir.text.printer import print_module
from ascir.tools import opt


@torch.library.custom_op("ascir_export::split", mutates_args=())
def split(x: torch.Tensor, *, tag: str = "") -> tuple[torch.Tensor, list[torch.Tensor]]:
    return x * len(tag), [x + 1, x + 2]


@split.register_fake
def _(x, *, tag=""):
    return x.clone(), [x.clone(), x.clone()]


@torch.library.custom_op("ascir_export::bump", mutates_args=("x",))
def bump(x: torch.Tensor, amount: float) -> None:
    x.add_(amount)


def literals(x):
    return (
        x.clamp(-torch.inf, 1e30),
        torch.full_like(x, torch.nan, dtype=torch.float16),
        x * (1 + 2j),
        x.t().contiguous(),
        torch.div(x, 0.3, rounding_mode="floor"),
        torch.arange(x.shape[0] * 2 + 1),
        *(None, 3, "text"),
    )


def scalars(x):
    rows = x.shape[0]
    return x * rows**-0.5, torch.sym_max(rows // 2, 3), rows % 3, rows > 3, x.view(rows * 2, 2)


def rounding(x):
    rows = x.shape[0]
    whole = math.floor(rows / 2) + math.ceil(rows / 4) + torch.sym_ite(rows > 4, rows, 2 * rows)
    return x * whole * torch.sym_sqrt(rows)


def several_results(x):
    return *x.max(1), *x.split(2, 1), *torch.var_mean(x)


def data_dependent(x):
    chosen = x[x > 0]
    return chosen * 2, torch.ones(chosen.shape[0]) * x.sum().item()


def mutation(x):
    x[:, 1].mul_(2)
    return x.add_(1) * 2


def custom(x):
    y = x * 2
    bump(y, 1.5)
    first, rest = split(y, tag='"); \n#')
    return first, *rest, y


def branches(x):
    def scaled(x):
        return x.reshape(x.shape[0] * 4).cos().reshape(x.shape) * x.shape[0]

    return torch.cond(x.sum() > 0, lambda x: (x + 1).relu(), scaled, (x,))


def loop(x):
    start = (torch.zeros((), dtype=torch.long), x.clone())
    return torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 0.5 + x), start)


def mapped(x):
    return torch._higher_order_ops.map(lambda row, y: row * 2 + y, x, x[0].clone())


PROGRAMS = [literals, scalars, rounding, several_results, data_dependent, mutation, custom]
PROGRAMS += [branches, loop, mapped]


def from_source(module):
    scope = {}
    exec(print_fx(module), scope)
    return scope["Program"]()


def reparsed(program):
    return parse_module(print_module(ascir.import_program(program)))


@pytest.mark.parametrize("function", PROGRAMS)
def test_the_program_and_its_source_equal_eager(function):
    module = reparsed(export(function, torch.randn(3, 4), dynamic=({0: BATCH},)))
    for run in (ascir.export_program(module).module(), from_source(module)):
        for x in (torch.rand(3, 4), torch.randn(9, 4) - 1):
            ours, theirs = x.clone(), x.clone()
            assert_close((run(ours), ours), (function(theirs), theirs), exact=True)


def test_a_functionalised_custom_op():
    x = torch.randn(3, 4)
    module = reparsed(export(custom, x).run_decompositions())
    assert "auto_functionalized" in print_module(module)
    assert_close(ascir.export_program(module).module()(x), custom(x))


@pytest.mark.parametrize("name", SCALAR_FUNCTIONS)
def test_every_scalar_function(name):
    special = {"sum": [[3, 4]], "ite": [False, 3, 4], "not": [True], "pow": [-2, 2]}
    template = SCALAR_FUNCTIONS[name]
    operands = special.get(name) or ([7, 2] if template.count("{") == 2 else [0.75])
    module = parse_module(f"""
        func.func @main() -> !torch.object {{
          %y = torch.scalar("{name}", {str(operands).lower()}) : !torch.object
          func.return %y : !torch.object
        }}""")
    code = template.format(*(f"({operand})" for operand in operands))
    assert_close(from_source(module)(), eval(code, {"math": math}))


def test_sizes_keep_their_names_and_ranges():
    def join(x, y):
        return torch.cat([x.reshape(x.shape[0] * 15), y])

    rows = Dim("行", min=3, max=100)
    program = export(
        join, torch.randn(4, 15), torch.randn(9), dynamic=({0: rows}, {0: 2 * rows + 1})
    )
    module = reparsed(program)
    again = ascir.export_program(module)
    assert print_module(ascir.import_program(again)) == print_module(module)
    x, y = torch.randn(50, 15), torch.randn(101)
    assert_close(again.module()(x, y), join(x, y))
    with pytest.raises(RuntimeError, match="<= 100"):
        again.module()(torch.randn(101, 15), torch.randn(203))


def test_a_size_that_only_appears_derived():
    def halves(x):
        return x[1:].reshape((x.shape[0] - 1) // 2, 2)

    module = reparsed(export(halves, torch.randn(9), dynamic=({0: 2 * Dim("half", min=2) + 1},)))
    x = torch.randn(21)
    assert_close(ascir.export_program(module).module()(x), halves(x))


def test_guards_hold_in_the_example_and_are_checked():
    def thirds(x):
        return x.reshape(-1, 3) if x.shape[0] > 40 and x.shape[0] != 60 else x

    module = reparsed(export(thirds, torch.randn(48), dynamic=({0: Dim.AUTO},)))
    for run in (ascir.export_program(module).module(), from_source(module)):
        assert run(torch.randn(300)).shape == (100, 3)
        with pytest.raises((RuntimeError, AssertionError), match="60"):
            run(torch.randn(60))


def test_inputs_that_are_no_tensors():
    def repeat(x, count, mode):
        return x.repeat(count) * len(mode)

    x = torch.randn(3)
    module = reparsed(export(repeat, x, 4, "fast", dynamic=(None, Dim.DYNAMIC(max=9), None)))
    assert [r.upper for r in ascir.export_program(module).range_constraints.values()] == [9]
    assert_close(ascir.export_program(module).module()(x, 7, "fast"), repeat(x, 7, "fast"))


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleDict({"0": torch.nn.Linear(4, 4), "名": torch.nn.Linear(4, 4)})
        self.layers["名"].weight = self.layers["0"].weight
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("unsaved", torch.randn(4), persistent=False)

    def forward(self, device):
        return (
            self.layers["名"](self.layers["0"](device["x y"])) * self.calls.add_(1) + self.unsaved
        )


@pytest.fixture
def stateful():
    model, x = Stateful(), torch.randn(5, 4)
    program = export(copy.deepcopy(model), {"x y": x}, dynamic=({"x y": {0: BATCH}},))
    return model, program, {**program.state_dict, **program.constants}, torch.randn(7, 4)


def test_weights_become_state(stateful):
    model, program, weights, x = stateful
    again = ascir.export_program(reparsed(program), weights)
    assert again.graph_signature.user_inputs == ("device_x_y",)
    assert again.graph_signature.parameters == program.graph_signature.parameters
    assert {k: v.data_ptr() for k, v in again.state_dict.items()} == {
        k: v.data_ptr() for k, v in weights.items()
    }
    run = again.module()
    assert_close([run(x), run(x)], [model({"x y": x}), model({"x y": x})])


def test_without_weights_they_are_leading_inputs(stateful):
    model, program, weights, x = stateful
    again = ascir.export_program(reparsed(program))
    leading = [weights[spec.target] for spec in program.graph_signature.input_specs[:-1]]
    assert not again.state_dict
    assert_close(again.module()(*leading, x), model({"x y": x}))


def test_wrong_weights_are_named(stateful):
    model, program, weights, _ = stateful
    module = reparsed(program)
    for given, complaint in [
        (model.state_dict(), "'unsaved' is missing.*program.constants"),
        (weights | {"unsaved": torch.randn(5)}, r"'unsaved' must be .*\[4\], f32>, not \[5\]"),
        (weights | {"calls": 1.0}, "'calls' must be .*, not float"),
        (model, "a mapping from name to tensor, not Stateful"),
    ]:
        with pytest.raises(ascir.AscirError, match=complaint):
            ascir.export_program(module, given)
    with pytest.raises(ascir.AscirError, match="got ExportedProgram"):
        ascir.export_program(program)


def towers(*operands):
    return torch.cat([x @ w for x, w in zip(operands[:8], operands[8:], strict=True)], 1)


def columns(x):
    return torch.cat([x[:, 3 * n : 3 * n + 2] for n in range(8)], 1)


def attention(q):
    return torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (towers, [(16, 16 * n) for n in range(1, 9)] + [(16 * n, 16) for n in range(1, 9)]),
        (columns, [(4, 30)]),
        (attention, [(1, 2, 8, 16)]),
    ],
)
def test_fused_operations_must_be_decomposed(function, shapes):
    inputs = [torch.randn(shape).half() / 4 for shape in shapes]
    program = export(function, *inputs)
    with pytest.raises(ascir.AscirError, match=r"npu\.\w+: .*--decompose"):
        ascir.export_program(run_passes(program, "optimize")[0])
    with pytest.raises(ascir.AscirError, match="--lower"):
        ascir.export_program(run_passes(program, "optimize", "lower")[0])
    module, _ = run_passes(program, "optimize", "decompose=legal-ops=")
    assert_close(ascir.export_program(module).module()(*inputs), function(*inputs))


UNKNOWN = """
func.func @main(%x: !torch.tensor<[n], f32>) -> !torch.tensor<[n], f32> {
  %y = torch.absent.twice(%x) attributes {
    torch.schema = #torch.literal<"absent::twice(Tensor x) -> Tensor">
  } : !torch.tensor<[n], f32>
  func.return %y : !torch.tensor<[n], f32>
}"""
RELU = """
func.func @main(%x: !torch.tensor<[n], f32>) -> !torch.tensor<[n], f32> {
  %y = torch.aten.relu(%x) : !torch.tensor<[n], f32>
  func.return %y : !torch.tensor<[n], f32>
}"""


def test_the_command_saves_a_program_with_its_weights(stateful, tmp_path):
    model, program, _, x = stateful
    torch.export.save(program, path := str(tmp_path / "model.pt2"))
    assert opt.main([path, "--canonicalize", "--emit=fx", "-o", path]) == 0
    assert_close(torch.export.load(path).module()(x), model({"x y": x}))


def test_the_command_reads_text(tmp_path):
    (text := tmp_path / "in.mlir").write_text(RELU)
    for name in ("out.pt2", "out.py"):
        assert opt.main([str(text), "--emit=fx", "-o", str(tmp_path / name)]) == 0
    scope, x = {}, torch.randn(11)
    exec((tmp_path / "out.py").read_text(), scope)
    assert_close(scope["Program"]()(x), x.relu())
    assert_close(torch.export.load(tmp_path / "out.pt2").module()(x), x.relu())


@pytest.mark.parametrize(
    ("text", "flags", "complaint"),
    [
        (UNKNOWN, [], "in.mlir:3:3: torch.absent.twice: torch.ops.absent.twice.default does not"),
        (RELU, ["--split-input-file"], "holds one program"),
        (RELU.replace("%x:", "%s: !torch.float, %x:"), [], "input 's' is a !torch.float of no"),
    ],
    ids=["unregistered", "split", "float"],
)
def test_a_failure_leaves_the_output_as_it_was(text, flags, complaint, tmp_path, capsys):
    (source := tmp_path / "in.mlir").write_text(text)
    (output := tmp_path / "out.pt2").write_text("old")
    assert opt.main([str(source), *flags, "--emit=fx", "-o", str(output)]) == 1
    assert complaint in capsys.readouterr().err
    assert output.read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_other_output_from_text_needs_no_torch():
    code = (
        "import sys; from ascir.tools import opt; sys.exit(opt.main([]) or 'torch' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code], input=RELU, capture_output=True, text=True)
    assert run.returncode == 0 and "torch.aten.relu" in run.stdout
