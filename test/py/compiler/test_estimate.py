"""The estimate of time and memory, and how a report reads."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from harness import export, refusals

import ascir
from ascir.compiler.building import build
from ascir.frontend.values import model_line
from ascir.import_fx import import_with_state
from ascir.report import Remark, summarise
from ascir.rewrite import Options
from ascir.targets.catalog import find_target
from ascir.utils.paths import shorten_place

SPEEDS = find_target("ascend910b").speeds


def meta(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


def estimate(function, *args, target="ascend910b", dynamic=None, **options):
    program = export(function, *args, dynamic=dynamic)
    return ascir.compile(program, target, simulate=target != "cpu", **options).report.estimate


def test_a_large_product_is_bound_by_arithmetic_and_a_flat_one_by_memory():
    large, flat = (estimate(torch.mm, meta(rows, 4096), meta(4096, 4096)) for rows in (4096, 1))
    assert large.device_us == pytest.approx(1.5 + 2 * 4096**3 / (0.82 * 295e6))
    assert flat.device_us == pytest.approx(1.5 + 2 * 4096 * 4098 / (0.74 * 1.76e6))
    assert large.host_us == flat.host_us == SPEEDS.call_us


def test_fusion_shows_beside_eager():
    found = estimate(lambda x: (x * 2 + 1).relu(), meta(4096, 4096))
    assert found.eager.device_us > 2.5 * found.device_us
    assert (found.peak_bytes, found.eager.peak_bytes) == (2 << 25, 3 << 25)
    assert (found.host_us, found.eager.host_us) == pytest.approx((25.2, 36.3))


def test_a_replay_costs_the_host_next_to_nothing():
    imported = import_with_state(export(lambda x: (x * 2).cumsum(0), meta(64, 64)))
    target = replace(find_target("ascend910b"), for_capture=True)
    assert build(imported, target, Options()).report.estimate.host_us < 1


def test_a_causal_mask_halves_attention():
    full, causal = (
        estimate(
            lambda q, c=c: F.scaled_dot_product_attention(q, q, q, is_causal=c),
            meta(1, 32, 4096, 128),
        )
        for c in (False, True)
    )
    assert causal.device_us == pytest.approx(full.device_us / 2, rel=0.01)


def test_it_is_at_the_sizes_of_the_example():
    dynamic = ({0: torch.export.Dim("batch")},)
    small, large = (estimate(torch.relu, meta(n, 4096), dynamic=dynamic) for n in (4, 4000))
    assert (small.sizes, large.sizes) == ((("batch", 4),), (("batch", 4000),))
    assert large.peak_bytes == 1000 * small.peak_bytes


def test_a_pack_is_counted():
    model, x = torch.nn.Linear(256, 256, bias=False), torch.randn(4, 256)
    found = estimate(model, x, target="cpu")
    assert found.weight_bytes == 2 * found.eager.weight_bytes == 2 * model.weight.nbytes


def test_the_report_calls_it_an_estimate_and_survives_saving(tmp_path):
    def two_lines(x):
        y = x @ x
        return y.cumsum(0)

    compiled = ascir.compile(export(two_lines, torch.randn(512, 512)), "ascend910b", simulate=True)
    found = compiled.report.estimate
    assert sum(time for _, time in found.by_line) == pytest.approx(found.device_us)
    assert "estimate, not a measurement" in str(compiled.report)
    assert f"of the device's time at {shorten_place(found.by_line[0][0])}" in str(compiled.report)
    compiled.save(tmp_path)
    assert ascir.load(tmp_path, simulate=True).report.estimate == found


def test_a_fused_launch_is_divided_among_its_lines_by_their_work():
    def forward(small, large):
        scale = small.exp()
        return large * scale

    found = estimate(forward, meta(1, 4096), meta(4096, 4096))
    (heavy, most), (light, least) = found.by_line
    first = forward.__code__.co_firstlineno
    assert (heavy, light) == (f"{__file__}:{first + 2}", f"{__file__}:{first + 1}")
    assert most > 10 * least and most + least == pytest.approx(found.device_us)


def test_remarks_that_differ_in_place_or_figures_are_one_line():
    remarks = [Remark("rule", False, f"it takes {n} us", f"/a/model.py:{n}") for n in range(1, 6)]
    remarks.append(Remark("rule", False, "another reason", "/a/model.py:1"))
    assert list(summarise(remarks)) == [
        "/a/model.py:1: missed rule: it takes 1 us "
        "(5 times; also at model.py:2, model.py:3, 2 more)",
        "/a/model.py:1: missed rule: another reason",
    ]


@pytest.mark.parametrize("called", ["zoo/activations.py", "torch/nn/modules/linear.py"])
def test_a_place_is_in_the_model_and_not_in_a_helper_of_its_library(called):
    frames = [
        ("/app/run.py", "forward"),
        ("/lib/site-packages/zoo/model.py", "forward"),
        (f"/lib/site-packages/{called}", "forward"),
        ("/lib/site-packages/zoo/utils.py", "helper"),
    ]
    trace = "".join(f'  File "{file}", line 7, in {name}\n    code\n' for file, name in frames)
    assert model_line(trace).filename.data == "/lib/site-packages/zoo/model.py"


def test_a_match_that_runs_unfused_is_not_applied(ascend):
    def rope(x, cos, sin):
        a, b = x.chunk(2, -1)
        return x * cos + torch.cat([-b, a], -1) * sin

    args = torch.randn(2, 4, 16), *torch.randn(2, 4, 16)
    compiled = ascend.check(rope, *args, disable="generated_kernel", applied={"rope": 0})
    assert "it was matched, but runs as" in refusals(compiled, "rope")[0]


def test_a_pinned_operand_gets_its_true_reason(ascend):
    def observed(x):
        scale = (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()
        return (x * scale).as_strided((2, 2), (1, 2))

    compiled = ascend.check(observed, torch.randn(4, 8))
    assert "can observe the strides" in refusals(compiled, "rms_norm")[0]


def test_verify_calls_no_kept_product_replaced():
    model = torch.nn.Sequential(torch.nn.Linear(128, 128), torch.nn.RMSNorm(128))
    for target in ("cpu", "ascend910b"):
        result = ascir.verify(
            export(model, torch.randn(2, 4, 128)), target=target, simulate=target != "cpu"
        )
        assert result.ok and "linear" not in str(result.kernels), result
