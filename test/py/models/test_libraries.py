"""Whole loops of transformers and diffusers, with the model under `torch.compile`."""

import pytest
import torch
from harness import assert_close

from examples import denoise, generate


@pytest.fixture(params=["cpu", "ascend910b"])
def options(request):
    torch._dynamo.reset()
    graphs = []
    return {
        "target": request.param,
        "simulate": request.param != "cpu",
        "on_compile": graphs.append,
    }, graphs


@pytest.mark.parametrize(
    ("options", "cache"), [("cpu", "dynamic"), ("ascend910b", "static")], indirect=["options"]
)
def test_generate_gives_eagers_tokens(options, cache):
    (options, graphs), model = options, generate.small_llama()
    want = generate.generate(model, cache)
    model.forward = torch.compile(model.forward, backend="ascir", options=options)
    got = generate.generate(model, cache)
    assert_close((got.sequences, got.logits), (want.sequences, want.logits))
    assert len(graphs) <= 3 < len(got.logits)
    assert all(2 * g.report.launches_after < g.report.launches_before for g in graphs)


def test_denoising_gives_eagers_image(options):
    (options, graphs), model = options, denoise.small_unet()
    want = denoise.denoise(model)
    assert_close(denoise.denoise(torch.compile(model, backend="ascir", options=options)), want)
    (graph,) = graphs
    assert graph.report.launches_after < graph.report.launches_before
