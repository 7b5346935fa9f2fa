"""For each rule, the programs that it should match, in the spellings that models use."""

import math

TEMPLATES = {}


def template(function):
    """The function is named after its rule. It writes to a `Builder`, and returns its result."""
    TEMPLATES[function.__name__] = function
    return function


def _either(g, left, operator, right):
    return "({}) {} ({})".format(*g.pick((left, operator, right), (right, operator, left)))


def _hidden(g, *ranks, width=None):
    shape, dtype = (*g.rows(*ranks), width or g.pick(8, 4, 16, 3, 32, 6, 70, 1)), g.floats()
    return g.tensor(shape, dtype), shape, dtype


def _halves(g):
    return g.pick("f16", "bf16", "f16", "bf16", "f16", "f32")


def _eps(g):
    return g.pick(1e-5, 1e-6, 0.1)


def _optional(g, shape, dtype):
    return g.weight(shape, dtype) if g.pick(True, True, False) else None


def _product(g, x, inner, outer, dtype, spelling):
    weight = g.weight((outer, inner) if "linear" in spelling else (inner, outer), dtype, "small")
    bias = g.weight((outer,), dtype) if "{b}" in spelling else None
    return g.let(spelling.format(x=x, w=weight, b=bias))


_PRODUCTS = ("{x} @ {w}", "F.linear({x}, {w})", "F.linear({x}, {w}, {b})")


def _rms_of(g, x, shape, dtype):
    weight, eps = _optional(g, shape[-1:], dtype), _eps(g)
    if g.chance(25):
        return g.let(f"F.rms_norm({x}, {shape[-1:]}, {weight}, {g.pick(eps, None)})")
    wide = g.let(f"{x}.to(f32)") if g.pick(True, False) else x
    squares = g.pick(f"{wide}.pow(2)", f"({wide} * {wide})", f"{wide}.square()")
    mean = g.pick(f"{squares}.mean(-1, keepdim=True)", f"{squares}.sum(-1, True) / {shape[-1]}")
    scaling = g.pick("* torch.rsqrt({})", "/ torch.sqrt({})", "* ({}) ** -0.5")
    normed = f"{wide} {scaling.format(f'{mean} + {eps}')}"
    normed = normed if wide == x else f"({normed}).to({dtype})"
    return g.let(_either(g, normed, "*", g.pick(weight, f"1 + {weight}")) if weight else normed)


@template
def rms_norm(g):
    return _rms_of(g, *_hidden(g, 1, 2, 3, 0))


def _residual(g):
    x, shape, dtype = _hidden(g, 1, 2, 3)
    if len(shape) > 1 and g.chance(15):
        x = g.let(f"{g.tensor((*shape[:-2], shape[-1], shape[-2]), dtype)}.transpose(-1, -2)")
    total = g.let(f"{x} + {g.tensor(shape, dtype)}")
    g.extra_outputs += [total] * g.pick(0, 1)
    return total, shape, dtype


@template
def add_rms_norm(g):
    return _rms_of(g, *_residual(g))


def _layer_norm_of(g, x, shape, dtype, written_out):
    weight, bias = (_optional(g, shape[-1:], dtype) for _ in range(2))
    if not written_out:
        return g.let(f"F.layer_norm({x}, {shape[-1:]}, {weight}, {bias}, {_eps(g)})")
    centred = g.let(f"{x} - {x}.mean(-1, keepdim=True)")
    variance = g.pick(f"{centred}.pow(2).mean(-1, True)", f"{x}.var(-1, False, True)")
    normed = f"{centred} {g.pick('* torch.rsqrt', '/ torch.sqrt')}({variance} + {_eps(g)})"
    normed = _either(g, normed, "*", weight) if weight else normed
    return g.let(_either(g, normed, "+", bias) if bias else normed)


@template
def layer_norm(g):
    return _layer_norm_of(g, *_hidden(g, 1, 2, 3), written_out=True)


@template
def add_layer_norm(g):
    return _layer_norm_of(g, *_residual(g), written_out=g.chance(20))


def _conditioning(g, shape, dtype):
    return g.tensor(g.pick((shape[0], 1, shape[-1]), shape, shape[-1:]), dtype)


@template
def ada_layer_norm(g):
    x, shape, dtype = _hidden(g, 2)
    normed = _layer_norm_of(g, x, shape, dtype, written_out=g.chance(20))
    scale, shift = (_conditioning(g, shape, dtype) for _ in range(2))
    return g.let(_either(g, _either(g, normed, "*", g.pick(f"1 + {scale}", scale)), "+", shift))


