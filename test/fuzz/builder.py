"""Writes a program line by line and runs each line at once, so that the program stays valid."""

import ast
import re

import torch
from programs import DTYPES, EXAMPLE_SIZE, LAYOUTS, Input, scope
from torch.nn.attention import SDPBackend, sdpa_kernel

TENSOR = re.compile(r"\b[xwv]\d+\b")
EAGER_ERRORS = (RuntimeError, IndexError, TypeError, ValueError, ZeroDivisionError)
_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
# What need not round as eager does. A product is one, since a rule may fuse it with a sum.
_INEXACT = re.compile(
    r"@|\*\*|F\.(?!embedding|pad)|\.(exp|log|sin|cos|tanh|erf|r?sqrt|sigmoid|pow|reciprocal"
    r"|sum|cumsum|mean|var|softmax|log_softmax|addmm|addcmul|lerp)_?\(|alpha="
)


class Invalid(Exception):
    """Eager does not take the program."""


class Builder:
    def __init__(self, draw):
        """`draw(low, high)` gives an integer, and is the only source of chance."""
        self._draw = draw
        self.inputs, self.statements, self.extra_outputs = [], [], []
        self.is_mutated = False
        self.rounded = set()
        """The values that a named fusion may round in another way."""
        self.replay()

    def pick(self, *options):
        return options[self._draw(0, len(options) - 1)]

    def chance(self, percent):
        return self._draw(0, 99) >= 100 - percent

    def rarely(self, percent, usual, *others):
        return self.pick(*others) if self.chance(percent) else usual

    def floats(self):
        return self.pick("f16", "f32", "bf16", "f16", "f32", "bf16", "f16", "f32", "f16", "f64")

    def size(self):
        return self.pick(2, 3, 4, 1, 2, 3, 4, 8, 6, 1, 7, 2, 3, 4, 16, 33)

    def rows(self, *ranks):
        """Leading axes. One of them is often `n`, and now and then empty."""
        shape = [self.pick(2, 3, 1, 4) for _ in range(self.pick(*ranks))]
        if shape:
            axis = self.pick(*range(len(shape)))
            shape[axis] = self.pick(shape[axis], *["n"] * 11, *[shape[axis]] * 7, 0)
        return tuple(shape)

    def input(self, shape, dtype, values=None, kind="x"):
        layout = self.rarely(12, *LAYOUTS)
        values = values or self.rarely(12, "normal", "extreme", "constant rows", "offset rows")
        kind = "x" if "n" in shape else kind
        given = Input(f"{kind}{len(self.inputs)}", tuple(shape), dtype, layout, values)
        self.inputs.append(given)
        self._run(str(given))
        return given.name

    def weight(self, shape, dtype, values="normal"):
        return self.input(shape, dtype, values, self.rarely(4, "w", "x"))

    def tensor(self, shape, dtype):
        """A new input, something computed from one, or an earlier value of this type."""
        like = [x for x in self.values if (self.shape(x), self.dtype(x)) == (tuple(shape), dtype)]
        if like and self.chance(15):
            return self.pick(*like[::-1])
        x = self.input(shape, dtype)
        if dtype == "b8" or not self.chance(12):
            return x
        return self.let(self.pick("{} * 2", "{}.relu()", "{}.clone()", "-{}", "{} + 1").format(x))

    def shape(self, name):
        """No size but `n` is drawn as 5. One that comes out so is only called `n`."""
        return tuple("n" if size == EXAMPLE_SIZE else size for size in self.values[name].shape)

    def dtype(self, name):
        return _DTYPE_NAMES.get(self.values[name].dtype)

    def is_exact(self, name):
        return self._storage(name) not in self._inexact

    def shares_storage(self, one, other):
        return self._storage(one) == self._storage(other)

    def _storage(self, name):
        return self.values[name].untyped_storage()._cdata

    def let(self, expression):
        """Adds a line for each operation in the expression, and returns the name of the last."""
        return _Flattener(self).visit(ast.parse(expression.replace("'n'", "n")).body[0].value).id

    def add(self, statement):
        self._run(statement)
        self.statements.append(statement)

    def _run(self, statement):
        # Whether eager takes an index depends on its values, and must be the same at each replay.
        torch.default_generator.manual_seed(len(self.values))
        try:
            if "scaled_dot" in statement:  # The fused kernel does not check that key and value fit.
                with sdpa_kernel(SDPBackend.MATH):
                    exec(statement, self._scope)
            exec(statement, self._scope)
        except (*EAGER_ERRORS, AttributeError) as error:
            raise Invalid(f"{statement}: {error}") from None
        target, *operands = TENSOR.findall(statement)
        result = self._scope[target]
        if not torch.is_tensor(result) or result.numel() > (
            150_000 if target[0] == "v" else 270_000
        ):
            raise Invalid(statement)
        is_exact = all(map(self.is_exact, operands)) and target not in self.rounded
        self.values[target] = result
        self._seen.append(result)
        if not is_exact or _INEXACT.search(statement):
            self._inexact.add(self._storage(target))

    def replay(self):
        self._scope = scope() | {"n": EXAMPLE_SIZE}
        self.values, self._seen, self._inexact = {}, [], set()
        for statement in (*map(str, self.inputs), *self.statements):
            self._run(statement)

    def attempt(self, step):
        """Takes the step back if eager refuses it."""
        before = list(self.inputs), list(self.statements), list(self.extra_outputs)
        try:
            step(self)
        except Invalid:
            self.inputs, self.statements, self.extra_outputs = before
            self.replay()
            return False
        return True

    def outputs(self):
        used = {name for line in self.statements for name in TENSOR.findall(line)[1:]}
        unused = [name for name in self.values if name[0] == "v" and name not in used]
        return [*unused, *self.extra_outputs] or list(self.values)[-1:]

    def precision(self):
        dtypes = {x.real.dtype for x in self._seen}
        coarsest = (name for name in ("bf16", "f16", "f32", "f64") if DTYPES[name] in dtypes)
        return next(coarsest, None) if self._inexact else None


class _Flattener(ast.NodeTransformer):
    def __init__(self, builder):
        self.builder = builder

    def _named(self, node):
        text = ast.unparse(self.generic_visit(node))
        if not (TENSOR.search(text) or text.startswith("torch.")):
            return node
        name = f"v{sum(name[0] == 'v' for name in self.builder.values)}"
        self.builder.add(f"{name} = {text}")
        return ast.Name(name)

    def visit_Subscript(self, node):
        # One part of a split is one line.
        if isinstance(node.value, ast.Call) and re.search(
            r"chunk|split|unbind|topk|^max$", getattr(node.value.func, "attr", "")
        ):
            return self._named(ast.Name(ast.unparse(node)))
        return self._named(node)

    visit_Call = visit_BinOp = visit_UnaryOp = visit_Compare = _named
