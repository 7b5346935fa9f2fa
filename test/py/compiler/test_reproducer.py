"""A pass that crashes leaves a file with which ascir-opt crashes in the same way."""

import re
import runpy
import shlex
import tempfile
from pathlib import Path

import pytest
import torch
from harness import export

import ascir
from ascir.compiler.registry import all_passes, make_pass, spell_pass
from ascir.errors import Crash
from ascir.rewrite.cleanup import DCE
from ascir.tools import cli, opt

FAULTY = str(Path(__file__).parents[2] / "lit" / "Inputs" / "faulty_pattern.py")
CAUSE = re.compile(r"the pass fuse-\w+ crashed at \S*faulty_pattern\.py:\d+ \(IndexError: ")
TEXT = """\
func.func @main(%x: !torch.tensor<[4], f32>) -> !torch.tensor<[4], f32> {
  %unused = torch.aten.neg(%x) : !torch.tensor<[4], f32>
  %r = torch.aten.tan(%x) : !torch.tensor<[4], f32>
  func.return %r : !torch.tensor<[4], f32>
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.delenv("ASCIR_TRACEBACK", raising=False)
    Path("in.mlir").write_text(TEXT)


def assert_repeats(message, capfd):
    """Follows the message's advice, and returns the reproducer's text."""
    assert CAUSE.search(message), message
    path, *flags = shlex.split(message.partition("to run it again: ascir-opt ")[2])
    assert opt.main([path, *flags, "--crash-reproducer=again.mlir"]) == 70
    assert CAUSE.search(capfd.readouterr().err)
    text = Path(path).read_text()
    assert Path("again.mlir").read_text().splitlines()[1] == text.splitlines()[1]
    return text


def test_of_ascir_opt(capfd):
    passes = ["--dce", "--fuse-stack-sum=max-operands=3", "--fuse-faulty", "--cse"]
    settings = ["--target=Ascend910B1", "--no-kernels", "--fast-math", "--disable=gelu"]
    assert opt.main(["in.mlir", "--import", FAULTY, *passes, *settings]) == 70
    text = assert_repeats(capfd.readouterr().err, capfd)
    assert '"passes": ["dce", "fuse-stack-sum=max-operands=3", "fuse-faulty"]' in text
    assert '"kernels": false' in text and '"disable": ["gelu"], "fast_math": true' in text
    assert "torch.aten.neg" in text


def test_flags_go_on_top_of_a_reproducer_which_leaves_no_further_file():
    crash = ["--import", FAULTY, "--fuse-faulty", "--crash-reproducer=crash.mlir"]
    again = ["crash.mlir", "--run-reproducer", "--import", FAULTY]
    assert opt.main(["in.mlir", *crash]) == opt.main(again) == 70
    assert opt.main([*again, "--disable=faulty"]) == 0
    assert sorted(path.name for path in Path().glob("*.mlir")) == ["crash.mlir", "in.mlir"]


@pytest.mark.parametrize("command", [["compile"], ["check"], []], ids=["compile", "check", "opt"])
def test_of_a_command_on_an_exported_program(command, capfd):
    torch.export.save(export(torch.tan, torch.ones(4)), "in.pt2")
    main, flags = (cli.main, command) if command else (opt.main, ["--optimize"])
    assert main([*flags, "in.pt2", "--import", FAULTY]) == 70
    assert_repeats(capfd.readouterr().err, capfd)


def test_of_the_python_api(capfd):
    rule = runpy.run_path(FAULTY)["faulty"]
    with pytest.raises(Crash) as crash:
        ascir.compile(export(torch.tan, torch.ones(4)), rules=[rule])
    assert isinstance(crash.value.__cause__, IndexError)
    assert '"target": "cpu"' in assert_repeats(str(crash.value), capfd)


def test_invalid_ir_is_the_fault_of_the_pass_that_left_it(monkeypatch, capfd):
    def drop_the_return(self, context, module):
        module.body.block.first_op.body.block.last_op.detach()

    monkeypatch.setattr(DCE, "run", drop_the_return)
    assert opt.main(["in.mlir", "--dce", "--crash-reproducer=crash.mlir"]) == 70
    assert "the pass dce left invalid IR" in capfd.readouterr().err
    assert "func.return" in Path("crash.mlir").read_text()


def test_the_crash_is_told_even_if_no_file_can_be_written(capfd):
    flags = ["--import", FAULTY, "--fuse-faulty", "--crash-reproducer=missing/crash.mlir"]
    assert opt.main(["in.mlir", *flags]) == 70
    message = capfd.readouterr().err
    assert CAUSE.search(message) and "cannot write a reproducer: missing/crash.mlir" in message


@pytest.mark.parametrize(
    ("header", "flag", "message"),
    [
        ("", "--run-reproducer", "in.mlir is no reproducer"),
        ("// reproducer: {\n", "--run-reproducer", "settings are damaged"),
        ('// reproducer: {"patterns": ["own"]}\n', "--run-reproducer", "needs the pattern 'own'"),
        ("", "--crash-reproducer=in.mlir", "would overwrite the input"),
    ],
)
def test_bad_use(header, flag, message, capfd):
    Path("in.mlir").write_text(header + TEXT)
    assert opt.main(["in.mlir", flag]) == 1
    assert message in capfd.readouterr().err


def test_each_pass_is_spelled_as_it_is_read():
    given = [
        make_pass("decompose", "legal-ops="),
        make_pass("decompose", "legal-ops=aten.mm,aten.t"),
    ]
    given += [make_pass("expand-npu", "keep-kernels=false"), *map(make_pass, all_passes())]
    assert [make_pass(*spell_pass(step).split("=", 1)) for step in given] == given