@template
def gated_residual(g):
    x, shape, dtype = _hidden(g, 2, 3)
    gate = g.tensor((shape[0], *[1] * (len(shape) - 2), shape[-1]), g.rarely(20, dtype, "f32"))
    return g.let(_either(g, x, "+", _either(g, g.tensor(shape, dtype), "*", gate)))


def _gelu_of(g, x):
    cubic = f"{math.sqrt(2 / math.pi)} * ({x} + 0.044715 * {g.pick(f'{x} ** 3', f'{x}*{x}*{x}')})"
    return g.pick(
        f"F.gelu({x})",
        f"F.gelu({x}, approximate='tanh')",
        f"0.5 * {x} * (1.0 + torch.erf({x} / {math.sqrt(2)}))",
        f"{x} * (0.5 + 0.5 * torch.erf({x} * {math.sqrt(0.5)}))",
        f"0.5 * {x} * (1.0 + torch.tanh({cubic}))",
        f"{x} * torch.sigmoid(1.702 * {x})",
    )


@template
def gelu(g):
    x, _, dtype = _hidden(g, 1, 2, 0)
    if g.chance(25):
        return g.let(f"({_gelu_of(g, g.let(f'{x}.to(f32)'))}).to({dtype})")
    return g.let(_gelu_of(g, x))


def _gate_and_up(g):
    half = g.pick(4, 8, 3, 1)
    x, shape, dtype = _hidden(g, 1, 2, width=2 * half)
    parts = g.pick(
        (f"{x}.chunk(2, -1)[0]", f"{x}.chunk(2, -1)[1]"),
        (f"{x}[..., :{half}]", f"{x}[..., {half}:]"),
        (f"{x}[..., 0::2]", f"{x}[..., 1::2]"),
        None,
    )
    parts = list(map(g.let, parts)) if parts else [x, g.tensor(shape, dtype)]
    return g.pick(parts, parts[::-1])


@template
def swiglu(g):
    gate, up = _gate_and_up(g)
    return g.let(_either(g, g.pick(f"F.silu({gate})", f"{gate} * {gate}.sigmoid()"), "*", up))


@template
def geglu(g):
    gate, up = _gate_and_up(g)
    return g.let(_either(g, _gelu_of(g, gate), "*", up))


@template
def group_norm_silu(g):
    groups, dtype = g.pick(2, 1, 4), g.floats()
    channels = groups * g.pick(2, 1, 4)
    x = g.tensor((*g.rows(1), channels, *g.pick((4,), (3, 2), (8,))), dtype)
    weight, bias = (_optional(g, (channels,), dtype) for _ in range(2))
    normed = g.let(f"F.group_norm({x}, {groups}, {weight}, {bias}, {_eps(g)})")
    return g.let(g.pick(f"F.silu({normed})", f"{normed} * {normed}.sigmoid()"))


@template
def rope(g):
    half, is_partial = g.pick(2, 4, 1, 8, 8, 16), g.chance(20)
    x, shape, dtype = _hidden(g, 3, 2, 1, width=2 * half + 8 * is_partial)
    x = _rms_of(g, x, shape, dtype) if g.chance(20) else x
    x = g.let(f"{x}[..., :{2 * half}]") if is_partial else x
    form = g.pick("turned", "pairwise", "turned", "pairwise", "complex", "matrices")
    table = (shape[-2], 2 * half if form == "turned" else half)
    if form == "matrices":
        matrices = g.weight((*table, 2, 2), "f32")
        pairs = g.let(f"{x}.to(f32).reshape({(*shape[:-1], half, 1, 2)})")
        turned = " + ".join(f"{matrices}[..., {n}] * {pairs}[..., {n}]" for n in (0, 1))
        return g.let(f"({turned}).reshape({(*shape[:-1], 2 * half)}).to({dtype})")
    if form == "complex":
        angle = g.input(table, "f32")
        pairs = f"torch.view_as_complex({x}.to(f32).reshape({(*shape[:-1], half, 2)}))"
        turns = f"torch.polar(torch.ones_like({angle}), {angle})"
        return g.let(f"torch.view_as_real({pairs} * {turns}).flatten(-2).to({dtype})")
    tables = [g.weight(table, g.rarely(20, dtype, "f32"))]
    if g.pick(True, False):
        cos, sin = (g.let(f"{tables[0]}.{name}()") for name in ("cos", "sin"))
    elif g.chance(30):
        paired = g.weight((*table, 2), dtype)
        cos, sin = (g.let(f"{paired}[..., {n}]") for n in (0, 1))
    else:
        cos, sin = tables[0], g.weight(table, dtype)
    cuts, join = g.pick(
        ((f":{half}", f"{half}:"), "torch.cat([{}, {}], -1)"),
        (("0::2", "1::2"), "torch.stack([{}, {}], -1).flatten(-2)"),
    )
    a, b = (g.let(f"{x}[..., {cut}]") for cut in cuts)
    if form == "turned":
        return g.let(_either(g, f"{x} * {cos}", "+", f"{join.format(f'-{b}', a)} * {sin}"))
    parts = f"{a} * {cos} - {b} * {sin}", _either(g, f"{a} * {sin}", "+", f"{b} * {cos}")
    if not g.chance(25):
        return g.let(join.format(*parts))
    result = g.let(f"torch.zeros({(*shape[:-1], 2 * half)}, dtype={dtype})")
    for cut, part in zip(cuts, parts, strict=True):
        g.add(f"{result}[..., {cut}] = {g.let(part)}")
    return result


