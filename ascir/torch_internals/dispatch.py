"""Dispatch modes, autocast, fake tensors and tensor subclasses. Read against torch 2.13."""

import torch
from torch._C import DisableTorchFunction
from torch._C import _are_functorch_transforms_active as are_functorch_transforms_active
from torch._C import _DisableAutocast as DisableAutocast
from torch._C import _DisableTorchDispatch as DisableTorchDispatch
from torch._C import _is_any_autocast_enabled as is_any_autocast_enabled
from torch._C import _is_tracing as is_jit_tracing
from torch._C import _len_torch_dispatch_stack as count_dispatch_modes
from torch._C._functorch import is_functorch_wrapped_tensor
from torch._compile import _disable_dynamo as disable_dynamo
from torch._subclasses.fake_tensor import (
    FakeTensor,
    FakeTensorMode,
    get_plain_tensors,
    unset_fake_temporarily,
)
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass
from torch.utils._python_dispatch import _disable_current_modes as disable_current_modes


def has_fake_or_proxy_mode() -> bool:
    keys = torch._C._TorchDispatchModeKey
    return any(torch._C._get_dispatch_mode(key) for key in (keys.FAKE, keys.PROXY))
