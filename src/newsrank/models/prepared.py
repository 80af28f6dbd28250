"""What a model fits without gradients: worked out from training data, and saved with the model."""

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
from newsrank.data.impressions import Impressions, Protocol

T = TypeVar("T")
_ARTICLES_AT_ONCE = 1 << 22  # bounds the memory that unrolled histories take


def articles_in(data: Dataset, impressions: Impressions, history: int, live: bool = False) -> Array:
    """The rows of the articles that are shown, or are among a history's newest `history`."""
    protocol: Protocol = "live" if live else "static"
    used = np.zeros(len(data.articles), bool)
    for rows in batches(impressions.candidates.lengths + history, _ARTICLES_AT_ONCE):
        batch = impressions.take(rows)
        used[batch.candidates.values] = True
        used[batch.histories(protocol, history).values] = True
    return np.flatnonzero(used)


def last_share(split: Impressions, share: float) -> Array:
    """Marks the last impressions by time, in each market."""
    is_late = np.zeros(len(split), bool)
    for market in np.unique(split.market):
        in_market = split.market[split.by_time] == market
        rows = split.by_time[in_market]
        first_late = len(rows) - int(len(rows) * share)
        is_late[rows[first_late:]] = True
    return is_late


@dataclass(frozen=True)
class TrainingData:
    """What the `fit` functions of `Prepared` are given."""

    data: Dataset
    impressions: Impressions  # all that may be learnt from
    history: int  # how many clicks of a history the model reads

    @cached_property
    def rows(self) -> Array:
        """Where `articles` are in the dataset's table."""
        return articles_in(self.data, self.impressions, self.history)

    @cached_property
    def articles(self) -> pl.DataFrame:
        """The articles that training meets."""
        return self.data.articles[self.rows]

    @property
    def markets(self) -> dict[str, str]:
        """The language of each market that is trained on."""
        trained_on = np.unique(self.impressions.market)
        languages = {}
        for number, (market, language) in enumerate(self.data.markets.items()):
            if number in trained_on:
                languages[market] = language
        return languages


@dataclass
class Prepared:
    """Where a model's constructor gets all that depends on the training data.

    The same constructor builds a new model and a saved one. For a new model, each `fit` function
    is called with the training data. For a saved one, its result comes from the model's folder.

    Attributes:
        train: The training data, or None for a saved model.
        values: What is saved, a file per name: as text if the name ends in ".txt", else as JSON.

    Example:
        >>> def categories_of(train):
        ...     return train.articles["category"].unique().sort().to_list()
        >>> class ByCategory(Model):
        ...     def __init__(self, settings, prepared):
        ...         super().__init__(settings)
        ...         self.categories = prepared.value("categories", categories_of)
        ...         self.bias = nn.Parameter(torch.zeros(len(self.categories)))
    """

    train: TrainingData | None
    values: dict[str, Any] = field(default_factory=dict)
    _parts: dict[str, Any] = field(default_factory=dict)

    def value(self, name: str, fit: Callable[[TrainingData], T]) -> T:
        """A value that is fitted once, and saved.

        Args:
            name: Names its file.
            fit: Gives anything that JSON can hold.

        Returns:
            What `fit` gave, now or in training.
        """
        if name not in self.values:
            assert self.train is not None, f"the saved model has no {name!r}"
            self.values[name] = fit(self.train)
        return self.values[name]

    def tensor(self, name: str, fit: Callable[[TrainingData], Tensor]) -> Tensor:
        """The first value of a parameter or buffer.

        Args:
            name: The name that its shape is saved under.
            fit: Gives the tensor.

        Returns:
            What `fit` gave or, for a saved model, zeros that the saved weights will fill.
        """
        shapes = self.values.setdefault("shapes", {})
        if self.train is None:
            saved = shapes[name]
            return torch.zeros(saved["shape"], dtype=getattr(torch, saved["dtype"]))
        tensor = fit(self.train)
        dtype_name = str(tensor.dtype).removeprefix("torch.")
        shapes[name] = {"shape": list(tensor.shape), "dtype": dtype_name}
        return tensor

    def shared(self, name: str, build: Callable[[], T]) -> T:
        """One instance of a part that several encoders use.

        Args:
            name: What they all ask for.
            build: Makes the part, for the first that asks.

        Returns:
            The part.
        """
        if name not in self._parts:
            self._parts[name] = build()
        return self._parts[name]

    def finish(self) -> None:
        """Lets go of the training data."""
        self.train = None
        self._parts.clear()