def _heads(g, dtype, repeats=1):
    *rows, queries = g.rows(3, 3, 3, 2, 1)
    keys, depth = g.pick(queries, 3, 4, 1, "n"), g.pick(4, 16, 8, 3)
    if len(rows) == 2 and g.chance(30):
        shapes = [(rows[0], length, rows[1], depth) for length in (queries, keys, keys)]
        q, k, v = (g.let(f"{g.tensor(shape, dtype)}.transpose(1, 2)") for shape in shapes)
    elif len(rows) == 2 and rows[1] != "n" and repeats > 1:
        q = g.tensor((rows[0], rows[1] * repeats, queries, depth), dtype)
        k, v = (g.tensor((*rows, keys, depth), dtype) for _ in range(2))
    else:
        q, k, v = (g.tensor((*rows, length, depth), dtype) for length in (queries, keys, keys))
    return q, k, v, (*g.shape(q)[:-1], keys)


def _mask(g, scores):
    padding = (*scores[:1], *[1] * (len(scores) - 2), scores[-1])
    if not g.chance(50):
        return g.input(g.pick(scores[-2:], scores, padding, scores[-1:]), "b8")
    ones, before, after = (
        f"torch.ones({scores[-2:]}, dtype=b8)",
        g.pick(1, 0, 2, -1),
        g.pick(0, 0, 1, -1),
    )
    ahead = f"(torch.arange({scores[-1]}) - torch.arange({scores[-2]})[:, None])"
    band = g.pick(
        f"{ones}.tril()",
        f"{ones}.tril({after})",
        f"{ones}.tril({after}).triu({-before})",
        f"({ahead} <= {after}) & ({ahead} >= {-before})",
        f"{ahead} <= {scores[-1]} - {scores[-2]}",
        ones,
    )
    return g.let(f"({band}) & {g.input(padding, 'b8')}" if g.chance(30) else band)


def _fill(g, dtype):
    return g.pick("-inf", "-inf", "-65504.0" if dtype == "f16" else "-3.3e38")


def _additive(g, scores, dtype):
    if g.chance(20):
        filled = f"torch.full({scores[-2:]}, {_fill(g, dtype)}, dtype={dtype})"
        return g.pick(
            f"{filled}.triu({g.pick(1, 1, 2, 0)})", g.tensor(g.pick(scores, scores[-2:]), dtype)
        )
    return f"torch.where({_mask(g, scores)}, 0.0, {_fill(g, dtype)}).to({dtype})"


@template
def attention(g):
    q, k, v, scores = _heads(g, dtype := g.floats(), g.pick(1, 2))
    options = g.pick("", "", ", scale=0.3", ", scale=1.0")
    q = g.let(g.pick("{} * 0.25", "{}.contiguous()", "{0} * {0}").format(q)) if g.chance(15) else q
    if g.shape(q)[:-2] != g.shape(k)[:-2]:
        if g.pick(True, False):
            options += ", enable_gqa=True"
        else:
            k, v = (f"{x}.repeat_interleave(2, 1)" for x in (k, v))
    masking = g.pick("", ", is_causal=True", "bool", "additive")
    if masking in ("bool", "additive"):
        masking = f", {_mask(g, scores) if masking == 'bool' else _additive(g, scores, dtype)}"
    return g.let(f"F.scaled_dot_product_attention({q}, {k}, {v}{masking}{options})")


