"""`load_checkpoint` and `load_state_dict` take each tensor, or say which one they cannot."""

import json
import subprocess
import sys
from pathlib import Path

import diffusers
import pytest
import safetensors.torch
import torch
import transformers
from harness import assert_close, export
from safetensors.torch import load_file, save_file
from torch import nn
from torchao import quantization

import ascir
from ascir.checkpoints.origin import Origin

X, TOKENS = torch.randn(4, 32), torch.randint(3, 50, (2, 7))
WIDTHS = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def block():
    return nn.Sequential(nn.Linear(32, 32), nn.Tanh())


def llama(**changes):
    settings = {"vocab_size": 50, "num_hidden_layers": 1, "use_cache": False, **WIDTHS, **changes}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**settings)).eval()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state | {"0.weight_scale": torch.ones(1)}, "has no '0.weight_scale'"),
        (lambda state: state | {f"ema.{k}": x + 1 for k, x in state.items()}, "has no 'ema.0"),
        (lambda state: {f"net.{k}": x for k, x in state.items()}, "lacks '0.weight'"),
        (lambda state: state | {"0.weight": state["0.weight"].char()}, "has dtype torch.int8"),
    ],
)
def test_no_tensor_is_dropped_renamed_or_cast_from_integers(tmp_path, change, message):
    compiled = ascir.compile(export(model := block(), X))
    save_file(change(block().state_dict()), tmp_path / "model.safetensors")
    with pytest.raises(ascir.AscirError, match=message):
        compiled.load_checkpoint(tmp_path)
    assert_close(compiled(X), model(X))


def test_of_two_checkpoints_in_a_folder_it_takes_the_one_that_transformers_does(tmp_path):
    compiled, new, old = ascir.compile(export(block(), X)), block(), block().state_dict()
    save_file(old, tmp_path / "shard.safetensors")
    index = {"weight_map": dict.fromkeys(old, "shard.safetensors")}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    save_file(new.state_dict(), tmp_path / "model.safetensors")
    compiled.load_checkpoint(tmp_path)
    assert_close(compiled(X), new(X))


def test_a_weight_in_another_form_is_refused_even_if_not_strict():
    plain, quantised = block(), block()
    quantization.quantize_(quantised, quantization.Int8WeightOnlyConfig())
    for model, other in ((plain, quantised), (quantised, plain)):
        with pytest.raises(ascir.AscirError, match=r"0\.weight.* where the program has"):
            ascir.compile(export(model, X)).load_state_dict(other.state_dict(), strict=False)


def test_so_is_a_weight_of_another_scheme_with_the_same_parts(tmp_path):
    model, other = block(), block()
    quantization.quantize_(model, quantization.Int8WeightOnlyConfig())
    quantization.quantize_(other, quantization.Int8DynamicActivationInt8WeightConfig())
    (compiled := ascir.compile(export(model, X))).save(tmp_path)
    with pytest.raises(ascir.AscirError, match="the program's is a Int8Tensor with"):
        ascir.load(tmp_path).load_state_dict(other.state_dict())
    model.load_state_dict(other.state_dict(), assign=True)
    with pytest.raises(ascir.AscirError, match="and is now"):
        compiled(X)


@pytest.mark.parametrize("strict", [False, True])
def test_a_program_takes_and_gives_its_models_state_dict(strict):
    class Spare(nn.Module):
        def __init__(self):
            super().__init__()
            self.used, self.unused = block(), block()
            self.again = self.used

        def forward(self, x):
            return self.again(x)

    compiled, other = ascir.compile(torch.export.export(Spare(), (X,), strict=strict)), Spare()
    compiled.load_state_dict(other.state_dict())
    assert_close(compiled(X), other(X))
    Spare().load_state_dict(compiled.state_dict())


