"""Rotary position embeddings."""

from templates.common import either, hidden, template
from templates.norms import rms_of


@template
def rope(g):
    half, is_partial = g.pick(2, 4, 1, 8, 8, 16), g.chance(20)
    x, shape, dtype = hidden(g, 3, 2, 1, width=2 * half + 8 * is_partial)
    x = rms_of(g, x, shape, dtype) if g.chance(20) else x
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
        return g.let(either(g, f"{x} * {cos}", "+", f"{join.format(f'-{b}', a)} * {sin}"))
    parts = f"{a} * {cos} - {b} * {sin}", either(g, f"{a} * {sin}", "+", f"{b} * {cos}")
    if not g.chance(25):
        return g.let(join.format(*parts))
    result = g.let(f"torch.zeros({(*shape[:-1], 2 * half)}, dtype={dtype})")
    for cut, part in zip(cuts, parts, strict=True):
        g.add(f"{result}[..., {cut}] = {g.let(part)}")
    return result
