"""Defines `CompiledProgram`, which users call."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, cast

import torch

from ascir.checkpoints import tokenizers
from ascir.checkpoints.sources import library
from ascir.errors import AscirError, os_errors
from ascir.report import Report
from ascir.runtime import loader, ranks, relocation, saving
from ascir.runtime.artifact import Artifact, Entries
from ascir.runtime.checkpoints import Checkpoint, read_checkpoint
from ascir.runtime.guards import BrokenGuard
from ascir.runtime.loaded_module import LoadedModule
from ascir.runtime.reloading import aliases_of
from ascir.runtime.repacking import replace_by_nz
from ascir.runtime.shared_tensors import SharedTensors
from ascir.runtime.state_dicts import with_state
from ascir.runtime.weights import Weights
from ascir.torch_internals.dispatch import disable_dynamo
from ascir.torch_internals.pytree import tree_leaves

if TYPE_CHECKING:
    from ascir.runtime.stand_in import Served

_MAX_GRAPHS = 32


def most_graphs(capture: object) -> int:
    """Return the number of captured graphs that the `capture` argument allows."""
    if not isinstance(capture, int) or capture < 0:
        raise AscirError(f"capture takes True, False or the most graphs to keep, not {capture!r}")
    return _MAX_GRAPHS if capture is True else int(capture)


class CompiledProgram:
    """A compiled model. Call it with the model's own arguments. It computes no gradients."""

    source: str
    """The emitted Python module."""
    report: Report
    """The `Report` of its compilation."""

    def __init__(
        self,
        artifact: Artifact | Entries,
        device: torch.device,
        simulate: bool,
        most_graphs: int,
        warn: Callable[[str], None] = warnings.warn,
    ) -> None:
        entries = artifact if isinstance(artifact, Entries) else Entries({"": artifact})
        self._artifact, self._device, self._swap_lock = entries, device, threading.RLock()
        self._modules = {
            name: LoadedModule(entry, device, simulate, most_graphs, warn)
            for name, entry in entries.programs.items()
        }
        loaded = Entries({name: module.artifact for name, module in self._modules.items()})
        self.source, self.report = loaded.last.source, loaded.last.report
        self._joined = loaded.joined
        compiled = [entry.compiled for entry in loaded.programs.values()]
        self._in_nz = [weight for x in compiled for weight in x.nz_weights]
        self._read_plain = [name for x in compiled for name in x.plain_int8]
        self._adopt(entries.weights.to(device))

    def _adopt(self, weights: Weights) -> None:
        if not isinstance(weights.values, SharedTensors):
            weights.join(self._joined)
            with torch.inference_mode(False), loader.current_device(self._device):
                replace_by_nz(cast("dict[str, Any]", weights.values), self._in_nz, self._read_plain)
        elif not weights.absent:
            self._relocate(weights.values, weights.values.has_model)
        self._forwards = {name: module.bind(weights) for name, module in self._modules.items()}
        self._artifact = self._artifact.with_weights(weights)

    def _relocate(self, values: Mapping[str, Any], has_model: bool) -> None:
        def sources() -> set[str]:
            modules = self._modules.values()
            return {name for module in modules for name in module.run_load(aliases_of(values))[1]}

        relocation.join_in_place(values, self._joined)
        relocation.move_to_own_memory(values, sources, has_model)

    @property
    def _weights(self) -> Weights:
        return self._artifact.weights

    @property
    def _to_save(self) -> Entries:
        return self._artifact

    def _sharing(self, parameters: Mapping[str, torch.Tensor]) -> CompiledProgram:
        """Return a program with the same code that reads these tensors but does not hold them."""
        copy, weights = self._shallow_copy(), self._weights
        self._relocate({**weights.values, **parameters}, has_model=True)
        values = SharedTensors({**weights.values, **aliases_of(parameters)})
        copy._adopt(replace(weights, values=values))
        return copy

    def _checked_against_other_ranks(self) -> CompiledProgram:
        """Raise unless all ranks run this code. One that cannot build kernels has other code."""
        sources = (module.artifact.source for module in self._modules.values())
        ranks.check_alike(sources, "different code", self._device)
        return self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self._call_after_a_graph_break(*args, **kwargs)
        if self._artifact.sharding is None:
            return self._call(args, kwargs)
        inputs = tree_leaves((args, sorted(kwargs.items())))
        with ranks.taking_turn():
            ranks.check_alike(inputs, "different inputs", self._device)
            return self._call(args, kwargs)

    def _call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if (encoding := self._artifact.encoding) is None:
            return self._modules[""].call(self._forwards[""], args, kwargs)
        given = self._modules[""].artifact.signature.by_name(args, kwargs)
        try:
            return self._modules[""].call(
                self._forwards[""], (), encoding.prepared(given, self._device)
            )
        except BrokenGuard as error:
            advice = "--max-batch 1 compiles for one input, and --image-size for one size"
            raise AscirError(f"{error}; {advice}") from None

    # The public `torch.compiler.disable` would import Dynamo, which takes a second.
    _call_after_a_graph_break = disable_dynamo(__call__)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write an artifact for `ascir.load`, with the current weights and buffers."""
        saving.save(self._to_save, folder)

    def state_dict(self) -> dict[str, Any]:
        """Return the program's parameters and persistent buffers, without copying them."""
        own = self._share().under(self._weights.model_prefix)
        return aliases_of({name: x for name, x in own.values.items() if name in own.persistent})

    def _share(self) -> Weights:
        """Return the weights, and from now on watch them for writes by others."""
        with self._swap_lock:
            if not (weights := self._weights).is_shared:
                self._adopt(
                    weights := replace(
                        weights, values=SharedTensors(weights.restored(self._device).values)
                    )
                )
        return weights

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Replace the weights with copies of these tensors. An error changes nothing."""
        with self._swap_lock:
            self._adopt_state(state_dict, strict, self._weights.model_prefix)

    def _adopt_state(self, state: Mapping[str, Any], strict: bool, prefix: str) -> None:
        if (sharding := self._artifact.sharding) and isinstance(state, Mapping):
            given = (state[name] for name in sorted(state, key=str))
            ranks.check_alike(given, "different weights", self._device)
            state = sharding.parts_in(state, prefix)
        self._adopt(with_state(self._weights, state, strict, self._device, prefix))

    def load_checkpoint(
        self, path: str | os.PathLike[str], *, trust_remote_code: bool = False
    ) -> None:
        """Replace the weights from a `.safetensors` file, an index of shards or a folder.

        A transformers or diffusers folder is read by that library, and must hold the same model.
        """
        with self._swap_lock, os_errors(f"read {path}"):
            written = self._artifact.written_weights
            found = read_checkpoint(Path(path), self._weights, written, trust_remote_code)
            self._adopt_checkpoint(found)

    def _adopt_checkpoint(self, checkpoint: Checkpoint) -> None:
        files = self._artifact.tokenizer
        if checkpoint.source is not None and (files.files or self._artifact.decoding):
            files = files.replaced_by(tokenizers.model_files(checkpoint.source))
        self._adopt_state(checkpoint.state, True, checkpoint.prefix)
        self._artifact = replace(self._artifact, tokenizer=files)

    def load_config(self, *, trust_remote_code: bool = False) -> Any:
        """Return the configuration of a model from `--from-pretrained`, or else None."""
        return self._files(trust_remote_code).open(tokenizers.load_config)

    def load_tokenizer(self, *, trust_remote_code: bool = False) -> Any:
        """Return the tokenizer of a model from `--from-pretrained`, or None if it has none."""
        return self._files(trust_remote_code).open(tokenizers.load_tokenizer)

    def load_processor(self, *, trust_remote_code: bool = False) -> Any:
        """Return what `AutoProcessor` gives for a model from `--from-pretrained`, or else None."""
        return self._files(trust_remote_code).open(tokenizers.load_processor)

    def _files(self, trust_remote_code: bool) -> tokenizers.ModelFiles:
        return replace(self._artifact.tokenizer, trust_remote_code=trust_remote_code)

    def as_pipeline(self, task: str, **options: Any) -> Any:
        """Return `transformers.pipeline(task, **options)`, with this program as its model."""
        from ascir.runtime.stand_in import pipeline

        return pipeline(self._served(options), task, options)

    def as_sentence_transformer(self, **options: Any) -> Any:
        """Return a `SentenceTransformer(**options)` that runs this program."""
        library("sentence_transformers", "sentence-transformers")
        from ascir.runtime.sentence_models import sentence_transformer

        return sentence_transformer(self._served(options), options)

    def as_cross_encoder(self, **options: Any) -> Any:
        """Return a `CrossEncoder(**options)` that runs this program."""
        library("sentence_transformers", "sentence-transformers")
        from ascir.runtime.sentence_models import cross_encoder

        return cross_encoder(self._served(options), options)

    def _served(self, options: Mapping[str, Any]) -> Served:
        from ascir.runtime.stand_in import Served

        files = self._files(bool(options.get("trust_remote_code")))
        return Served(self, replace(self._artifact, tokenizer=files), self._device)

    @property
    def entries(self) -> Mapping[str, Callable[..., Any]]:
        """The entries by name, if several programs were compiled together."""
        return {}

    def generate(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        """Generate tokens with a language model from `ascir compile --from-pretrained`.

        It takes `input_ids`, an optional `attention_mask`, and transformers' generation settings.
        """
        raise AscirError(
            "only a language model from `ascir compile --from-pretrained` can generate"
        )

    def __copy__(self) -> CompiledProgram:
        self._share()
        return self._shallow_copy()

    def _shallow_copy(self) -> CompiledProgram:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> CompiledProgram:
        copy = self._shallow_copy()
        copy._swap_lock = threading.RLock()
        copy._adopt(self._to_save.weights.snapshot(self._device))
        return copy

    def __reduce__(self) -> NoReturn:
        raise AscirError("a compiled program cannot be pickled; use its save and ascir.load")

    def __repr__(self) -> str:
        return f"<ascir.CompiledProgram for {self.report.target}>"
