import codecs
import dataclasses
import json
import re
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from harness import batched, export

import ascir
from ascir.dialects.npu.activations import GeluOp
from ascir.dialects.torch import build
from ascir.dialects.torch.schemas import vendor_operators
from ascir.rewrite.rules import Plan
from ascir.tools.cli import main
from ascir.transforms import stack_sum
from ascir.verification import subject
from ascir.verification.accuracy import compare
from ascir.verification.profile import vendor_types
from ascir.verification.profile_csv import read_profile
from ascir.verification.state import State
from benchmarks.workloads import zoo

SIMULATED = {"target": "ascend910b", "simulate": True}

KERNEL = "kernel_0_add_relu_mul"


class Model(torch.nn.Module):
    def forward(self, xs, ws, q):
        towers = torch.cat([x @ w for x, w in zip(xs, ws, strict=True)], 1)
        attended = F.scaled_dot_product_attention(q, q, q)
        total = torch.stack([xs[0], xs[1], xs[2]]).sum(0)
        return towers, attended, torch.relu(total) * 3


class ThreeKernels(torch.nn.Module):
    def forward(self, x):
        first = torch.relu(x) * 2
        second = torch.sin(first @ x) + 1
        return torch.abs(second @ x) - 4


STACK_LINE = f"test_verify.py:{Model.forward.__code__.co_firstlineno + 3}"
SINE_LINE = f"test_verify.py:{ThreeKernels.forward.__code__.co_firstlineno + 2}"


def inputs(rows=6):
    xs, ws = ([torch.randn(size, 16).half() for _ in range(8)] for size in (rows, 16))
    return xs, ws, torch.randn(1, 2, 16, 32).half()


@pytest.fixture(scope="module")
def program():
    torch.manual_seed(0)
    xs, ws, q = inputs()
    return export(Model(), xs, ws, q, dynamic=(*batched(xs), [None] * 8, None))


@pytest.fixture(scope="module")
def archive(program, tmp_path_factory):
    path = tmp_path_factory.mktemp("verify") / "model.pt2"
    torch.export.save(program, path)
    return str(path)


def edit_source(monkeypatch, edit):
    compile_module = subject.compile_module

    def edited(*args):
        compiled = compile_module(*args)
        return dataclasses.replace(compiled, source=edit(compiled.source))

    monkeypatch.setattr(subject, "compile_module", edited)


def test_passes_correct_fusions(program, backend):
    simulate = backend.device == "cpu" and backend.target != "cpu"
    result = ascir.verify(program, target=backend.target, simulate=simulate)
    assert result.ok and result.first_failure is None, result
    assert re.search(r"ran: .*kernel_0_\w+ x1", str(result.kernels))
    assert "aten.stack 1 -> 0" in str(result.kernels)
    assert str(result).endswith("\nverified")


@pytest.mark.parametrize(("name", "dtype"), [("llama", torch.bfloat16), ("bert", torch.float32)])
def test_passes_real_architectures(name, dtype):
    module, args, kwargs = zoo.build(name, dtype, layers=1)
    result = ascir.verify(torch.export.export(module, tuple(args), kwargs), **SIMULATED)
    assert result.ok and result.report.rewrites, result
    assert "not widened" not in str(result)


def test_a_shortfall_shows_the_refusals():
    program = export(lambda a, b: torch.stack([a, b]).sum(1), torch.randn(4, 4), torch.randn(4, 4))
    result = ascir.verify(program, expect={"stack_sum": 1})
    assert not result and result.kernels.ok and result.model.ok
    assert result.first_failure.startswith("hit: stack_sum: 0 applied, 1 expected")
    assert "the sum is not over the stacked axis" in result.first_failure


def test_a_surplus_shows_where_the_rule_applied(program):
    assert STACK_LINE in ascir.verify(program, expect={"stack_sum": 0}).first_failure


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expect": {"stak_sum": 1}}, "did you mean 'stack_sum'"),
        ({"expect": {"stack_sum": "1"}}, "must be 0 or more"),
        ({"inputs": torch.ones(2)}, "must be a tuple"),
        ({"inputs": ()}, "is missing"),
        ({"inputs": (*inputs()[:2], torch.ones(3))}, "'q'"),
        ({"target": "ascend910b"}, "needs a device"),
    ],
)
def test_rejects_bad_options(program, options, message, monkeypatch):
    monkeypatch.setattr("ascir.runtime.devices.missing_device", {"npu": "none here"}.get)
    with pytest.raises(ascir.AscirError, match=message):
        ascir.verify(program, **options)


def test_needs_inputs():
    program = export(torch.relu, torch.randn(3))
    program.example_inputs = None
    with pytest.raises(ascir.AscirError, match="no example inputs"):
        ascir.verify(program)
    assert ascir.verify(program, (torch.randn(3),)).ok