class Lowest(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("both", torch.ones(64))
        self.register_buffer("half_of_it", self.both[:32])
        self.register_buffer("lowest", torch.full((32,), 1e9), persistent=False)

    def forward(self, x):
        return self.lowest.copy_(torch.minimum(self.lowest, x.abs().amin(0))) + self.both[32:]


def test_no_missing_value_is_taken_for_zeros(tmp_path):
    with torch.device("meta"):
        compiled = ascir.compile(export(Lowest(), X.to("meta")), "cpu")
    model = Lowest()
    save_file({k: x.clone() for k, x in model.state_dict().items()}, tmp_path / "a.safetensors")
    with pytest.raises(ascir.AscirError, match="'lowest' is in no checkpoint"):
        compiled.load_checkpoint(tmp_path)
    with pytest.raises(ascir.AscirError, match="lacks 'both'"):
        compiled.load_state_dict({"half_of_it": model.half_of_it}, strict=False)
    compiled.load_state_dict({"lowest": model.lowest}, strict=False)
    compiled.load_checkpoint(tmp_path)
    assert_close(compiled(X), model(X))


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.inner = model

    def forward(self, tokens):
        return self.inner(tokens).logits


@pytest.fixture(scope="module")
def wrapped(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("wrapped"), Logits(llama())
    program = export(model, TOKENS)
    ascir.compile(program).save(folder / "artifact")
    torch.export.save(program, folder / "model.pt2")
    return folder


def test_a_wrapped_model_takes_a_fine_tune_under_any_file_name(wrapped, tmp_path):
    compiled, tuned = ascir.load(wrapped / "artifact"), llama(attention_dropout=0.1, pad_token_id=2)
    tuned.save_pretrained(tmp_path)
    compiled.load_checkpoint(tmp_path)
    assert_close(compiled(TOKENS), tuned(TOKENS).logits)
    save_file((other := llama()).state_dict(), tmp_path / "other.safetensors")
    compiled.load_checkpoint(tmp_path / "other.safetensors")
    assert_close(compiled(TOKENS), other(TOKENS).logits)


@pytest.mark.parametrize("needs_renaming", [False, True])
def test_the_library_builds_its_model_once(wrapped, tmp_path, monkeypatch, needs_renaming):
    (tuned := llama()).save_pretrained(tmp_path)
    if needs_renaming:
        state = {name.removeprefix("model."): x for name, x in tuned.state_dict().items()}
        save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    built, finish = [], transformers.LlamaForCausalLM.post_init
    monkeypatch.setattr(type(tuned), "post_init", lambda model: built.append(1) or finish(model))
    (compiled := ascir.load(wrapped / "artifact")).load_checkpoint(tmp_path)
    assert len(built) == 1
    assert_close(compiled(TOKENS), tuned(TOKENS).logits)


def test_a_file_without_a_configuration_has_the_names_of_the_state_dict(wrapped, tmp_path):
    compiled, tuned = ascir.load(wrapped / "artifact"), Logits(llama())
    save_file(tuned.inner.state_dict(), file := tmp_path / "model.safetensors")
    with pytest.raises(ascir.AscirError, match=r"lacks 'inner\."):
        compiled.load_checkpoint(file)
    save_file(tuned.state_dict(), file)
    compiled.load_checkpoint(file)
    assert_close(compiled(TOKENS), tuned(TOKENS))


def test_a_swap_of_shared_weights_leaves_a_language_model_its_cache():
    decoder = ascir.load(Path(__file__).parents[2] / "fixtures" / "format-3" / "decoder")
    cache, prompt = decoder._weights.values["keys0"], torch.tensor([[5, 6, 7]])
    expected, shared = decoder.generate(prompt, max_new_tokens=4), decoder.state_dict()
    decoder.load_state_dict({"lm_head.weight": shared["lm_head.weight"]}, strict=False)
    for tensor in shared.values():
        tensor.zero_()
    assert decoder._weights.values["keys0"] is cache
    assert torch.equal(decoder.generate(prompt, max_new_tokens=4), expected)


def test_a_configuration_from_another_release_of_transformers_agrees():
    origin = Origin.of(model := llama())
    older = json.loads(origin.config) | {"transformers_version": "5.0.0"}
    del older["mlp_bias"]
    origin = Origin(origin.kind, "", json.dumps(older))
    origin.check(model, "the folder")
    with pytest.raises(ascir.AscirError, match="mlp_bias is true, and the program's false"):
        origin.check(llama(mlp_bias=True), "the folder")


def test_another_configuration_is_refused(wrapped, tmp_path):
    llama(rms_norm_eps=0.1).save_pretrained(tmp_path)
    with pytest.raises(ascir.AscirError, match=r"rms_norm_eps is 0\.1, and the program's 1e-06"):
        ascir.load(wrapped / "artifact").load_checkpoint(tmp_path)
    llama(rope_parameters={"rope_type": "default", "rope_theta": 2.0}).save_pretrained(tmp_path)
    with pytest.raises(ascir.AscirError, match=r"gives another 'model\.rotary_emb\.inv_freq'"):
        ascir.compile(wrapped / "model.pt2").load_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("name", "dtype", "message"),
    [
        ("model.layers.0.mlp.up_proj.weight", torch.int8, "has dtype torch.int8"),
        ("layers.0.mlp.up_proj.weight", torch.uint8, "integers where the model has floats"),
        ("model.layers.0.mlp.up_proj.weight_scale", torch.float32, "has no place"),
        ("model.layers.1.mlp.up_proj.weight", torch.float32, "has no place"),
    ],
)
def test_what_transformers_would_cast_or_drop_is_refused(wrapped, tmp_path, name, dtype, message):
    llama().save_pretrained(tmp_path)
    state = load_file(file := tmp_path / "model.safetensors")
    state.pop(f"model.{name}", None)
    save_file(state | {name: torch.ones(48, 32, dtype=dtype)}, file, {"format": "pt"})
    with pytest.raises(ascir.AscirError, match=message):
        ascir.load(wrapped / "artifact").load_checkpoint(tmp_path)


def test_keys_are_renamed_and_another_tasks_head_is_left_as_transformers_does(tmp_path):
    config = transformers.ViTConfig(num_hidden_layers=1, image_size=32, **WIDTHS)
    pixels = torch.randn(2, 3, 32, 32)
    tuned = transformers.ViTForImageClassification(config).eval()
    tuned.save_pretrained(tmp_path)
    compiled = ascir.compile(export(transformers.ViTForImageClassification(config).eval(), pixels))
    compiled.load_checkpoint(tmp_path)
    assert_close(compiled(pixels).logits, tuned(pixels).logits)

    tuned = llama()
    tuned.save_pretrained(tmp_path)
    compiled = ascir.compile(export(llama().model, TOKENS))
    compiled.load_checkpoint(tmp_path)
    assert_close(compiled(TOKENS), tuned.model(TOKENS))


def test_a_model_that_was_changed_takes_its_own_folder_unrounded(tmp_path):
    class Headed(transformers.LlamaForCausalLM):
        def __init__(self, config):
            super().__init__(config)
            self.bfloat16().lm_head = nn.Linear(32, 3)

        def forward(self, tokens):
            return self.lm_head(self.model(tokens)[0].float())

    compiled, tuned = ascir.compile(export(Headed(llama().config), TOKENS)), Headed(llama().config)
    tuned.save_pretrained(tmp_path)
    compiled.load_checkpoint(tmp_path)
    assert_close(compiled.state_dict(), dict(tuned.state_dict()), exact=True)
    Headed(llama(hidden_act="relu").config).save_pretrained(tmp_path)
    with pytest.raises(ascir.AscirError, match="hidden_act is"):
        compiled.load_checkpoint(tmp_path)


def test_an_encoder_without_its_pooler_takes_a_folder_of_another_task(tmp_path):
    config = transformers.BertConfig(num_hidden_layers=1, vocab_size=50, **WIDTHS)
    model = transformers.BertModel(config, add_pooling_layer=False).eval()
    compiled, tuned = ascir.compile(export(model, TOKENS)), transformers.BertForMaskedLM(config)
    tuned.eval().save_pretrained(tmp_path)
    compiled.load_checkpoint(tmp_path)
    assert_close(compiled(TOKENS), tuned.bert(TOKENS))


def test_a_folder_of_diffusers(tmp_path):
    def unet(**changes):
        blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
        sizes = {"block_out_channels": [8], "norm_num_groups": 2, "layers_per_block": 1}
        return diffusers.UNet2DModel(8, add_attention=False, **blocks, **sizes, **changes).eval()

    inputs, tuned = (torch.randn(1, 3, 8, 8), torch.ones(1)), unet()
    compiled = ascir.compile(export(model := unet(), *inputs))
    tuned.save_pretrained(tmp_path)
    compiled.load_checkpoint(tmp_path)
    assert_close(compiled(*inputs).sample, tuned(*inputs).sample)
    unet(norm_eps=2 * model.config.norm_eps).save_pretrained(tmp_path)
    with pytest.raises(ascir.AscirError, match="norm_eps is"):
        compiled.load_checkpoint(tmp_path)


def test_a_model_from_meta_runs_from_a_sharded_checkpoint_alone(tmp_path):
    widths = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=50, num_hidden_layers=1, use_cache=False, tie_word_embeddings=True, **widths
    )
    model, tokens = transformers.LlamaForCausalLM(config).eval(), torch.randint(50, (2, 7))
    model.save_pretrained(tmp_path / "model", max_shard_size="10KB")
    with torch.device("meta"):
        hollow = transformers.LlamaForCausalLM(config).eval()
    ascir.compile(export(hollow, tokens.to("meta")), "cpu").save(tmp_path / "artifact")
    program = ascir.load(tmp_path / "artifact")
    program.load_checkpoint(tmp_path / "model")
    assert_close(program(tokens).logits, model(tokens).logits.detach())

    (tmp_path / "model" / "config.json").unlink()
    with pytest.raises(ascir.AscirError, match="inv_freq' is in no checkpoint"):
        ascir.load(tmp_path / "artifact").load_checkpoint(tmp_path / "model")


