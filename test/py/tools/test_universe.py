"""ascir's dialects and passes in `xdsl-opt`, and xDSL's pipelines in `ascir-opt`."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from harness import export
from xdsl.universe import XDSL_UNIVERSE, Universe
from xdsl.xdsl_opt_main import xDSLOptMain

import ascir
from ascir.text.parser import parse_module
from ascir.text.printer import print_module
from ascir.tools.opt import main
from examples import snake

ARITHMETIC = """
func.func @f() -> i32 {
  %a = arith.constant 2 : i32
  %b = arith.addi %a, %a : i32
  func.return %b : i32
}"""


def towers(*operands):
    return torch.cat([x @ w for x, w in zip(operands[::2], operands[1::2], strict=True)], 1)


@pytest.fixture
def model(tmp_path):
    module = ascir.import_program(export(towers, *(torch.randn(16, 16).half() for _ in range(8))))
    (path := tmp_path / "model.mlir").write_text(print_module(module))
    return str(path)


@pytest.fixture
def xdsl_opt(capsys):
    def run(*words):
        xDSLOptMain(args=list(map(str, words))).run()
        return capsys.readouterr().out.strip()

    return run


@pytest.fixture
def ascir_opt(capfd):
    def run(*words):
        assert main(words) == 0
        return capfd.readouterr().out.strip()

    return run


def test_the_installed_command_fuses_ascir_opts_output(model, tmp_path):
    canonical = str(tmp_path / "canonical.mlir")
    assert main([model, "--canonicalize", "-o", canonical]) == 0
    command = [Path(sys.executable).with_name("xdsl-opt"), canonical, "-p"]
    text = subprocess.check_output([*command, "fuse-grouped-matmul{min-groups=4}"], text=True)
    assert "npu.grouped_matmul" in text
    parse_module(text)


def test_xdsls_own_passes_are_still_its_own(xdsl_opt, tmp_path):
    everything = Universe.get_multiverse().all_passes
    assert all(everything[name] is get for name, get in XDSL_UNIVERSE.all_passes.items())
    (path := tmp_path / "a.mlir").write_text(ARITHMETIC)
    assert "arith.constant 4" in xdsl_opt(path, "-p", "canonicalize,cse,dce")


@pytest.mark.parametrize("target", ["ascend910b", "cpu"])
def test_both_commands_give_the_same_ir(model, xdsl_opt, tmp_path, target):
    out = tmp_path / "out.mlir"
    assert main([model, "--optimize", "--lower", "--target", target, "-o", str(out)]) == 0
    pipeline = f"ascir-target{{target={target}}},ascir-canonicalize,optimize,lower"
    assert xdsl_opt(model, "-p", pipeline) == out.read_text().strip() == xdsl_opt(out)


def test_a_custom_operator_needs_ascirs_parser(xdsl_opt, tmp_path):
    program = export(snake.snake_operator, torch.randn(2, 8, 5), torch.randn(1, 8, 1), 1e-9)
    (path := tmp_path / "a.mlir").write_text(print_module(ascir.import_program(program)))
    assert "torch.audio.snake" in xdsl_opt(path, "-f", "ascir", "-p", "dce")


@pytest.mark.parametrize(
    ("words", "flags"),
    [
        (
            ["-p", "canonicalize,fuse-grouped-matmul{min-groups=4}"],
            ["--canonicalize", "--fuse-grouped-matmul=min-groups=4"],
        ),
        (
            [
                "--canonicalize-ops",
                "--passes=fuse-grouped-matmul{min_groups=2 max-groups=2}",
                "--lower",
            ],
            ["--canonicalize-ops", "--fuse-grouped-matmul=min-groups=2 max-groups=2", "--lower"],
        ),
    ],
)
def test_a_pipeline_is_its_flags(model, ascir_opt, words, flags):
    assert "grouped_matmul" in ascir_opt(model, *words) == ascir_opt(model, *flags)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-p"], "-p needs a pipeline"),
        (["-p", "canonicalise"], "did you mean 'canonicalize'?"),
        (["-p", "cse{"], "cannot read the pipeline 'cse{': Expected argument name"),
        (["-p", "fuse-stack-sum{max-operands=many}"], "takes an integer, not 'many'"),
        (["-p", "fuse-stack-sum{operands=4}"], "unknown option 'operands'"),
    ],
)
def test_a_bad_pipeline_is_named(model, capfd, words, message):
    assert main([model, *words]) == 1
    assert message in capfd.readouterr().err