@template
def decompose(g):
    q, k, v, scores = _heads(g, dtype := g.floats())
    bias = g.tensor(g.pick(scores, scores[-2:]), dtype)
    return g.let(f"F.scaled_dot_product_attention({q}, {k}, {v}, {bias}, scale=1.5)")


@template
def repeated_heads(g):
    batch, heads, queries, keys = g.pick(2, 1, "n"), g.pick(2, 1, 3), g.pick(1, 3), g.pick(4, 1, 5)
    left = g.tensor((batch, 2 * heads, queries, keys), dtype := g.floats())
    turn = g.pick("", ".transpose(2, 3)")
    once = g.tensor((batch, heads, *((3, keys) if turn else (keys, 3))), dtype)
    return g.let(f"{left} @ {g.let(f'{once}.repeat_interleave(2, 1)')}{turn}")


@template
def written_out_attention(g):
    q, k, v, shape = _heads(g, dtype := g.floats())
    scaling = g.pick("{} @ {} * 0.25", "{} @ {} / 4.0", "({} * 0.25) @ {}", "{} @ {}")
    scores = g.let(scaling.format(q, f"{k}.transpose(-1, -2)"))
    masking = g.pick("none", "fill", "where", "add")
    if masking == "fill":
        scores = f"{scores}.masked_fill(~{_mask(g, shape)}, {_fill(g, dtype)})"
    elif masking == "where":
        scores = f"torch.where({_mask(g, shape)}, {scores}, {_fill(g, dtype)})"
    elif masking == "add":
        bias = f" + {g.tensor(shape[-2:], dtype)}" if g.chance(25) else ""
        scores = f"({scores}{bias} + {_additive(g, shape, dtype)})"
    softmax = g.pick("softmax(-1)", f"softmax(-1, dtype=f32).to({dtype})")
    return g.let(f"{scores}.{softmax} @ {v}")


@template
def batch_norm(g):
    dtype, channels = g.floats(), g.pick(4, 2, 1)
    if rank := g.pick(0, 1, 2):
        x = g.tensor((*g.rows(1), 2, *[4] * rank), dtype)
        weight = g.weight((channels, 2, *[g.pick(1, 3)] * rank), dtype, "small")
        options = f"{_optional(g, (channels,), dtype)}, padding={g.pick(0, 1, 'same')!r}"
        y = g.let(f"F.conv{rank}d({x}, {weight}, {options})")
    else:
        y = _product(g, g.tensor((*g.rows(1), 8), dtype), 8, channels, dtype, g.pick(*_PRODUCTS))
    mean, variance = (g.weight((channels,), dtype, values) for values in ("normal", "positive"))
    weight, bias = (_optional(g, (channels,), dtype) for _ in range(2))
    return g.let(f"F.batch_norm({y}, {mean}, {variance}, {weight}, {bias}, False, 0.1, {_eps(g)})")


@template
def matmul_bias(g):
    (x, shape, dtype), outer = _hidden(g, 1, 2), g.size()
    y = _product(g, x, shape[-1], outer, dtype, g.pick(*_PRODUCTS[:2]))
    return g.let(_either(g, y, "+", g.weight(g.pick((outer,), (1, outer)), dtype)))


@template
def merge_projections(g):
    (x, shape, dtype), spelling = _hidden(g, 1, 2), g.pick(*_PRODUCTS)
    for _ in range(g.pick(2, 3)):
        y = _product(g, x, shape[-1], g.size(), dtype, g.rarely(20, spelling, *_PRODUCTS))
        result = g.let(g.pick("{}.relu()", "{} * 2", "{}.tanh()").format(y))
    return result


@template
def row_selection(g):
    (x, shape, dtype), rows = _hidden(g, 2, 1), g.pick(1, 1, 1, None)
    kept = g.input((*shape[:-1], rows or shape[-1]), "b8")
    chosen = g.let(f"torch.where({kept}, {x}, {g.rarely(10, 0.0, 1.0)})")
    y = _product(g, chosen, shape[-1], shape[-1], dtype, g.pick(*_PRODUCTS))
    return g.let(f"{y} + {g.tensor(shape, dtype)}")


@template
def packed_linear(g):
    x = g.tensor((*g.rows(1, 2), 128), dtype := g.rarely(10, "f32", "bf16"))
    y = _product(g, x, 128, g.pick(128, 130), dtype, g.pick(*_PRODUCTS))
    return g.let(
        g.pick(
            "{}.relu()", "F.gelu({})", "F.silu({})", "F.gelu({}, approximate='tanh')", "-{}"
        ).format(y)
    )


