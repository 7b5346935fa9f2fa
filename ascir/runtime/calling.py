"""Converts between the model's own signature and the flat one of the emitted `forward`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

from ascir.errors import AscirError
from ascir.runtime.assumptions import Assumptions
from ascir.torch_internals import pytree

Forward = Callable[..., Sequence[Any]]
"""A function from the flat inputs to the flat results."""
_Flatten = Callable[[Any, list[Any]], None]


@dataclass(frozen=True)
class Signature:
    """The arguments that the model was exported with: positional ones first, then keywords."""

    names: tuple[str, ...]
    structures: tuple[pytree.TreeSpec, ...]
    output: pytree.TreeSpec
    by_position: tuple[str, ...] | None = None
    """The model's positional parameters, as far as they are known, if those are not `names`."""
    conflated: tuple[tuple[int, int | str], ...] = ()
    """Each flat input that was the same tensor as another input or a weight in export's example."""
    is_functionalized: bool = False
    """Whether torch moved the writes to inputs to the end, as `run_decompositions` does."""
    knows_modes: bool = False
    """Whether the caller switches inference mode as the model does. Export does not record it."""
    assumptions: Assumptions | None = None
    """The assumptions of export. Under torch.compile it is None, and Dynamo's guards apply."""

    @cached_property
    def flat_names(self) -> list[str]:
        pairs = zip(self.names, self.structures, strict=True)
        return [name + path for name, structure in pairs for path in leaf_paths(structure)]

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if kwargs or len(args) != len(self.names) or self.by_position is not None:
            args = self._bind(args, kwargs)
        if self._is_flat:
            return args
        flat: list[Any] = []
        for flatten, value in zip(self._flatteners, args, strict=True):
            flatten(value, flat)
        return flat

    def unflatten(self, results: Sequence[Any]) -> Any:
        if self._returns_leaf:
            return results[0]
        return tuple(results) if self._returns_flat_tuple else self.output.unflatten(results)

    def by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments under their names, whether or not the program takes them all."""
        if len(args) > len(self._slots):
            self._refuse([f"got {len(args)} positional inputs"])
        given = dict(zip(self._slots, args, strict=False))
        if twice := [f"input '{name}' is given twice" for name in kwargs if name in given]:
            self._refuse(twice)
        return {**given, **kwargs}

    @property
    def _slots(self) -> tuple[str, ...]:
        return self.names if self.by_position is None else self.by_position

    def _refuse(self, problems: Sequence[str]) -> NoReturn:
        spelled = (name if name in self._slots else f"{name}=" for name in self.names)
        hint = "" if self.by_position is None else "; give by keyword what was exported by keyword"
        raise AscirError(
            f"{'; '.join(problems)}: the program was exported with ({', '.join(spelled)}){hint}"
        )

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        given = self.by_name(args, kwargs)
        problems = [f"input '{name}' is missing" for name in self.names if name not in given]
        problems += [f"input '{name}' is unexpected" for name in given if name not in self.names]
        if problems:
            self._refuse(problems)
        ordered = self.assumptions.ordered_keywords if self.assumptions else ()
        if ordered and (order := tuple(name for name in kwargs if name in ordered)) != ordered:
            raise AscirError(
                f"the keyword arguments come as {list(order)}, but the model may read their "
                f"order, which was {list(ordered)} at export"
            )
        return [given[name] for name in self.names]

    @cached_property
    def _is_flat(self) -> bool:
        return all(structure.is_leaf() for structure in self.structures)

    @cached_property
    def _returns_flat_tuple(self) -> bool:
        return bool(self.output == pytree.tree_structure((0,) * self.output.num_leaves))

    @cached_property
    def _returns_leaf(self) -> bool:
        return self.output.is_leaf()

    @cached_property
    def _flatteners(self) -> list[_Flatten]:
        reads_order = self.assumptions.reads_order if self.assumptions else None
        return [
            _flattener(*pair, reads_order) for pair in zip(self.structures, self.names, strict=True)
        ]


def children_of(structure: Any) -> list[pytree.TreeSpec]:
    # torch 2.9 has only the attribute, and later releases warn of it.
    return list(
        structure.children() if hasattr(structure, "children") else structure.children_specs
    )


def _child_paths(structure: pytree.TreeSpec) -> list[str]:
    keys = structure.context
    if isinstance(keys, type):  # a named tuple
        return [f".{field}" for field in getattr(keys, "_fields", ())]
    if isinstance(structure.type, type) and issubclass(structure.type, Mapping):
        if isinstance(keys, list) and len(keys) == structure.num_children:
            return [f"[{key!r}]" for key in keys]
    elif isinstance(keys, list) and keys and isinstance(keys[0], list):  # a dataclass
        return [f".{field}" for field in keys[0]]
    return [f"[{index}]" for index in range(structure.num_children)]


def leaf_paths(structure: pytree.TreeSpec) -> list[str]:
    """Return the path from an argument to each of its leaves: `[3]`, `['mask']`, `.hidden`."""
    if structure.is_leaf():
        return [""]
    children = zip(_child_paths(structure), children_of(structure), strict=True)
    return [step + path for step, child in children for path in leaf_paths(child)]


def _flattener(structure: pytree.TreeSpec, name: str, reads_order: str | None) -> _Flatten:
    if structure.is_leaf():
        return lambda value, flat: flat.append(value)
    children = children_of(structure)
    steps = _child_paths(structure)
    inner = [
        _flattener(child, name + step, reads_order)
        for child, step in zip(children, steps, strict=True)
    ]
    all_leaves = all(child.is_leaf() for child in children)
    keeps_order = reads_order is not None and structure.type is dict

    def flatten(value: Any, flat: list[Any]) -> None:
        items = _items(structure, value)
        if items is None or len(items) != len(inner):
            size = f" of {len(value)}" if isinstance(value, list | tuple | dict) else ""
            keys = f" with keys {structure.context}" if structure.type is dict else ""
            kind = getattr(structure.type, "__name__", structure.type)
            raise AscirError(
                f"input '{name}' must be a {kind} of {len(inner)}{keys}, "
                f"not a {type(value).__name__}{size}"
            )
        if keeps_order and list(value) != structure.context:
            raise AscirError(
                f"input '{name}' has its keys in another order than at export, and {reads_order}; "
                f"give them as {structure.context}"
            )
        if all_leaves:
            flat.extend(items)
        else:
            for flatten_item, item in zip(inner, items, strict=True):
                flatten_item(item, flat)

    return flatten


def _items(structure: pytree.TreeSpec, value: Any) -> Sequence[Any] | None:
    """Return a container's children in the exported order, or None if it is another container."""
    if structure.type in (list, tuple):
        return value if isinstance(value, list | tuple) else None
    if structure.type is dict:
        fits = isinstance(value, Mapping) and value.keys() == set(structure.context)
        return [value[key] for key in structure.context] if fits else None
    if pytree.get_node_type(value) is not structure.type:
        return None
    items, context = pytree.SUPPORTED_NODES[structure.type].flatten_fn(value)
    found, exported = (getattr(x, "_fields", x) for x in (context, structure.context))
    return items if found == exported else None
