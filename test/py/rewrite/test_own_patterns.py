"""Patterns from outside the package, and the switches of all rules."""

import os
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from harness import Backend, export

import ascir
from ascir.compiler.registry import rule_names
from ascir.patterns import call, op, pattern, variables
from ascir.tools import cli, opt
from examples import snake

ROOT = Path(__file__).parents[3]


def test_the_manuals_example(capsys):
    snake.main()
    assert "snake" in capsys.readouterr().out
    rule = (
        Path(snake.__file__)
        .read_text()
        .partition("x, alpha = var")[2]
        .partition("\n\n\ndef main")[0]
    )
    assert rule in (ROOT / "docs" / "patterns.md").read_text()


def test_the_manuals_patterns_could_be_built_in(tmp_path):
    shutil.copytree(ROOT / "ascir", tmp_path / "ascir", ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for number, page in enumerate(("patterns.md", "tutorial-pattern.md")):
        text = (ROOT / "docs" / page).read_text()
        (source,) = re.findall(r"```python\n(from ascir.patterns .*?)```", text, re.S)
        (tmp_path / f"ascir/transforms/fusions/new_{number}.py").write_text(source)

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(Path(sys.executable).with_name("lint-imports"))
    flags = run(sys.executable, "-m", "ascir.tools.opt", "--help")
    assert "--fuse-mish" in flags and "--fuse-snake" in flags


def test_an_operator_may_stand_for_its_schema(ascend):
    x, alpha = variables("x alpha")
    rule = pattern(x + op("aten.sin", alpha * x) ** 2 / (alpha + 1.0))(
        lambda x, alpha: call(snake.snake_operator, x, alpha, 1.0, like=x)
    )
    args = torch.randn(2, 4), torch.rand(4)
    compiled = ascend.check(lambda x, a: x + (a * x).sin() ** 2 / (a + 1), *args, rules=[rule])
    assert "audio.snake" in compiled.source


def test_an_operator_that_is_not_registered_is_named(tmp_path):
    (x,) = variables("x")
    schema = "absent::sin(Tensor x) -> Tensor"
    rule = pattern(op("aten.sin", x))(lambda x: call(schema, x, like=x))
    program = export(torch.sin, torch.ones(3))
    with pytest.raises(ascir.AscirError, match=r"absent\.sin.* import the library"):
        ascir.compile(program, rules=[rule])
    with torch.library._scoped_library("absent", "DEF") as library:
        library.define("sin(Tensor x) -> Tensor")
        ascir.compile(program, rules=[rule]).save(tmp_path / "saved")
    with pytest.raises(ascir.AscirError, match=r"absent\.sin is not registered"):
        ascir.load(tmp_path / "saved")(torch.ones(3))


@pytest.mark.parametrize(("operator", "more"), [("aten.sin", 0), (snake.SNAKE, 1)])
def test_a_result_type_that_torch_does_not_give_is_an_error(operator, more):
    (x,) = variables("x")

    @pattern(op("aten.sin", x), casts=True)
    def narrow(root, x):
        return call(operator, x, *[x, 1.0] * more, like=root.result)

    program = export(lambda x: x.float().sin(), torch.ones(3).half())
    with pytest.raises(ascir.AscirError, match=r"'narrow' in .* gives float16\[3\], not float32"):
        ascir.compile(program, rules=[narrow])


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("def own(x): return x", 0, "own.py gives no pattern"),
        ("@pattern\ndef own(x): return x", 1, "own.py:3 (@pattern takes the formula"),
        ("@pattern(-x)\ndef own(inp): return inp", 1, "own: the pattern has no variable 'inp'"),
        ("@pattern(op('aten.negg', x))\ndef own(x): ...", 1, "did you mean 'aten.neg'?"),
        ("@pattern(-x)\ndef own(): return call('aten.abs', x, like=x)", 1, "not what it matched"),
        ("@pattern(-x)\ndef own(x): return op('aten.abs', x)", 1, "returns a value of type Op"),
        ("@pattern(-x)\ndef gelu(x): return x", 1, "own.py has the same name as the rule 'gelu'"),
        ("@pattern(-x)\ndef own(x): pass", 0, "the pattern's function returned None"),
        ("@pattern(op('aten.abs', x))\ndef own(x): pass", 0, "own was never tried"),
    ],
)
def test_a_newcomers_mistake_is_named(line, status, message, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own.py").write_text(f"from ascir.patterns import *\n(x,) = variables('x')\n{line}\n")
    kind = "!torch.tensor<[4], f32>"
    body = f"%r = torch.aten.neg(%x) : {kind} func.return %r : {kind}"
    Path("in.mlir").write_text(f"func.func @main(%x: {kind}) -> {kind} {{ {body} }}")
    flags = ["--nearest-miss", "own"] if line.endswith("pass") else []
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        assert opt.main(["in.mlir", "--import", "own.py", "--fuse-patterns", *flags]) == status
    sys.modules.pop("own", None)
    assert message in capfd.readouterr().err + "".join(str(x.message) for x in warned)


def test_a_rule_can_refuse_miss_or_be_switched_off(ascend):
    x, options = torch.randn(2, 8, 5), {"rules": [snake.snake]}
    ascend.check(snake.Snake(8), x, applied={"snake": 1}, **options)
    ascend.check(snake.Snake(8), x, applied={"snake": 0}, disable=["snake"], **options)
    refused = ascend.check(snake.Snake(1), x, applied={"snake": 0}, **options)
    assert "alpha is not one value a channel" in str(refused.report)
    missed = ascend.check(
        lambda x, a: x + (a * x + 1).sin() ** 2 / (a + 9), x, x[:1, :, :1], **options
    )
    assert "snake stopped at aten.add.Tensor: expected alpha*x" in missed.report.nearest_miss(
        "snake"
    )


def test_an_entry_point_brings_the_rule_and_its_flag(tmp_path):
    info = tmp_path / "audio-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: audio\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[ascir.patterns]\nsnake = examples.snake\n")
    torch.export.save(export(snake.Snake(8), torch.randn(2, 8, 5)), tmp_path / "model.pt2")
    command = [
        sys.executable,
        "-m",
        "ascir.tools.opt",
        tmp_path / "model.pt2",
        "--fuse-snake",
        "--remarks",
    ]
    environment = {**os.environ, "PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "applied snake" in run.stderr and "torch.audio.snake(" in run.stdout, run.stderr


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        (["compile"], "mish: 1"),
        (["verify", "--expect", "mish=1"], "mish: 1, as expected"),
        (["compile", "--disable", "mish"], "applied:\n  generated_kernel"),
        (["bench", "--seconds", "0", "--disable", "mish"], "results agree"),
    ],
)
def test_import_brings_the_rule_to_a_command(command, shown, tmp_path, capfd):
    program = export(lambda x: x * torch.nn.functional.softplus(x).tanh(), torch.randn(8))
    torch.export.save(program, path := tmp_path / "model.pt2")
    file = ROOT / "test" / "lit" / "Inputs" / "own_patterns.py"
    assert cli.main([command[0], str(path), *command[1:], "--import", str(file)]) == 0
    assert shown in capfd.readouterr().out
    assert "mish" not in rule_names()


