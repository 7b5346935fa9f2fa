"""Free-form steps: views, elementwise operations, reductions, joins and writes."""

from builder import Invalid

_FLOATS = ("f32", "f16", "bf16", "f64")


def _recent(g):
    names = list(g.values)[::-1]
    return names[0] if not g.chance(35) else g.pick(*names[:12])


def _axis(g, x, extra=0):
    rank = max(len(g.shape(x)) + extra, 1)
    return g.pick(*range(-1, -rank - 1, -1), *range(rank))


def _partner(g, x, dtype=None):
    """A tensor that broadcasts to this one."""
    shape, dtype = g.shape(x), dtype or g.rarely(12, g.dtype(x), "f32", "f16", "i32", "b8")
    if dtype is None:
        raise Invalid("a complex number")
    if g.chance(35):
        shape = tuple(g.pick(size, 1) for size in shape)[g.pick(*range(len(shape) + 1)) :]
    return g.weight(shape, dtype) if g.chance(15) else g.tensor(shape, dtype)


def _number(g, x):
    if g.dtype(x) in _FLOATS:
        return g.pick(2, 0.5, -1.5, 0.1, 0, 1, 3, -0.0)
    return g.pick(2, -1, 0, 1, 3, 100, 0.5)


def _cut(g):
    return g.pick("1:", ":1", ":-1", "::2", "1::2", "1:3", "-2:", ":", "::3", "2:2", "0", "-1")


def _index(g, x):
    return ", ".join([*[":"] * g.pick(*range(max(len(g.shape(x)), 1))), _cut(g)])


def view(g, x):
    a, b, shape = _axis(g, x), _axis(g, x), g.shape(x)
    return g.pick(
        f"{x}[{_index(g, x)}]",
        f"{x}.transpose({a}, {b})",
        f"{x}[..., {_cut(g)}]",
        f"{x}.reshape(-1)",
        f"{x}.reshape({shape[::-1]})",
        f"{x}.reshape(-1, 2)",
        f"{x}.view({(-1, *shape[-1:])})",
        f"{x}.unflatten({a}, (2, -1))",
        f"{x}.flatten({a})",
        f"{x}.unsqueeze({a})",
        f"{x}.squeeze({a})",
        f"{x}.movedim({a}, {b})",
        f"{x}.expand({(2, *(3 if size == 1 else size for size in shape))})",
        f"{x}.chunk(2, {a})[-1]",
        f"{x}.unbind({a})[0]",
        f"{x}.narrow({a}, -1, 1)",
        f"{x}.contiguous()",
        f"{x}.clone()",
        f"{x}.detach()",
        g.pick(f"{x}.flip({a})", f"{x}.diagonal()", f"{x}.repeat_interleave(2, {a})"),
        f"{x}.as_strided((2, 2), (1, 2))" if x[0] == "v" else f"{x}.t()",
    )


def unary(g, x):
    return g.pick(
        *("-{}", "{}.relu()", "{}.abs()", "{}.clamp(-1, 1)", "{}.clamp(min=0)", "{}.square()"),
        *("{}.sigmoid()", "{}.tanh()", "F.silu({})", "F.gelu({})", "F.leaky_relu({}, 0.1)"),
        *("{}.clamp(max=3).exp()", "({}.abs() + 1).log()", "({}.abs() + 1).rsqrt()", "{}.erf()"),
        *("({}.abs() + 1).sqrt()", "({}.abs() + 1).reciprocal()", "{}.clamp(-3, 3).sin()"),
        *("torch.zeros_like({})", "torch.full_like({}, 3)", "F.softplus({})"),
    ).format(x)


def cast(g, x):
    discrete = ("i32", "b8", "i64", "i8") if g.is_exact(x) else ()
    dtype = g.pick(*_FLOATS, *discrete)
    if g.dtype(x) in _FLOATS and dtype[0] == "i":  # Out of range, the cast is undefined.
        return f"{x}.nan_to_num().clamp(-99, 99).to({dtype})"
    return f"{x}.to({dtype})"


def binary(g, x):
    if g.chance(30):
        forms = ("{0} + {1}", "{0} * {1}", "{1} - {0}", "{0} - {1}", "{0} / 4", "{0} / 3")
        return g.pick(*forms).format(x, _number(g, x))
    forms = ("{} + {}", "{} * {}", "{} - {}", "torch.maximum({}, {})", "torch.minimum({}, {})")
    form = g.pick(*forms, "{} / ({}.abs() + 1)", "torch.add({}, {}, alpha=2)")
    y = _partner(g, x)
    return form.format(*g.pick((x, y), (y, x)))


def select(g, x):
    mask = _partner(g, x, "b8")
    # A comparison would turn a difference in the last bit into any difference at all.
    if g.is_exact(x) and g.chance(50):
        other = g.pick(_number(g, x), _partner(g, x))
        if not isinstance(other, str) or g.is_exact(other):
            compared = f"({x} {g.pick('>', '<=', '==', '!=', '<', '>=')} {other})"
            mask = g.pick(compared, f"{compared} & {mask}", f"~{compared} | {mask}")
    if g.chance(50):
        return g.pick(f"{x}.masked_fill({mask}, {_number(g, x)})", f"{x} * ({mask})")
    sides = x, g.pick(_partner(g, x), _number(g, x))
    return "torch.where({}, {}, {})".format(mask, *g.pick(sides, sides[::-1]))


