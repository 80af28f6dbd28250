"""What a model fits without gradients: worked out from training data once, and read back from its folder later."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl
import torch
from torch import Tensor

from newsrank.core.ragged import Array, batches
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions

T = TypeVar("T")


def articles_in(data: Dataset, impressions: Impressions, history: int, live: bool = False) -> Array:
    """The rows of the articles that these impressions show, or have among the newest of a history."""
    used = np.zeros(len(data.articles), bool)
    for part in batches(impressions.candidates.lengths + history, 1 << 22):
        some = impressions.take(part)
        used[some.candidates.values] = True
        used[some.histories("live" if live else "static", history).values] = True
    return np.flatnonzero(used)


def last_share(split: Impressions, share: float) -> Array:
    """Marks the last impressions by time, in each market."""
    late = np.zeros(len(split), bool)
    for market in np.unique(split.market):
        rows = split.by_time[split.market[split.by_time] == market]
        late[rows[len(rows) - int(len(rows) * share) :]] = True
    return late


@dataclass(frozen=True)
class TrainingData:
    data: Dataset
    impressions: Impressions  # all that may be learnt from
    history: int

    @cached_property
    def rows(self) -> Array:
        return articles_in(self.data, self.impressions, self.history)

    @cached_property
    def articles(self) -> pl.DataFrame:
        return self.data.articles[self.rows]

    @property
    def markets(self) -> dict[str, str]:
        """The language of each market that is trained on."""
        present = np.unique(self.impressions.market)
        return {
            name: language
            for at, (name, language) in enumerate(self.data.markets.items())
            if at in present
        }


@dataclass
class Prepared:
    """A model's constructor asks for all it needs here. `fit` runs in training; a loaded model gets its result."""

    train: TrainingData | None
    values: dict[str, Any] = field(default_factory=dict)
    _parts: dict[str, Any] = field(default_factory=dict)

    def value(self, name: str, fit: Callable[[TrainingData], T]) -> T:
        """Anything that JSON can hold."""
        if name not in self.values:
            assert self.train is not None, f"the saved model has no {name!r}"
            self.values[name] = fit(self.train)
        return self.values[name]

    def tensor(self, name: str, fit: Callable[[TrainingData], Tensor]) -> Tensor:
        """The first value of a weight or buffer. Only its shape is kept; saved weights fill it later."""
        shapes = self.values.setdefault("shapes", {})
        if self.train is None:
            return torch.zeros(shapes[name]["shape"], dtype=getattr(torch, shapes[name]["dtype"]))
        tensor = fit(self.train)
        shapes[name] = {
            "shape": list(tensor.shape),
            "dtype": str(tensor.dtype).removeprefix("torch."),
        }
        return tensor

    def shared(self, name: str, build: Callable[[], T]) -> T:
        """One instance of a part that several encoders use."""
        if name not in self._parts:
            self._parts[name] = build()
        return self._parts[name]

    def finish(self) -> None:
        """Lets go of the training data."""
        self.train = None
        self._parts.clear()
