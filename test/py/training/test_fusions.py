"""What is fused in a training step, in Ascend simulation unless said otherwise."""

import re

import pytest
import torch
import torch.nn.functional as F
from harness import run_passes
from steps import SIMULATED, applied, check, compiled, step, trained, weighted
from torch import nn

from ascir.dialects.npu.attention_gradients import AttentionBackwardOp, AttentionForwardOp
from ascir.dialects.samples import tensor
from ascir.frontend.fx_graph import graph_module
from ascir.ir import DType
from ascir.lower.host.fallbacks import in_aten
from benchmarks import training
from benchmarks.launches import count_launches
from benchmarks.measure import peak_bytes
from benchmarks.workloads.training import TRANSFORMERS, features, whole_ranker

BF16 = torch.bfloat16


def calls(graphs):
    return set(re.findall(r"torch_npu\.(\w+)", "".join(graph.source for graph in graphs)))


def misses(graphs, rule):
    return [r.message for g in graphs for r in g.report.remarks if rule in r.rule and not r.applied]


def turned(x):
    first, second = x.chunk(2, -1)
    return torch.cat((-second, first), -1)


def swiglu(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def attend(q, k, v, mask=None, **options):
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, **options)


ROWS, ROW, HEADS, KEYS = (2, 6, 32), (32,), (2, 4, 16, 16), (2, 2, 16, 16)
INDEX = torch.arange(16)
PADDING = (torch.tensor([[0], [5]]) <= INDEX)[:, None, None]
ATTENTION = {"npu_fusion_attention", "npu_fusion_attention_grad"}


def banded(q, k, v, padding=None):
    distance = (index := torch.arange(16))[:, None] - index
    band = (distance >= 0) & (distance < 5)
    return attend(q, k, v, band if padding is None else band & padding)


VENDORS = {
    "rms_norm": (lambda x, w: F.rms_norm(x, ROW, w), [ROWS, ROW], {"npu_rms_norm_backward"}),
    "add_rms_norm": (
        lambda x, y, w: (F.rms_norm(z := x + y, ROW, w), z),
        [ROWS, ROWS, ROW],
        {"npu_add_rms_norm", "npu_rms_norm_backward"},
    ),
    "add_layer_norm": (
        lambda x, y, w, b: (F.layer_norm(z := x + y, ROW, w, b), z),
        [ROWS, ROWS, ROW, ROW],
        {"npu_add_layer_norm", "npu_add_layer_norm_backward"},
    ),
    "swiglu": (swiglu, [ROWS], {"npu_swiglu", "npu_swiglu_backward"}),
    "rope": (
        lambda x, a: x * a.detach().cos() + turned(x) * a.detach().sin(),
        [HEADS, (16, 16)],
        {"npu_rotary_mul_backward"},
    ),
    "causal": (lambda *x: attend(*x, is_causal=True), [HEADS, KEYS, KEYS], ATTENTION),
    "band": (banded, [HEADS, KEYS, KEYS], ATTENTION),
    "queries with no key": (lambda *x: banded(*x, PADDING), [HEADS, KEYS, KEYS], ATTENTION),
    "fewer queries": (lambda *x: attend(*x, PADDING), [(2, 4, 3, 16), KEYS, KEYS], ATTENTION),
}


@pytest.mark.parametrize("name", VENDORS)
def test_the_vendors_backward_operators(name):
    function, shapes, expected = VENDORS[name]
    args = [trained(*shape, dtype=BF16) for shape in shapes]
    assert expected <= calls(check(function, *args, options=SIMULATED))


@pytest.mark.parametrize("name", ["add_layer_norm", "swiglu", "causal"])
def test_the_same_with_a_dynamic_batch(name):
    function, shapes, expected = VENDORS[name]
    args = [trained(*shape) for shape in shapes]
    run, graphs = compiled(function, SIMULATED)
    for x in (x for x in args if x.dim() > 1):
        torch._dynamo.mark_dynamic(x, 0)
    outputs = run(*args)
    got, want = (torch.autograd.grad(x[0].square().sum(), args) for x in (outputs, function(*args)))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
    assert expected <= set(re.findall(r"npu_\w+", graphs[0].source + graphs[1].source))


def interleaved_rope(x, cos, sin):
    a, b = x[..., ::2], x[..., 1::2]
    return torch.stack((a * cos - b * sin, b * cos + a * sin), -1).flatten(-2)


