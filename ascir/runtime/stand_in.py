"""Gives a compiled program the shape of a transformers model, which has no weights of its own."""

import copy
import json
import pkgutil
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ascir.checkpoints import tokenizers
from ascir.checkpoints.sources import library
from ascir.errors import AscirError
from ascir.runtime.artifact import Entries

transformers = library("transformers")
_PARTS = {
    "tokenizer": tokenizers.load_tokenizer,
    "image_processor": tokenizers.load_image_processor,
    "feature_extractor": tokenizers.load_feature_extractor,
    "processor": tokenizers.load_processor,
}


class Served:
    """A loaded program, with what a library needs to know of it."""

    def __init__(self, program: Any, stored: Entries, device: torch.device) -> None:
        origin, self.files = stored.weights.origin, stored.tokenizer
        self.config = self.files.open(tokenizers.load_config)
        is_known = isinstance(self.config, transformers.PreTrainedConfig)
        if not (is_known and origin is not None and origin.config is not None):
            raise AscirError(
                "the program has no configuration of transformers; compile such a model with "
                "--from-pretrained"
            )
        self.program, self.device, self.kind = program, device, str(origin.kind)
        self.decoding, self.encoding = stored.decoding, stored.encoding
        self.pools = origin.head is not None
        # A later checkpoint's configuration may name another dtype than the program has.
        self.dtype = getattr(torch, json.loads(origin.config).get("dtype") or "float32")

    def require_one_of(self, autos: list[Any], user: str) -> None:
        """Raise unless one of these classes would load the model as what was compiled."""
        if not hasattr(transformers, self.kind):  # It has code of its own, which maps itself.
            return
        found = (auto._model_mapping.get(type(self.config), ()) for auto in autos)
        kinds = [kind.__name__ for x in found for kind in (x if isinstance(x, tuple) else [x])]
        if self.kind not in kinds:
            wanted = kinds[0] if kinds else autos[0].__name__
            raise AscirError(f"{user} takes a {wanted}, and the program is a {self.kind}")


class _StandIn:
    """The methods that replace those of the model's class. Its `__init__` would make layers."""

    def __init__(self, served: Served, config: Any) -> None:
        model: Any = self
        transformers.PreTrainedModel.__init__(model, config)
        self._program = served.program
        # Libraries read a model's device and dtype from its first parameter.
        empty = torch.empty(0, dtype=served.dtype, device=served.device)
        self._first = torch.nn.Parameter(empty, requires_grad=False)
        if (decoding := served.decoding) is not None:
            self._stored = transformers.GenerationConfig.from_dict(json.loads(decoding.settings))
            self.generation_config = copy.deepcopy(self._stored)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._program(*args, **kwargs)

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        if self.generation_config != self._stored:  # Users edit a pipeline's model.
            kwargs.setdefault("generation_config", self.generation_config)
        return self._program.generate(*args, **kwargs)

    def _apply(self, convert: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        before, after = self._first, convert(self._first)
        if (before.device, before.dtype) != (after.device, after.dtype):
            raise AscirError(
                f"the program runs on {before.device} in {before.dtype}; compile it again for "
                f"{after.device} and {after.dtype}"
            )
        return self

    def save_pretrained(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise AscirError("the weights are the compiled program's; use its save")


def stand_in(served: Served, config: Any) -> Any:
    """Return the model. It has the name of the real class, by which pipelines tell models apart."""
    real = getattr(transformers, served.kind, None) or transformers.PreTrainedModel
    generates = served.decoding is not None
    own = {"can_generate": classmethod(lambda _: generates)}
    config._attn_implementation = config._experts_implementation = "eager"  # It runs neither.
    return type(served.kind, (_StandIn, real), own)(served, config).eval()


def pipeline(served: Served, task: str, options: dict[str, Any]) -> Any:
    try:
        _, described, _ = transformers.pipelines.check_task(task)
    except KeyError as error:
        raise AscirError(error.args[0]) from None
    autos = list(described["pt"])
    if transformers.AutoModel in autos:
        autos.append(transformers.AutoModelForTextEncoding)
    impl = described["impl"]
    kind = pkgutil.resolve_name(impl) if isinstance(impl, str) else impl
    # Several classes of one family may continue a text, such as one that also takes images.
    continues_text = served.decoding and not served.config.is_encoder_decoder
    if not (continues_text and kind._pipeline_calls_generate):
        served.require_one_of(autos, f"the task '{task}'")
    given = {"device": served.device, **options}
    for part, load in _PARTS.items():
        # True means that the pipeline needs the part, and None that it can do without.
        if (is_needed := getattr(kind, f"_load_{part}")) is not False and part not in given:
            given[part] = served.files.open(load)
            if is_needed and given[part] is None:
                raise AscirError(f"the model came without a {part}; pass one as {part}=")
    return transformers.pipeline(task, model=stand_in(served, served.config), **given)
