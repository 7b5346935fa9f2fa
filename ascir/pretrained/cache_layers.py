"""Lays transformers' cache over buffers of a fixed size, for any mix of its kinds of layer.

Every buffer starts with the axes `[rows, heads, slots]`. A recurrent state has one slot.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import cache_utils
from transformers.cache_utils import Cache, DynamicCache

from ascir.errors import AscirError
from ascir.torch_internals.symbolic_shapes import statically_known_true

_KNOWN_LAYERS = {
    *("full_attention", "sliding_attention", "chunked_attention", "indexed_attention"),
    *("conv", "linear_attention", "hybrid", "hybrid_sliding", "moe", "mlp", "dummy"),
}
Buffers = Mapping[str, Tensor]
_Row = tuple[tuple[int, ...], torch.dtype]


def check_layer_types(config: Any) -> None:
    kinds = getattr(config.get_text_config(decoder=True), "layer_types", None) or ()
    if others := sorted(set(kinds) - _KNOWN_LAYERS):
        raise AscirError(f"it has layers of {others[0]}, whose cache ascir does not know")


class _Layer:
    """What one layer of the cache holds in one step. Without `start`, that is a prompt."""

    def __init__(self, buffers: Buffers, length: int, slots: Tensor, start: Tensor | None) -> None:
        self.buffers, self.max_cache_len, self.slots, self.start = buffers, length, slots, start
        self.is_initialized, self.record_past = bool(buffers), False

    def get_seq_length(self) -> Any:
        return 0 if self.start is None else self.start

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return (query_length if self.start is None else self.max_cache_len), 0

    def of_kind(self, kind: str) -> dict[str, Tensor]:
        found = {name: x for name, x in self.buffers.items() if name.startswith(f"{kind}_")}
        return {name.removeprefix(f"{kind}_"): x for name, x in found.items()}


class _Attention(_Layer, cache_utils.StaticLayer):  # type: ignore[no-untyped-call]
    """Keys and values, written at given slots. Every key stays, so a window is only a mask."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.keys, self.values = self.buffers.get("keys"), self.buffers.get("values")

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        assert self.keys is not None and self.values is not None
        self.keys.index_copy_(2, self.slots, key_states)
        self.values.index_copy_(2, self.slots, value_states)
        return (key_states, value_states) if self.start is None else (self.keys, self.values)


def attention_cache(tensors: list[Tensor], slots: Tensor, start: Tensor | None) -> Cache:
    """Return a cache that writes these slots. The tensors are each layer's keys and values."""
    pairs = zip(tensors[::2], tensors[1::2], strict=True)
    held = ({"keys": keys, "values": values} for keys, values in pairs)
    return Cache(layers=[_Attention(x, x["keys"].shape[2], slots, start) for x in held])


class _Indexed(_Attention, cache_utils.StaticCompressedLayer):  # type: ignore[no-untyped-call]
    """Also an indexer's keys, with no slots for padding. One may stand for a group of tokens."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.compressed_states = {name: x[:, 0] for name, x in self.of_kind("groups").items()}
        self._tails = {name: x[:, :, 0] for name, x in self.of_kind("tail").items()}
        self.compression_tails = {} if self.start is None else self._tails

    def update_compressed_states(
        self,
        states: Tensor,
        attention_mask: Tensor,
        query_length: int,
        group_size: int = 1,
        name: str = "indexer",
        tail: Tensor | None = None,
        groups: Tensor | None = None,
    ) -> Tensor:
        if self.start is not None:
            given = attention_mask, query_length, group_size, name, tail, groups
            return super().update_compressed_states(states, *given)
        if tail is not None:
            self._tails[name].copy_(tail)
        keys = self.buffers[f"groups_{name}"]
        keys.index_copy_(2, self.slots[: states.shape[1]], states[:, None])
        # With all the slots, the number of keys to pick does not depend on the prompt's length.
        return keys[:, 0]


class _Recurrent(_Layer, cache_utils.LinearAttentionLayer):
    """The last inputs of causal convolutions, and the states of recurrences."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        windows, states = self.of_kind("window"), self.of_kind("state")
        self.conv_states = {int(n): x[:, :, 0].transpose(1, 2) for n, x in windows.items()}
        self.recurrent_states = {int(n): x[:, :, 0] for n, x in states.items()}
        count = max((*self.conv_states, *self.recurrent_states), default=0) + 1
        self.has_previous_state = dict.fromkeys(range(count), self.start is not None)

    def increase_count(self, state_idx: int) -> None:
        """The step is told its slot, so nothing counts."""

    def update_conv_state(
        self, conv_states: Tensor, state_idx: int = 0, *args: Any, **kwargs: Any
    ) -> Tensor:
        window = self.conv_states[state_idx]
        assert window is not None
        width = window.shape[-1]
        whole = conv_states if self.start is None else torch.cat([window, conv_states], -1)
        if statically_known_true(conv_states.shape[-1] == width):
            window.copy_(conv_states)
        else:
            window.copy_((F.pad(whole, (width, 0)) if self.start is None else whole)[..., -width:])
        return whole

    def update_recurrent_state(
        self, recurrent_states: Any, state_idx: int = 0, **kwargs: Any
    ) -> Tensor:
        state = self.recurrent_states[state_idx]
        assert state is not None
        return state.copy_(recurrent_states)


