"""Opens a model of transformers or diffusers, and refuses what they would drop or invent."""

import contextlib
import copy
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import torch

from ascir.checkpoints import files
from ascir.checkpoints.sources import Source, library, read_settings
from ascir.errors import AscirError, listed, suggestion, whole_cause
from ascir.torch_internals import pytree


class Absent:
    """Stands for a weight that the checkpoint lacks, and that the library would make random.

    Any use raises, whereas a layer would take None for a bias that it does not have.
    """

    def __init__(self, problem: str) -> None:
        self._problem = problem

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name if name.startswith("_") else self._problem)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> NoReturn:
        absent = next(x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Absent))
        raise AscirError(absent._problem)


def is_of_a_library(configuration: Mapping[str, Any]) -> bool:
    return "model_type" in configuration or "_class_name" in configuration


def _is_of_diffusers(configuration: Mapping[str, Any]) -> bool:
    return "_class_name" in configuration and "model_type" not in configuration


def weights_file(folder: Path, configuration: Mapping[str, Any]) -> Path | None:
    """Return the file of weights, or the index of several, that the library takes."""
    if _is_of_diffusers(configuration):
        return files.first_of(folder, files.DIFFUSERS_FILES)
    named = configuration.get("transformers_weights")
    return files.first_of(folder, [named] if named else files.TRANSFORMERS_FILES)


def usual_file(configuration: Mapping[str, Any]) -> str:
    """Return the name under which the library looks for a single file of weights."""
    if _is_of_diffusers(configuration):
        return files.DIFFUSERS_FILES[1]
    return str(configuration.get("transformers_weights") or files.TRANSFORMERS_FILES[0])


def _config_file(source: Source) -> Path:
    if path := source.file("config.json"):
        return path
    if index := source.file("model_index.json"):
        parts = ", ".join(name for name, x in read_settings(index).items() if isinstance(x, list))
        raise AscirError(f"{source} is a pipeline; name one part with --subfolder: {parts}")
    raise AscirError(f"{source} has no config.json")


@contextlib.contextmanager
def _reading(source: Source) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the folder into which the model's files are downloaded, and its configuration."""
    configuration = read_settings(path := _config_file(source))
    try:
        yield path.parent, configuration
    except AscirError:
        raise
    except Exception as error:  # The libraries and their file readers raise many kinds.
        raise AscirError(f"cannot load {source}: {_explain(error, configuration)}") from error


def skeleton(source: Source, kind: str | None = None, **settings: Any) -> Any:
    """Build the model on `meta`, from its configuration alone. `settings` override that."""
    with _reading(source) as (_, configuration), torch.random.fork_rng(devices=()):
        found = _class_of(source, configuration, kind)
        if _is_of_diffusers(configuration):
            build = functools.partial(found.from_config, configuration)
        else:
            _refuse_unknown_scheme(source, configuration)
            is_auto = hasattr(found, "from_config")
            reader = library("transformers").AutoConfig if is_auto else found.config_class
            trust = {"trust_remote_code": source.trust_remote_code} if is_auto else {}
            where = {"subfolder": source.subfolder, **trust}
            config = reader.from_pretrained(source.name, **where, **settings)
            build = functools.partial(found.from_config if is_auto else found, config, **trust)
        with torch.device("meta"):
            return build()


def load_model(
    source: Source,
    kind: str | None = None,
    is_needed: Callable[[str], bool] = lambda name: True,
    supplied: Collection[str] = (),
    state: Mapping[str, torch.Tensor] | None = None,
    **settings: Any,
) -> Any:
    """Load the model on the CPU, for evaluation. `kind` overrides the configuration's class.

    The folder may lack a weight that is not needed, which is then `Absent`.
    It may also lack those that are `supplied`, which the caller must overwrite.
    A `state` stands in for the folder's files of weights.
    """
    with _reading(source) as (folder, configuration):
        options = settings | {"ignore_mismatched_sizes": bool(supplied)}
        model, found = _load(source, folder, configuration, kind, state, **options)
        random = {*found["missing_keys"], *(name for name, *_ in found["mismatched_keys"])}
        random.difference_update(supplied)
        if missing := list(filter(is_needed, random)):
            raise AscirError(f"{source} lacks {len(missing)} weights, such as '{min(missing)}'")
        if state is None and getattr(model, "hf_quantizer", None) is None:
            _refuse_integers(source, model, weights_file(folder, configuration))
        _refuse_dropped(source, model, found["unexpected_keys"])
    for name in random:
        owner, _, attribute = name.rpartition(".")
        delattr(module := model.get_submodule(owner), attribute)
        setattr(
            module, attribute, Absent(f"{source} lacks {len(random)} weights, such as '{name}'")
        )
    return model.eval().requires_grad_(False)


