import json
import sys

import pytest

from ascir.hosts import SOFTWARE_SETS
from ascir.tools.cli import main

TORCH = """
from types import SimpleNamespace
__version__ = "2.13.0"
cuda = SimpleNamespace(is_available=lambda: {gpu!r}, get_device_name=lambda: {gpu!r})
npu = SimpleNamespace(is_available=lambda: {soc!r}, get_device_name=lambda: {soc!r})
"""
NO_CANN = "raise ImportError('libhccl.so: cannot open shared object file')"
CORE = {"torch": "2.13.0+cpu", "xdsl": "0.75.0", "numpy": "2.3.5"}
VENDOR = {"torch_npu": "2.13.0.post1", "triton_ascend": "3.2.0", "pybind11": "3.1.0"}


@pytest.fixture
def examine(tmp_path, monkeypatch, capsys):
    """Runs the doctor where only the given packages exist. Gives its status and its words."""

    def run(
        packages,
        *flags,
        torch=TORCH,
        torch_npu="",
        soc="",
        gpu="",
        cann=None,
        backend=None,
        **variables,
    ):
        for name, version in (CORE | packages).items():
            (folder := tmp_path / f"{name}-{version}.dist-info").mkdir()
            (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (tmp_path / "torch.py").write_text(torch.format(soc=soc, gpu=gpu))
        if "torch_npu" in packages:
            (tmp_path / "torch_npu.py").write_text(torch_npu)
        if backend is not None:
            (tmp_path / "triton" / "backends" / backend).mkdir(parents=True)
        if cann:
            (folder := tmp_path / "cann" / "x86_64-linux").mkdir(parents=True)
            (folder / "ascend_toolkit_install.info").write_text(f"arch=x86\nversion={cann}\n")
            variables["ASCEND_HOME_PATH"] = str(folder.parent)
        with monkeypatch.context() as patch:
            for name in ("ASCEND_HOME_PATH", "TORCH_DEVICE_BACKEND_AUTOLOAD"):
                patch.delenv(name, raising=False)
            for name, value in variables.items():
                patch.setenv(name, value)
            standard = [path for path in sys.path if "-packages" not in path]
            patch.setattr(sys, "path", [str(tmp_path), *standard])
            status = main(["doctor", *flags])
        return status, " ".join(capsys.readouterr().out.split())

    return run


def test_what_is_only_missing_is_no_failure(examine):
    status, report = examine({}, CC="no-such-compiler")
    assert status == 0 and "No known clashes" in report
    assert "torch 2.13.0+cpu xdsl 0.75.0 torch_npu not installed" in report
    assert "cpu needs a C compiler" in report
    assert "simulation needs triton (pip install 'ascir[simulate]')" in report
    assert "ascir check needs triton-ascend, pybind11" in report
    assert "a real NPU needs torch_npu; CANN" in report
    assert "NPU kernels needs triton-ascend, pybind11; without, it runs slower" in report


def test_a_machine_with_an_npu(examine):
    status, report = examine(
        VENDOR | {"ascendnpu_ir": "1.2.0"}, soc="Ascend910B3", cann="8.5.0", backend="ascend"
    )
    assert status == 0 and report.count("has all it needs") == 5
    assert "none of those that Huawei pairs" in report
    assert "CANN 8.5.0" in report and "Ascend910B3 (target ascend910b3)" in report


@pytest.mark.parametrize("paired", SOFTWARE_SETS, ids=str)
def test_the_sets_that_people_run(examine, paired):
    packages = VENDOR | {"torch": paired.torch_npu.removesuffix(".post4"), "numpy": "2.4.6"}
    packages |= {"torch_npu": paired.torch_npu, "triton_ascend": paired.triton_ascend}
    packages |= {"triton": "3.5.0"} if paired.triton_ascend != "3.2.0" else {}
    status, report = examine(packages, soc="Ascend910B3", cann=f"{paired.cann}.0", backend="ascend")
    assert status == 0 and f"one that Huawei pairs: {paired}" in report
    assert "a real NPU has all it needs NPU kernels has all it needs" in report


def test_a_setting_that_breaks_capture(examine):
    status, report = examine(VENDOR, soc="Ascend910B3", TASK_QUEUE_ENABLE="2")
    assert status == 0 and "NPU graph capture needs TASK_QUEUE_ENABLE set to 0 or 1" in report


def test_a_first_generation_910_has_no_target(examine):
    assert "Ascend910B (ascir has no target for it)" in examine(VENDOR, soc="Ascend910B")[1]


def test_a_malformed_cc_is_no_compiler(examine):
    assert "cpu needs a C compiler" in examine({}, CC='gcc "')[1]


def test_other_devices(examine):
    _, report = examine(VENDOR, soc="Ascend123", gpu="NVIDIA H100", cann="8.5.0")
    assert "Ascend123 (ascir has no target for it); NVIDIA H100 (target cuda)" in report


CLASHES = {
    "no CANN": (VENDOR, {"torch_npu": NO_CANN}, "without CANN", "libhccl.so", "AUTOLOAD=0"),
    "wrong CANN": (VENDOR, {"torch_npu": NO_CANN, "cann": "7.0"}, "does not load", "set_env.sh"),
    "crash": (VENDOR, {"torch_npu": "import os; os._exit(1)", "cann": "7.0"}, "it crashes"),
    "mismatch": ({"torch_npu": "2.9.0"}, {}, "2.9.0 does not go with torch 2.13", "torch==2.9.*"),
    "two Tritons": (VENDOR | {"triton": "3.9.0"}, {}, "pip uninstall triton triton-ascend"),
    "layered in the wrong order": (
        VENDOR | {"triton_ascend": "3.2.2", "triton": "3.5.0"},
        {"backend": "nvidia"},
        "triton-ascend again, last",
    ),
    "C++20": (VENDOR | {"torch": "2.14.1", "torch_npu": "2.14.0"}, {}, "C++20", "CANN 8.5"),
    "CANN 9": (VENDOR, {"cann": "9.0.0"}, "against CANN 9", "triton-ascend 3.2.1"),
    "old": ({"torch": "2.7.1", "torch_npu": "2.7.1"}, {}, "older than 2.9.0"),
}


@pytest.mark.parametrize("clash", CLASHES)
def test_a_clash_is_named_with_its_cure(examine, clash):
    packages, options, *phrases = CLASHES[clash]
    status, report = examine(packages, **options)
    clashes = report.partition("Clashes")[2]
    assert status == 1 and clashes.count("problem") == clashes.count("cure") == 1
    assert all(phrase in clashes for phrase in phrases), clashes


def test_simulation_takes_any_numpy(examine):
    status, report = examine(VENDOR | {"numpy": "2.4.6"})
    assert status == 0 and "simulation has all it needs" in report


def test_torch_npu_that_is_not_loaded_is_no_clash(examine):
    status, report = examine(VENDOR, torch_npu=NO_CANN, TORCH_DEVICE_BACKEND_AUTOLOAD="0")
    assert status == 0 and "a real NPU needs CANN" in report


def test_a_broken_torch(examine):
    _, report = examine({}, torch="print('noise', end=''); raise OSError('no libtorch')")
    assert "cpu needs a torch that loads (no libtorch)" in report


def test_the_cache_is_tried_and_not_created(examine, tmp_path):
    folder = tmp_path / "new" / "cache"
    _, report = examine({}, ASCIR_CACHE_DIR=str(folder))
    assert f"cache {folder}, writable" in report and not folder.parent.exists()


def test_a_cache_that_cannot_be_written_is_no_clash(examine, tmp_path):
    (tmp_path / "file").touch()
    status, report = examine({}, ASCIR_CACHE_DIR=str(tmp_path / "file" / "cache"))
    assert status == 0 and "not writable (Not a directory); set ASCIR_CACHE_DIR" in report


@pytest.mark.parametrize("registered", [False, True])
def test_the_backend_is_found_by_its_entry_point(examine, monkeypatch, tmp_path, registered):
    monkeypatch.setattr(
        sys, "path", [path for path in sys.path if path.startswith(sys.base_prefix)]
    )
    (folder := tmp_path / "ascir-0.1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: ascir\nVersion: 0.1\n")
    if registered:
        (folder / "entry_points.txt").write_text("[torch_dynamo_backends]\nascir = a:b\n")
    _, report = examine({})
    assert f'backend="ascir" is {"registered" if registered else "not registered"}' in report


def test_json(examine):
    status, report = examine(VENDOR | {"numpy": "2.4.6"}, "--json", soc="Ascend910B3", cann="9.0")
    found = json.loads(report)
    assert status == 1 and not found["ok"] and found["error"] is None
    assert found["packages"]["numpy"] == "2.4.6" and found["packages"]["triton"] is None
    assert found["devices"] == [{"name": "Ascend910B3", "target": "ascend910b3"}]
    assert found["needs"]["a real NPU"] == [] and found["cache"]["writable"]
    assert ["CANN 9" in clash["problem"] for clash in found["clashes"]] == [True]
    assert found["ascend_set"] is None
