"""Makes example inputs for an encoder, with the shapes that its own processor gives them."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim

from ascir.checkpoints import tokenizers
from ascir.checkpoints.sentence_head import SentenceHead
from ascir.checkpoints.tokenizers import ModelFiles
from ascir.errors import AscirError, failing_as
from ascir.pretrained.sizes import Sizes, positions
from ascir.runtime.encoding import Encoding, Input, Limit

_TOKENS, _SAMPLES = 16, 16_000
_PHOTOS = ((480, 640), (700, 420))
"""Two sizes of image. An axis that the processor makes alike for both is fixed."""


@dataclass
class Examples:
    tensors: dict[str, Tensor] = field(default_factory=dict)
    dims: dict[str, dict[int, Any]] = field(default_factory=dict)
    """The axes that may vary, as export takes them."""
    inputs: list[Input] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    other_images: dict[str, Tensor] = field(default_factory=dict)
    """The inputs for images of another shape, if the processor leaves that free."""

    def add(self, name: str, example: Tensor, dims: dict[int, Any], *omitted: Any) -> None:
        """Add an input. `omitted` are the fields of `Input` that fill it in, if it is optional."""
        self.tensors[name], self.dims[name] = example, dims
        self.inputs.append(Input(name, str(example.dtype).removeprefix("torch."), *omitted))

    @property
    def encoding(self) -> Encoding:
        return Encoding(tuple(self.inputs), tuple(self.limits), tuple(self.ignored))

    def ignore(self, name: str, model: Any) -> None:
        """Let calls pass an input that no layer takes, as the model's `**kwargs` do."""
        if not any(_takes(module, name) for module in model.modules()):
            self.ignored.append(name)

    def limit(self, name: str, axis: int, most: int | None, flag: str) -> None:
        if most is not None:
            self.limits.append(Limit(name, axis, most, False, f"compile with a larger {flag}"))


def bounded_dim(name: str, most: int | None) -> Any:
    if most is None or most > 2:
        return Dim(name, max=most)
    return Dim.DYNAMIC if most == 2 else None


def encoder_inputs(model: Any, files: ModelFiles, sizes: Sizes) -> Examples:
    """Return the examples. This reads no weight, so the model may be on `meta`."""
    examples, adders = Examples(), list(_modalities(model))
    if sizes.image and _add_images not in adders:
        raise AscirError("it takes no images, so leave --image-size out")
    rows = bounded_dim("batch", sizes.batch)
    for add in adders:
        examples.limit(add(examples, model, files, sizes, rows), 0, sizes.batch, "--max-batch")
        rows = rows and Dim.DYNAMIC  # CLIP compares any number of texts with any number of images.
    return examples


def _modalities(model: Any) -> Iterator[Callable[..., str]]:
    """Yield a function for each kind of input. It adds the examples, and names the main one."""
    main, config = model.main_input_name, model.config
    if main not in ("input_ids", "pixel_values", "input_values", "input_features"):
        raise AscirError(f"the shape of its {main} is not known; export it yourself")

    def has_tower(config_name: str, token_name: str) -> bool:
        """A tower whose results replace tokens of the text is optional, and is left out."""
        is_spliced = any(hasattr(config, f"{token_name}_{end}") for end in ("id", "index"))
        return config_name in config.sub_configs and not is_spliced

    if main == "input_ids" or ("text_config" in config.sub_configs and _takes(model, "input_ids")):
        yield _add_text
    if main == "pixel_values" or has_tower("vision_config", "image_token"):
        yield _add_images
    if main in ("input_values", "input_features") or has_tower("audio_config", "audio_token"):
        yield _add_audio


def _takes(model: Any, name: str) -> bool:
    return name in inspect.signature(model.forward).parameters


def _add_text(examples: Examples, model: Any, files: ModelFiles, sizes: Sizes, rows: Any) -> str:
    sizes.check(model)
    own = _longest_text(model)
    most = min(filter(None, (own, sizes.length)), default=None)
    shape = sizes.example_batch, max(min((most or _TOKENS + 1) - 1, _TOKENS), 2)
    dims, like = {0: rows, 1: bounded_dim("length", most)}, ("input_ids", (0, 1))
    tokens = torch.randint(model.config.get_text_config().vocab_size, shape)
    mask = torch.ones_like(tokens)
    mask[1:, -1] = 0
    examples.add("input_ids", tokens, dims)
    if _takes(model, "attention_mask") or hasattr(model, SentenceHead.NAME):
        examples.add("attention_mask", mask, dims, 1, *like)
    if _takes(model, "token_type_ids"):
        examples.add("token_type_ids", torch.zeros_like(tokens), dims, 0, *like)
    else:
        examples.ignore("token_type_ids", model)
    head = getattr(model, SentenceHead.NAME, None)
    if head is not None and not head.pooling.include_prompt:
        examples.add("prompt_length", torch.tensor(1), {}, 0, "input_ids")
    if own and most == own:
        advice = "the model has no more positions, so truncate the text"
        examples.limits.append(Limit("input_ids", 1, own, False, advice))
    else:
        examples.limit("input_ids", 1, most, "--max-length")
    return "input_ids"


