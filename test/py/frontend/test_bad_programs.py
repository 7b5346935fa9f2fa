"""A file that is no good program gets the same short error from Python and from the commands."""

import json
import zipfile
from pathlib import Path

import pytest
import torch
from harness import export

import ascir
from ascir.tools import cli, opt


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    path = tmp_path_factory.mktemp("good") / "model.pt2"
    torch.export.save(export(torch.nn.Linear(4, 4), torch.ones(2, 4)), path)
    return path


def repacked(ending, edit):
    """An archive with sound checksums in which one entry is changed, or left out for None."""

    def write(good, path):
        with zipfile.ZipFile(good) as source, zipfile.ZipFile(path, "w") as copy:
            assert any(name.endswith(ending) for name in source.namelist())
            for name in source.namelist():
                content = edit(source.read(name)) if name.endswith(ending) else source.read(name)
                if content is not None:
                    copy.writestr(name, content)

    return write


def graph(operator="aten.linear", **fields):
    def edit(content):
        text = content.decode().replace("aten.linear", operator)
        return json.dumps(json.loads(text) | fields)

    return repacked("models/model.json", edit)


def flipped(good, path):
    path.write_bytes(good.read_bytes().replace(b"aten.linear", b"aten.lineal"))


NEWER = {"torch_version": "9.1.0"}
BAD = {
    "empty": (lambda good, path: path.touch(), "not a .pt2 archive"),
    "cut": (lambda good, path: path.write_bytes(good.read_bytes()[:-30]), "or cut short"),
    "flipped": (flipped, "fails its checksum"),
    "pointer": (
        lambda good, path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
        "git lfs pull",
    ),
    "state_dict": (lambda good, path: torch.save({"w": torch.ones(2)}, path), "torch.save"),
    "cut graph": (repacked("models/model.json", lambda text: text[:99]), "cannot load it"),
    "no graph": (repacked("models/model.json", lambda _: None), "holds no exported program"),
    "no weight": (repacked("weight_0", lambda _: None), "weight_0"),
    "short weight": (repacked("weight_0", lambda data: data[:4]), "cannot load it"),
    "newer schema": (
        graph(schema_version={"major": 99, "minor": 1}, **NEWER),
        "saved by torch 9.1.0",
    ),
    "newer operator": (graph("aten.novel", **NEWER), "it has no operator aten.novel"),
    "custom operator": (graph("mine.novel", **NEWER), "mine.novel.default is not registered"),
}


@pytest.mark.parametrize(("write", "message"), BAD.values(), ids=BAD)
def test_a_bad_archive(good, tmp_path, monkeypatch, capfd, write, message):
    monkeypatch.chdir(tmp_path)
    write(good, Path("bad.pt2"))
    (output := Path("output")).write_text("precious")
    with pytest.raises(ascir.AscirError, match=message) as raised:
        ascir.compile("bad.pt2")
    error = str(raised.value)
    assert error.startswith("bad.pt2: ") and len(error) < 450 and "\n" not in error
    assert opt.main(["bad.pt2", "-o", "output"]) == 1
    assert cli.main(["compile", "bad.pt2", "--report", "output"]) == 1
    first, second = capfd.readouterr().err.splitlines()
    assert error in first and error in second
    assert output.read_text() == "precious"


def test_text_does_not_replace_the_program_that_it_came_from(good, capfd):
    assert opt.main([str(good), "-o", str(good)]) == 1
    assert "would overwrite the program" in capfd.readouterr().err and zipfile.is_zipfile(good)


def test_a_weight_without_data_is_not_silently_zero(good, tmp_path):
    repacked("weight_0", lambda _: b"")(good, path := tmp_path / "hollow.pt2")
    compiled, model, x = ascir.compile(path), torch.nn.Linear(4, 4), torch.ones(2, 4)
    with pytest.raises(ascir.AscirError, match="such as 'weight'"):
        compiled(x)
    compiled.load_state_dict(model.state_dict())
    torch.testing.assert_close(compiled(x), model(x))


def test_a_newer_archive_opens_if_torch_can_read_it(good, tmp_path):
    graph(**NEWER)(good, path := tmp_path / "newer.pt2")
    assert "aten.linear" in str(ascir.import_program(path))


@pytest.mark.parametrize("function", [ascir.compile, ascir.import_program, ascir.verify])
@pytest.mark.parametrize(
    ("program", "message"),
    [
        (torch.nn.Linear(2, 2).state_dict(), "got a state_dict"),
        (torch.nn.Linear(2, 2), "got Linear; export the model first"),
        ("a\0b.pt2", "null byte"),
        (Path(__file__).parents[2] / "fixtures/format-1/imported.mlir", "give it to ascir-opt"),
    ],
    ids=["state_dict", "module", "nul", "text"],
)
def test_what_is_no_program(function, program, message):
    with pytest.raises(ascir.AscirError, match=message):
        function(program)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "acsend910b"}, "did you mean 'ascend910b'"),
        ({"target": "Ascend910B4x"}, "did you mean 'ascend910b4'"),
        ({"disable": ["atention"]}, "did you mean 'attention'"),
        ({"disable": 3}, "'disable' takes"),
        ({"rules": None}, "'rules' takes"),
    ],
)
def test_a_mistyped_option(good, options, message):
    with pytest.raises(ascir.AscirError, match=message):
        ascir.compile(good, **options)
