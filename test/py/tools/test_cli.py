"""What the subcommands share, and `compile`, `check` and `targets`."""

import io
import json
import os
import re
import subprocess
import sys

import pytest
import torch
from harness import export

import ascir
from ascir.toolchain.emitted import Verdict
from ascir.tools.cli import main
from ascir.tools.terminal import live_status, table
from ascir.utils.status import step

X = torch.linspace(-2, 2, 8 * 64).reshape(8, 64).half()
LIBRARY = """
import dataclasses, os, torch
print("a banner from Python")
os.write(1, b"a banner from C\\n")

@torch.library.custom_op("cli_test::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2
twice.register_fake(torch.empty_like)

@dataclasses.dataclass
class Scores:
    logits: torch.Tensor
torch.export.register_dataclass(Scores, serialized_type_name="cli_test.Scores")

class Model(torch.nn.Module):
    def forward(self, x):
        return Scores(twice(x).relu() + 1)

model = os.path.join(os.path.dirname(__file__), "custom.pt2")
if not os.path.exists(model):
    torch.export.save(torch.export.export(Model(), (torch.ones(4),)), model)
"""


class Gated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.RMSNorm(64, dtype=torch.half)

    def forward(self, x):
        return (self.norm(x).sigmoid() * x + 1).relu()


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "model.pt2"
    torch.export.save(torch.export.export(Gated(), (X,)), path)
    return str(path)


@pytest.fixture
def ask(capfd):
    """Runs a command with --json. Parsing fails if anything else is on standard output."""

    def run(*words):
        status = main([*map(str, words), "--json"])
        document = json.loads(capfd.readouterr().out)
        assert document["format"] == 1 and document["ok"] == (status == 0)
        return document

    return run


def test_compile_prints_the_report_and_no_progress(archive, capsys):
    assert main(["compile", archive, "--target", "ascend910b"]) == 0
    report = ascir.compile(archive, "ascend910b", simulate=True).report
    assert tuple(capsys.readouterr()) == (f"{report}\n", "")


@pytest.mark.parametrize("target", ["ascend910b", "cpu"])
def test_compile_needs_no_toolchain_and_its_artifact_runs(
    ask, archive, tmp_path, monkeypatch, target
):
    folder, page = tmp_path / "out", tmp_path / "out.html"
    with monkeypatch.context() as patch:
        patch.setenv("CC", "no-such-compiler")
        patch.setitem(sys.modules, "triton", None)
        found = ask("compile", archive, "--target", target, "-o", folder, "--report", page)
    assert found["ok"] and found["warnings"] == []
    assert (found["artifact"], found["page"]) == (str(folder), str(page))
    assert found["report"]["launches_after"] < found["report"]["launches_before"]
    assert page.read_text().startswith("<!doctype html>")
    loaded = ascir.load(folder, simulate=target != "cpu")
    torch.testing.assert_close(loaded(X), Gated()(X), atol=2e-3, rtol=2e-3)