def test_a_call_that_falls_back_fails(program):
    result = ascir.verify(program, inputs(rows=0), **SIMULATED)
    assert result.model.ok
    assert result.first_failure.startswith("kernels: npu.npu_grouped_matmul: 0 ran, 1 promised")
    assert "fell back to ATen" in result.first_failure


def test_a_replaced_operator_that_still_runs_fails(program, monkeypatch):
    extra = "torch.stack([q]); return ("
    edit_source(monkeypatch, lambda s: s.replace(" " * 8 + "return (", " " * 8 + extra))
    result = ascir.verify(program, **SIMULATED)
    assert result.first_failure == "kernels: aten.stack: 1 ran, but the rewrites leave 0 of 1"


def test_a_kernel_that_is_never_launched_fails(program, monkeypatch):
    edit_source(monkeypatch, lambda s: re.sub(r"(?m)^( +)kernel_\w+\(", r"\1max(", s))
    assert re.search(r"kernel_\w+: 0 ran", ascir.verify(program).first_failure)


def test_bisects_to_a_wrong_rule(program, monkeypatch):
    right = stack_sum.stack_sum

    def one_percent_off(node, options):
        plan = right.function(node, options)
        wrong = {old: build.aten("mul.Tensor", new, 1.01) for old, new in plan.replacements.items()}
        return Plan(wrong)

    monkeypatch.setattr(stack_sum, "stack_sum", replace(right, function=one_percent_off))
    result = ascir.verify(program, **SIMULATED)
    assert result.hit.ok and result.kernels.ok
    assert result.culprit.rule == "stack_sum" and result.culprit != result.report.rewrites[0]
    assert result.first_failure.startswith("whole model: output[2]: rms error 1.0e-02")
    assert STACK_LINE in result.first_failure


@pytest.mark.parametrize("wrong", ["tl.cos(", "tl.no_such_function("])
def test_bisects_to_a_wrong_kernel(monkeypatch, wrong):
    edit_source(monkeypatch, lambda source: source.replace("tl.sin(", wrong))
    program = export(ThreeKernels(), torch.randn(8, 8))
    culprit = ascir.verify(program, **SIMULATED).culprit
    assert culprit.rule == "generated_kernel"
    assert culprit.location.endswith(SINE_LINE)


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(4, 8))

    def forward(self, x, step):
        self.total.add_(torch.sin(x) * 2)
        step.add_(1)
        return torch.exp(self.total * 0.1) + torch.rand_like(x) + torch.empty_like(x).normal_()


@pytest.mark.parametrize("functional", [False, True])
def test_leaves_state_inputs_and_the_generator_alone(functional):
    program = export(Stateful(), torch.randn(4, 8), torch.zeros(1))
    program = program.run_decompositions({}) if functional else program
    given = {"step": torch.zeros(1), "x": torch.randn(4, 8)}
    total, generator = program.state_dict["total"].clone(), torch.get_rng_state()
    result = ascir.verify(program, given)
    assert result.ok, result
    assert "buffer 'total'" in str(result) and "input 'step'" in str(result)
    assert "input 'x'" not in str(result)
    assert program.state_dict["total"].equal(total) and given["step"] == 0
    assert torch.get_rng_state().equal(generator)


def test_a_conjugate_input_still_shares_its_storage():
    def function(z, conjugate):
        z.mul_(2)
        return conjugate + 1

    z = torch.randn(4, dtype=torch.complex64)
    state = State([z, z.conj()], {}, frozenset()).copy(z.device, z.device)
    assert function(*state.inputs).equal(function(z, z.conj()))


def test_a_wrong_buffer_fails(monkeypatch):
    edit_source(monkeypatch, lambda source: source.replace("aten.add_.", "aten.sub_.", 1))
    result = ascir.verify(export(Stateful(), torch.randn(4, 8), torch.zeros(1)))
    assert any(failure.startswith("buffer 'total'") for failure in result.model.failures)
    assert result.culprit is None and "no rule is to blame" in result.first_failure


def under_autocast(x):
    with torch.autocast("cpu", torch.bfloat16):
        return (x @ x).float()


def in_place_noise(x):
    return x + torch.empty_like(x).uniform_() + torch.rand(x.shape)


@pytest.mark.parametrize(
    ("function", "least", "most"),
    [
        (lambda x: x.bfloat16().float(), 1e-4, 1e-2),
        (under_autocast, 1e-4, 1e-2),
        (in_place_noise, 1e-9, 1e-6),
        (lambda x: x.view(torch.int32).bitwise_and(255) * x, 1e-9, 1e-6),
        (lambda x: torch.cond(x.sum() > 0, *[lambda y: y.half().float()] * 2, (x,)), 1e-5, 1e-3),
    ],
)
def test_the_reference_shows_the_rounding_of_eager(function, least, most):
    tested = subject.Subject(export(function, torch.randn(8, 8)), None, False, subject.Options())
    state = tested.state(None)
    eager, wide = (
        r.outputs["output"] for r in (tested.run_eager(state), tested.run_wide(state, set()))
    )
    assert wide.dtype is torch.float64
    assert least < (eager - wide).norm() / wide.norm() < most


