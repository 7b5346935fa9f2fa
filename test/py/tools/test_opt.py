"""The ascir-opt command: its input, its output, its reports and its errors."""

from __future__ import annotations

import codecs
import io
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from ascir.compiler.registry import all_passes, options_of
from ascir.tools.opt import main

GOOD = """\
!x = !torch.tensor<[batch, 8], f16>
func.func @main(%x: !x, %y: !x) -> !x {
  %s = torch.aten.stack([%x, %y]) : !torch.tensor<[2, batch, 8], f16>
  %r = torch.aten.sum.dim_IntList(%s, [0]) : !x
  func.return %r : !x
}
"""
BAD = GOOD.replace("%y])", "%z])")
ATTENTION = """\
!q = !torch.tensor<[batch, 4, 32, 64], f16>
func.func @main(%q: !q) -> !q {
  %r = npu.attention(%q, %q, %q, scale=0.125) : !q
  func.return %r : !q
}
"""


@dataclass(frozen=True)
class Run:
    status: int
    out: str
    err: str

    def assert_fails_with(self, message: str) -> None:
        assert self.status == 1
        assert self.out == ""
        assert self.err.startswith("ascir-opt: error: ")
        assert message in self.err
        assert "Traceback" not in self.err and "internal error" not in self.err
        assert len(self.err.splitlines()) <= 3 and len(self.err) < 600


