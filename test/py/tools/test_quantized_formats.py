"""Each format of quantised checkpoint gives the scores that it means."""

import copy
import functools
import re
from pathlib import Path

import pytest
import torch
import transformers
from pretrained_models import compiled, error_of
from quantized_folders import (
    check_scores,
    decoder,
    loaded_by_transformers,
    mixture,
)
from safetensors.torch import load_file, save_file

from ascir.checkpoints.deferred import fill
from ascir.checkpoints.pretrained import Pretrained
from ascir.checkpoints.sources import Source
from ascir.tools.cli import main
from benchmarks.workloads import checkpoints as made
from benchmarks.workloads.checkpoints import AWQ, BLOCK_FP8, GPTQ, modelslim, with_settings
from benchmarks.workloads.compressed import INT4, INT8, TOKENS, write_with_compressed_tensors

pytestmark = pytest.mark.slow
WRITTEN = Path(__file__).parents[2] / "fixtures" / "quantized"
ASCEND = ("--target", "ascend910b")
W8A8, WEIGHT_ONLY = "npu_quant_matmul", "npu_weight_quant_batchmatmul"


def loaded(folder, **options):
    model, deferred = Pretrained(Source(str(folder), dtype=torch.float32, **options)).load()
    fill(model, deferred)
    return model


def calls(program, name):
    return len(re.findall(rf"torch_npu\.{name}\(", program.source))


# For MXFP4 the writer picks a row's exponent otherwise than the operator that serves it.
@pytest.mark.parametrize(
    "name", sorted(x.name for x in WRITTEN.iterdir() if x.is_dir() and "mxfp4" not in x.name)
)
def test_a_writers_own_folder_means_what_the_writer_computes(name):
    expected = load_file(WRITTEN / f"{name}.expected.safetensors")
    logits = loaded(WRITTEN / name, takes_fp8=True)(expected["tokens"]).logits
    # msModelSlim rounds a static layer's scale and bias as it saves them.
    wanted = expected.get("logits_as_saved", expected["logits"])
    torch.testing.assert_close(logits, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("modelslim_smoothed", "ascend910b"),
        ("modelslim_experts_w4a8", "ascend910b"),
        ("modelslim_experts_w8a8", "cpu"),
        ("modelslim_mxfp8", "ascend950"),
        ("modelslim_mxfp4", "ascend950"),
        ("modelslim_w8a16", "ascend310p"),
        ("awq", "cpu"),
        ("gptq", "ascend910b"),
    ],
)
def test_a_writers_own_folder_passes_verify(name, target):
    flags = ("--target", target, *(["--simulate"] if target != "cpu" else []))
    assert main(["verify", "--from-pretrained", str(WRITTEN / name), *flags]) == 0


def mixed(name):
    kinds = {"q_proj": "W8A8", "k_proj": "W8A8", "v_proj": "W8A8", "o_proj": "W8A16"}
    return None if "down_proj" in name else kinds.get(name.rpartition(".")[2], "W8A8_DYNAMIC")


def gptq(settings=(), **options):
    stated = {"bits": options.get("bits", 4), "group_size": options.get("group", 128)}
    return with_settings(made.gptq, GPTQ | stated | dict(settings), **options)


DENSE = {  # The writer, and the number of calls of one operator in a step of two layers.
    "dynamic": (modelslim("W8A8_DYNAMIC"), W8A8, 8),
    "mixed": (functools.partial(made.write, choose=mixed), W8A8, 4),
    "W4A8": (modelslim("W4A8_DYNAMIC"), WEIGHT_ONLY, 8),
    "AWQ": (with_settings(made.awq, AWQ | {"group_size": 64}, group=64), WEIGHT_ONLY, 10),
    "GPTQ, shuffled, with a short group": (
        gptq({"checkpoint_format": "gptq_v2"}, group=96, zeros=(-8, 3), shuffles=True, less=0),
        WEIGHT_ONLY,
        8,
    ),
}


@pytest.mark.parametrize("name", DENSE)
def test_dense_layers(name, tmp_path):
    write, operator, count = DENSE[name]
    meant = write(tmp_path / "model", decoder())
    program = compiled(tmp_path, *ASCEND)
    # The output projection of a step also runs once at load, on zeros, where it takes floats.
    assert calls(program, operator) == count and "int4pack" not in program.source
    check_scores(program, meant)
    program = compiled(tmp_path, "--dtype", "fp32")
    assert "few_rows_linear" in program.source
    check_scores(program, meant.float(), slack=1e-4)


