"""The other ways to run a model fast on a CPU."""

import contextlib
import copy
import io
from collections.abc import Callable

import torch
from torch._inductor import config
from torch.utils._pytree import tree_leaves


def frozen_inductor(model, args: tuple, kwargs: dict) -> Callable[[], object]:
    """With its weights as constants, which it may fold and pack."""
    compiled = torch.compile(lambda *args, **kwargs: model(*args, **kwargs))
    with config.patch(freezing=True):
        compiled(*args, **kwargs)
    return lambda: compiled(*args, **kwargs)


def onnx_runtime(model, args: tuple, kwargs: dict) -> Callable[[], object]:
    """With all its graph optimisations, torch's number of threads, and NumPy arrays at hand."""
    import onnxruntime

    with contextlib.redirect_stdout(io.StringIO()):
        # It hands weights to NumPy, after which a program that shares them must watch them closely.
        own = copy.deepcopy(model)
        exported = torch.onnx.export(own, args, kwargs=kwargs, dynamo=True, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads spin within a call, as by default, but not on into the next contestant's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(exported.model_proto.SerializeToString(), options)
    tensors = (x.numpy() for x in tree_leaves((args, kwargs)) if torch.is_tensor(x))
    feed = dict(zip((given.name for given in session.get_inputs()), tensors, strict=True))
    return lambda: list(map(torch.from_numpy, session.run(None, feed)))