GENERATED = {
    "gelu": (lambda x: (F.gelu(x * 9), F.gelu(x * 60, approximate="tanh")), [ROWS]),
    "swiglu": (lambda x, y: F.silu(x * 60) * y, [ROWS, ROWS]),
    "geglu": (lambda x: F.gelu(x[..., 16:]) * x[..., :16], [ROWS]),
    "rope": (interleaved_rope, [HEADS, (16, 8), (16, 8)]),
    "rms_norm": (lambda x, w: F.rms_norm(x.transpose(0, 1), ROW, 1 + w), [ROWS, ROW]),
    "ada_layer_norm": (lambda x, a, b: F.layer_norm(x, ROW) * (1 + a) + b, [ROWS, ROW, ROW]),
    "gated_residual": (lambda x, y, g: x + y * g, [ROWS, ROWS, (2, 1, 32)]),
    "generated_kernel": (lambda x: (x.sigmoid() * x.tanh()).relu().softmax(-1), [ROWS]),
}


@pytest.mark.parametrize("options", [{}, SIMULATED], ids=["cpu", "ascend"])
@pytest.mark.parametrize("rule", GENERATED)
def test_other_fusions_fire_and_have_eagers_gradients(rule, options):
    function, shapes = GENERATED[rule]
    graphs = check(function, *(trained(*shape) for shape in shapes), options=options)
    assert applied(graphs[:1], rule) and (applied(graphs[1:]) or "norm" in rule)


@pytest.mark.parametrize("options", [{}, SIMULATED], ids=["cpu", "ascend"])
def test_a_gate_before_a_residual_has_a_compiled_backward(options):
    gate, up, scale = nn.Linear(32, 32), nn.Linear(32, 32), torch.randn(2, 4, 32)
    check(lambda x: (x + F.silu(gate(x)) * up(x)) * scale, trained(2, 4, 32), options=options)


@pytest.mark.parametrize("target", ["ascend310p", "ascend950", "cuda"])
def test_targets_without_some_backward_operators(target):
    def block(x, y, w, q):
        return F.rms_norm(z := x + y, ROW, w) + F.layer_norm(z * 2 + y, ROW), attend(q, q, q)

    args = (trained(*shape, dtype=torch.float16) for shape in (ROWS, ROWS, ROW, HEADS))
    graphs = check(block, *args, options={"target": target, "simulate": True})
    assert ("npu_fusion_attention_grad" in calls(graphs)) == (target == "ascend950")


def written_out(q, k, v, mask):
    return ((q @ k.mT) / 4 + torch.where(mask, 0, torch.finfo(q.dtype).min)).softmax(-1) @ v


@pytest.mark.parametrize(
    ("function", "last", "reason"),
    [
        (lambda q, k, v, bias: attend(q, k, v, bias, scale=1.0), None, "it has a bias"),
        (written_out, torch.eye(16).bool() & PADDING, "a query with no key has a gradient"),
        (lambda q, k, v, _: attend(q, k, v, dropout_p=0.5), PADDING, "it has dropout"),
    ],
    ids=["a bias", "a finite mask", "dropout"],
)
def test_attention_that_the_vendors_gradient_would_change(function, last, reason):
    args = (*(trained(*HEADS) for _ in range(3)), trained(16, 16) if last is None else last)
    graphs = check(function, *args, options=SIMULATED)
    assert any(reason in message for message in misses(graphs, "attention"))
    assert not applied(graphs, "attention") and not ATTENTION & calls(graphs)


@pytest.mark.parametrize(
    "masked",
    [
        lambda scores, keep: scores + torch.where(keep, 0, -torch.inf).to(scores),
        lambda scores, keep: scores.masked_fill(~keep, -torch.inf),
    ],
    ids=["added", "filled"],
)
def test_a_query_with_no_key_makes_the_gradients_nan_that_eager_does(masked):
    def function(q, k, v, keep):
        return masked((q @ k.mT) / 4, keep).softmax(-1) @ v

    run, graphs = compiled(function, SIMULATED)
    args = *(trained(*HEADS) for _ in range(3)), torch.eye(16).bool() & PADDING
    got, want = (step(f, None, args, lambda x: weighted(x[:, :, 5:])) for f in (run, function))
    torch.testing.assert_close(got, want, equal_nan=True)
    assert want[3][0].isfinite().all() and want[3][1].isnan().all()
    assert calls(graphs) >= ATTENTION


