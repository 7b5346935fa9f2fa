"""Registers the output types and caches of transformers and diffusers that a `.pt2` uses.

A name in the file only selects from a fixed list of those packages' own modules. No other module
is imported on its account.
"""

import importlib.util
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ascir.checkpoints.sources import library
from ascir.errors import AscirError
from ascir.torch_internals import pytree

_MODULES = {
    "transformers": (
        "*modeling_outputs.py",
        "cache_utils.py",
        "configuration_utils.py",
        "generation/utils.py",
        "models/*/configuration_*.py",
        "models/*/modeling_*.py",
    ),
    "diffusers": ("models/**/*.py", "pipelines/**/pipeline_output.py", "schedulers/*.py"),
}
"""The files in each package that define outputs, caches and what a cache holds."""
_DYNAMIC_CACHE = "transformers.cache_utils.DynamicCache"


def register_library_types(containers: Iterable[tuple[str, Any]]) -> None:
    """Register each type, given by name and context. torch reports any that stays unknown."""
    for name, context in containers:
        # transformers stores some caches whole, under the name `module:class`.
        if is_stored_whole := name.startswith("transformers.") and ":" in name:
            _check_state(name, context)
        # An output type registers itself when it is imported. A cache does not.
        if name in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE or (kind := _listed_class(name)) is None:
            continue
        if name == _DYNAMIC_CACHE:
            library("transformers.integrations.executorch").register_dynamic_cache_export_support()
        elif is_stored_whole:
            library("transformers.exporters.exporter_dynamo").register_pytree_node(kind)


def _check_state(cache: str, context: Any) -> None:
    """Refuse unknown classes in a cache's state, whose modules transformers would import."""
    try:
        names = set(_classes_in(json.loads(context)))
    except (ValueError, TypeError, RecursionError):
        raise AscirError(f"the state of its {cache} is damaged") from None
    for name in sorted(names):
        module, _, attribute = name.partition(":")
        is_loaded = attribute in getattr(sys.modules.get(module), "__dict__", ())
        if not is_loaded and _listed_class(name) is None:
            raise AscirError(f"{cache} holds a {name}, which is not registered")


def _classes_in(state: Any) -> Iterator[str]:
    if isinstance(state, dict):
        if "_t" in state and "p" in state:
            yield str(state["p"])
        state = list(state.values())
    for part in state if isinstance(state, list) else ():
        yield from _classes_in(part)


def _listed_class(name: str) -> Any:
    module, _, attribute = name.replace(":", ".").rpartition(".")
    if (package := module.partition(".")[0]) not in _MODULES:
        return None
    if (spec := importlib.util.find_spec(package)) is None or spec.origin is None:
        raise AscirError(f"it uses {name}, which needs {package}: pip install 'ascir[pretrained]'")
    folder = Path(spec.origin).parent
    files = (file for pattern in _MODULES[package] for file in folder.glob(pattern))
    listed = (".".join((package, *x.relative_to(folder).with_suffix("").parts)) for x in files)
    return vars(library(module)).get(attribute) if module in listed else None