@pytest.fixture
def opt(tmp_path, monkeypatch, capfd):
    """Runs the command in an empty folder. `text` goes to in.mlir, which is then the input."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ASCIR_TRACEBACK", raising=False)

    def run(*arguments, text=None, stdin=b""):
        if text is not None:
            Path("in.mlir").write_bytes(text if isinstance(text, bytes) else text.encode())
            arguments = (*arguments, "in.mlir")
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capfd.readouterr()
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return Run(status, *capfd.readouterr())

    return run


def in_new_process(*arguments) -> Run:
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    return Run(done.returncode, done.stdout, done.stderr)


class Pool(torch.nn.Module):
    def forward(self, x):
        return torch.stack([x[:, :4], x[:, 4:]]).sum(0)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "pool.pt2"
    shapes = ({0: torch.export.Dim("batch")},)
    torch.export.save(torch.export.export(Pool(), (torch.ones(3, 8),), dynamic_shapes=shapes), path)
    return path


# Text input


@pytest.mark.parametrize("arguments", [(), ("-",)])
def test_reads_standard_input(opt, arguments):
    assert opt(*arguments, stdin=GOOD.encode()) == opt(text=GOOD)


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + GOOD.encode(),
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("\n", "\r"),
        GOOD.replace(" ", "\t"),
        GOOD.rstrip(),
        f"// 注释\n{GOOD}// no newline",
    ],
    ids=["bom", "crlf", "cr", "tabs", "no-last-newline", "comments"],
)
def test_reads_what_editors_write(opt, content):
    assert opt(text=content) == Run(0, opt(text=GOOD).out, "")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param("", "in.mlir: there is no IR in it", id="empty"),
        pytest.param("// nothing\n", "in.mlir: there is no IR in it", id="comment"),
        pytest.param(BAD, "in.mlir:3:30: %z is used before it is defined", id="undefined"),
        pytest.param(BAD.replace("\n", "\r\n"), "in.mlir:3:30: ", id="crlf"),
        pytest.param(GOOD.replace("[0]", "[7]"), "in.mlir:4:3: torch.aten.sum", id="ill-typed"),
        pytest.param(GOOD[:100], "in.mlir:3:", id="cut-short"),
        pytest.param("import torch\n", "in.mlir:1:", id="python"),
        pytest.param(b"\n\x80\x04\x95", "in.mlir:2: not UTF-8 text", id="binary"),
        pytest.param(GOOD.encode("utf-16"), "in.mlir:1: not UTF-8 text", id="utf-16"),
        pytest.param(b"\0" * 64, "in.mlir:1:1: ", id="zeros"),
        pytest.param("x" * 100_000, "in.mlir:1:", id="long-line"),
        pytest.param("builtin.module {" * 2000, "nests too deeply", id="deep"),
    ],
)
def test_bad_text_is_located(opt, content, message):
    opt(text=content).assert_fails_with(message)


def test_a_parse_error_points_at_its_place(opt):
    _, line, caret = opt(text=BAD.replace("  %s", "\t%s")).err.splitlines()
    assert line[caret.index("^") :].startswith("%z")


def test_an_error_on_standard_input_names_it(opt):
    opt(stdin=BAD.encode()).assert_fails_with("<stdin>:3:30: ")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("missing.mlir", "missing.mlir: No such file"),
        ("missing.pt2", "missing.pt2: No such file"),
        (".", ".: Is a directory"),
    ],
)
def test_unreadable_input(opt, path, message):
    opt(path).assert_fails_with(message)


def test_text_does_not_import_torch(tmp_path):
    (source := tmp_path / "in.mlir").write_text(GOOD)
    script = (
        "import sys; from ascir.tools.opt import main; status = main(sys.argv[1:]);"
        "sys.exit(status or sorted({'torch', 'triton'} & set(sys.modules)) or 0)"
    )
    run = in_new_process("-c", script, source, "--optimize", "--emit=python")
    assert (run.status, run.err) == (0, "")
    assert "@triton.jit" in run.out


# Flags


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--canonicalise", "unknown flag '--canonicalise'; did you mean '--canonicalize'?"),
        ("--remark", "did you mean '--remarks'?"),
        ("--emit=llvm", "invalid choice: 'llvm'"),
        ("--target=ascend910", "unknown target 'ascend910'; did you mean 'ascend910b'?"),
        ("--target=", "unknown target ''"),
        ("--cse=fast", "cse: unknown option 'fast'; it takes none"),
        ("--fuse-grouped-matmul=min-group=2", "did you mean 'min-groups'?"),
        ("--fuse-grouped-matmul=min-groups", "min-groups needs a value"),
        ("--fuse-grouped-matmul=min-groups=two", "min-groups takes an integer, not 'two'"),
        ("--fuse-grouped-matmul=max-groups=0", "max-groups must be at least 1"),
        ("--fuse-slice-concat=max-masks=1 max-masks=2", "'max-masks' is given twice"),
        ("--expand-npu=keep-kernels=maybe", "takes true or false, not 'maybe'"),
        ("--decompose=legal-ops=aten.sofmax", "did you mean 'aten.softmax'?"),
        ("--print-ir-after=cse", "there is no pass 'cse' in this run"),
        ("--import=missing.py", "--import missing.py fails"),
        ("-pnonsense", "unknown flag"),
        ("first.mlir", "unexpected argument 'in.mlir'"),
    ],
)
def test_bad_flag(opt, flag, message):
    opt(flag, text=GOOD).assert_fails_with(message)


def test_help_lists_each_pass_and_option(opt):
    run = opt("--help")
    assert run.status == 0
    assert {"canonicalize", "cse", "dce", "decompose", "lower"} <= all_passes().keys()
    for name, kind in all_passes().items():
        assert re.search(rf"(?m)^  --{name} +\w", run.out)
        for option in options_of(kind):
            assert re.search(rf"(?m)^ +{option}=\S+ +\w", run.out)


def test_version(opt):
    assert re.fullmatch(r"ascir \d\S+\n", opt("--version").out)


def test_passes_run_in_the_order_given(opt):
    run = opt("--dce", "--fuse-stack-sum", "--cse", "--dce", "--time-passes", text=GOOD)
    names = re.findall(r"(?m)^ *\d+\.\d ms  (\S+)$", run.err)
    assert names == ["dce", "fuse-stack-sum", "cse", "dce", "total"]


def test_the_spellings_of_mlir_opt(opt):
    pipeline = "-pass-pipeline=builtin.module(func.func(dce,fuse-stack-sum{max-operands=4}))"
    theirs = opt(pipeline, "-split-input-file", "-print-ir-after-all", text=GOOD)
    assert theirs == opt("--dce", "--fuse-stack-sum", "--print-ir-after-all", text=GOOD)


def test_print_ir_after_all(opt):
    run = opt("--cse", "--fuse-stack-sum", "--print-ir-after-all", text=GOOD)
    before = opt(text=GOOD).out
    assert run.out != before
    assert run.err == f"// IR after cse\n{before}// IR after fuse-stack-sum\n{run.out}"


def test_remarks_go_to_stderr_only_when_asked(opt):
    quiet, told = (opt("--fuse-stack-sum", *flag, text=GOOD) for flag in ((), ("--remarks",)))
    assert (quiet.err, quiet.out) == ("", told.out)
    assert told.err.startswith("in.mlir:4:3: applied stack_sum")


def test_a_remark_is_said_once_with_a_short_path(opt, tmp_path):
    def at(name, path):
        return GOOD.replace("main", name).replace("[0]) : !x", f'[0]) : !x loc("{path}":7:0)')

    own, installed = tmp_path / "src" / "model.py", "/env/site-packages/library/model.py"
    functions = (at("a", own), at("b", installed), at("c", own))
    text = functions[0] + "".join(x.partition("\n")[2] for x in functions[1:])
    first, second = opt("--fuse-stack-sum", "--remarks", text=text).err.splitlines()
    assert re.fullmatch(r"src/model\.py:7: applied stack_sum.* \(2 times\)", first)
    assert second.startswith("library/model.py:7: applied stack_sum") and "times" not in second


def with_comment(comment, text=GOOD):
    """On line 4, above the sum."""
    return text.replace("  %r =", f"  // {comment}\n  %r =")


@pytest.mark.parametrize(
    ("text", "messages"),
    [
        (
            with_comment("expected-remark @below {{missed}}"),
            [":5: unexpected remark: applied stack_sum", ':4: expected remark "missed" was not'],
        ),
        (
            with_comment("expected-remark {{applied}}"),
            [":5: unexpected remark", ':4: expected remark "applied" was not produced'],
        ),
        (with_comment("expected-error @+1 {{applied}}"), ['expected error "applied" was not']),
        (
            with_comment(
                "expected-remark @below {{a}}", with_comment("expected-remark @below {{a}}")
            ),
            [':5: expected remark "a" was not produced'],
        ),
        (BAD, ["in.mlir:3: unexpected error: %z is used before"]),
        (
            BAD.replace("8], f16>\n  %r", "8], f16> // expected-error {{stack}}\n  %r"),
            [":3: unexpected error", 'expected error "stack" was not produced'],
        ),
        (
            with_comment("expected-remark @next {{x}}"),
            ["in.mlir:4: expected-remark takes {{text}}"],
        ),
        (with_comment("expected-remark @below {x}"), ["in.mlir:4: expected-remark takes {{text}}"]),
        (with_comment("expected-remrak {{x}}"), ["did you mean 'remark'?"]),
        (with_comment("expected-remark-re {{{{(}}}}"), ["bad regular expression"]),
    ],
    ids=["text", "line", "kind", "twice", "none", "quoted", "place", "braces", "misspelt", "regex"],
)
def test_verify_diagnostics_fails(opt, text, messages):
    run = opt("--fuse-stack-sum", "--verify-diagnostics", "-o", "out.mlir", text=text)
    assert run.status == 1 and not Path("out.mlir").exists()
    lines = run.err.splitlines()
    assert all(message in line for message, line in zip(messages, lines, strict=True)), run.err


def test_which_remarks_must_be_expected(opt):
    def status(*flags):
        return opt("--fuse-stack-sum", *flags, text=GOOD).status

    assert status("--verify-diagnostics") == 0
    assert status("--verify-diagnostics", "--remarks") == 1
    assert status("--verify-diagnostics=only-expected", "--remarks") == 0


def test_verify_unchanged(opt):
    assert opt("--cse", "--verify-unchanged", text=GOOD).status == 0
    text = f"// expected-error @unknown {{{{changes}}}}\n{GOOD}"
    run = opt("--fuse-stack-sum", "--verify-unchanged", "--verify-diagnostics", text=text)
    assert run.status == 1
    assert "fuse-stack-sum changes the IR" in run.err and "-    %s = torch.aten.stack" in run.err


def test_explain_selection(opt):
    run = opt("--explain-selection", text=ATTENTION)
    assert run.out == opt(text=ATTENTION).out
    assert run.err.startswith("in.mlir:3:3: npu.attention(f16[batch, 4, 32, 64], ")
    assert "  npu_fusion_attention: chosen (vendor)\n" in run.err
    assert "  aten_attention: lost: a lower tier" in run.err
    assert "  npu_prompt_flash_attention: refused: " in run.err
    on_cpu = opt("--explain-selection", "--target=cpu", text=ATTENTION)
    assert "  library_attention: chosen" in on_cpu.err


@pytest.mark.parametrize("target", ["ascend910b", "Ascend910B4", "ascend310p", "cuda", "cpu"])
def test_emit_python_implies_lower(opt, target):
    flags = ("--optimize", "--emit=python", f"--target={target}")
    run = opt(*flags, text=GOOD)
    assert run == Run(0, opt(*flags, "--lower", text=GOOD).out, "")
    compile(run.out, "emitted.py", "exec")


def test_split_input_file_goes_on_after_a_bad_part(opt):
    parts = (GOOD.replace("main", "first"), BAD, GOOD.replace("main", "last"))
    run = opt("--split-input-file", text="// -----\n".join(parts))
    assert run.status == 1
    assert re.findall(r"@\w+|// -----", run.out) == ["@first", "// -----", "@last"]
    assert run.err.count("error:") == 1
    assert "in.mlir:10:30: %z is used before" in run.err


# Output


def test_output_may_replace_the_input(opt):
    expected = opt("--fuse-stack-sum", text=GOOD).out
    assert opt("--fuse-stack-sum", "-o", "in.mlir", text=GOOD) == Run(0, "", "")
    assert Path("in.mlir").read_text() == expected
    assert [path.name for path in Path().iterdir()] == ["in.mlir"]


def test_output_keeps_a_link_and_its_mode(opt):
    (real := Path("real.mlir")).touch(mode=0o600)
    Path("link.mlir").symlink_to(real)
    assert opt("-o", "link.mlir", text=GOOD).status == 0
    assert Path("link.mlir").is_symlink()
    assert "@main" in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("flag", "text"),
    [("--cse", BAD), ("--target=tpu", GOOD), ("--split-input-file", f"{GOOD}// -----\n{BAD}")],
    ids=["input", "flag", "one-part"],
)
def test_an_error_leaves_the_output_as_it_was(opt, flag, text):
    (output := Path("out.mlir")).write_text("precious")
    opt(flag, "-o", output, text=text).assert_fails_with("")
    assert output.read_text() == "precious"


@pytest.mark.parametrize("path", ["missing/out.mlir", "."])
def test_unwritable_output(opt, path):
    opt("-o", path, text=GOOD).assert_fails_with(f"cannot write {path}: ")


# Exported programs


def test_reads_an_exported_program(opt, archive):
    run = opt(archive, "--optimize", "--remarks")
    assert run.status == 0
    assert "torch.aten.add.Tensor" in run.out and "torch.aten.stack" not in run.out
    assert re.search(r"test_opt\.py:\d+: applied stack_sum", run.err)
    assert opt(text=run.out).out == run.out


def test_an_exported_program_may_have_any_name(opt, archive):
    assert opt(text=archive.read_bytes()) == Run(0, opt(archive).out, "")


def test_an_exported_program_on_standard_input(opt, archive):
    opt(stdin=archive.read_bytes()).assert_fails_with("the path of a .pt2")


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_truncated_archive(opt, archive, kept):
    content = archive.read_bytes()
    Path("cut.pt2").write_bytes(content[: int(len(content) * kept)])
    opt("cut.pt2").assert_fails_with("cut.pt2: not a .pt2 archive, or cut short")


def test_damaged_archive(opt, archive):
    Path("bad.pt2").write_bytes(archive.read_bytes().replace(b"aten.stack", b"aten.stuck"))
    opt("bad.pt2").assert_fails_with("bad.pt2: the archive is damaged")


@pytest.mark.parametrize("name", ["weights.pt", "weights.pt2"])
def test_torch_save_file(opt, name):
    torch.save({"weight": torch.ones(2)}, name)
    opt(name).assert_fails_with(f"{name}: holds no exported program")


def test_unregistered_custom_operator(opt, tmp_path):
    @torch.library.custom_op("opt_test::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    double.register_fake(torch.empty_like)

    class Model(torch.nn.Module):
        def forward(self, x):
            return double(x)

    path = tmp_path / "custom.pt2"
    torch.export.save(torch.export.export(Model(), (torch.ones(2),)), path)
    assert "torch.opt_test.double(" in opt(path).out
    run = in_new_process("-m", "ascir.tools.opt", path)
    run.assert_fails_with("operator opt_test.double")
    assert "is not registered; import the library" in run.err