def test_written_out_attention_under_a_bias_is_not_fused():
    def function(q, k, v, bias):
        return (q @ k.mT + bias).softmax(-1) @ v

    graphs = check(
        function, *(trained(*HEADS) for _ in range(3)), trained(16, 16), options=SIMULATED
    )
    assert any("a query with no key" in message for message in misses(graphs, "attention"))


@pytest.mark.parametrize("name", ["add_rms_norm", "add_layer_norm"])
def test_a_norm_that_the_loss_skips_gives_its_weights_no_gradient(name):
    function, shapes, _ = VENDORS[name]
    args = [trained(*shape) for shape in shapes]
    check(function, *args, options=SIMULATED, loss=lambda results: results[1].square().sum())


class Projections(nn.Module):
    def __init__(self, meet):
        super().__init__()
        self.layers, self.meet = nn.ModuleList(nn.Linear(32, 32) for _ in range(3)), meet

    def forward(self, x):
        return self.meet(*(layer(x).tanh() for layer in self.layers))


def heads(*parts):
    return attend(*(x.unflatten(-1, (2, 16)).transpose(1, 2) for x in parts))


def test_projections_are_merged_only_if_all_or_none_get_a_gradient():
    x, model = trained(*ROWS), Projections(heads)
    assert applied(check(model, x, options=SIMULATED), "merge_projections") == 1
    model.layers[1].requires_grad_(False)
    forward, _ = check(model, x, options=SIMULATED)
    assert not any("3 projections" in remark.message for remark in forward.report.remarks)
    apart = check(Projections(lambda *x: x), x, options=SIMULATED, loss=lambda x: x[0].sum())
    assert not applied(apart, "merge_projections")


@pytest.mark.parametrize(
    ("cut", "launches"),
    [
        (lambda x: [x[:, :8], x[:, 8:20], x[:, 20:]], 1),
        (lambda x: [x[:, 3:9], x[:, 5:12], x[:, 6:7], x[:, -2:], x[:, 9:9]], 1),
        (lambda x: [x[:, 0], x[:, -1], x[:, 4:], x], 1),
        (lambda x: [x[1:, 2:5], x[0], x[:, 7]], 1),
    ],
    ids=["parts", "overlaps and gaps", "selections and the whole", "two axes"],
)
def test_the_gradient_of_many_slices_is_one_launch(cut, launches):
    def function(x):
        return [part * 2 for part in cut(x)]

    _, backward = check(function, trained(4, 32), options=SIMULATED)
    assert backward.report.applied["slice_gradients"] and "_backward" not in backward.source
    assert backward.report.launches_after == launches


def test_slices_that_are_not_joined():
    strided = check(lambda x: x[:, ::2] * x[:, 1::2], trained(4, 32), options=SIMULATED)
    assert not applied(strided, "slice_gradients")
    nested = check(lambda x: sum(x[:n].sum() for n in range(1, 40)), trained(40))
    assert applied(nested, "slice_gradients") > 1  # One join would have 780 parts.


@pytest.mark.parametrize(
    ("layers", "dtype", "rows", "fires"),
    [(4, BF16, 6, True), (3, BF16, 6, False), (4, torch.float32, 6, False)],
    ids=["eight", "too few", "f32"],
)
def test_small_weight_gradients_are_grouped(layers, dtype, rows, fires):
    model = nn.Sequential(*(nn.Linear(8 + n, 9 + n) for n in range(layers))).to(dtype)
    graphs = check(model, trained(rows, 8, dtype=dtype), options=SIMULATED)
    assert applied(graphs, "weight_gradients") == fires


def test_large_weight_gradients_are_not():
    kind, row = "!torch.tensor<[8192, 4096], bf16>", "!torch.tensor<[4096], bf16>"
    sums = [f"%s{n} = torch.aten.sum.dim_IntList(%x{n}, [0]) : {row}" for n in range(8)]
    types = ", ".join([row] * 8)
    text = f"""func.func @main({", ".join(f"%x{n}: {kind}" for n in range(8))}) -> ({types}) {{
        {" ".join(sums)} func.return {", ".join(f"%s{n}" for n in range(8))} : {types} }}"""
    for rows, count in (("8192", 0), ("16", 1)):
        _, remarks = run_passes(text.replace("8192", rows), "group-weight-gradients")
        assert sum(remark.applied for remark in remarks) == count


