"""A repeated layer is one function, whatever passes between the layers."""

import pytest
import torch
from harness import BATCH, export

import ascir


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = (
            torch.nn.RMSNorm(16),
            torch.nn.Linear(16, 32),
            torch.nn.Linear(32, 16),
        )

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).tanh() * 2)


class Stack(torch.nn.Module):
    def __init__(self, count, name="blocks"):
        super().__init__()
        self.name = name
        self.add_module(name, torch.nn.ModuleList(Block() for _ in range(count)))

    def forward(self, x):
        for block in getattr(self, self.name):
            x = block(x)
        return x


class KeepsEach(Stack):
    def forward(self, x):
        return [x := block(x) for block in self.blocks]


class TakesEach(Stack):
    def forward(self, x, *extras):
        for block, extra in zip(self.blocks, extras, strict=True):
            x = block(x * extra)
            extra.add_(1)
        return x


class Shared(Stack):
    def forward(self, x):
        for _ in range(6):
            x = self.blocks[0](x)
        return x


class Reversed(Stack):
    def forward(self, x):
        for block in self.blocks[::-1]:
            x = block(x)
        return x


class Skipping(Stack):
    def forward(self, x):
        first = earlier = x
        for block in self.blocks:
            x, earlier = block(x) * earlier.sigmoid() + first, x
        return x, earlier


def test_the_source_does_not_grow_with_the_layers(backend):
    x = torch.randn(2, 3, 16)
    few, many = (backend.check(Stack(count), x, dynamic=({0: BATCH},)).source for count in (6, 12))
    assert len(few.splitlines()) == len(many.splitlines())
    assert "def block(" in many and "for block in blocks:" in many
    assert 'up_weight = weights[f"blocks.{index}.up.weight"]' in many


@pytest.mark.parametrize("kind", [KeepsEach, TakesEach, Shared, Reversed, Skipping])
def test_other_wiring(backend, kind):
    args = torch.randn(7 if kind is TakesEach else 1, 2, 3, 16).unbind()
    compiled = backend.check(kind(6), *(x.clone() for x in args))
    assert "def load_" in compiled.source


@pytest.mark.parametrize("name", ["a{0}b'\"", "index", "for", "layer\\"])
def test_a_name_stays_text(name):
    model, x = Stack(5, name), torch.randn(3, 16)
    compiled = ascir.compile(export(model, x))
    assert "(index):" in compiled.source
    torch.testing.assert_close(compiled(x), model(x))


def test_verify_counts_the_calls_of_every_layer():
    result = ascir.verify(
        export(Stack(6), torch.randn(2, 3, 16)), target="ascend910b", simulate=True
    )
    assert result.ok and "_tanh x6" in str(result.kernels), result