def load_for_buffers(source: Source, kind: str | None) -> Any:
    """Load the model for its settings and buffers. Its weights may be wrong, or random."""
    with _reading(source) as (folder, configuration), torch.random.fork_rng(devices=()):
        return _load(source, folder, configuration, kind, ignore_mismatched_sizes=True)[0]


def converts_any(model: Any, names: Iterable[str]) -> bool:
    """Return whether the model's library changes the values of a tensor of one of these names."""
    rename = renaming(model)
    return any(rename(name)[1] is not None for name in names)


def _load(
    source: Source,
    folder: Path,
    configuration: dict[str, Any],
    kind: str | None,
    state: Mapping[str, torch.Tensor] | None = None,
    **options: Any,
) -> Any:
    """Return the model, and the library's account of the names that it missed or did not use."""
    options["output_loading_info"] = True
    found = _class_of(source, configuration, kind)
    if _is_of_diffusers(configuration):
        return found.from_pretrained(
            source.name, subfolder=source.subfolder or None, torch_dtype=source.dtype, **options
        )
    if state is None:
        model, account = found.from_pretrained(
            source.name,
            subfolder=source.subfolder,
            dtype=source.dtype or "auto",
            trust_remote_code=source.trust_remote_code,
            **options,
        )
    else:
        model, account = _from_state(skeleton(source, kind), state, dtype=source.dtype, **options)
    local = Source(str(folder))  # All that was read is there by now.
    # transformers takes a file that it cannot parse for one that is absent.
    if model.can_generate() and (path := local.file("generation_config.json")):
        model.generation_config = model.generation_config.from_dict(read_settings(path))
    if "generate" in vars(model) or (state and local.file("custom_generate/generate.py")):
        raise AscirError(f"{source} has a custom_generate of its own, which ascir cannot follow")
    return model, account


def _from_state(like: Any, state: Mapping[str, torch.Tensor], **options: Any) -> Any:
    """Load tensors as floats, whatever scheme of quantisation the configuration names."""
    configs = like.config, like.config.get_text_config()
    schemes = [vars(config).pop("quantization_config", None) for config in configs]
    given = {"config": like.config, "state_dict": state}
    model, account = type(like).from_pretrained(None, **given, **options)
    if scheme := next(filter(None, schemes), None):
        model.config.quantization_config = scheme
    return model, account


def _explain(error: Exception, configuration: Mapping[str, Any]) -> str:
    for key, value in configuration.items() if isinstance(error, KeyError) else ():
        if error.args == (value,):
            return f"config.json gives {key} the unknown value {value!r}"
    return whole_cause(error)


def _model_class(module: Any, name: str, base: type) -> Any:
    kind = getattr(module, name, None) if isinstance(name, str) else None
    if not (isinstance(kind, type) and issubclass(kind, base)):
        hint = suggestion(str(name), dir(module))
        raise AscirError(f"{module.__name__} {module.__version__} has no model {name}{hint}")
    return kind


def _class_of(source: Source, configuration: dict[str, Any], kind: str | None) -> Any:
    if not _is_of_diffusers(configuration):
        return _transformers_class(source, configuration, kind)
    diffusers = library("diffusers")
    if kind not in (None, named := configuration["_class_name"]):
        raise AscirError(f"{source} holds a {named}, and the program is a {kind}")
    return _model_class(diffusers, named, diffusers.ModelMixin)


