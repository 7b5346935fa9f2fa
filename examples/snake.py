"""A pattern of one's own: the Snake activation of the DAC and BigVGAN audio decoders."""

import torch

import ascir
from ascir.patterns import call, numbers, op, pattern, require, variables


class Snake(torch.nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha = torch.nn.Parameter(torch.rand(1, channels, 1) + 0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + (self.alpha + 1e-9).reciprocal() * torch.sin(self.alpha * x).pow(2)


@torch.library.custom_op("audio::snake", mutates_args=())
def snake_operator(x: torch.Tensor, alpha: torch.Tensor, eps: float) -> torch.Tensor:
    """Launch your own Triton or Ascend C kernel here."""
    return x + torch.sin(alpha * x).square() / (alpha + eps)


snake_operator.register_fake(lambda x, alpha, eps: torch.empty_like(x))

x, alpha = variables("x alpha")
(eps,) = numbers("eps")
SNAKE = "audio::snake(Tensor x, Tensor alpha, float eps) -> Tensor"


@pattern(x + op("aten.sin", alpha * x) ** 2 / (alpha + eps))
def snake(x, alpha, eps):
    """Snake, with a frequency for each channel."""
    require(x.rank == 3 and alpha.shape == (1, x.shape[1], 1), "alpha is not one value a channel")
    return call(SNAKE, x, alpha, eps, like=x)


def main() -> None:
    model = torch.nn.Sequential(
        torch.nn.Conv1d(4, 8, 3), Snake(8), torch.nn.Conv1d(8, 8, 3), Snake(8)
    )
    program = torch.export.export(model, (torch.randn(2, 4, 50),))
    result = ascir.verify(program, rules=[snake], expect={"snake": 2})
    print(result)
    assert result.ok


if __name__ == "__main__":
    main()
