"""Gives a failing program to the reducer behind `ascir-reduce`. A statement is an operation."""

import traceback
from dataclasses import fields, replace

from builder import TENSOR, Builder
from programs import Input, Program, source_of

from ascir.reduction.dataflow import Graph, Operation, Value
from ascir.reduction.search import reduce_graph, reduce_list

_KEPT_OPTIONS = ("source", "precision", "lag")
"""Without its precision, a program would be held to equal bits."""


def _parts(program):
    """The inverse of `source_of`."""
    made, body = ([x.strip() for x in part.splitlines()] for part in program.source.split("\n\n"))
    inputs = []
    for name, _, call in (line.partition(" = tensor(") for line in made[1:-1]):
        inputs.append(eval(f"Input({name!r}, {call}", {"Input": Input, "n": "n"}))
    statements = [line for line in body[1:-1] if not line.startswith("n = ")]
    return inputs, statements, TENSOR.findall(body[-1])


def _read(program):
    """Each value's source is its name, and the input that can stand in for it."""
    g = Builder(draw=None)
    g.inputs, statements, outputs = _parts(program)
    g.replay()
    values = {x.name: Value((x.name, x), (x.shape, x.dtype)) for x in g.inputs}
    arguments, operations = list(values.values()), []
    first_free = 1 + max(int(name[1:]) for name in TENSOR.findall(program.source))
    for number, line in enumerate(statements, first_free):
        g.add(line)
        names = TENSOR.findall(line)
        name = names.pop(0) if line.startswith(f"{names[0]} = ") else None  # A write defines none.
        operands, results = tuple(map(values.get, names)), ()
        if name is not None:
            kind = (g.shape(name), g.dtype(name))
            drawn = "normal" if g.values[name].is_floating_point() else "positive"  # For an index.
            source = (
                f"v{number}" if name in values else name,
                Input(f"x{number}", *kind, values=drawn),
            )
            values[name] = Value(source, kind if g.dtype(name) else None)
            results = (values[name],)
        operations.append(Operation((number, line), operands, results))
    return Graph.of(arguments, operations, map(values.get, outputs))


def _write(program, graph):
    stand_ins = {value: value.source[1] for value in graph.arguments}
    inputs = sorted(stand_ins.values(), key=lambda x: int(x.name[1:]))

    def name(value):
        return stand_ins[value].name if value in stand_ins else value.source[0]

    def statement(operation):
        names = map(name, (*operation.results, *operation.operands))
        return TENSOR.sub(lambda _: next(names), operation.source[1])

    source = source_of(inputs, list(map(statement, graph.operations)), map(name, graph.results))
    places = {x.name: place for place, x in enumerate(inputs)}
    aliased = tuple(places.get(program.names[place]) for place in program.aliased or ())
    is_aliased = aliased and None not in aliased
    return replace(program, source=source, aliased=aliased if is_aliased else None)


def _origin(error):
    """Two failures are the same if one line raises both."""
    while error.__cause__ is not None:
        error = error.__cause__
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return type(error), frame.filename, frame.lineno


def shrunk(program, error, visit):
    """Return a small program on which `visit` fails as it did with `error`, and its own error."""
    best = program, error

    def fails(candidate):
        nonlocal best
        try:
            visit(candidate)
        except Exception as found:
            if _origin(found) == _origin(error):
                best = candidate, found
                return True
        return False

    defaults = {f.name: f.default for f in fields(Program) if f.name not in _KEPT_OPTIONS}

    def with_only(options):
        return replace(program, **{k: x for k, x in defaults.items() if k not in options})

    options = [name for name, default in defaults.items() if getattr(program, name) != default]
    plain = with_only(reduce_list(options, lambda kept: fails(with_only(kept))))
    reduce_graph(_read(plain), lambda graph: fails(_write(plain, graph)))
    return best
