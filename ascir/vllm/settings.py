"""Sets what ascir needs of vLLM's configuration, and finds the modules to compile.

Read against vLLM 0.35.0 and vllm-ascend 0.35.0rc1.
"""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from vllm.compilation.wrapper import TorchCompileWithNoGuardsWrapper
from vllm.config import CompilationMode, CUDAGraphMode
from vllm.distributed import get_pp_group
from vllm.ir import set_default_torch_wrap
from vllm.logger import init_logger
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.platforms import current_platform

from ascir.backend import compiler_with
from ascir.compiler.building import target_of
from ascir.compiler.graph_compiler import GraphCompiler
from ascir.errors import AscirError
from ascir.vllm.decoder import POSITIONS, CompiledDecoder

_log = init_logger("vllm.ascir")


def prepare(config: Any, options: Mapping[str, Any]) -> GraphCompiler:
    """Switch vLLM's own compiler off, before the model is built, and return ours."""
    compilation = config.compilation_config
    if config.lora_config is not None:
        raise AscirError(
            "--load-format ascir does not take --enable-lora; merge the adapter into the model"
        )
    if not current_platform.opaque_attention_op():
        raise AscirError("--load-format ascir needs a platform whose attention is one operator")
    compilation.mode, compilation.ir_enable_torch_wrap = CompilationMode.NONE, False
    set_default_torch_wrap(False)
    # vLLM's compiler makes the pieces that it captures, unless it cuts graphs as they run.
    captured = compilation.cudagraph_mode
    if captured.requires_piecewise_compilation() and not compilation.use_breakable_cudagraph:
        compilation.cudagraph_mode = captured.without_piecewise()
        _log.info(
            "ascir sets cudagraph_mode to %s; VLLM_USE_BREAKABLE_CUDAGRAPH=1 would keep %s",
            compilation.cudagraph_mode,
            captured,
        )
    defaults = {
        "size_hints": config.scheduler_config.max_num_seqs,
        "on_compile": lambda program: _log.debug("ascir compiled a piece\n%s", program.report),
    }
    compiler = compiler_with({**defaults, **options}, _log.warning_once)
    device = torch.empty(0, device=config.device_config.device).device
    target = compiler.target or target_of(device)
    is_captured = compilation.cudagraph_mode != CUDAGraphMode.NONE
    return replace(compiler, target=replace(target, for_capture=is_captured)).for_tensors_on(device)


def compile_decoders(model: torch.nn.Module, config: Any, compiler: GraphCompiler) -> None:
    """Give each decoder a `forward` that compiles in the run with which vLLM warms up."""
    # On a later stage of a pipeline, the outer module hands its input to a layer through a hook.
    decoders = list(_decoders(model)) if get_pp_group().is_first_rank else []
    for decoder in decoders or [model]:
        name = type(decoder).__name__
        decoder.forward = CompiledDecoder(decoder.forward, name, compiler, _log.info)
    if config.device_config.device.type == "cpu":
        # The CPU's worker leaves that run out for a model that it takes to be eager.
        config.compilation_config.mode = CompilationMode.DYNAMO_TRACE_ONCE


def _decoders(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """Yield the outermost modules that vLLM would compile, but not an encoder of images."""
    if isinstance(module, TorchCompileWithNoGuardsWrapper):
        takes = inspect.signature(module.forward).parameters
        attends = any(isinstance(x, AttentionLayerBase) for x in module.modules())
        if attends and any(name in takes for name in POSITIONS):
            yield module
            return
    for child in module.children():
        yield from _decoders(child)
