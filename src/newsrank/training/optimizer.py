"""Adam, which for embedding tables updates only the rows that a step used."""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from newsrank.models.base import Model
from newsrank.text.language_model import LanguageModel


class _Update(NamedTuple):
    """One weight, its gradient, and what Adam remembers of it."""

    weight: Tensor
    gradient: Tensor
    mean: Tensor
    square: Tensor
    step: Tensor


class Adam:
    """Its dicts go by the weights' names. `state` is flat, as a checkpoint holds it."""

    def __init__(self, model: Model) -> None:
        self.weights: dict[str, Tensor] = {
            name: weight for name, weight in model.named_parameters() if weight.requires_grad
        }
        self._table_ids = set()
        pretrained_ids: set[int] = set()
        for module in model.modules():
            if isinstance(module, nn.Embedding) and module.sparse:
                self._table_ids.add(id(module.weight))
            if isinstance(module, LanguageModel):
                pretrained_ids.update(id(weight) for weight in module.parameters())

        self.learning_rates: dict[str, float] = {}
        self.state: dict[str, Tensor] = {}
        for name, weight in self.weights.items():
            if id(weight) in pretrained_ids:
                self.learning_rates[name] = model.settings.plm_learning_rate
            else:
                self.learning_rates[name] = model.settings.learning_rate
            self.state[f"{name}.mean"] = torch.zeros_like(weight)
            self.state[f"{name}.square"] = torch.zeros_like(weight)
            self.state[f"{name}.step"] = weight.new_zeros(())

    def is_table(self, weight: Tensor) -> bool:
        """Whether its gradients are sparse."""
        return id(weight) in self._table_ids

    @torch.no_grad()
    def step(self) -> None:
        """Applies the gradients, and clears them."""
        dense_by_rate: dict[float, list[_Update]] = defaultdict(list)
        for name, weight in self.weights.items():
            gradient = weight.grad
            if gradient is None:
                continue
            weight.grad = None
            update = _Update(
                weight,
                gradient if gradient.is_sparse else gradient.contiguous(),
                mean=self.state[f"{name}.mean"],
                square=self.state[f"{name}.square"],
                step=self.state[f"{name}.step"],
            )
            rate = self.learning_rates[name]
            if gradient.is_sparse:
                _apply_to_used_rows(update, rate)
            else:
                dense_by_rate[rate].append(update)
        for rate, updates in dense_by_rate.items():
            _apply(updates, rate)


def _apply_to_used_rows(table: _Update, learning_rate: float) -> None:
    rows, gradient = _distinct_rows(table.gradient)
    used = _Update(
        weight=table.weight.index_select(0, rows),
        gradient=gradient,
        mean=table.mean.index_select(0, rows),
        square=table.square.index_select(0, rows),
        step=table.step,
    )
    _apply([used], learning_rate)
    table.weight.index_copy_(0, rows, used.weight)
    table.mean.index_copy_(0, rows, used.mean)
    table.square.index_copy_(0, rows, used.square)


def _distinct_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """A sparse gradient's rows and their summed values."""
    rows = gradient._indices()[0]
    # Most arrive sorted and distinct. On a GPU, finding that out would make the host wait.
    if gradient.is_cpu and bool((rows[1:] > rows[:-1]).all()):
        return rows, gradient._values().contiguous()
    summed = gradient.coalesce()
    return summed.indices()[0], summed.values()


def _apply(updates: list[_Update], learning_rate: float) -> None:
    adam(
        params=[update.weight for update in updates],
        grads=[update.gradient for update in updates],
        exp_avgs=[update.mean for update in updates],
        exp_avg_sqs=[update.square for update in updates],
        max_exp_avg_sqs=[],
        state_steps=[update.step for update in updates],
        lr=learning_rate,
        beta1=0.9,
        beta2=0.999,
        eps=1e-8,
        weight_decay=0,
        amsgrad=False,
        maximize=False,
        fused=True,
    )