class Wide(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = torch.nn.ModuleList(torch.nn.Linear(1024, 1024, False) for _ in range(48))

    def forward(self, x):
        for gate, up in zip(self.parts[::2], self.parts[1::2], strict=True):
            x = torch.nn.functional.silu(gate(x)) * up(x)
        return x


PEAK = """
import re, sys, torch, ascir.runtime.entries, ascir.runtime.saving, ascir.runtime.checkpoints
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
ascir.load(sys.argv[1] + "/hollow")
before = peak()
program = ascir.load(sys.argv[1] + "/" + sys.argv[2])
if sys.argv[2] == "hollow":
    program.load_checkpoint(sys.argv[1] + "/model.safetensors")
program(torch.ones(1, 1024))
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.slow
def test_loading_peaks_near_the_size_of_the_checkpoint(tmp_path):
    model, x = Wide(), torch.ones(1, 1024)
    safetensors.torch.save_file(model.state_dict(), file := tmp_path / "model.safetensors")
    ascir.compile(export(model, x)).save(tmp_path / "whole")
    ascir.compile(export(model.to("meta"), x.to("meta")), "cpu").save(tmp_path / "hollow")
    for artifact in ("whole", "hollow"):
        peak = int(subprocess.check_output([sys.executable, "-c", PEAK, tmp_path, artifact]))
        assert 0.9 < peak / file.stat().st_size < 1.2, artifact