@template
def unpacked_linear(g):
    y = _product(g, g.tensor((1, 512), "f32"), 512, 512, "f32", g.pick(*_PRODUCTS))
    return g.let(g.pick("{}.relu()", "F.silu({})", "-{}").format(y))


@template
def independent_matmuls(g):
    rows, dtype, spelling = g.rows(1, 2), _halves(g), g.pick(*_PRODUCTS)
    count = g.pick(2, 3, 2, 8)
    inputs = [g.tensor((*rows, 8), dtype) for _ in range(1 if count < 8 else 3)]
    return [_product(g, g.pick(*inputs), 8, g.size(), dtype, spelling) for _ in range(count)][-1]


@template
def grouped_matmul(g):
    rows, dtype, spelling = g.rows(1), _halves(g), g.pick(*_PRODUCTS, "torch.addmm({b}, {x}, {w})")
    inputs = [(g.tensor((*rows, inner), dtype), inner) for inner in (4, g.size())]
    towers = [_product(g, *g.pick(*inputs), 4, dtype, spelling) for _ in range(g.pick(8, 9))]
    return g.let(f"torch.cat([{', '.join(towers)}], {g.pick(1, -1)})")


@template
def matmul_all_reduce(g):
    rows, dtype = g.rows(1, 2), _halves(g)
    y = _product(g, g.tensor((*rows, 8), dtype), 8, 4, dtype, g.pick(*_PRODUCTS))
    y = _either(g, y, "+", g.tensor((*rows, 4), dtype)) if g.chance(30) else y
    return g.let(f"all_reduce({y}, 'sum')")


@template
def cache_write(g):
    dtype, heads, depth, count = g.floats(), g.pick(2, 1, 3), g.pick(16, 4, 6), g.pick(1, 2, 3)
    start = g.pick(0, 2, 7 - count)
    places = g.let(f"torch.arange({start}, {start + count}){g.pick('', '.flip(0)')}")
    spelling, cache, rows = g.pick(
        ("{c}.index_copy_(2, {i}, {x})", (2, heads, 7, depth), (2, heads, count, depth)),
        ("{c}.index_put_(({i},), {x})", (16, heads, depth), (count, heads, depth)),
        ("{c}.index_put_(({i} - 7,), {x})", (7, depth), (count, depth)),
    )
    for _ in range(g.pick(2, 1)):
        new = g.pick("{}", "{} * 2", "-{} + 1").format(g.tensor(rows, dtype))
        written = g.let(spelling.format(c=g.input(cache, dtype), i=places, x=new))
    return g.let(f"{written} + 1")


def _dequantized(g, shape, dtype):
    levels = g.let(f"{g.weight(shape, 'i8')}.to({dtype})")
    levels = g.let(f"{levels} - {g.weight((*shape[:-1], 1), 'i8')}") if g.chance(25) else levels
    return g.let(_either(g, levels, "*", g.weight((*shape[:-1], 1), dtype, "small")))


@template
def int8_matmul(g):
    (rows,), dtype = g.rows(1), _halves(g)
    sums = g.let(f"torch._int_mm({g.input((rows, 16), 'i8')}, {g.weight((8, 16), 'i8')}.t())")
    for shape in g.pick([(rows, 1), (8,)], [(8,), (rows, 1)], [(8,)], [(1,)]):
        sums = g.let(_either(g, sums, "*", g.weight(shape, "f32", "small")))
    y = g.let(f"({sums} / 64).to({dtype})")
    return g.let(f"{y} + {g.weight((8,), dtype)}") if g.pick(False, True) else y


@template
def weight_only_matmul(g):
    x, _, dtype = _hidden(g, 1, 2, width=32)
    weight, bias = _dequantized(g, (8, 32), dtype), _optional(g, (8,), dtype)
    y = g.let(f"F.linear({x} / 16, {weight}, {bias})")
    return g.let(f"{y} * {g.weight((8,), dtype)}") if g.pick(False, True) else y


@template
def narrow_weight(g):
    x = g.tensor((*g.rows(1), 128), "f32")
    return g.let(f"F.linear({x}, {_dequantized(g, (128, 128), 'f32')}.sin())")