def _transformers_class(source: Source, configuration: dict[str, Any], kind: str | None) -> Any:
    transformers = library("transformers")
    named, own = kind or (configuration.get("architectures") or [None])[0], {}
    stated = configuration.get("model_type")
    if source.trust_remote_code:
        own = configuration.get("auto_map", {})
    elif "auto_map" in configuration and stated not in transformers.CONFIG_MAPPING:
        raise AscirError(f"{source} runs code of its own; read it, then pass --trust-remote-code")
    if kind and kind.startswith("AutoModel") and hasattr(transformers, kind):
        return getattr(transformers, kind)
    autos = [auto for auto in own if auto.startswith("AutoModel") and hasattr(transformers, auto)]
    # Several may name one class, and only this one gives it `generate`.
    for auto in sorted(autos, key=lambda auto: auto != "AutoModelForCausalLM"):
        if named is None or str(own[auto]).endswith(f".{named}"):
            return getattr(transformers, auto)
    if named is None:
        return transformers.AutoModel
    found = _model_class(transformers, named, transformers.PreTrainedModel)
    if kind and stated != found.config_class.model_type:
        raise AscirError(f"{source} holds a model of type {stated}, and the program is a {kind}")
    return found


def renaming(model: Any) -> Callable[[str], tuple[str, str | None]]:
    """Return a map from a stored name to the model's, and to the rule that converts it, if any."""
    if not hasattr(model.config, "model_type"):
        return lambda name: (name, None)
    loading = library("transformers.core_model_loading")
    rules = library("transformers.conversion_mapping").get_model_conversion_mapping(model)
    kinds = loading.WeightRenaming, loading.WeightConverter
    given = [[rule for rule in rules if isinstance(rule, kind)] for kind in kinds]
    given += [model.base_model_prefix, model.state_dict()]
    return lambda name: loading.rename_source_key(name, *given)


def _refuse_unknown_scheme(source: Source, configuration: Mapping[str, Any]) -> None:
    """Refuse a quantisation that transformers would skip with a warning."""
    settings = configuration.get("quantization_config")
    method = settings.get("quant_method") if isinstance(settings, dict) else None
    if method and method not in library("transformers.quantizers.auto").AUTO_QUANTIZER_MAPPING:
        raise AscirError(f"{source} has the quant_method '{method}', which transformers lacks")


def _refuse_integers(source: Source, model: Any, file: Path | None) -> None:
    shards = files.shards_of(file) if file else []
    if not (integers := [name for shard in shards for name in files.integer_tensors(shard)]):
        return
    floats = {name for name, x in model.state_dict().items() if x.is_floating_point()}
    renamed = renaming(model)
    if cast := [name for name in integers if renamed(name)[0] in floats]:
        raise AscirError(
            f"{source} has integers where the model has floats, as in {listed(cast)}. "
            "Its config.json names no scheme of quantisation that the library knows"
        )


def _refuse_dropped(source: Source, model: Any, unexpected: Collection[str]) -> None:
    # A frozen batch norm drops its count of batches, which only training reads.
    dropped = {name for name in unexpected if not name.endswith(".num_batches_tracked")}
    others = _names_in_other_tasks(model)
    while dropped:
        if (names := next(others, None)) is None:
            raise AscirError(
                f"{source} has tensors for which {type(model).__name__} has no place: "
                f"{listed(sorted(dropped))}"
            )
        dropped.difference_update(names)


def _names_in_other_tasks(model: Any) -> Iterator[list[str]]:
    """Yield the weights' names for other tasks. A checkpoint often keeps the head of one."""
    if not hasattr(model.config, "model_type"):
        return
    transformers, config = library("transformers"), model.config
    stated = (getattr(transformers, name, None) for name in config.architectures or ())
    tasks = transformers.MODEL_MAPPING, transformers.MODEL_FOR_PRETRAINING_MAPPING
    for kind in (*stated, *(task.get(type(config), None) for task in tasks)):
        if isinstance(kind, type) and kind is not type(model):
            with torch.device("meta"):
                names = list(kind(copy.deepcopy(config)).state_dict())
            base = f"{model.base_model_prefix}."
            yield [*names, *(base + name for name in names)]
