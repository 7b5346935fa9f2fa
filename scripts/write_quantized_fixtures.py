"""Write test/fixtures/quantized: tiny checkpoints from each format's own writer.

Beside each folder NAME goes NAME.expected.safetensors, with `tokens` and the fp32 `logits` that
the writer's own quantised modules or dequantising code give for them. msModelSlim rounds a
static layer's scale and bias when it saves them, so folders with such layers also get
`logits_as_saved`, from the same modules with those rounded values.

The writers are not dependencies of ascir, so give them an environment of their own. GPTQModel
asks for a newer torch than it needs here, hence `--no-deps`:

    pip install torch==2.13.0 transformers==5.27.1 torchao==0.18.0 msmodelslim==26.1.0 \\
        datasets device-smi logbar ninja pillow protobuf pypcre threadpoolctl zstandard
    pip install --no-deps autoawq==0.2.9 gptqmodel==7.7.0 defuser==0.0.28 tokenicer==0.0.14
    GPTQMODEL_CPU_WORKERS=2 python scripts/write_quantized_fixtures.py [NAME ...]

GPTQModel leaves a `logs` folder in the working directory.
"""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import defuser
import torch
import transformers
from awq import AutoAWQForCausalLM
from awq.modules.linear import WQLinear_GEMM
from awq.utils.packing_utils import dequantize_gemm
from gptqmodel import BACKEND, GPTQModel, QuantizeConfig
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from msmodelslim import ir
from msmodelslim.core.const import DeviceType
from msmodelslim.core.graph import AdapterConfig, MappingConfig
from msmodelslim.core.quant_service.modelslim_v1.save import AscendV1Config
from msmodelslim.core.runner.layer_wise_runner import LayerWiseRunner
from msmodelslim.ir.api import calculate_qparam, fake_quantize
from msmodelslim.ir.qal import QDType, QScope, QStorage
from msmodelslim.model.interface_hub import IterSmoothInterface
from msmodelslim.model.qwen2.model_adapter import Qwen2ModelAdapter
from msmodelslim.model.qwen3_moe.model_adapter import Qwen3MoeModelAdapter
from msmodelslim.processor import AutoProcessorConfig
from safetensors.torch import load_file, save_file

FIXTURES = Path(__file__).resolve().parent.parent / "test" / "fixtures" / "quantized"
KEPT = ["config.json", "quantize_config.json", "quant_model_description.json", "*.safetensors*"]
SIZES = {
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 128,
}
DENSE = transformers.Qwen2Config(**SIZES)
EXPERTS = transformers.Qwen3MoeConfig(
    **SIZES,
    head_dim=32,
    num_experts=4,
    num_experts_per_tok=2,
    moe_intermediate_size=64,
    norm_topk_prob=True,
)
TOKENS = torch.randint(3, 64, (2, 12), generator=torch.Generator().manual_seed(1))
CALIBRATION = torch.randint(3, 64, (16, 32), generator=torch.Generator().manual_seed(2))


