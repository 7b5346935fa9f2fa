"""Works out what the strides of a call's inputs decide in eager.

They decide the strides of the results. Export also drops a `contiguous()` that its example does
not need, and answers `is_contiguous()` from the example.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ascir.analysis.storage import StorageAnalysis
from ascir.dialects.torch import Fact, TorchOp, facts_of
from ascir.dialects.torch.traits import follows_operands
from ascir.frontend.model_code import ModelCode, callee_name, function_name, lines_of
from ascir.frontend.values import Values
from ascir.ir import Shape, TorchName, arguments_of, effects, is_tensor, layouts, tensor_type
from ascir.runtime.assumptions import FixedLayout
from ascir.runtime.output_layouts import ResultLayout

_STRIDE_QUERIES = ("is_contiguous", "stride", "dim_order", "storage_offset")
_RESHAPES = ("reshape", "flatten", "ravel")
"""`run_decompositions` makes each a view if it is one for the example."""
_KEEPS_CHANNELS_LAST = re.compile(
    r"conv(olution|[23]d|_transpose[23]d)|.*(batch|group)_norm.*|.*(avg|max)_pool[23]d.*"
    r"|upsample.*|pixel_(un)?shuffle|channel_shuffle|pad|.*_pad[23_].*|cat"
)


def _reshaped(source: ResultLayout, old: Shape, new: Shape) -> ResultLayout | None:
    if (groups := layouts.matching_axes(old, new)) is None:
        return None
    axes: list[int | None] = [None] * len(new)
    merged = source.merged
    for before, after in groups:
        run = tuple(dict.fromkeys(axis for n in before if (axis := source.axes[n]) is not None))
        merged += (run,) if len(run) > 1 else ()
        for n in after:
            axes[n] = next(iter(run), None)
    return source._replace(axes=tuple(axes), merged=merged)


class Strides:
    def __init__(self, function: FuncOp, values: Values, code: ModelCode) -> None:
        self._values, self._code, self._block = values, code, function.body.block
        arguments = arguments_of(function)
        apart = [replace(argument, has_own_storage=True) for argument in arguments]
        self._storage = StorageAnalysis(self._block, apart)
        self._inputs = [argument.ssa for argument in arguments if not argument.is_weight]
        self._sources: dict[SSAValue, ResultLayout] = {}
        """How each value's layout follows an input's. Only a result gets a place and an order."""
        self._influences: dict[SSAValue, frozenset[int]] = {}
        """The inputs that may affect each value's strides."""
        for place, value in enumerate(self._inputs):
            if is_tensor(value) and (rank := len(tensor_type(value).shape)):
                order = self._order(value) or ()
                self._sources[value] = ResultLayout(0, (), place, order, tuple(range(rank)))
                self._influences[value] = frozenset([place])
        for op in self._block.ops:
            if isinstance(op, TorchOp) and any(x in self._influences for x in op.operands):
                self._follow(op)
        self._copies = list(
            filter(self._may_have_been_dropped, code.calls("contiguous", "to", *_RESHAPES))
        )

    def fixed_layouts(self) -> Iterator[FixedLayout]:
        places, cause = self._decisive_inputs()
        for place in sorted(places):
            example = self._values.examples[self._inputs[place]]
            strides = self._values.example_layout(example)[1]
            start = example.storage_offset() if self._code.calls("storage_offset") else None
            offset = start if isinstance(start, int) else None
            yield FixedLayout(place, self._values.dense_order(example), strides, offset, cause)

    def tests_of_contiguity(self) -> Iterator[str]:
        """Yield the place of each test that may choose a branch, which a size of 1 can change."""
        names = self._code.names
        for call in self._code.calls("is_contiguous"):
            is_asserted = isinstance(names.statement_around(call), ast.Assert)
            if not (is_asserted or self._only_spares_a_copy(call)):
                yield names.location(call)

    def result_layouts(self) -> Iterator[ResultLayout]:
        """Yield the layout of each result with its own storage. A view cannot be copied."""
        assert self._block.last_op is not None
        results = list(self._block.last_op.operands)
        for place, result in enumerate(results):
            order, storage = self._order(result), self._storage.of(result)
            is_alone = not storage.is_argument and storage.outputs == results.count(result) == 1
            if order is None or len(order) < 2 or not is_alone:
                continue
            # A `contiguous()` that export dropped would have given export's strides.
            if self._copies or (source := self._sources.get(result)) is None:
                yield ResultLayout(place, order)
            elif source.source_order:
                yield source._replace(place=place, order=order)

    def _order(self, value: SSAValue) -> tuple[int, ...] | None:
        return self._values.dense_order(self._values.examples.get(value))

    def _follow(self, op: TorchOp) -> None:
        operands, facts = [x for x in op.operands if is_tensor(x)], facts_of(op.key)
        if op.arguments().get("memory_format") not in (None, TorchName("preserve_format")):
            return
        is_by_format = bool(_KEEPS_CHANNELS_LAST.fullmatch(op.schema.operator))
        viewed = effects.aliased_operands(op)
        is_elementwise = follows_operands(op.schema) or facts & (Fact.LIKE | Fact.ELEMENTWISE)
        if op.schema.operator == "contiguous" or not (viewed or is_elementwise or is_by_format):
            return
        inputs = frozenset[int]().union(*(self._influences.get(x, ()) for x in viewed or operands))
        for result in filter(is_tensor, op.results if inputs else ()):
            self._influences[result] = inputs
            if viewed:
                source = self._through_view(viewed[0], result, facts)
            elif is_by_format:
                source = self._by_format(operands, result)
            else:  # The first operand that is not broadcast decides.
                shape = tensor_type(result).shape
                whole = (self._sources.get(x) for x in operands if tensor_type(x).shape == shape)
                source = next(whole, None)
            if source is not None:
                self._sources[result] = source

    def _through_view(self, base: SSAValue, view: SSAValue, facts: Fact) -> ResultLayout | None:
        """Map each axis of a view to the axis of its base that has the same stride."""
        examples = [self._values.examples.get(x) for x in (base, view)]
        if (source := self._sources.get(base)) is None or any(x is None for x in examples):
            return None
        before, after = (list(zip(*self._values.example_layout(x), strict=True)) for x in examples)
        if Fact.RESHAPES in facts:
            return _reshaped(source, *(tuple(size for size, _ in x) for x in (before, after)))
        axes = {
            step: axis for (size, step), axis in zip(before, source.axes, strict=True) if size != 1
        }
        if any(size != 1 and step not in axes for size, step in after):
            return None
        return source._replace(axes=tuple(None if n == 1 else axes[step] for n, step in after))

    def _by_format(self, operands: Sequence[SSAValue], result: SSAValue) -> ResultLayout | None:
        """Follow the first operand's format, unless another, such as a weight, is channels-last."""
        source, rank = self._sources.get(operands[0]), len(tensor_type(result).shape)
        others = (self._order(x) or () for x in operands[1:] if x not in self._sources)
        if source is None or rank not in (4, 5) or any(list(x) != sorted(x) for x in others):
            return None
        is_plain = all(axis in (None, own) for own, axis in enumerate(source.axes))
        axes = tuple(range(rank))
        return source._replace(axes=axes, is_by_format=True, merged=()) if is_plain else None

    def _may_have_been_dropped(self, call: ast.Call) -> bool:
        """Return whether the call copies only for some strides, and the graph may lack it."""
        name, names = callee_name(call), self._code.names
        if name in _RESHAPES:
            return self._values.symbols.traced.signature.is_functionalized
        if name == "to" and "memory_format" not in ast.dump(call):
            return False
        statement, function = names.statement_around(call), names.function_around(call)
        lines = lines_of(statement)
        scope = self._code.scopes.get(function) if function else None
        is_kept = scope and any(at in lines and function_name(x) == name for at, x in scope.nodes)
        return not is_kept or ast.dump(statement).count(f"attr='{name}'") > 1

    def _decisive_inputs(self) -> tuple[frozenset[int], str]:
        names = self._code.names
        for call in self._code.calls(*_STRIDE_QUERIES):
            if not self._only_spares_a_copy(call):
                places = frozenset(n for n, x in enumerate(self._inputs) if x in self._influences)
                return places, f"{names.location(call)} asks for strides"
        if not (self._copies or self._code.unread):
            return frozenset(), ""
        has_aliases = any(map(self._leaves_its_operand_in_use, self._copies))
        places = frozenset()
        for value, inputs in self._influences.items():
            storage = self._storage.of(value)
            users = (x.operation for x in value.uses if isinstance(x.operation, TorchOp))
            is_read = (Fact.READS_STRIDES in facts_of(op.key) for op in users)
            if (storage.is_shared and (storage.is_argument or has_aliases)) or any(is_read):
                places |= inputs
        dense = frozenset(n for n in places if self._order(self._inputs[n]) is not None)
        if self._copies:
            return dense, f"they may decide whether {names.location(self._copies[0])} copies it"
        unread = self._code.unread
        return dense, f"the source of {unread} is not here to show that it is never copied"

    def _only_spares_a_copy(self, query: ast.Call) -> bool:
        """Return whether the query is that of `x if x.is_contiguous() else x.contiguous()`."""
        ancestors = self._code.names.ancestors(query)
        branch: Any = next((x for x in ancestors if isinstance(x, ast.If | ast.IfExp)), None)
        if branch is None or query not in ast.walk(branch.test):
            return False
        subject = ast.unparse(getattr(query.func, "value", query))
        copy = f"{subject}.contiguous()"
        arms = {ast.unparse(arm) for arm in (branch.body, branch.orelse)}
        return arms in ({subject, copy}, {f"{subject} = {copy}", ""})

    def _leaves_its_operand_in_use(self, call: ast.Call) -> bool:
        """Return False for `(x * 2).contiguous()` and `y = y.t().contiguous()`, and the like."""
        operand: ast.expr = call
        while isinstance(operand, ast.Call | ast.Attribute | ast.Subscript):
            operand = operand.func if isinstance(operand, ast.Call) else operand.value
        statement = self._code.names.statement_around(call)
        targets = map(ast.unparse, getattr(statement, "targets", ()))
        return isinstance(operand, ast.Name) and operand.id not in targets
