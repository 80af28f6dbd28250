"""Baselines that read no text."""

from typing import ClassVar

import numpy as np
import polars as pl
import torch
from pydantic import Field
from torch import Tensor

from newsrank.core.hashing import hash_ids
from newsrank.data.requests import Requests, tie_breakers
from newsrank.models.base import Model
from newsrank.models.prepared import Prepared, TrainingData
from newsrank.models.settings import Settings
from newsrank.ops.packed import Table, gather
from newsrank.signals.columns import HALF_LIVES, Column, Counter, Observed
from newsrank.signals.state import DELAY, Signals


class SignalSettings(Settings):
    delay: float = Field(DELAY, ge=0)
    """Seconds before an event reaches the counters over all readers."""


class TrendingSettings(SignalSettings):
    SEARCH_SPACE: ClassVar[dict[str, str]] = {"half_life": "0.1:48.0", **Settings.SEARCH_SPACE}

    half_life: float = Field(6, ge=0.01)
    """Hours after which a read counts half."""


class Random(Model[Settings]):
    """Chance. A reader, a time and an article always draw the same score."""

    def __init__(self, settings: Settings, prepared: Prepared) -> None:
        super().__init__(settings)

    def features(self, articles: pl.DataFrame) -> Table:
        return {"hash": torch.from_numpy(hash_ids(articles["id"]))}

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        salt = self.settings.seed + 1  # 0 is for breaking ties
        draws = tie_breakers(requests, encoded["hash"].numpy(), salt)
        return torch.from_numpy(draws.astype(np.float32))


class Popular(Model[Settings]):
    """Clicks in the training split."""

    def __init__(self, settings: Settings, prepared: Prepared) -> None:
        super().__init__(settings)
        self.clicks = prepared.value("clicks", _clicks_by_id)

    def features(self, articles: pl.DataFrame) -> Table:
        clicks = [float(self.clicks.get(id, 0)) for id in articles["id"]]
        return {"clicks": torch.tensor(clicks)}

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        return gather(encoded["clicks"], requests.candidates.values)


class Recent(Model[SignalSettings]):
    """The youngest first, by their stated times or else by when they began to be seen."""

    protocol = "live"
    pairs_per_batch = 1 << 20

    def __init__(self, settings: SignalSettings, prepared: Prepared) -> None:
        super().__init__(settings)

    def new_signals(self) -> Signals:
        return Signals(delay=self.settings.delay)

    def features(self, articles: pl.DataFrame) -> Table:
        return {"nothing": torch.zeros(len(articles))}

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        return torch.from_numpy(-_observed(requests)[Column.AGE])


class Trending(Recent):
    """Past reads, decayed."""

    settings: TrendingSettings

    @property
    def half_lives(self) -> tuple[float, ...]:
        """The usual counters if they will do, so that a server needs no others."""
        return HALF_LIVES if self.settings.half_life in HALF_LIVES else (self.settings.half_life,)

    def new_signals(self) -> Signals:
        return Signals(self.half_lives, self.settings.delay)

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        reads = _observed(requests).count(Counter.READS)
        life = self.half_lives.index(self.settings.half_life)
        return torch.from_numpy(reads[:, life])


def _clicks_by_id(train: TrainingData) -> dict[str, int]:
    impressions = train.impressions
    clicked = impressions.candidates.values[impressions.clicked.values == 1]
    rows, clicks = np.unique(clicked, return_counts=True)
    ids = train.data.articles["id"].gather(rows)
    return dict(zip(ids, clicks.tolist(), strict=True))


def _observed(requests: Requests) -> Observed:
    assert requests.signals is not None, "a live model needs signals"
    return Observed(requests.signals)