def reduce(g, x):
    axis = g.rarely(35, -1, _axis(g, x))
    if g.chance(30):
        # A tiny epsilon would scale up a difference in the last bit of a constant row.
        eps = g.pick(0.1, 1e-12) if g.is_exact(x) else 0.1
        norm = f"F.{g.pick('layer', 'rms')}_norm({x}, {g.shape(x)[-1:]}, eps={eps})"
        return g.pick(f"{x}.softmax({axis})", f"{x}.log_softmax({axis})", norm)
    name = g.pick("sum", "mean", "amax", "amin", *["any"] * (g.dtype(x) == "b8"))
    reduced = f"{x}.{name}({axis}, keepdim={g.pick(True, False)})"
    return g.pick(reduced, reduced, f"{x} - {x}.{name}({axis}, keepdim=True)")


def join(g, x):
    if g.dtype(x) is None:
        raise Invalid("a complex number")
    axis, name = _axis(g, x), g.pick("cat", "cat", "stack")
    parts = [x]
    for _ in range(g.pick(1, 2, 0)):
        shape = list(g.shape(x))
        if name == "cat" and shape:
            shape[axis] = g.pick(shape[axis], 1, 2, 3, 0)
        part = g.tensor(shape, g.rarely(8, g.dtype(x), "f32", "i32"))
        parts.insert(g.pick(0, len(parts)), g.pick(part, f"{part} * 2", x))
    return f"torch.{name}([{', '.join(parts)}], {axis})"


def lookup(g, x):
    table = x if len(g.shape(x)) == 2 and g.shape(x)[0] not in (0, 1, 2, "n") else None
    table = table or g.weight((3, g.size()), g.floats())
    return f"F.embedding({g.input(g.rows(1, 2), g.pick('i64', 'i32'), 'positive')}, {table})"


def write(g, x):
    """Adds its own line, and returns None."""
    tensor = g.values[x]
    if any(size > 1 and not step for size, step in zip(tensor.shape, tensor.stride(), strict=True)):
        raise Invalid("a write to overlapping elements is undefined")
    if g.chance(40):
        x = g.let(f"{x}[{_index(g, x)}]")
    if g.chance(50):
        number = _number(g, x)
        g.add(f"{x}.{g.pick(f'mul_({number})', 'add_(1)', 'relu_()', 'zero_()', 'fill_(2)')}")
        return
    y = _partner(g, x, g.dtype(x))
    if y != x and g.shares_storage(x, y):
        y = g.let(f"{y}.clone()")
    g.add(g.pick("{}.add_({})", "{}.copy_({})", "{}.mul_({})", "{}[...] = {}").format(x, y))


def filled_constant(g, x):
    """Writes to parts of a tensor that depends on no input, with reads and views in between."""
    dtype = g.pick("f32", "i64")
    table = g.let(
        g.pick("{}.view(3, 4)", "{}.view(4, 3).t()").format(f"torch.arange(12).to({dtype})")
    )
    seen = [table]
    for _ in range(g.pick(1, 2, 4)):
        source = g.pick(*seen)
        seen.append(part := g.let(g.pick(f"{source}[{_index(g, source)}]", f"{source} + 1")))
        g.add(g.pick("{}.add_(1)", "{}.fill_(5)", "{0}.copy_({0} * 2)", "{}.zero_()").format(part))
        g.extra_outputs += [g.pick(*seen)] * g.chance(30)
    return f"{table} * 2"


def pad(g, x):
    """To a fixed length, by a size that falls as `n` grows."""
    shape = g.shape(x)
    if "n" not in shape or g.dtype(x) is None:
        raise Invalid("there is nothing to pad")
    axis, room = shape.index("n"), f"{g.pick(16, 77, 256)} - n"
    sizes = ", ".join(room if a == axis else "-1" for a in range(len(shape)))
    filler = g.tensor((*shape[:axis], 1, *shape[axis + 1 :]), g.dtype(x))
    parts = f"{x} * 2", f"({filler} + 1).expand({sizes})"
    return "torch.cat([{}, {}], {})".format(*g.pick(parts, parts[::-1]), axis)


def reshape_in_place(g, x):
    """Changes a tensor or an idle view of it, and then reads both."""
    if any(g.values[x] is g.values[given.name] for given in g.inputs):
        x = g.let(f"{x} * 2")  # The next call could not take the input again.
    alias = g.let(g.pick("{}.detach()", "{0}.view_as({0})", "{}.transpose(0, 0)").format(x))
    a, b = _axis(g, x), _axis(g, x)
    change = g.pick("t_()", f"transpose_({a}, {b})", f"unsqueeze_({a})", f"squeeze_({a})", "set_")
    change = f"set_({g.let(f'{x} + 1')})" if change == "set_" else change
    g.add(f"{g.pick(x, alias)}.{change}")
    g.let(f"{alias} * 3")
    return f"{x} * 2"


_STEPS = (
    *(binary, view, unary, view, binary, select, reduce, join, cast, write, view, write, lookup),
    *(pad, reshape_in_place, filled_constant),
)


def step(g):
    if expression := g.pick(*_STEPS)(g, _recent(g)):
        g.let(expression)


def start(g):
    dtype = g.rarely(20, g.floats(), "i32", "i64", "i8", "u8", "b8")
    shape = (*g.rows(1, 2, 1, 2, 3, 0), *g.rarely(10, (g.size(),), (), (70,), (130,)))
    # These take several tiles.
    g.input(g.rarely(4, shape, (700, 33), (3, 9001), ("n", 4100), (50, 3, 130), (40001,)), dtype)
