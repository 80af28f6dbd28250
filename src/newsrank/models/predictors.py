"""How a reader's vector and an article's make a score. Both are [candidates, width]."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from newsrank.ops.layers import Linear

MLP_WIDTH = 128
FM_FACTORS = 128


class Dot(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()

    def forward(self, reader: Tensor, article: Tensor) -> Tensor:
        return (reader * article).sum(1)


class Mlp(nn.Module):
    """It also sees the two vectors' product, which a small network can't learn from few clicks."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Linear(3 * width, MLP_WIDTH),
            nn.ReLU(),
            nn.Linear(MLP_WIDTH, 1),
        )
        self.product = nn.Parameter(torch.ones(width))

    def forward(self, reader: Tensor, article: Tensor) -> Tensor:
        joined = torch.cat([reader, article, reader * article], dim=1)
        deep = self.layers(joined).squeeze(1)
        weighted_dot = (reader * article) @ self.product
        return deep + weighted_dot


class FactorizationMachine(nn.Module):
    """Over the joined vectors. Both start with the same factors, which is near the dot product."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Parameter(torch.zeros(2 * width))
        factors = torch.randn(width, FM_FACTORS) / FM_FACTORS**0.5
        self.factors = nn.Parameter(factors.repeat(2, 1))  # [2 * width, factors]

    def forward(self, reader: Tensor, article: Tensor) -> Tensor:
        joined = torch.cat([reader, article], dim=1)
        linear = joined @ self.linear
        square_of_sum = (joined @ self.factors).square().sum(1)
        sum_of_squares = joined.square() @ self.factors.square().sum(1)
        return linear + (square_of_sum - sum_of_squares) / 2


PREDICTORS: dict[str, Callable[[int], nn.Module]] = {
    "dot": Dot,
    "mlp": Mlp,
    "fm": FactorizationMachine,
}