def test_traces_inside_control_flow():
    def branches(x):
        return torch.cond(x.sum() > 0, lambda y: y.relu() * 2, lambda y: y.abs() + 1, (x,))

    result = ascir.verify(export(branches, torch.rand(4, 8)))
    assert result.ok and "kernel_0_relu_mul x1, kernel_1_abs_add x0" in str(result), result


def changed(x, value):
    return x.index_put((torch.tensor([5]),), torch.tensor(value, dtype=x.dtype))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x * 1.02, "rms error"),  # Its cosine similarity is 1.
        (lambda x: changed(x, float(x[5]) + 0.25), "max error"),
        (lambda x: changed(x, float("nan")), "NaN or infinity differs at 1 of"),
        (lambda x: changed(x, float("inf")), "first at [5]"),
        (lambda x: x.float(), "is float32[65536], but bfloat16[65536]"),
        (lambda x: x[1:], "is bfloat16[65535]"),
    ],
)
def test_compare_rejects(spoil, message):
    wide = torch.randn(65536)
    finding = compare(spoil(wide.bfloat16()), wide.bfloat16(), wide)
    assert not finding.ok and message in finding.text


def test_compare_is_exact_on_integers_and_not_blinded_by_a_mask():
    steps = torch.arange(10**6, 10**6 + 8)
    assert not compare(changed(steps, 10**6 + 6), steps, steps).ok
    masked = changed(torch.randn(64), torch.finfo(torch.float32).min)
    assert not compare(masked + 0.01, masked, masked.double()).ok


HEADER = ["Step Id", "Device_id", "Name", "Type", "Start Time(us)", "Duration(us)", "Input Shapes"]
CALL = [
    ("aclnnGroupedMatmulV4_GroupedMatmul_GroupedMatmul", "GroupedMatmul"),
    ("aclnnFlashAttentionScore_FlashAttentionScore_FlashAttentionScore", "FlashAttentionScore"),
    (KERNEL, KERNEL),
]
MATMUL = ("aclnnMatmul_MatMulCommon_MatMulV2", "MatMulV2")


def table(*steps):
    rows = ((step, row) for step, launches in enumerate(steps, 1) for row in launches)
    return [
        HEADER,
        *([str(step), "0", *row, "17.5\t", "2.5", '"6,16;16,16"'] for step, row in rows),
    ]


def text(rows, delimiter=","):
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.fixture
def profiled(program, tmp_path):
    def run(rows):
        (path := tmp_path / "kernel_details.csv").write_text(text(rows))
        return ascir.verify(program, target="ascend910b", profile=path)

    return run


def test_a_profile_needs_no_device(profiled, monkeypatch):
    monkeypatch.setattr("ascir.verification.layers.missing_device", lambda _: "none here")
    result = profiled(table(CALL, CALL))
    assert result.kernels.ok and "calls in the profile: 2" in str(result), result
    assert not result.ok and not result.model.ok and "verified" not in str(result)


