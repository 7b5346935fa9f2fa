import torch
from vllm.platforms.interface import Platform, PlatformEnum


class CpuPlatform(Platform):
    """It is out of tree, and hides attention and collectives in operators, as vllm-ascend does."""

    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dispatch_key, dist_backend, simple_compile_backend = "CPU", "gloo", "eager"

    get_device_name = classmethod(lambda cls, device_id=0: "cpu")
    get_attn_backend_cls = classmethod(lambda cls, *a, **k: "cpu_platform.attention.Backend")
    get_current_memory_usage = classmethod(lambda cls, device=None: 0)
    inference_mode = classmethod(lambda cls: torch.inference_mode())
    opaque_attention_op = use_custom_op_collectives = classmethod(lambda cls: True)
    uses_standalone_cpu_model_runner = classmethod(lambda cls: True)
    is_pin_memory_available = classmethod(lambda cls: False)
    import_kernels = set_device = manual_seed_all = classmethod(lambda cls, *a: None)

    @classmethod
    def check_and_update_config(cls, config):
        config.parallel_config.worker_cls = "cpu_platform.worker.CpuWorker"
        config.parallel_config.disable_custom_all_reduce = True
        config.scheduler_config.async_scheduling = False
        config.kernel_config.enable_jit_warmup = False
        config.compilation_config.cudagraph_capture_sizes = []
        config.compilation_config.post_init_cudagraph_sizes()