def test_a_large_linear_on_cpu():
    forward, _ = check(nn.Linear(1024, 1024), trained(3, 1024))
    assert "library_linear(" in forward.source


def test_the_ranking_model_fuses_in_both_directions():
    found = training.simulated(whole_ranker(4))
    forward, backward = (program.report for program in found.programs)
    assert {
        "grouped_matmul": 3,
        "slice_concat": 3,
        "stack_sum": 4,
    }.items() <= forward.applied.items()
    assert backward.applied["slice_gradients"] == 1 and backward.applied["weight_gradients"]
    assert found.launches <= found.eager_launches / 10 and found.error_over_eager <= 1.05


def test_the_feature_stage_is_one_kernel_each_way_on_cpu():
    model, args, _ = features(4)
    assert [graph.report.launches_after for graph in check(model, *args)] == [1, 1]


@pytest.mark.parametrize(("name", "share"), [("llama", 0.5), ("gpt2", 0.5), ("vit", 0.75)])
def test_transformers(name, share):
    found = training.simulated(TRANSFORMERS[name](2, 16))
    assert len(found.programs) == 2 and found.launches <= share * found.eager_launches
    assert found.error_over_eager <= 1.05
    saved = found.programs[0].report.saved
    assert saved.bytes <= saved.eager_bytes and "saved for backward" in str(
        found.programs[0].report
    )


def saved_by(run, *args):
    storages = {}

    def pack(x):
        storages[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes()
        return x

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x):
        run(*args)
    return storages


def test_the_report_has_the_bytes_that_are_really_saved():
    """The vendor's statistics are larger than ATen's, so something is computed again."""
    model = nn.TransformerEncoderLayer(32, 2, 32, 0, batch_first=True, norm_first=True).bfloat16()
    x = trained(*ROWS, dtype=BF16)
    check(model, x, options=SIMULATED)
    run, graphs = compiled(model, SIMULATED)
    run(x)
    given = {y.untyped_storage().data_ptr() for y in (x, *model.parameters())}
    ours, eager = (
        sum(n for k, n in saved_by(f, x).items() if k not in given) for f in (run, model)
    )
    saved = graphs[0].report.saved
    assert (ours, eager) == (saved.bytes, saved.eager_bytes) and ours <= eager


def test_the_backward_frees_what_was_saved_as_it_goes():
    model = nn.Sequential(*(m for _ in range(8) for m in (nn.Linear(128, 128), nn.Tanh())))
    run, x = compiled(model)[0], torch.randn(128, 128)

    def peak(forward):
        step(forward, model, (x,))
        return peak_bytes(torch.enable_grad()(lambda: forward(x).sum().backward()))

    assert peak(run) <= 1.2 * peak(model)


@pytest.mark.parametrize("form", [{"causal": True}, {"before": 3, "after": 1}])
def test_the_definitions_of_attentions_two_halves_are_autograds(form):
    shapes = (HEADS, HEADS, KEYS, KEYS)
    given, *operands = terms = [tensor(DType.f32, *shape) for shape in shapes]
    results = AttentionForwardOp.plan(*operands, scale=0.25, **form).results
    call = AttentionBackwardOp.plan(given, *results, *operands, scale=0.25, **form)
    module = graph_module(in_aten(terms, [results[0], *call.results]), torch.device("cpu"))
    gradient, *inputs = (trained(*shape) for shape in shapes)
    kept = torch.ones(16, 16, dtype=torch.bool).tril(form.get("after", 0))
    attended = attend(*inputs, kept.triu(-form.get("before", 16)))
    expected = attended, *torch.autograd.grad(attended, inputs, gradient)
    torch.testing.assert_close(module(gradient, *inputs), expected)


def test_the_counter_sees_the_compiled_step():
    run, x = compiled(lambda x: (x * 2).tanh() * 3, SIMULATED)[0], trained(8, 8)
    call = torch.enable_grad()(lambda: torch.autograd.grad(run(x), x, x))
    call()
    assert count_launches(call) == {"triton kernel": 2}
