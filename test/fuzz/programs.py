"""A test case: a few lines of Python, and how to compile and call them."""

import math
import re
from dataclasses import dataclass, fields
from functools import cached_property

import torch

DTYPES = {
    "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "f64": torch.float64,
    "i32": torch.int32, "i64": torch.int64, "i8": torch.int8, "u8": torch.uint8, "b8": torch.bool,
}  # fmt: skip
LAYOUTS = ("dense", "transposed", "padded", "stepped", "offset", "expanded")
EXAMPLE_SIZE = 5
"""The value of `n` when a program is traced."""


def _values(shape, dtype, values):
    if dtype is torch.bool:
        # Some rows are all false, as for a query with no key.
        return (torch.rand(shape) < 0.7) & (torch.rand((*shape[:-1], 1)[: len(shape)]) < 0.8)
    if not dtype.is_floating_point:
        low, high = {"positive": (0, 3), "extreme": (-(2**62), 2**62)}.get(values, (-6, 7))
        return torch.randint(low, high, shape).to(dtype)
    x = torch.randn(shape)
    if values == "extreme":
        special = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0])[torch.randint(5, shape)]
        x = torch.where(torch.rand(shape) < 0.08, special, x)
    if values == "constant rows":
        x = x[..., :1].expand(shape).clone() if shape else x
    moved = {"offset rows": x + 1000 * x[..., :1] if shape else x}
    moved |= {"positive": x.abs() + 0.5, "small": x / 4, "tiny": x / 4096, "shifted": x + 100}
    return moved.get(values, x).to(dtype)


def laid_out(x, layout):
    if layout == "dense" or x.dim() == 0:
        return x
    if layout == "transposed":
        return x.transpose(0, -1).contiguous().transpose(0, -1)
    if layout == "expanded":
        return x[:1].clone().expand(x.shape)
    if layout == "offset":
        return x.new_zeros(x.numel() + 3)[3:].view(x.shape).copy_(x)
    *rows, width = x.shape
    if layout == "padded":
        return x.new_zeros(*rows, width + 3)[..., 1 : width + 1].copy_(x)
    return x.new_zeros(*rows, 2 * width)[..., ::2].copy_(x)


def all_reduce(x, reduction):
    collectives = torch.ops._c10d_functional
    return collectives.wait_tensor(collectives.all_reduce(x, reduction, "0"))


def scope(wide=False):
    """The names that a program may use. With `wide`, it starts from the same values in fp64."""

    def widened(dtype):
        return torch.float64 if wide and dtype.is_floating_point else dtype

    def tensor(shape, dtype, layout="dense", values="normal"):
        x = _values(shape, DTYPES[dtype], values)
        return laid_out(x.to(widened(x.dtype)), layout)

    names = {"torch": torch, "F": torch.nn.functional, "inf": math.inf, "all_reduce": all_reduce}
    return {**names, "tensor": tensor, **{name: widened(dtype) for name, dtype in DTYPES.items()}}


@dataclass(frozen=True)
class Input:
    name: str
    """`w...` is a weight, and `x...` an argument."""
    shape: tuple
    """Of numbers and "n", the size that may be symbolic."""
    dtype: str
    layout: str = "dense"
    values: str = "normal"

    def __str__(self):
        shape = repr(self.shape).replace("'", "")
        changed = [f for f in fields(self)[3:] if getattr(self, f.name) != f.default]
        options = "".join(f", {f.name}={getattr(self, f.name)!r}" for f in changed)
        return f"{self.name} = tensor({shape}, {self.dtype!r}{options})"


def source_of(inputs, statements, outputs):
    names = ", ".join(given.name for given in inputs)
    if any(re.search(r"\bn\b", line) for line in statements):
        sized = (f"{x.name}.shape[{x.shape.index('n')}]" for x in inputs if "n" in x.shape)
        statements = [f"n = {next(sized, EXAMPLE_SIZE)}", *statements]
    made = ["def inputs(n):", *map(str, inputs), f"return [{names}]"]
    body = [f"def forward({names}):", *statements, f"return [{', '.join(outputs)}]"]
    return "\n\n".join("\n    ".join(lines) for lines in (made, body)) + "\n"


@dataclass(frozen=True, repr=False)
class Program:
    """It prints as the Python that makes it again."""

    source: str
    target: str = "ascend910b"
    tracer: str = "recorded"
    """Or, through `torch.export` and `ascir.compile`: "exported", "symbolic", "decomposed"."""
    precision: str | None = None
    """The coarsest dtype whose rounding may differ from eager's. None asks for equal bits."""
    second_size: int | None = None
    second_layout: str | None = None
    aliased: tuple[int, int] | None = None
    """In one more call, these two inputs are one tensor. The first may be a weight."""
    lag: int = 0
    """Or the second starts this many elements later, in the same storage."""
    shuffle: int | None = None
    """The seed of an order in which to run all the passes."""
    twice: bool = False
    """Whether to run the pipeline again on its own output."""
    trains: int | None = None
    """To check gradients too. Its bits say which of the inputs require one, or all if none."""

    def __repr__(self):
        changed = [f for f in fields(self)[1:] if getattr(self, f.name) != f.default]
        options = "".join(f", {f.name}={getattr(self, f.name)!r}" for f in changed)
        return f'Program("""\n{self.source}"""{options})'

    def _functions(self, wide):
        names = scope(wide)
        exec(self.source, names)
        return names["inputs"], names["forward"]

    @cached_property
    def _narrow(self):
        return self._functions(wide=False)

    @cached_property
    def _wide(self):
        return self._functions(wide=True)

    @cached_property
    def names(self):
        code = self._narrow[1].__code__
        return code.co_varnames[: code.co_argcount]

    def inputs(self, size=EXAMPLE_SIZE, seed=0, wide=False):
        """By name. The weights are the same for every size and seed."""
        make = (self._wide if wide else self._narrow)[0]

        def drawn(size, seed):
            torch.default_generator.manual_seed(seed)
            return dict(zip(self.names, make(size), strict=True))

        inputs = drawn(size, seed)
        if (size, seed) != (EXAMPLE_SIZE, 0):
            inputs |= split(drawn(EXAMPLE_SIZE, 0))[1]
        return inputs

    def function(self, wide=False):
        return (self._wide if wide else self._narrow)[1]

    def forward(self, inputs, wide=False):
        return self.function(wide)(**inputs)


def split(inputs):
    """The arguments, and the weights."""
    return tuple({name: x for name, x in inputs.items() if name[0] == kind} for kind in "xw")