def write_float_model(folder, config, dtype):
    """Save a random model in which every layer, bias and norm weight moves the logits."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.uniform_(0.5, 1.5)
        elif "bias" in name or "embed" in name:
            parameter.normal_(std=0.5)
        else:
            parameter.normal_(std=parameter.shape[-1] ** -0.5)
    model.save_pretrained(folder)
    # The writers load a tokenizer even when they are given token ids.
    transformers.Qwen2Tokenizer().save_pretrained(folder)


class TokenIds:
    def handle_dataset(self, dataset, device):
        return [[row[None]] for row in dataset]


class DenseAdapter(TokenIds, Qwen2ModelAdapter, IterSmoothInterface):
    def get_adapter_config_for_subgraph(self):
        """Add a mapping with no source, whose smoothing stays a multiplication at run time."""
        unfused = MappingConfig(source=None, targets=["model.layers.0.self_attn.o_proj"])
        return [*super().get_adapter_config_for_subgraph(), AdapterConfig("linear-linear", unfused)]


class ExpertsAdapter(TokenIds, Qwen3MoeModelAdapter):
    def init_model(self, device):
        """Give each expert its own linear layers, as transformers 4 did."""
        model = super().init_model(device)
        defuser.convert_model(model)
        return model


def per_token_forward(forward, x):
    """Run a dynamic layer with one scale for each token, as it is deployed.

    msModelSlim's module takes its range over the tokens instead, one scale for each column. So
    quantise the rows first and pass them singly, which makes the module's own rounding exact.
    """
    rows = x.reshape(-1, x.shape[-1])
    scales = calculate_qparam(
        *rows.aminmax(dim=1, keepdim=True), QDType.INT8, QScope.PER_TOKEN, True
    )
    rows = fake_quantize(QStorage(QDType.FLOAT, rows), scales).value
    return torch.stack([forward(row) for row in rows]).reshape(*x.shape[:-1], -1)


def static_layers(model):
    """Yield msModelSlim's static layers under their saved names."""
    for name, module in model.named_modules():
        if isinstance(module, ir.NonFusionSmoothQuantWrapper):
            name, module = f"{name}.linear", module.wrapped_module
        if isinstance(module, ir.W8A8StaticFakeQuantLinear):
            yield name, module


def use_saved_rounding(layers, folder):
    """Give static layers the scale and bias that `deq_scale` and `quant_bias` stand for."""
    saved = load_file(folder / "quant_model_weights-00001-of-00001.safetensors")
    for prefix, layer in layers.items():
        scale = saved[f"{prefix}.deq_scale"]
        if scale.dtype == torch.int64:
            scale = scale.int().view(torch.float32)
        bias = saved[f"{prefix}.quant_bias"] + layer.input_offset * layer.weight.sum(1)
        layer.weight_scale.copy_(scale / layer.input_scale)
        layer.bias = torch.nn.Parameter(bias * scale)


def modelslim(*steps, adapter=DenseAdapter):
    def write(source, output):
        loader = adapter("Qwen", source)
        model = loader.init_model(DeviceType.CPU)
        runner = LayerWiseRunner(loader, offload_device="cpu")
        for step in steps:
            runner.add_processor(AutoProcessorConfig.model_validate(step))
        runner.add_processor(AscendV1Config(save_directory=str(output)))
        # Smoothing and GPTQ multiply fp32 by 16-bit matrices, which the CPU otherwise refuses.
        with torch.autocast("cpu", model.dtype):
            runner.run(model, list(CALIBRATION), DeviceType.CPU)
        dynamic = (ir.W8A8DynamicPerChannelFakeQuantLinear, ir.W4A8DynamicFakeQuantLinear)
        for module in model.modules():
            if isinstance(module, dynamic):
                module.forward = partial(per_token_forward, module.forward)
        return model.float()

    return write


def scheme(dtype, scope, symmetric=True, method="minmax"):
    return {"dtype": dtype, "scope": scope, "symmetric": symmetric, "method": method}


def linears(act, weight, **patterns):
    return {"type": "linear_quant", "qconfig": {"act": act, "weight": weight}, **patterns}


def dequantized_forward(weight, bias, x):
    return torch.nn.functional.linear(x, weight.T, bias)


def awq(source, output):
    writer = AutoAWQForCausalLM.from_pretrained(str(source), device_map="cpu")
    writer.quantize(
        quant_config={"w_bit": 4, "q_group_size": 32, "zero_point": True, "version": "GEMM"},
        calib_data=CALIBRATION.tolist(),
        max_calib_seq_len=CALIBRATION.shape[1],
        apply_clip=False,  # It needs every layer's outputs to be a multiple of 64.
    )
    writer.save_quantized(str(output))
    model = writer.model.float()
    for module in model.modules():
        if isinstance(module, WQLinear_GEMM):
            weight = dequantize_gemm(module.qweight, module.qzeros, module.scales, 4, 32)
            module.forward = partial(dequantized_forward, weight, module.bias)
    return model