def test_results_that_were_not_checked_fail(archive, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("ascir.verification.layers.missing_device", lambda _: "none here")
    (path := tmp_path / "kernel_details.csv").write_text(text(table(CALL)))
    words = ["verify", archive, "--target=ascend910b", f"--profile={path}"]
    assert main(words) == 1 and "FAILED at whole model: not checked" in capsys.readouterr().out
    assert main([*words, "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert [layer["status"] for layer in found["layers"].values()] == ["ok", "ok", "not checked"]
    assert not found["ok"] and not found["complete"]


@pytest.mark.parametrize("x", [torch.ones(0, 8), torch.full((2, 8), torch.nan)])
def test_results_without_a_number_show_nothing(x):
    result = ascir.verify(export(lambda x: x * 2 + 1, x), kernels=False)
    assert not result.ok and "empty, or all NaN" in result.first_failure


def test_inputs_that_a_call_refuses_are_not_verified():
    program = export(lambda x: x.contiguous().add_(1), torch.randn(4, 4))
    with pytest.raises(ascir.AscirError, match="unlike export's example"):
        ascir.verify(program, (torch.randn(4, 4).t(),))


@pytest.mark.parametrize("name", [f"{KERNEL}_0", f"{KERNEL}_12_aiv"])
def test_a_kernel_that_the_driver_numbered(profiled, name):
    rows = [[cell.replace(KERNEL, name) for cell in row] for row in table(CALL)]
    assert name in text(rows) and profiled(rows).kernels.ok


def test_counts_the_calls_in_a_profile_without_steps(profiled):
    assert "calls in the profile: 3" in str(profiled([r[1:] for r in table(CALL * 3)]).kernels)
    result = profiled([row[1:] for row in table(CALL * 2 + CALL[1:])])
    assert "GroupedMatmul: 2 ran in 3 calls" in result.first_failure


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (CALL[1:], "GroupedMatmul: 0 ran, 1 a call promised"),
        (CALL[:2], f"{KERNEL}: 0 ran"),
        (CALL + [MATMUL] * 8, "MatMul: 8 ran, the rewrites leave at most 0"),
    ],
)
def test_a_profile_that_lacks_a_fusion_fails(profiled, step, message):
    failure = profiled(table(CALL, step)).first_failure
    assert message in failure and failure.endswith("in device 0, step 2")


def test_every_vendor_operator_has_a_profiler_type():
    assert all(map(vendor_types, vendor_operators()))


SAVED = {
    "bom and crlf": lambda rows: codecs.BOM_UTF8 + text(rows).replace("\n", "\r\n").encode(),
    "reordered": lambda rows: text([row[::-1] for row in rows]).encode(),
    "upper case": lambda rows: text([[cell.upper() for cell in HEADER], *rows[1:]]).encode(),
    "no types": lambda rows: text([HEADER, *([*r[:3], "N/A", *r[4:]] for r in rows[1:])]).encode(),
    "between steps": lambda rows: text([*rows, ["", *rows[1][1:]]]).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_reads_a_profile_by_the_names_of_its_columns(tmp_path, form):
    (path := tmp_path / "saved.csv").write_bytes(SAVED[form](table(CALL, [MATMUL] * 2)))
    assert read_profile(path) == {
        "device 0, step 1": {kind: 1 for _, kind in CALL},
        "device 0, step 2": {"MatMulV2": 2},
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header with Name and Type"),
        (text(table(CALL), ";"), "as the profiler wrote it"),
        ("A title\n" + text(table(CALL)), "as the profiler wrote it"),
        (text(table(CALL)).encode("utf-16"), "not CSV in UTF-8"),
        (text(table(CALL)).replace('16"\n', "16\n", 1), "not CSV in UTF-8"),
        (text([HEADER]), "lists no kernel"),
        (text(table(CALL)) + "1,0,kern", "csv:5: 3 cells, but the header has 7"),
        (text(table(CALL)).replace("\n1,", "\n1.5,"), "csv:2: the step is '1.5'"),
    ],
)
def test_rejects_a_damaged_profile(tmp_path, content, message):
    (path := tmp_path / "bad.csv").write_bytes(
        content if type(content) is bytes else content.encode()
    )
    with pytest.raises(ascir.AscirError, match=message):
        read_profile(path)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--target ascend910b --simulate --expect attention=1 stack_sum=1", 0, "1, as expected"),
        ("--disable attention,stack_sum --expect stack_sum=1", 1, "it is disabled"),
        ("--fast-math", 0, "lossy rewrites were allowed"),
        ("--expect atention=1", 1, "did you mean 'attention'"),
        ("--expect attention", 1, "takes RULE=N"),
        ("--expect attention=1 --expect attention=2", 1, "two counts"),
        ("--profile missing.csv", 1, "missing.csv: No such file"),
    ],
)
def test_the_command(archive, capsys, flags, status, message):
    assert main(["verify", archive, *flags.split()]) == status
    assert message in "".join(capsys.readouterr())


def _trainable():
    layers = torch.nn.Linear(16, 32), torch.nn.RMSNorm(32), torch.nn.GELU(), torch.nn.Dropout(0.5)
    return export(torch.nn.Sequential(*layers).half(), torch.randn(8, 16).half().requires_grad_())


def test_gradients_on_request():
    program = _trainable()
    assert ascir.verify(program).gradients is None
    result = ascir.verify(program, target="ascend910b", simulate=True, gradients=True)
    assert result.ok and "gradients: ok\n  4 of 4 are within the limits" in str(result)
    assert all(x.grad is None for x in program.state_dict.values())


def test_a_wrong_gradient_is_found(monkeypatch):
    monkeypatch.setattr(GeluOp, "GRADIENT", lambda gradients, *_: gradients)
    result = ascir.verify(_trainable(), gradients=True)
    assert result.model.ok and result.first_failure.startswith("gradients: input 'input': rms")


def test_a_program_without_gradients_says_so():
    with pytest.raises(ascir.AscirError, match="no output has a gradient"):
        ascir.verify(export(torch.argmax, torch.randn(4)), gradients=True)
