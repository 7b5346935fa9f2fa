"""The smallest program for each fault that random graphs found."""

import pytest
from programs import Input, Program, source_of
from properties import Tally, check


def program(body, *inputs, **options):
    """`body` is statements and then the results, with semicolons between."""
    *statements, results = body.split("; ")
    return Program(source_of([Input(*x) for x in inputs], statements, [results]), **options)


FOUND = {
    "a returned view is made dense for a norm": program(
        "v0 = x1.transpose(-1, -2); v1 = F.rms_norm(v0 + x2, (8,)); v0, v1",
        *(("x1", (8, 4), "f16"), ("x2", (4, 8), "f16")),
        precision="f16",
    ),
    "a strided input of matmul": program(
        "x0 @ w1", ("x0", (3, 2, 8), "f32", "transposed"), ("w1", (8, 2), "f32"), precision="f32"
    ),
    "a weight with gaps in a grouped matmul": program(
        "F.linear(x0, w1), F.linear(x0, w2)",
        *(("x0", (2, 4), "f16"), ("w1", (4, 4), "f16"), ("w2", (4, 4), "f16", "stepped")),
        precision="f16",
    ),
    "a decomposition repeats a view and a constant": program(
        "F.scaled_dot_product_attention(x0, x0.transpose(1, 2), x0, torch.where(x1, 0.0, -inf))",
        *(("x0", (1, 3, 3, 3), "f32"), ("x1", (3, 3), "b8")),
        precision="f32",
        twice=True,
    ),
    "a weight with more axes than the input": program(
        "F.rms_norm(x0, (8,)) * w1",
        ("x0", (4, 8), "f32"),
        ("w1", (1, 1, 8), "f32"),
        precision="f32",
    ),
    "a sum is copied into a transposed tensor whose strides are read": program(
        "(x0.t() * 2).copy_(all_reduce(x0, 'sum')).as_strided((4,), (1,))",
        ("x0", (2, 2), "f32"),
        twice=True,
    ),
    "causal attention with a negative scale": program(
        "F.scaled_dot_product_attention(x0, x0, x0, is_causal=True, scale=-0.3)",
        ("x0", (2, 3, 16), "f32"),
        precision="f32",
    ),
    "a batch norm whose bias is a column": program(
        "F.batch_norm(x0 @ w1, w2, w2, None, w3)",
        *(("x0", (2, 8), "f32"), ("w1", (8, 2), "f32")),
        *(("w2", (2,), "f32", "dense", "positive"), ("w3", (2, 1), "f32")),
        precision="f32",
    ),
    "a GELU that becomes an ATen call shares a launch": program(
        "F.gelu(x0), x1 + 1",
        ("x0", (2, 4), "f32"),
        ("x1", (2, 4), "f32"),
        target="cuda",
        precision="f32",
        twice=True,
    ),
    "a kernel takes in the reshape that held a written tensor's strides": program(
        "v0 = x0.relu() + 1; v1 = v0.reshape(8) * 2 + 1; v0.mul_(2); v0, v1",
        ("x0", (2, 4), "f32"),
        twice=True,
    ),
    "a view that a kernel has left behind holds its source in place": program(
        "v0 = (x0 + x1).unsqueeze(-1); v1 = v0 * w2 + 1; v2 = -x3 @ x3; v1, v2.relu() + 1, v0",
        *(("x0", (4, 3), "f32"), ("x1", (4, 3), "f32"), ("w2", (3,), "f32"), ("x3", (4, 4), "f32")),
        precision="f32",
        twice=True,
    ),
    "a kernel gets its flags before its tile": program(
        "F.embedding(x2, w1) + 2",
        *(("w1", (3, 2), "f16"), ("x2", (2,), "i64", "dense", "positive")),
        shuffle=13,
    ),
    "an idle view hides that a write is private": program(
        "v0 = (x0 + 1)[:1]; v0.add_(1); v0", ("x0", (1, 6), "f32"), twice=True
    ),
    "a write that nothing reads, once a fusion has taken the views": program(
        "v0 = x0.clone(); v1 = F.gelu(v0[:, :3]) * v0[:, 3:]; v0.add_(1); v1",
        ("x0", (2, 6), "f16"),
        precision="f16",
        twice=True,
    ),
}


@pytest.mark.parametrize("name", FOUND)
def test_it_stays_fixed(name):
    check(FOUND[name])


FAULTS_OF_EXPORT = {
    "calls refused at size 0 or 1": program(
        "v0 = x0.squeeze(0); v0[...] = x1; v0",
        *(("x0", ("n", 4), "f32"), ("x1", ("n", 4), "f32")),
        tracer="symbolic",
        second_size=1,
    ),
    "graphs that export mistyped, and that were refused": program(
        "F.linear(x0, w1, x2).relu() * 2",
        *(("x0", ("n", 3, 8), "bf16", "stepped"), ("w1", (4, 8), "bf16"), ("x2", (4,), "f16")),
        tracer="symbolic",
        precision="bf16",
    ),
}


@pytest.mark.parametrize("outcome", FAULTS_OF_EXPORT)
def test_a_faulty_export_raises(outcome):
    check(FAULTS_OF_EXPORT[outcome], tally := Tally())
    assert tally.counts[outcome] == 1