def floats_below(name):
    return None if "down_proj" in name else "W8A8_DYNAMIC"


EXPERTS = {
    "W8A8": modelslim("W8A8_DYNAMIC"),
    "static W8A8": modelslim("W8A8"),
    "W4A8": modelslim("W8A8", "W4A8_DYNAMIC"),
    "half in floats": functools.partial(made.write, choose=floats_below),
    "GPTQ, shuffled": gptq(group=64, zeros=(-2, 3), shuffles=True),
}


@pytest.mark.parametrize("name", EXPERTS)
def test_experts(name, tmp_path):
    meant = EXPERTS[name](tmp_path / "model", mixture(num_hidden_layers=1))
    program = compiled(tmp_path, *ASCEND)
    assert calls(program, "npu_grouped_matmul") == 2 and "bmm" not in program.source
    check_scores(program, meant)
    program = compiled(tmp_path, "--dtype", "fp32")
    assert program.report.applied["experts"] == 1
    check_scores(program, meant.float(), slack=1e-4)


def test_experts_under_the_names_that_mixtral_gives_them(tmp_path):
    model = decoder("Mixtral", num_hidden_layers=1, num_local_experts=4)
    meant = with_settings(made.awq, AWQ)(tmp_path, model, experts=("w1", "w3", "w2"))
    state = load_file(path := tmp_path / "model.safetensors")
    save_file({k.replace(".mlp.", ".block_sparse_moe."): x for k, x in state.items()}, path)
    tokens = torch.arange(3, 20)[None]
    torch.testing.assert_close(loaded(tmp_path)(tokens).logits, meant.float()(tokens).logits)


def test_gptq_with_other_bits_and_groups_for_some_layers(tmp_path):
    def choose(name):
        return functools.partial(made.gptq, bits=8, group=32) if "mlp" in name else made.gptq

    settings = GPTQ | {"dynamic": {"+:.*mlp.*": {"bits": 8, "group_size": 32}}}
    meant, tokens = made.write(tmp_path, decoder(), choose, settings), torch.arange(3, 20)[None]
    torch.testing.assert_close(loaded(tmp_path)(tokens).logits, meant.float()(tokens).logits)


def test_gptqmodel_borrows_from_a_neighbour_for_a_zero_point_of_0(tmp_path):
    def borrowing(weight, bias):
        tensors, meant = made.gptq(weight, bias, zeros=(-8, -6), less=0)
        return tensors | {"qzeros": tensors["qzeros"] - 0x11111111}, meant

    write = with_settings(borrowing, GPTQ | {"meta": {"quantizer": ["gptqmodel:7.7.0"]}})
    meant, tokens = write(tmp_path, decoder()), torch.arange(3, 20)[None]
    torch.testing.assert_close(loaded(tmp_path)(tokens).logits, meant.float()(tokens).logits)


FP8 = {"num_bits": 8, "type": "float"}
COMPRESSED = {
    "dynamic": (INT8, TOKENS),
    "dynamic, asymmetric": (INT8, TOKENS | {"symmetric": False}),
    "static, by tensor": ({"num_bits": 8, "strategy": "tensor"}, {"strategy": "tensor"}),
    "static, asymmetric": (INT8, {"strategy": "tensor", "symmetric": False}),
    "W8A16, asymmetric": (INT8 | {"symmetric": False}, None),
    "W4A16": (INT4, None),
    "W4A16, asymmetric": (INT4 | {"symmetric": False}, None),
    "W4A8": (INT4, TOKENS),
    "FP8": (FP8 | INT8, FP8 | TOKENS),
    "FP8 blocks": (
        FP8 | {"strategy": "block", "block_structure": [128, 128]},
        FP8 | {"strategy": "group", "group_size": 128, "dynamic": True},
    ),
}


