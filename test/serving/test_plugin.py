"""What the loader sets, keeps and refuses."""

import gc
import subprocess
import sys
import weakref
from types import SimpleNamespace
from unittest import mock

import pytest
from engines import ASCEND, engine, error_of, logits_of, nothing_compiles, save_model
from vllm.config import CompilationConfig, CompilationMode, CUDAGraphMode, DeviceConfig

from ascir import AscirError
from ascir.compiler import driver
from ascir.vllm import loader, settings


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("qwen3"), "qwen3", num_hidden_layers=5)


def test_a_user_who_does_not_choose_it_imports_no_compiler():
    code = (
        "import sys, vllm.plugins; vllm.plugins.load_general_plugins();"
        "print(sorted(x for x in sys.modules if x.startswith(('ascir', 'xdsl'))))"
    )
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert shown.stdout.endswith("['ascir', 'ascir.errors', 'ascir.vllm', 'ascir.vllm.loader']\n")


def test_a_layer_compiles_once_and_a_second_start_uses_the_cache(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("ASCIR_CACHE_DIR", str(tmp_path))
    for expected in (6, 0):  # The first, a middle and the last piece, for one token and for many.
        spy = mock.patch.object(driver, "compile_module", wraps=driver.compile_module)
        with spy as compile_module, engine(folder, {}):
            assert compile_module.call_count == expected


def test_reloaded_weights_are_used(folder, tmp_path):
    other = save_model(tmp_path, "qwen3", seed=1, num_hidden_layers=5)
    with engine(other) as llm:
        expected = logits_of(llm)
    with engine(folder, {}) as llm, nothing_compiles():
        assert error_of(logits_of(llm), expected) > 0.1
        llm.collective_rpc("reload_weights", kwargs={"weights_path": str(other)})
        assert error_of(logits_of(llm), expected) < 1e-5


def test_a_deleted_engine_frees_its_weights(folder):
    with engine(folder, {}) as llm:
        (weights,) = llm.apply_model(lambda model: [*map(weakref.ref, model.parameters())])
    del llm
    gc.collect()
    assert all(weight() is None for weight in weights)


def test_dynamos_backend_takes_a_step_of_one_token(folder, monkeypatch):
    monkeypatch.setenv("VLLM_DISABLE_COMPILE_CACHE", "1")
    with engine(folder) as llm:
        expected = logits_of(llm)
    chosen = {"enforce_eager": False, "compilation_config": {"mode": 2, "backend": "ascir"}}
    with engine(folder, **chosen) as llm:
        assert error_of(logits_of(llm), expected) < 1e-5


@pytest.mark.parametrize("options", [{}, ASCEND], ids=["cpu", "ascend"])
def test_two_ranks_match_one(folder, options, capfd):
    with engine(folder) as llm:
        expected = logits_of(llm)
    with engine(folder, options, tensor_parallel_size=2) as llm:
        assert error_of(logits_of(llm), expected) < 1e-5
    said = "".join(capfd.readouterr())
    assert said.count("ascir compiled Qwen3Model") == 2 and "ascir leaves" not in said


@pytest.mark.parametrize("implementation", ["vllm", "transformers"])
def test_two_stages_of_a_pipeline_match_eager(folder, implementation, capfd):
    settings = {"pipeline_parallel_size": 2, "model_impl": implementation}
    with engine(folder, **settings) as llm:
        expected = logits_of(llm)
    with engine(folder, {}, **settings) as llm:
        assert error_of(logits_of(llm), expected) < 1e-5
    said = "".join(capfd.readouterr())
    assert said.count("ascir compiled") == 2 and "ascir leaves" not in said


@pytest.mark.parametrize(
    ("options", "more", "message"),
    [
        ({}, {"enable_lora": True}, "does not take --enable-lora; merge the adapter"),
        ({"capture": True}, {}, "vLLM captures graphs itself"),
        ({"target": "ascend910b"}, {}, "torch_npu"),
        ({"simulat": True}, {}, "did you mean 'simulate'"),
    ],
)
def test_refusals(folder, options, more, message):
    with pytest.raises(AscirError, match=message), engine(folder, options, **more):
        pass


def test_other_options_go_to_the_loader_of_the_weights(folder):
    with pytest.raises(ValueError, match="num_threads must be"), engine(folder, {"num_threads": 0}):
        pass


def test_an_unknown_release_is_refused_only_to_those_who_choose_ascir(folder, monkeypatch):
    monkeypatch.setattr(loader, "vllm_version", "0.350.0")
    loader.register()
    with engine(folder):
        pass
    with (
        pytest.raises(AscirError, match=r"with vLLM 0\.35, and this is 0\.350"),
        engine(folder, {}),
    ):
        pass


@pytest.mark.parametrize(
    ("asked", "is_breakable", "kept"),
    [
        ("FULL_AND_PIECEWISE", False, "FULL_DECODE_ONLY"),
        ("FULL_AND_PIECEWISE", True, "FULL_AND_PIECEWISE"),
        ("PIECEWISE", False, "NONE"),
        ("FULL", False, "FULL"),
    ],
)
def test_capture_stays_where_it_needs_no_compiler_of_vllms(asked, is_breakable, kept):
    compilation = CompilationConfig(mode=3, cudagraph_mode=asked)
    compilation.use_breakable_cudagraph = is_breakable
    config = SimpleNamespace(
        compilation_config=compilation,
        device_config=DeviceConfig("cpu"),
        scheduler_config=SimpleNamespace(max_num_seqs=8),
        lora_config=None,
    )
    compiler = settings.prepare(config, {"target": "ascend910b", "simulate": True})
    assert compilation.mode == CompilationMode.NONE
    assert compilation.cudagraph_mode == CUDAGraphMode[kept]
    assert compiler.target.for_capture == (kept != "NONE")
