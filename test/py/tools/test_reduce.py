"""`ascir-reduce`, with a command and with its own test."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from harness import BATCH, export

import ascir
from ascir.reduction import failures
from ascir.reduction.exported import Archive
from ascir.reduction.ir_text import IRText
from ascir.text.parser import parse_module
from ascir.text.printer import print_module
from ascir.tools import cli, opt
from ascir.tools.reduce import main

PATTERNS = """
from ascir.patterns import call, op, pattern, variables

(x,) = variables("x")

@pattern(op("aten.sin", x))
def wrong_sine(x):
    return call("aten.cos", x, like=x)

@pattern(op("aten.tan", op("aten.erf", x)))
def crashing(x):
    raise KeyError("oops")
"""
BUILT_IN = ["--disable", "generated_kernel", "--import", "faulty.py"]


def chain(*planted, count=120, header=""):
    """Mostly `relu` and `add`, with the planted operators at even distances."""
    names = ["relu", "add.Tensor"] * (count // 2)
    for place, name in enumerate(planted, 1):
        names[place * count // (len(planted) + 1)] = name
    lines = (
        f"%v{i + 1} = torch.aten.{name}(%v{i}{', %y' if name == 'add.Tensor' else ''}) : !t"
        for i, name in enumerate(names)
    )
    return (
        f"{header}!t = !torch.tensor<[n, 4], f32>\n"
        "func.func @other(%x: !t) -> !t {\n%r = torch.aten.neg(%x) : !t\nfunc.return %r : !t\n}\n"
        "func.func @main(%v0: !t, %y: !t, %idle: !t) -> (!t, !t) {\n"
        + "\n".join(lines)
        + f"\nfunc.return %v{count}, %v3 : !t, !t\n}}\n"
    )


def operators(source):
    module = parse_module(source) if isinstance(source, str) else ascir.import_program(source)
    return [op.name.split(".")[2] for op in module.walk() if op.name.startswith("torch.aten")]


def holding(*words):
    """A command that fails on a file that has all the words."""
    return ["--", "sh", "-c", "! (" + " && ".join(f"grep -q {word} {{}}" for word in words) + ")"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("faulty.py").write_text(PATTERNS)
    yield
    sys.modules.pop("faulty", None)


def test_a_command_on_text_needs_no_torch_and_leaves_only_what_it_needs():
    Path("in.mlir").write_text(text := chain("sin", "erf", header="// one\n\n// two\n"))
    code = (
        "import sys; from ascir.tools.reduce import main;"
        "assert main(sys.argv[1:]) == 0 and 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", code, "in.mlir", *holding("aten.sin", "aten.erf")]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0 and not run.stdout, run.stderr
    assert "in.reduced.mlir has 2 of 121 operations" in run.stderr
    small = Path("in.reduced.mlir").read_text()
    assert small.startswith("// one\n\n// two\n") and operators(small) == ["sin", "erf"]
    assert "@other" not in small and "%idle" not in small and "%y" not in small
    assert Path("in.mlir").read_text() == text


def test_an_operand_is_forwarded_where_a_cut_would_lose_the_failure():
    def fails(text, count):
        ops = [op for op in parse_module(text).walk() if op.name == "torch.aten.erf"]
        source = ops[0].operands[0].owner if ops else None
        while getattr(source, "operands", None) and source.name != "torch.aten.sin":
            source = source.operands[0].owner
        if is_fed := getattr(source, "name", "") == "torch.aten.sin":
            kept.append(text)
        return is_fed

    kept = []
    IRText(chain("sin", "erf", count=24), "in.mlir").reduce(fails)
    assert operators(kept[-1]) == ["sin", "erf"]


LAYERS = """
!t = !torch.tensor<[n, 64], f16>
func.func @main(%x0: !t, %w: !torch.tensor<[64], f16> {torch.weight = #torch.literal<"w">}) -> !t {
  %gain = torch.aten.neg(%w) : !torch.tensor<[64], f16>
  BODY
  %z = torch.aten.mul.Tensor(%x4, %gain) : !t
  %y = torch.npu.npu_fast_gelu(%z) attributes {torch.guards = #torch.literal<[lt(0, n)]>} : !t
  %sums = torch.aten.cumsum(%y, 0) : !t
  %tanh = torch.aten.tanh(%sums) : !t
  %r = torch.aten.mul.Tensor(%tanh, %sums) : !t
  func.return %r : !t
}"""


@pytest.mark.parametrize("word", ["aten.neg", "aten.flip", "host.launch", "host.guarded"])
def test_both_stages_and_the_layers_of_lowered_ir_shrink(word):
    layer = (
        "%a{0} = torch.aten.cumsum(%x{0}, 1) : !t\n%b{0} = torch.aten.flip(%a{0}, [0]) : !t\n"
        "%c{0} = torch.aten.mul.Tensor(%b{0}, %w) : !t\n%x{1} = torch.aten.cumprod(%c{0}, 1) : !t\n"
    )
    body = "".join(layer.format(n, n + 1) for n in range(4))
    Path("in.mlir").write_text(LAYERS.replace("BODY", body))
    assert opt.main(["in.mlir", "--lower", "-o", "low.mlir"]) == 0
    assert "func.call" in Path("low.mlir").read_text()
    assert main(["low.mlir", *holding(word)]) == 0
    small = Path("low.reduced.mlir").read_text()
    assert word in small and "func.call" not in small and "host.release(" not in small
    assert not {"cumsum", "cumprod"} & set(operators(small))
    assert (small.index(word) < small.rindex("host.forward")) == (word == "aten.neg")


def test_every_size_keeps_its_source():
    def function(x, y):
        rows = torch.arange(x.shape[0]).sin()
        picked = y[y > 0].relu()
        return rows.sum() + x.relu(), torch.full_like(picked, 2).exp(), rows.tan()

    dynamic = ({0: BATCH}, {0: torch.export.Dim("m", max=9)})
    program = export(function, torch.ones(3, 2), torch.ones(5), dynamic=dynamic)
    text = print_module(ascir.import_program(program))
    for wanted in ("arange", "full_like"):
        kept = []

        def fails(candidate, count, wanted=wanted, kept=kept):
            if is_kept := wanted in operators(candidate):
                kept.append(candidate)
            return is_kept

        IRText(text, "in.mlir").reduce(fails)
        ascir.export_program(parse_module(kept[-1]))  # It raises for a size with no source.
        assert len(operators(kept[-1])) <= 3
        kept.clear()
        Archive(program).reduce(fails)
        assert len(operators(kept[-1])) <= 3
        assert ascir.verify(kept[-1], kernels=False).model.ok


@pytest.mark.parametrize(
    ("script", "flags"),
    [
        ("grep -q aten.sin $0 && exit 3; exit 4", []),
        ("grep -q aten.sin $0 && echo this fault; exit 3", ["--match", "this fault"]),
        ("grep -q aten.sin $0 && echo this fault; exit 0", ["--match", "this fault"]),
        ("grep -q aten.sin $0 && kill -TERM $$; exit 1", []),
    ],
)
def test_it_does_not_slide_to_another_failure(script, flags):
    Path("in.mlir").write_text(chain("sin", count=8))
    assert main(["in.mlir", "-o", "out.mlir", *flags, "--", "sh", "-c", script]) == 0
    assert operators(Path("out.mlir").read_text()) == ["sin"]


def test_a_command_that_hangs_is_stopped():
    with pytest.raises(failures.TimedOut), failures.time_limit(0.05):
        failures.command_failure(["sh", "-c", "sleep 1000"], None, Path("in.mlir"))


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (failures.TimedOut, 0)])
def test_the_best_so_far_survives(monkeypatch, error, status):
    sizes = []

    def failure(command, match, path):
        if len(sizes) == 4:
            raise error
        if "sin" not in (found := operators(path.read_text())):
            return None
        sizes.append(len(found))
        return failures.Failure("it fails")

    monkeypatch.setattr("ascir.tools.reduce.command_failure", failure)
    Path("in.mlir").write_text(chain("sin", count=16))
    assert main(["in.mlir", "-o", "out.mlir", "--", "anything"]) == status
    assert len(operators(Path("out.mlir").read_text())) == sizes[-1] < sizes[0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-- true", "does not fail, so there is nothing to reduce: the command exits with 0"),
        ("--match absent -- false", "no failure's output holds 'absent'"),
        ("--disable generated_kernel", "it agrees with eager"),
        ("-o in.mlir -- false", "would overwrite the input"),
        ("-o link.mlir -- false", "would overwrite the input"),
        ("-o no/out.mlir -- false", "there is no folder"),
        ("-- false in.mlir", "write {} where the candidate goes"),
        ("-- no-such-command", "cannot run no-such-command"),
        ("--simulate -- false", "--simulate is for the built-in test"),
        ("--", "there is no command"),
    ],
)
def test_a_mistake_is_an_error_and_writes_nothing(capsys, words, message):
    Path("in.mlir").write_text(chain(count=4))
    os.symlink("in.mlir", "link.mlir")
    assert main(["in.mlir", *words.split()]) == 1
    assert message in capsys.readouterr().err
    assert sorted(os.listdir()) == ["faulty.py", "in.mlir", "link.mlir"]


def test_a_wrong_pattern_in_text(capsys):
    Path("in.mlir").write_text(chain("sin"))
    assert main(["in.mlir", "-o", "out.mlir", *BUILT_IN]) == 0
    assert "differs from eager after wrong_sine" in capsys.readouterr().err
    assert operators(Path("out.mlir").read_text()) == ["sin"]
    assert cli.main(["verify", "out.mlir", *BUILT_IN]) == 1


def test_a_reproducer_still_runs_when_it_is_reduced(monkeypatch):
    def run_here(words):
        return opt.main(words[1:]), ""

    monkeypatch.setattr(failures, "_run", run_here)  # A process for each try would be slow.
    Path("in.mlir").write_text(chain("erf").replace("add.Tensor(%v61, %y)", "tan(%v61)"))
    flags = ["--import", "faulty.py", "--crash-reproducer", "crash.mlir"]
    assert opt.main(["in.mlir", "--fuse-crashing", *flags]) == 70
    again = ["--run-reproducer", *flags[:3], "again.mlir"]
    assert main(["crash.mlir", "-o", "out.mlir", "--", "ascir-opt", "{}", *again]) == 0
    assert operators(Path("out.mlir").read_text()) == ["erf", "tan"]
    assert opt.main(["out.mlir", *again]) == 70


class Layers(torch.nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(3))
        self.activation = activation

    def forward(self, x):
        for index, layer in enumerate(self.layers):
            x = self.activation(layer(x)) if index == 1 else layer(x).relu()
        return {"y": x}


def test_a_program_keeps_the_values_that_eager_computed():
    model, x = Layers(torch.sin), torch.randn(3, 4)
    torch.export.save(export(model, x, dynamic=({0: BATCH},)), "in.pt2")
    assert main(["in.pt2", *BUILT_IN]) == 0
    small = torch.export.load("in.reduced.pt2")
    assert operators(small) == ["sin"] and not small.state_dict
    first, second, _ = model.layers
    assert small.example_inputs[0][0].equal(second(first(x).relu()))


def test_a_crash_is_a_failure_of_the_built_in_test(capsys):
    torch.export.save(export(Layers(lambda x: x.erf().tan()), torch.ones(3, 4)), "in.pt2")
    assert main(["in.pt2", *BUILT_IN]) == 0
    assert "crashed at faulty.py:12" in capsys.readouterr().err
    assert operators(Path("in.reduced.pt2")) == ["erf", "tan"]


def test_a_command_gets_a_program_with_the_weights_that_it_needs():
    torch.export.save(export(model := Layers(torch.sin), torch.ones(3, 4)), "in.pt2")
    assert main(["in.pt2", *holding("layers.1.weight", "aten.linear")]) == 0
    small = torch.export.load("in.reduced.pt2")
    assert operators(small) == ["linear"]
    assert small.state_dict.keys() == {"layers.1.weight", "layers.1.bias"}
    assert small.state_dict["layers.1.weight"].equal(model.layers[1].weight)