def test_every_built_in_rule_can_be_switched_off():
    model, x = torch.nn.Sequential(torch.nn.RMSNorm(8), torch.nn.GELU()), torch.randn(3, 8)
    Backend("cpu").check(model, x, applied={"rms_norm": 0, "gelu": 1}, disable=["rms_norm"])
    everything = rule_names()
    assert not Backend("ascend910b").check(model, x, disable=everything).report.applied
    with pytest.raises(ascir.AscirError, match="did you mean 'rms_norm'"):
        ascir.compile(export(model, x), disable=["rmsnorm"])


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (snake.snake_operator, "does not fit audio::snake"),
        ("aten.add.Tensor", r"does not fit aten.add.Tensor\(self, other, alpha\)"),
        ("aten.mush", "no operation"),
        ("audio::snake(", "a bad schema"),
        ("aten.relu_", "must give one new tensor"),
        (torch.sin, "no torch operator"),
    ],
)
def test_a_mistake_in_a_pattern_is_named(operator, message):
    (x,) = variables("x")
    with pytest.raises(ascir.AscirError, match="give its overload too"):
        op("aten.softmax", x)
    wrong = pattern(op("aten.sin", x))(lambda x: call(operator, x, like=x))
    with pytest.raises(ascir.AscirError, match=message):
        ascir.compile(export(torch.sin, torch.ones(3)), rules=[wrong])


def test_one_term_for_two_results_is_an_error():
    (x,) = variables("x")

    @pattern(op("aten.cummax", x, 1))
    def only_values(x):
        return x

    program = export(lambda x: x.cummax(1), torch.randn(4, 8))
    with pytest.raises(ascir.AscirError, match="has 2 results, but it gives 1"):
        ascir.compile(program, rules=[only_values])
