"""Quantised weights are read once, stored narrow, and held once."""

import copy
import gc
import shutil

import pytest
import torch
from pretrained_models import compiled
from quantized_folders import check_scores, decoder, mixture, scores
from safetensors.torch import load_file, save_file

import ascir
from ascir.checkpoints.quantized import loading
from ascir.pretrained import sketches
from ascir.runtime import formats
from ascir.runtime.simulation import formats as simulated
from benchmarks.workloads import checkpoints as made
from benchmarks.workloads.checkpoints import AWQ, modelslim, with_settings

pytestmark = pytest.mark.slow
ASCEND = ("--target", "ascend910b")
LARGER = {"hidden_size": 256, "intermediate_size": 1024, "moe_intermediate_size": 256}


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("*.safetensors"))


def bytes_in_tensors():
    gc.collect()
    tensors = (x for x in gc.get_objects() if type(x) is torch.Tensor and x.is_cpu)
    return sum({x.untyped_storage()._cdata: x.untyped_storage().nbytes() for x in tensors}.values())


@pytest.fixture
def allows_nz(monkeypatch):
    simulated._register()
    monkeypatch.setattr(formats, "allows_private_formats", lambda device: True)


@pytest.mark.parametrize(
    ("build", "write", "flags"),
    [
        (decoder, modelslim("W8A8"), ASCEND),
        (mixture, modelslim("W8A8_DYNAMIC"), ASCEND),
        (mixture, modelslim("W8A8", "W4A8_DYNAMIC"), ASCEND),
        (decoder, with_settings(made.awq, AWQ | {"group_size": 32}, group=32), ASCEND),
        (decoder, with_settings(made.awq, AWQ), ()),
    ],
)
def test_the_artifact_and_the_loaded_program_stay_narrow(build, write, flags, allows_nz, tmp_path):
    write(tmp_path / "model", build(**LARGER))
    compiled(tmp_path, *flags)
    assert size_of(tmp_path / "artifact") < 1.2 * size_of(tmp_path / "model")
    before = bytes_in_tensors()
    program = ascir.load(tmp_path / "artifact", simulate=bool(flags))
    assert 0.9 < (bytes_in_tensors() - before) / size_of(tmp_path / "model") < 1.2, program


def test_weights_in_nz_come_back_for_whatever_needs_their_elements(allows_nz, tmp_path):
    meant = modelslim("W8A8_DYNAMIC")(tmp_path / "model", mixture(num_hidden_layers=1))
    before = len(formats.simulated)
    program = compiled(tmp_path, *ASCEND)
    assert len(formats.simulated) - before == 4
    check_scores(program, meant)
    text, mask = torch.arange(3, 12)[None], torch.ones(1, 6, dtype=torch.long)
    expected = scores(program, text, mask)
    program.save(tmp_path / "again")
    twin, name = copy.deepcopy(program), "model.layers.0.self_attn.k_proj.levels"
    state = copy.deepcopy(twin.state_dict())
    assert torch.equal(
        state[name],
        load_file(next(tmp_path.glob("model/*.safetensors")))[name.replace("levels", "weight")],
    )
    program.load_state_dict({name: -state[name]}, strict=False)
    assert not torch.equal(scores(program, text, mask)[0], expected[0])
    program.load_state_dict({name: state[name]}, strict=False)
    for each in (program, twin, ascir.load(tmp_path / "again", simulate=True)):
        torch.testing.assert_close(scores(each, text, mask), expected, rtol=0, atol=0)


@pytest.mark.parametrize("head", ["tied", "stored twice", "its own"])
def test_large_floats_are_read_when_they_are_saved(head, monkeypatch, tmp_path):
    for module in (loading, sketches):
        monkeypatch.setattr(module, "LARGE", 97 * 128)
    model = decoder(tie_word_embeddings=True, num_hidden_layers=1)
    meant = modelslim("W8A16")(folder := tmp_path / "model", model)
    if head != "tied":
        weight = meant.lm_head.weight.detach() * (1 if head == "stored twice" else -1)
        meant.lm_head.weight = torch.nn.Parameter(weight)
        save_file(
            load_file(path := next(folder.glob("*.safetensors"))) | {"lm_head.weight": weight}, path
        )
        text = (description := folder / "quant_model_description.json").read_text()
        description.write_text(text.replace("{", '{"lm_head.weight": "FLOAT", '))
    program = compiled(tmp_path, "--dtype", "fp32")
    check_scores(program, meant.float(), slack=1e-4)
    state = program.state_dict()
    ends = {state[f"{x}.weight"].data_ptr() for x in ("lm_head", "model.embed_tokens")}
    assert len(ends) == (2 if head == "its own" else 1)


def test_a_checkpoint_is_swapped_in_only_if_it_has_the_programs_scheme(tmp_path):
    modelslim("W8A8_DYNAMIC")(tmp_path / "model", decoder(num_hidden_layers=1))
    program = compiled(tmp_path, *ASCEND)
    shutil.rmtree(tmp_path / "model")
    for parameter in (tuned := decoder(num_hidden_layers=1)).parameters():
        parameter.data = parameter.data.flip(0)
    modelslim("W8A16")(tmp_path / "other", copy.deepcopy(tuned))
    with pytest.raises(ascir.AscirError, match="it has float, and the program int8 by token"):
        program.load_checkpoint(tmp_path / "other")
    meant = modelslim("W8A8_DYNAMIC")(tmp_path / "tuned", tuned)
    program.load_checkpoint(tmp_path / "tuned")
    check_scores(program, meant)