class _Hybrid(_Recurrent, _Attention):  # type: ignore[misc, override, no-untyped-call]
    """A layer that has both a recurrence and attention."""


def _kind_for(own: Any) -> Callable[..., Any]:
    has_keys = isinstance(own, cache_utils.CacheLayerMixin)
    if isinstance(own, cache_utils.LinearAttentionCacheLayerMixin):
        return _Hybrid if has_keys else _Recurrent
    if isinstance(own, cache_utils.DynamicCompressedLayer):
        return _Indexed
    return _Attention if has_keys else lambda *_: own


def _held_by(own: Any, length: int) -> dict[str, _Row]:
    """Return the shape of one row, and the dtype, of each buffer that a layer needs."""

    def of(attribute: str) -> list[tuple[Any, Tensor]]:
        return [(key, x) for key, x in getattr(own, attribute, {}).items() if x is not None]

    held: dict[str, _Row] = {}
    for name in ("keys", "values"):
        if (x := getattr(own, name, None)) is not None:
            held[name] = (x.shape[1], length, x.shape[3]), x.dtype
    for key, x in of("compressed_states"):
        held[f"groups_{key}"] = (1, -(-length // own.group_sizes[key]), x.shape[2]), x.dtype
    for key, x in of("compression_tails"):
        held[f"tail_{key}"] = (x.shape[1], 1, *x.shape[2:]), x.dtype
    for key, x in of("conv_states"):  # Channels come last, as in the matmuls around it.
        held[f"window_{key}"] = (x.shape[2], 1, x.shape[1]), x.dtype
    for key, x in of("recurrent_states"):
        held[f"state_{key}"] = (x.shape[1], 1, *x.shape[2:]), x.dtype
    return held


class _OwnCache(DynamicCache):
    """The model's own cache, which also notes how many tokens each key of an indexer stands for."""

    def __init__(self, config: Any) -> None:
        super().__init__(config=config)
        # The decoder of a pair, such as BART's, may have more layers than the count that is read.
        self.layer_class_to_replicate = cache_utils.DynamicLayer

    def update_compressed_states(
        self,
        states: Tensor,
        layer_idx: int,
        attention_mask: Tensor,
        query_length: int,
        group_size: int = 1,
        name: str = "indexer",
        *args: Any,
        **kwargs: Any,
    ) -> Tensor:
        vars(self.layers[layer_idx]).setdefault("group_sizes", {})[name] = group_size
        given = states, layer_idx, attention_mask, query_length, group_size, name
        return super().update_compressed_states(*given, *args, **kwargs)


class CacheLayout:
    """The buffers that a model's cache needs, as a run over its own cache shows them."""

    def __init__(self, config: Any, length: int, run: Callable[[Cache], object]) -> None:
        check_layer_types(config)
        run(probe := _OwnCache(config))
        self._config, self._length = config, length
        self._kinds = list(map(_kind_for, probe.layers))
        self._held = [_held_by(layer, length) for layer in probe.layers]
        self._group_sizes = [getattr(layer, "group_sizes", {}) for layer in probe.layers]
        self.buffers = {
            _buffer_name(name, number): row
            for number, held in enumerate(self._held)
            for name, row in held.items()
        }
        """The shape of one row, and the dtype, by the buffer's name."""
        self.has_keys = any("keys" in held for held in self._held)
        if not self.buffers:
            raise AscirError("it keeps neither keys nor a state in the cache that it is given")

    def _by_layer(self, buffers: Buffers, rows: int) -> list[Buffers]:
        return [
            {name: buffers[_buffer_name(name, number)][:rows] for name in held}
            for number, held in enumerate(self._held)
        ]

    def over(self, buffers: Buffers, rows: int, slots: Tensor, start: Tensor | None) -> Cache:
        """Return a cache that writes these rows and slots of the buffers."""
        pairs = zip(self._kinds, self._by_layer(buffers, rows), strict=True)
        return Cache(layers=[kind(held, self._length, slots, start) for kind, held in pairs])

    def copied(self, buffers: Buffers, count: int) -> Cache:
        """Return the model's own cache, with what the first row holds after `count` tokens."""
        own, nowhere = _OwnCache(self._config), torch.empty(0)
        ours: list[Any] = self.over(buffers, 1, nowhere, nowhere).layers
        for index, (layer, group_sizes) in enumerate(zip(ours, self._group_sizes, strict=True)):
            if getattr(layer, "keys", None) is not None:
                own.update(layer.keys[:, :, :count], layer.values[:, :, :count], index)
            twin: Any = own.layers[index]
            for name, size in group_sizes.items():
                groups = layer.compressed_states[name]
                twin.compressed_states[name] = groups[:, : -(-count // size)].clone()
            for name, tail in getattr(layer, "compression_tails", {}).items():
                twin.compression_tails[name] = tail.clone()
            if isinstance(layer, _Recurrent):
                for number, window in layer.conv_states.items():
                    twin.update_conv_state(window, number)
                for number, state in layer.recurrent_states.items():
                    twin.update_recurrent_state(state, number)
                twin.cumulative_length_linear.fill_(count)
        return own


def _buffer_name(name: str, layer: int) -> str:
    return f"{name}{layer}" if name.isalpha() else f"{name}_{layer}"