@pytest.mark.parametrize("name", COMPRESSED)
def test_compressed_tensors_means_what_transformers_loads(name, tmp_path):
    model = decoder(dtype=torch.float32, num_key_value_heads=4)
    write_with_compressed_tensors(tmp_path, model, *COMPRESSED[name])
    tokens = torch.randint(3, 97, (2, 12))
    ours = loaded(tmp_path, takes_fp8=True)(tokens).logits
    theirs = loaded_by_transformers(tmp_path, torch.float32)(tokens).logits
    # An input near a tie may round the other way, which changes that token and those after it.
    assert ((ours - theirs).norm(dim=-1) / theirs.norm(dim=-1)).quantile(0.25) < 1e-5


@pytest.mark.parametrize("bits", [8, 4])
def test_compressed_tensors_mx_weights_are_what_transformers_dequantises(bits, tmp_path):
    mx = {"num_bits": bits, "type": "float", "strategy": "group", "group_size": 32}
    weights, inputs = mx | {"scale_dtype": "torch.uint8"}, mx | {"dynamic": True}
    write_with_compressed_tensors(tmp_path, decoder(dtype=torch.float32), weights, inputs)
    dequantized = transformers.CompressedTensorsConfig(run_compressed=False)
    load, tokens = transformers.AutoModelForCausalLM.from_pretrained, torch.arange(3, 20)[None]
    theirs = load(tmp_path, quantization_config=dequantized).float()
    with pytest.warns(match="FP8 and MX weights are stored in float32"):
        ours = loaded(tmp_path, widens=True)
    torch.testing.assert_close(ours(tokens).logits, theirs(tokens).logits)


@pytest.mark.parametrize("name", ["static, asymmetric", "dynamic, asymmetric", "W4A16, asymmetric"])
def test_compressed_tensors_on_ascend(name, tmp_path):
    write_with_compressed_tensors(folder := tmp_path / "model", decoder(), *COMPRESSED[name])
    program = compiled(tmp_path, *ASCEND)
    assert program.report.applied["merge_projections"] == 4
    check_scores(
        program, *(loaded_by_transformers(folder, x) for x in (torch.bfloat16, torch.float32))
    )


SMALL_FLOATS = {
    "npu_dynamic_block_quant": with_settings(made.fp8, BLOCK_FP8),
    "npu_dynamic_quant": modelslim("WFP8AFP8_DYNAMIC"),
}


@pytest.mark.parametrize("operator", SMALL_FLOATS)
def test_fp8_is_native_on_the_950(operator, tmp_path):
    meant = SMALL_FLOATS[operator](tmp_path / "model", decoder(num_key_value_heads=4))
    program = compiled(tmp_path, "--target", "ascend950")
    assert calls(program, operator) == calls(program, W8A8) == 8
    check_scores(program, meant)


@pytest.mark.parametrize("build", [decoder, mixture])
def test_fp8_is_widened_only_when_asked(build, tmp_path, capsys):
    meant = with_settings(made.fp8, BLOCK_FP8)(tmp_path / "model", build(num_hidden_layers=1))
    cost = r"bfloat16, so the weights take \d+ kB in place of \d+ kB"
    assert re.search(
        f"--widen stores them in {cost}", error_of(capsys, tmp_path / "model", *ASCEND)
    )
    with pytest.warns(UserWarning, match=cost):
        program = compiled(tmp_path, *ASCEND, "--widen")
    for layer in (x for x in meant.modules() if isinstance(x, made.Meant)):
        layer.activations = copy.copy
    check_scores(program, meant)


def test_the_mxfp4_of_gpt_oss_is_what_transformers_widens(tmp_path):
    model = decoder("GptOss", num_local_experts=4, num_experts_per_tok=2)
    model.config.quantization_config = {"quant_method": "mxfp4"}
    model.save_pretrained(tmp_path)
    state = load_file(path := tmp_path / "model.safetensors")
    for name in [x for x in state if x.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = state.pop(name).shape
        blocks = experts, outputs, inputs // 32
        state[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
        state[f"{name}_scales"] = torch.randint(118, 123, blocks, dtype=torch.uint8)
    save_file(state, path, {"format": "pt"})
    with pytest.warns(UserWarning, match="stored in float32"):
        ours = loaded(tmp_path, widens=True).state_dict()
    widening = transformers.Mxfp4Config(dequantize=True)
    theirs = type(model).from_pretrained(tmp_path, quantization_config=widening).state_dict()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_dtype=False)
