"""Projections of one input are one product, whose weight is held once where that may be."""

import copy

import pytest
import torch
import torch.nn.functional as F
from harness import assert_close, export

import ascir


class Gated(torch.nn.Module):
    def __init__(self, width=64, biases=(True, True)):
        super().__init__()
        self.gate, self.up = (torch.nn.Linear(width, 2 * width, bias) for bias in biases)

    def forward(self, x):
        return F.silu(self.gate(x)) * self.up(x)


class Attention(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.q, self.k, self.v = (torch.nn.Linear(width, width) for _ in range(3))

    def forward(self, x):
        heads = (f(x).unflatten(2, (-1, 64)).transpose(1, 2) for f in (self.q, self.k, self.v))
        return F.scaled_dot_product_attention(*heads)


def storages(compiled):
    return {x.untyped_storage().data_ptr() for x in compiled.state_dict().values()}


def on_meta(build, *shape):
    with torch.device("meta"):
        return export(build().bfloat16(), torch.empty(shape, dtype=torch.bfloat16))


@pytest.mark.parametrize("biases", [(True, True), (False, True), (False, False)])
def test_values(backend, biases):
    backend.check(Gated(biases=biases), torch.randn(2, 5, 64), applied={"merge_projections": 1})


def test_any_size_is_merged_and_none_is_grouped(ascend):
    compiled = ascend.compile(on_meta(lambda: Gated(8192), 1, 4096, 8192))
    assert compiled.report.applied["merge_projections"] == 1
    assert compiled.report.launches_after == 2 and "grouped" not in compiled.source


def test_projections_stay_apart_where_the_copies_cost_more(ascend):
    compiled = ascend.compile(on_meta(lambda: Attention(1024), 32, 384, 1024))
    assert compiled.report.launches_after == 4 and "grouped" not in compiled.source


def test_a_returned_projection_keeps_its_own_storage(backend):
    class Both(Gated):
        def forward(self, x):
            return self.gate(x), self.up(x).relu()

    backend.check(Both(), torch.randn(5, 64), applied={"merge_projections": 0})


@pytest.mark.parametrize("through", [lambda weight: weight, lambda weight: weight.data])
def test_compile_shares_the_weights_and_sees_writes(backend, through):
    if backend.device != "cpu":
        pytest.skip("weights that move to a device are the program's own")
    model, x = Gated(128), torch.randn(2, 5, 128)
    places = {name: weight.data_ptr() for name, weight in model.named_parameters()}
    compiled = backend.compile(export(model, x))
    assert {name: x.data_ptr() for name, x in compiled.state_dict().items()} == places
    with torch.no_grad():
        through(model.up.weight).mul_(2)
        assert_close(compiled(x), model(x))


def test_a_loaded_artifact_holds_each_weight_once(ascend, tmp_path):
    model, x = Gated(), torch.randn(2, 5, 64)
    ascend.compile(export(model, x)).save(tmp_path / "first")
    loaded = ascir.load(tmp_path / "first", simulate=ascend.device == "cpu")
    loaded.save(tmp_path / "second")
    for compiled in (loaded, ascir.load(tmp_path / "second", simulate=ascend.device == "cpu")):
        assert len(storages(compiled)) == 2
        assert_close(compiled.state_dict(), dict(model.state_dict()), exact=True)
        assert compiled.report.estimate.weight_bytes == sum(x.nbytes for x in model.parameters())
        ascend.compare(compiled, model, x)
    with torch.no_grad():
        for weight in (loaded.state_dict()["up.weight"], model.up.weight):
            weight[3, 5] += 1
    ascend.compare(loaded, model, x)


def test_swapped_weights_are_joined_and_the_model_is_left_alone(ascend):
    model, other, x = Gated(), Gated(), torch.randn(2, 5, 64)
    before, compiled = copy.deepcopy(model), ascend.compile(export(model, x))
    compiled.load_state_dict(other.state_dict())
    assert len(storages(compiled)) == 2
    ascend.compare(compiled, other, x)
    compiled.load_state_dict({"up.weight": model.up.weight}, strict=False)
    other.up.weight = model.up.weight
    ascend.compare(compiled, other, x)
    assert_close(dict(model.state_dict()), dict(before.state_dict()), exact=True)


def test_tied_weights_stay_tied(ascend, tmp_path):
    model, x = Gated(), torch.randn(2, 5, 64)
    model.register_buffer("alias", model.up.weight.detach())
    ascend.compile(export(model, x)).save(tmp_path)
    loaded = ascir.load(tmp_path, simulate=ascend.device == "cpu")
    assert loaded.state_dict()["alias"].data_ptr() == loaded.state_dict()["up.weight"].data_ptr()
    ascend.compare(loaded, model, x)


def test_adapters_share_the_matmul_of_their_base(ascend):
    class Adapted(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.base, self.down, self.up = (
                torch.nn.Linear(*n) for n in ((256, 256), (256, 8), (8, 256))
            )

        def forward(self, x):
            return (self.base(x) + self.up(self.down(x)) * 2).relu()

    compiled = ascend.check(Adapted(), torch.randn(2, 5, 256), applied={"merge_projections": 1})
    assert compiled.report.launches_after == 3