def _mixture(g, x, weights, ids, dtype):
    rows = g.let(f"{x}.repeat_interleave(2, 0)")
    for _ in range(g.pick(1, 2)):
        picked = g.let(f"{g.weight((4, 8, 8), dtype, 'small')}[{ids}.flatten()]")
        product = g.pick("torch.bmm({w}, {x}[..., None])", "torch.bmm({x}[:, None], {w})")
        rows = g.let(
            g.pick("{}", "F.silu({})", "{} * 2").format(
                f"{product.format(w=picked, x=rows)}.flatten(1)"
            )
        )
    return g.let(f"({rows}.unflatten(0, (-1, 2)) * {weights}[..., None]).sum(1).to({dtype})")


@template
def experts(g):
    (tokens,), dtype = g.rows(1), _halves(g)
    ids = g.let(f"{g.input((tokens, 2), 'i64')}.remainder(4)")
    return _mixture(g, g.tensor((tokens, 8), dtype), g.input((tokens, 2), dtype), ids, dtype)


@template
def expert_gate(g):
    (tokens,), dtype = g.rows(1), _halves(g)
    scores = g.let(f"{g.input((tokens, 4), 'f32', 'normal')}.softmax(-1)")
    weights, ids = (g.let(f"{scores}.topk(2)[{n}]") for n in range(2))
    weights = g.let(f"{weights} / {weights}.sum(-1, True)") if g.pick(True, False) else weights
    return _mixture(g, g.tensor((tokens, 8), dtype), weights, ids, dtype)


@template
def embedding_bags(g):
    (rows,), dtype, parts = g.rows(1), g.floats(), []
    ids = g.input((rows, 3, 4), g.pick("i64", "i32"))
    spelling = g.pick(
        "F.embedding({i}[:, 0], {t})",
        "F.embedding({i}, {t}).sum(1)",
        "F.embedding({i}, {t}).mean(1)",
        "(F.embedding({i}, {t}) * ({i} > 0)[..., None]).sum(1)",
    )
    for number in range(g.pick(2, 3)):
        own = g.let(g.pick("{}.remainder(7)", "{}.clamp(0, 6)").format(f"{ids}[:, {number}]"))
        parts.append(g.let(spelling.format(i=own, t=g.weight((7, g.size()), dtype))))
    return g.let(f"torch.cat([{', '.join(parts)}], 1)")


@template
def slice_concat(g):
    rows, dtype = g.rows(1), g.rarely(15, g.floats(), "i32", "i64", "i8", "b8")
    sources = [g.input((*rows, width), dtype) for width in g.pick((12,), (12, 70))]
    masks, parts = [g.input((*rows, 1), "b8") for _ in range(g.pick(0, 1, 2))], []
    for _ in range(g.rarely(6, g.pick(2, 3, 4, 6), 16)):
        start = g.pick(*range(8))
        part = f"{g.pick(*sources)}[:, {start}:{start + g.pick(2, 4, 1, 3, 2, 0)}]"
        if mask := g.pick(None, *masks):
            part = g.pick(f"torch.where({mask}, 0, {part})", f"{part}.masked_fill({mask}, 0)")
        parts.append(part)
    return g.let(f"torch.cat([{', '.join(parts)}], {g.pick(1, -1)})")


@template
def stack_sum(g):
    x, shape, dtype = _hidden(g, 1, 2, 0)
    parts = ", ".join([x, *(g.tensor(shape, dtype) for _ in range(g.pick(1, 2, 1, 3, 9)))])
    axis, options = g.pick(0, 1, -1), g.pick("", "", ", keepdim=True", ", dtype=f32")
    return g.let(f"torch.stack([{parts}], {axis}).sum({axis}{options})")


@template
def slice_gradients(g):
    x, shape, _ = _hidden(g, 1, 2, width=g.pick(16, 9, 70))
    axis = g.pick("..., ", "..., ", "")
    size = shape[-1 if axis else 0]
    size = size if isinstance(size, int) else 2
    parts = []
    for _ in range(g.pick(2, 3, 6, 1)):
        start = g.pick(*range(-size, size + 1))
        cut = g.pick(f"{start}:{start + g.pick(1, 3, 8)}", f"{start}:", f":{start}", "-1", "::2")
        parts.append(g.let(f"{x}[{axis}{cut}]{g.pick(' * 2', '.tanh()', '')}"))
    g.extra_outputs += parts[1:]
    return parts[0]


@template
def weight_gradients(g):
    dtype, width = _halves(g), g.pick(8, 16)
    x, spelling = g.tensor((*g.rows(1, 2), width), dtype), g.pick(*_PRODUCTS[::-1])
    for _ in range(g.pick(8, 9, 5)):
        inner, width = width, g.pick(8, 16, 3)
        x = _product(g, x, inner, width, dtype, spelling)
    return x
