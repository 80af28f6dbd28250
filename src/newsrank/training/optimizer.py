"""Adam, which for embedding tables updates only the rows that a step used."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from newsrank.models.base import Model
from newsrank.text.language_model import LanguageModel


class Adam:
    def __init__(self, model: Model) -> None:
        self.weights = {
            name: weight for name, weight in model.named_parameters() if weight.requires_grad
        }
        self.sparse = {
            id(x.weight) for x in model.modules() if isinstance(x, nn.Embedding) and x.sparse
        }
        pretrained = {
            id(weight)
            for x in model.modules()
            if isinstance(x, LanguageModel)
            for weight in x.parameters()
        }
        settings = model.settings
        self.rates = {
            name: settings.plm_learning_rate if id(weight) in pretrained else settings.learning_rate
            for name, weight in self.weights.items()
        }
        self.state: dict[str, Tensor] = {}
        for name, weight in self.weights.items():
            self.state |= {
                f"{name}.mean": torch.zeros_like(weight),
                f"{name}.square": torch.zeros_like(weight),
            }
            self.state[f"{name}.step"] = weight.new_zeros(())

    @torch.no_grad()
    def step(self) -> None:
        groups: dict[float, list[list[Tensor]]] = {}
        for name, weight in self.weights.items():
            if (grad := weight.grad) is None:
                continue
            weight.grad = None
            mean, square, step = (
                self.state[f"{name}.{part}"] for part in ("mean", "square", "step")
            )
            if not grad.is_sparse:
                groups.setdefault(self.rates[name], []).append(
                    [weight, grad.contiguous(), mean, square, step]
                )
                continue
            rows, values = distinct_rows(grad)
            used = [table.index_select(0, rows) for table in (weight, mean, square)]
            _update([[used[0], values, *used[1:], step]], self.rates[name])
            for table, updated in zip((weight, mean, square), used, strict=True):
                table.index_copy_(0, rows, updated)
        for rate, group in groups.items():
            _update(group, rate)


def distinct_rows(grad: Tensor) -> tuple[Tensor, Tensor]:
    """A sparse gradient's rows and their summed values. Most arrive sorted and distinct, and need no work."""
    rows = grad._indices()[0]
    if grad.is_cpu and bool((rows[1:] > rows[:-1]).all()):
        return rows, grad._values().contiguous()
    grad = grad.coalesce()
    return grad.indices()[0], grad.values()


def _update(group: list[list[Tensor]], rate: float) -> None:
    weights, grads, means, squares, steps = map(list, zip(*group, strict=True))
    adam(
        weights, grads, means, squares, [], steps,
        fused=True, amsgrad=False, beta1=0.9, beta2=0.999, lr=rate, weight_decay=0, eps=1e-8, maximize=False,
    )  # fmt: skip
