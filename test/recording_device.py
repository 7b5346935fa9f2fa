"""A stand-in for `torch.npu`'s graphs, over CPU tensors.

As on a device, a capture executes nothing: it notes each operator with its tensors and scalars, and
fills new results with rubbish. A replay runs those operators again on the same memory.
"""

import contextlib
import threading

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class _Recorder(TorchDispatchMode):
    def __init__(self, graph):
        super().__init__()
        self.graph = graph

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator is torch.ops.aten.lift_fresh.default and args[0].dim():
            raise RuntimeError("a copy from the host waits for the stream, which is capturing")
        if operator.is_view or torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        if torch.Tag.data_dependent_output in operator.tags:
            if args[0].dtype is not torch.float64:  # Which stands for a tensor on the host.
                raise RuntimeError("operation not permitted when stream is capturing")
            return operator(*args, **kwargs)
        held = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
        if operator._schema.is_mutable:
            self.graph.work.append((operator, *held, []))
            return args[0]
        with torch.random.fork_rng():
            blank_args, blank_kwargs = tree_map_only(torch.Tensor, torch.zeros_like, (args, kwargs))
            results = operator(*blank_args, **blank_kwargs)
        tensors = [x.fill_(77).detach() for x in tree_leaves(results) if torch.is_tensor(x)]
        self.graph.work.append((operator, *held, tensors))
        return results


class RecordingDevice:
    def __init__(self):
        self.graphs = []
        self.replays = 0
        self.waits = []
        self._local = threading.local()
        self._capturing = threading.Lock()
        device = self

        class NPUGraph:
            def __init__(self):
                self.work = []

            def replay(self):
                device.replays += 1
                with torch.inference_mode():
                    for operator, args, kwargs, results in self.work:
                        fresh = tree_leaves(operator(*args, **kwargs))
                        for result, value in zip(results, fresh, strict=False):
                            result.copy_(value)

        class Stream:
            def __init__(self, place=None):
                pass

            def wait_stream(self, other):
                device.waits.append((self, other))

        self.NPUGraph, self.Stream, self._default_stream = NPUGraph, Stream, Stream()

    def graph_pool_handle(self):
        return object()

    def is_current_stream_capturing(self):
        return getattr(self._local, "is_capturing", False)

    def current_stream(self):
        return getattr(self._local, "stream", self._default_stream)

    @contextlib.contextmanager
    def stream(self, stream):
        previous, self._local.stream = self.current_stream(), stream
        try:
            yield
        finally:
            self._local.stream = previous

    @contextlib.contextmanager
    def graph(self, graph, pool=None, stream=None, *, capture_error_mode="global"):
        assert self._capturing.acquire(blocking=False), "two captures at once"
        self._local.is_capturing = True
        try:
            with self.stream(stream), _Recorder(graph):
                yield
            self.graphs.append(graph)
        finally:
            self._local.is_capturing = False
            self._capturing.release()