def test_compile_takes_options(ask, archive):
    words = ("compile", archive, "--target=ascend910b")
    assert ask(*words)["report"]["applied"]["rms_norm"] == 1
    assert "rms_norm" not in ask(*words, "--disable", "attention,rms_norm")["report"]["applied"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--report {archive}", "would overwrite the program"),
        ("--report {folder}/no/page.html", "there is no folder"),
        ("--report {folder}", "it is a folder"),
        ("--report -", "the name of a file"),
        ("-o {folder}/out --report {folder}/out/page.html", "must be outside"),
        ("-o {folder}", "artifact"),
        ("--target ascend910c", "did you mean"),
        ("--disable atention", "did you mean 'attention'"),
        ("--reprot page.html", "did you mean '--report'"),
        ("--import no_such_module", "--import no_such_module fails (ModuleNotFoundError"),
        ("--import {folder}/json.py", "another module is called json"),
        ("--import {folder}/exits.py", "SystemExit"),
    ],
)
def test_a_mistake_is_an_error_in_json_and_destroys_nothing(
    ask, archive, tmp_path, monkeypatch, flags, message
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name in ("exits.py", "json.py"):
        (tmp_path / name).write_text("raise SystemExit(0)")
    found = ask("compile", archive, *flags.format(archive=archive, folder=tmp_path).split())
    assert not found["ok"] and found["command"] == "compile"
    assert found["error"]["kind"] == "user" and message in found["error"]["message"]
    assert sorted(os.listdir(tmp_path)) == ["exits.py", "json.py"]


@pytest.mark.parametrize(
    ("error", "status", "kind"),
    [(KeyError, 70, "internal"), (KeyboardInterrupt, 130, "interrupted")],
)
def test_a_crash_is_json_too(monkeypatch, capsys, error, status, kind):
    def crash(options, output):
        raise error

    monkeypatch.setattr("ascir.tools.targets.run", crash)
    assert main(["targets", "--json"]) == status
    assert json.loads(capsys.readouterr().out)["error"]["kind"] == kind


def test_a_missing_or_unknown_command(ask):
    found = ask("compiel")
    assert found["command"] is None and "did you mean 'compile'" in found["error"]["message"]
    assert "goes after the command" in ask()["error"]["message"]
    assert main([]) == 2


def test_import_opens_a_program_with_custom_operators_and_types(ask, tmp_path, monkeypatch):
    (tmp_path / "cli_library.py").write_text(LIBRARY)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    found = ask("verify", "custom.pt2", "--import", "cli_library")
    assert found["ok"] and found["complete"]

    # Only a new process has neither. It tries without the flag, then with it.
    code = (
        "from ascir.tools import cli, opt; import sys; words = ['custom.pt2', '-o', 'out.mlir'];"
        "assert opt.main(words) == 1; flag = ['--import', 'cli_library.py'];"
        "sys.exit(cli.main(['compile', 'custom.pt2', '--json', *flag]) or opt.main(words + flag))"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.returncode == 0 and json.loads(run.stdout)["ok"], run.stderr
    assert "(use --import MODULE)" in run.stderr and run.stderr.count("a banner") == 2
    assert "cli_test.twice" in (tmp_path / "out.mlir").read_text()


def test_check_takes_an_artifact_and_its_target(ask, archive, tmp_path, monkeypatch):
    def reject(kernel, soc):
        return Verdict(kernel.name, (f"too large for {soc}",))

    monkeypatch.setattr("ascir.toolchain.ascend.check_kernel", reject)
    monkeypatch.setattr("ascir.toolchain.ascend.known_soc", lambda socs: socs[0])
    ask("compile", archive, "--target", "ascend910_93", "-o", tmp_path / "out")
    found = ask("check", tmp_path / "out")
    assert not found["ok"] and found["error"] is None and found["target"] == "ascend910_93"
    assert [kernel["faults"] for kernel in found["kernels"]] == [["too large for Ascend910_9362"]]
    assert ask("check", tmp_path)["error"]["kind"] == "user"


def test_verify_gives_a_failure_as_a_result(ask, archive):
    found = ask("verify", archive, "--expect", "attention=1,stack_sum=0")
    assert not found["ok"] and found["complete"] and found["error"] is None
    assert found["first_failure"].startswith("hit: attention: 0 applied, 1 expected")
    assert [layer["status"] for layer in found["layers"].values()] == ["failed", "ok", "ok"]


def test_verify_says_what_it_wants_a_c_compiler_for(ask, archive, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    message = ask("verify", archive)["error"]["message"]
    assert "cannot verify the kernels for cpu" in message and "install gcc" in message


def test_targets(ask):
    kernels = {target["name"]: target["kernels"] for target in ask("targets")["targets"]}
    assert kernels.items() >= {"ascend910b": "triton", "ascend310p": None, "cpu": "c"}.items()
    found = ask("targets", "ascend910b")
    assert "npu_rms_norm" in found["operations"]["npu.rms_norm"][0]["chosen"]
    assert "aten.sigmoid" in found["kernel_operations"]


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def screen(self):
        """The lines that stay visible."""
        lines, row = [""], 0
        for piece in re.findall(r"\x1b\[[\d;?]*\w|[^\x1b]", self.getvalue()):
            if piece == "\x1b[2K":
                lines[row] = ""
            elif piece in ("\n", "\x1b[1A"):
                row += 1 if piece == "\n" else -1
                if row == len(lines):
                    lines.append("")
            elif piece[0] not in "\x1b\r":
                lines[row] += piece
        return "\n".join(lines).rstrip()


@pytest.mark.parametrize("flags", [[], ["--json"], ["--expect", "nothing=1"]])
def test_a_terminal_gets_a_live_line_that_leaves_no_trace(archive, monkeypatch, capsys, flags):
    main(["verify", archive, *flags])
    plain = "".join(capsys.readouterr())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    monkeypatch.setattr(sys, "stderr", terminal)
    main(["verify", archive, *flags])
    assert "reading" in terminal.getvalue()
    assert terminal.screen() == plain.rstrip()


def test_the_live_line_shows_a_name_as_text(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with live_status():
        step("[bold]a\nlong name " * 20)
    assert "[bold]a?long" in terminal.getvalue() and terminal.screen() == ""


def test_a_table_keeps_markup_and_long_paths_whole():
    path = "/[red]:smile:" + "x" * 200
    assert table([("cache", f"in {path}")], indent=2).split() == ["cache", "in", path]


def test_compile_for_capture_refuses_what_cannot_be_captured(tmp_path, capsys):
    torch.export.save(export(torch.nonzero, torch.ones(3)), tmp_path / "m.pt2")
    command = ["compile", str(tmp_path / "m.pt2"), "--target", "ascend910b", "--capture"]
    assert main([*command, "-o", str(tmp_path / "out")]) == 1
    assert "cannot be captured" in capsys.readouterr().err and not (tmp_path / "out").exists()