def gptq(**options):
    def write(source, output):
        config = QuantizeConfig(group_size=32, offload_to_disk=False, **options)
        writer = GPTQModel.load(str(source), config, dtype=torch.float16)
        writer.quantize([{"input_ids": row} for row in CALIBRATION.tolist()], backend=BACKEND.TORCH)
        writer.save(str(output))
        loaded = GPTQModel.load(str(output), backend=BACKEND.TORCH, dtype=torch.float16)
        model = loaded.model.float()
        for module in model.modules():
            if isinstance(module, TorchLinear):
                weight = module.dequantize_weight()
                module.forward = partial(dequantized_forward, weight, module.bias)
        return model

    return write


FLOAT = scheme("float", "per_tensor", method="none")
DYNAMIC = scheme("int8", "per_token")
STATIC = scheme("int8", "per_tensor", symmetric=False)
INT8 = scheme("int8", "per_channel")
# msModelSlim's only method that gives int8 weights an offset.
INT8_WITH_OFFSET = scheme("int8", "per_channel", symmetric=False, method="gptq")
INT4 = scheme("int4", "per_channel")
MXFP8 = scheme("mxfp8", "per_block")
MXFP4 = scheme("mxfp4", "per_block")
SMOOTH = {"type": "iter_smooth", "symmetric": False}

RECIPES = {
    "modelslim_w8a8_dynamic": (DENSE, torch.bfloat16, modelslim(linears(DYNAMIC, INT8))),
    "modelslim_w8a8": (DENSE, torch.bfloat16, modelslim(linears(STATIC, INT8))),
    "modelslim_w8a8_fp16": (DENSE, torch.float16, modelslim(linears(STATIC, INT8))),
    "modelslim_w8a16": (DENSE, torch.bfloat16, modelslim(linears(FLOAT, INT8_WITH_OFFSET))),
    "modelslim_smoothed": (
        DENSE,
        torch.bfloat16,
        modelslim(SMOOTH, linears(STATIC, INT8, exclude=["*down_proj"])),
    ),
    "modelslim_experts_w8a8": (
        EXPERTS,
        torch.bfloat16,
        modelslim(linears(DYNAMIC, INT8), adapter=ExpertsAdapter),
    ),
    "modelslim_experts_w4a8": (
        EXPERTS,
        torch.bfloat16,
        modelslim(
            linears(STATIC, INT8, include=["*self_attn*"]),
            linears(DYNAMIC, INT4, include=["*experts*"]),
            adapter=ExpertsAdapter,
        ),
    ),
    "modelslim_mxfp8": (DENSE, torch.bfloat16, modelslim(linears(MXFP8, MXFP8))),
    "modelslim_mxfp4": (DENSE, torch.bfloat16, modelslim(linears(MXFP4, MXFP4))),
    "awq": (DENSE, torch.float16, awq),
    "gptq": (DENSE, torch.float16, gptq(bits=4, sym=False, desc_act=True)),
    "gptq_int8": (DENSE, torch.float16, gptq(bits=8, sym=True)),
}


@torch.no_grad()
def write_fixture(name):
    config, dtype, write = RECIPES[name]
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as output:
        write_float_model(source, config, dtype)
        model = write(Path(source), Path(output))
        (FIXTURES / name).mkdir(parents=True, exist_ok=True)
        for pattern in KEPT:
            for file in Path(output).glob(pattern):
                shutil.copyfile(file, FIXTURES / name / file.name)
        expected = {"tokens": TOKENS, "logits": model.eval()(TOKENS).logits}
        static = dict(static_layers(model))
        if static:
            use_saved_rounding(static, FIXTURES / name)
            expected["logits_as_saved"] = model(TOKENS).logits
        save_file(expected, FIXTURES / f"{name}.expected.safetensors")


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or RECIPES:
        write_fixture(name)