def _longest_text(model: Any) -> int | None:
    """Return the model's longest text. RoBERTa and its kin count from after the padding's index."""
    if (count := positions(model)) is None:
        return None
    tables = (x for name, x in model.named_modules() if name.endswith("position_embeddings"))
    paddings = (getattr(table, "padding_idx", None) for table in tables)
    return count - max((index + 1 for index in paddings if index is not None), default=0)


def _add_images(examples: Examples, model: Any, files: ModelFiles, sizes: Sizes, rows: Any) -> str:
    config, batch = getattr(model.config, "vision_config", model.config), sizes.example_batch
    frames = getattr(config, "num_frames", None)
    if (processor := files.open(tokenizers.load_image_processor)) is not None:

        def processed(size: tuple[int, int]) -> Any:
            photos = [torch.randint(256, (*size, 3)).byte().numpy() for _ in range(batch)]
            photos = [x[..., :1] if getattr(config, "num_channels", 3) == 1 else x for x in photos]
            return processor(
                [[x] * frames for x in photos] if frames else photos, return_tensors="pt"
            )

        with failing_as("its image processor fails"):
            first, second = map(processed, _PHOTOS)
    elif size := sizes.image or getattr(config, "image_size", None):
        size = (size, size) if isinstance(size, int) else size
        shape = batch, *([frames] if frames else ()), config.num_channels, *size
        first = second = {"pixel_values": torch.randn(shape)}
    else:
        raise AscirError("it has no processor and no image_size, so give --image-size")
    sides, rank = first["pixel_values"].shape[-2:], first["pixel_values"].dim()
    if sizes.image:
        first = second = {
            name: _resized(x, sizes.image) if getattr(x, "shape", ())[-2:] == sides else x
            for name, x in first.items()
        }
    _add_processed(examples, model, first, second, rows, Dim.DYNAMIC)
    if len(examples.dims["pixel_values"]) > 1:
        taken = examples.tensors.items()
        examples.other_images = {k: second[k].to(x.dtype) for k, x in taken if k in second}
    for axis in {rank - 2, rank - 1} - examples.dims["pixel_values"].keys():
        size, advice = first["pixel_values"].shape[axis], "compile with another --image-size"
        examples.limits.append(Limit("pixel_values", axis, size, True, advice))
    return "pixel_values"


def _resized(x: Tensor, size: tuple[int, int]) -> Tensor:
    planes = x.flatten(0, -3)[None].float()
    return torch.nn.functional.interpolate(planes, size).view(*x.shape[:-2], *size).to(x.dtype)


def _add_audio(examples: Examples, model: Any, files: ModelFiles, sizes: Sizes, rows: Any) -> str:
    main = "input_values" if _takes(model, "input_values") else "input_features"
    extractor = files.open(tokenizers.load_feature_extractor)
    if extractor is None and not hasattr(model.config, "conv_kernel"):
        raise AscirError(f"it has no preprocessor_config.json to give the shape of its {main}")

    def processed(samples: int) -> dict[str, Any]:
        sound = torch.randn(sizes.example_batch, samples)
        if extractor is None:  # Its first convolutions read the samples themselves.
            made = {main: sound}
        else:
            rate = extractor.sampling_rate
            made = extractor(list(sound.numpy()), sampling_rate=rate, return_tensors="pt")
        if made[main].dim() == 2 and _takes(model, "attention_mask"):
            return {"attention_mask": torch.ones_like(made[main]).long(), **made}
        return dict(made)

    first, second = processed(_SAMPLES), processed(_SAMPLES * 3 // 2)
    varying = _varying(first[main], second[main])
    if varying and sizes.length and (count := first[main].shape[varying[0]]) >= sizes.length:
        first = processed(_SAMPLES * (sizes.length - 1) // count)
    _add_processed(examples, model, first, second, rows, Dim.DYNAMIC(max=sizes.length))
    for axis in varying:
        examples.limit(main, axis, sizes.length, "--max-length")
    return main


def _varying(first: Tensor, second: Tensor) -> list[int]:
    return [axis for axis in range(first.dim()) if first.shape[axis] != second.shape[axis]]


def _add_processed(
    examples: Examples,
    model: Any,
    first: Mapping[str, Any],
    second: Mapping[str, Any],
    rows: Any,
    dim: Any,
) -> None:
    """Add a processor's outputs. The axes in which those for two inputs differ may vary."""
    taken = {name: x for name, x in first.items() if isinstance(x, Tensor) and _takes(model, name)}
    for name in sorted(first.keys() - taken.keys()):
        examples.ignore(name, model)
    main = max(taken, key=lambda name: (taken[name].is_floating_point(), taken[name].numel()))
    for name in sorted(taken, key=lambda name: name != main):
        x = taken[name].to(model.dtype if taken[name].is_floating_point() else torch.long)
        dims = {0: rows, **dict.fromkeys(_varying(x, second[name]), dim)}
        axes = _axes_with(taken[main], x.shape) if name.endswith("_mask") else None
        examples.add(name, x.contiguous(), dims, *((1, main, axes) if axes else ()))


def _axes_with(x: Tensor, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return the axes of `x` that have this shape, as an image's have that of its mask."""
    choices = ((0, *rest) for rest in itertools.combinations(range(1, x.dim()), len(shape) - 1))
    return next((axes for axes in choices if tuple(x.shape[n] for n in axes) == shape), None)
