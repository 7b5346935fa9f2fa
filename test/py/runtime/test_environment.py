"""Forks, missing compilers, full disks, and text that is too large or another's."""

import errno
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from harness import assert_close, export

import ascir
from ascir.text.limits import MAX_TEXT
from ascir.tools import cli, opt

FORKS = """
import multiprocessing, torch, ascir

class Model(torch.nn.Module):
    def forward(self, x):
        return ((x * 2 + 1).relu() * x - 3).abs() * x + x

torch.set_num_threads(2)
x = torch.randn(120, 256)
compiled, want = ascir.compile(torch.export.export(Model(), (x,))), Model()(x)

def work(depth):
    assert torch.equal(compiled(x), want) and torch.get_num_threads() == 2
    if depth:
        worker = multiprocessing.get_context("fork").Process(target=work, args=(depth - 1,))
        worker.start()
        worker.join(30 * depth)
        worker.kill()
        assert worker.exitcode == 0 and torch.equal(compiled(x), want)

work(2)
"""
TORCH_MLIR = """module {
  func.func @main(%arg0: !torch.vtensor<[3,4],f32>) -> !torch.vtensor<[3,4],f32> {
    %0 = torch.aten.tanh %arg0 : !torch.vtensor<[3,4],f32> -> !torch.vtensor<[3,4],f32>
    return %0 : !torch.vtensor<[3,4],f32>
  }
}
"""
IR = str(Path(__file__).parents[2] / "fixtures" / "format-1" / "imported.mlir")
X = torch.randn(64, 64)


def chain(x):
    return (x * 2 + 1).tanh()


def test_workers_forked_after_a_call_keep_their_threads():
    run = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_an_artifact_on_a_host_without_a_compiler(tmp_path, monkeypatch):
    ascir.compile(export(chain, X)).save(tmp_path / "first")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        patch.delenv("CC", raising=False)
        with pytest.warns(UserWarning, match="no C compiler.*slower") as said:
            loaded = ascir.load(tmp_path / "first")
            assert_close([loaded(X), loaded(X)], [chain(X)] * 2)
        assert len(said) == 1 and not loaded.report.applied
        loaded.save(tmp_path / "second")
    assert ascir.load(tmp_path / "second").report.applied["generated_kernel"] == 1


def test_a_malformed_cc(monkeypatch):
    monkeypatch.setenv("CC", 'gcc "-O2')
    with pytest.raises(ascir.AscirError, match="is no command: No closing quotation"):
        ascir.compile(export(chain, X))


@pytest.fixture
def cold(tmp_path, monkeypatch):
    monkeypatch.setenv("ASCIR_CACHE_DIR", str(tmp_path / "cache"))


@pytest.mark.usefixtures("cold")
def test_a_temporary_folder_that_cannot_be_written(monkeypatch):
    program = export(chain, X)
    monkeypatch.setattr(tempfile, "tempdir", "/dev/null")
    with pytest.raises(ascir.AscirError, match=r"cannot build the kernels: /dev/null.*Not a dir"):
        ascir.compile(program)


@pytest.mark.usefixtures("cold")
def test_a_disk_that_fills_under_the_c_compiler(monkeypatch):
    monkeypatch.setenv("CC", f"sh -c 'echo fatal error: {os.strerror(errno.ENOSPC)} >&2; exit 1'")
    with pytest.raises(ascir.AscirError, match=r"cannot build the kernels in .*No space left"):
        ascir.compile(export(chain, X))


@pytest.mark.parametrize("command", [["ascir-opt", IR], ["ascir", "targets", "--json"]], ids=str)
def test_output_to_a_full_disk(command):
    with open("/dev/full", "w") as full:
        run = subprocess.run(
            [Path(sys.executable).with_name(command[0]), *command[1:]],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert (run.returncode, run.stderr) == (1, f"{command[0]}: error: No space left on device\n")


def test_text_past_the_limit_is_not_read(tmp_path, monkeypatch, capsys):
    with (path := tmp_path / "huge.mlir").open("wb") as file:
        file.truncate(1 << 40)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b" " * (MAX_TEXT + 1))))
    assert opt.main([str(path)]) == opt.main(["-"]) == cli.main(["check", str(path)]) == 1
    assert capsys.readouterr().err.count("IR text may have at most 128 MB") == 3


@pytest.mark.parametrize("kind", ["vtensor", "tensor"])
def test_text_from_torch_mlir(tmp_path, capsys, kind):
    (path := tmp_path / "model.mlir").write_text(TORCH_MLIR.replace("vtensor", kind))
    assert opt.main([str(path)]) == cli.main(["check", str(path)]) == 1
    assert cli.main(["compile", str(path)]) == 1
    errors = capsys.readouterr().err
    assert errors.count("IR from torch-mlir") == errors.count("give the .pt2") == 3


def test_a_mention_of_torch_mlir_is_only_text(tmp_path):
    (path := tmp_path / "model.mlir").write_text("// was !torch.vtensor\n" + Path(IR).read_text())
    assert opt.main([str(path), "-o", os.devnull]) == 0
