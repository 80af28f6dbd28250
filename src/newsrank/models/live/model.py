"""A content model's score, corrected by trees that also see what is being shown and read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import torch
import torch.nn.functional as F
from torch import Tensor

from newsrank.core.hashing import hash_ids
from newsrank.core.ragged import Array
from newsrank.data.impressions import Impressions
from newsrank.data.requests import Requests
from newsrank.models.base import Model
from newsrank.models.entries import find_entry
from newsrank.models.explanation import Contribution, HeatMap, WordWeights
from newsrank.models.live.features import input_table
from newsrank.models.live.matching import UNKNOWN_ID, Hash
from newsrank.models.live.ranker import Ranker, ranker_name
from newsrank.models.live.regimes import Regime, possible_regimes
from newsrank.models.live.saving import load_rankers, save_rankers
from newsrank.models.live.settings import LiveSettings
from newsrank.models.prepared import Prepared, TrainingData, last_share
from newsrank.ops.packed import Table
from newsrank.signals.state import Signals

RANKER_SHARE = 0.5  # of the training period, when the content model has to learn from the rest
_HASHES = "kinds"  # the one column of the features that is not the content model's
_SHOWN_NAMES = [ranker_name("shown", regime) for regime in Regime]
_POOL_NAMES = [ranker_name("pool", regime) for regime in Regime]


@dataclass(frozen=True)
class Division:
    """The rankers learn only from impressions whose clicks the content model has not learnt."""

    impressions: Impressions
    settings: LiveSettings

    def for_content(self) -> Impressions:
        return self._part(late=False)

    def for_rankers(self) -> Impressions:
        return self._part(late=True)

    def _part(self, late: bool) -> Impressions:
        if self.settings.content_is_frozen:
            return self.impressions
        is_late = last_share(self.impressions, RANKER_SHARE)
        return self.impressions.take(np.flatnonzero(is_late == late))


class Live(Model[LiveSettings]):
    """A content model, and a ranker for each kind of list and each regime of events."""

    protocol = "live"
    costly = True
    pairs_per_batch = 1 << 16

    def __init__(self, settings: LiveSettings, prepared: Prepared) -> None:
        super().__init__(settings)
        content_settings = settings.for_content()
        content_train = None
        if prepared.train is not None:
            impressions = Division(prepared.train.impressions, settings).for_content()
            content_train = TrainingData(prepared.train.data, impressions, content_settings.history)
        self.content_prepared = Prepared(content_train, prepared.values.setdefault("content", {}))
        self.content = find_entry(settings.content).build(content_settings, self.content_prepared)
        self.appeal = np.array(prepared.values.get("appeal", np.empty((0, 0))), np.float32)
        self.rankers = load_rankers(prepared, settings.signals)

    def store(self, prepared: Prepared) -> None:
        """Puts what was fitted where the constructor will find it."""
        save_rankers(self.rankers, prepared)
        prepared.values["appeal"] = self.appeal.tolist()

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys([*self.content.fields, "category", "subcategory"]))

    @property
    def label(self) -> str:
        return "" if self.settings.content_is_frozen else f"content: {self.settings.content}"

    @property
    def exploration(self) -> float:
        return self.settings.explore

    def new_signals(self) -> Signals:
        return Signals(delay=self.settings.delay)

    def features(self, articles: pl.DataFrame) -> Table:
        hashes = np.empty((len(articles), len(Hash)), np.int64)
        hashes[:, Hash.CATEGORY] = hash_ids(articles["category"])
        hashes[:, Hash.SUBCATEGORY] = hash_ids(articles["subcategory"])
        hashes[:, Hash.ID] = hash_ids(articles["id"])
        # A server has one encoding for all unknown articles.
        hashes[articles["missing"].to_numpy(), Hash.ID] = UNKNOWN_ID
        return self.content.features(articles) | {_HASHES: torch.from_numpy(hashes)}

    def encode(self, features: Table) -> Table:
        hashes = features[_HASHES]
        content_features = {name: column for name, column in features.items() if name != _HASHES}
        encoded = self.content.encode(content_features)
        if not self.settings.content_is_frozen:  # the frozen one's vectors have length 1
            vectors = self.content.vectors(encoded)
            if vectors is None:
                encoded["direction"] = torch.zeros(len(hashes), 1)
            else:
                encoded["direction"] = F.normalize(vectors)
        return encoded | {_HASHES: hashes}

    def vectors(self, encoded: Table) -> Tensor:
        return encoded["vector" if self.settings.content_is_frozen else "direction"]

    def inputs(self, encoded: Table, requests: Requests) -> Array:
        """The table that the rankers read, with a row per candidate."""
        return input_table(
            requests,
            content_scores=self._content_scores(encoded, requests),
            vectors=self.vectors(encoded).cpu().numpy(),
            hashes=encoded[_HASHES].numpy(),
            appeal=self.appeal,
        )

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        table = self.inputs(encoded, requests)
        scores = np.empty(len(table), np.float32)
        for ranker, rows in self._rankers_for(requests):
            scores[rows] = ranker(table[rows])
        return torch.from_numpy(scores)

    def contributions(
        self, encoded: Table, request: Requests, candidate: int
    ) -> list[Contribution]:
        """By the inputs' SHAP values."""
        ranker, _ = next(self._rankers_for(request))
        return ranker.contributions(self.inputs(encoded, request)[candidate])

    def word_weights(self, article: pl.DataFrame, user: str) -> WordWeights:
        return self.content.word_weights(article, user)

    def heat_maps(self, click: pl.DataFrame, article: pl.DataFrame) -> list[HeatMap]:
        return self.content.heat_maps(click, article)

    def _content_scores(self, encoded: Table, requests: Requests) -> Array:
        clicks_read = self.content.settings.history
        if clicks_read < self.settings.history:
            requests = replace(requests, histories=requests.histories.last(clicks_read))
        batches = requests.in_batches(self.content.pairs_per_batch)
        scores = torch.cat([self.content.score(encoded, batch) for batch in batches])
        return scores.float().cpu().numpy()

    def _rankers_for(self, requests: Requests) -> Iterator[tuple[Ranker, Array | slice]]:
        """Each ranker in use, and its candidates. A request gets the best with fresh signals."""
        rankers = self._rankers_by_regime(requests.whole_pool)
        prefer_exposures = _SHOWN_NAMES[Regime.EXPOSURES] in self.rankers
        usable = possible_regimes(requests, prefer_exposures)
        usable &= [regime in rankers for regime in range(len(Regime))]
        chosen = usable.argmax(axis=1)
        in_use = set(chosen.tolist())
        if len(in_use) == 1:
            yield rankers[in_use.pop()], slice(None)  # a slice copies no inputs
            return
        for regime in in_use:
            yield rankers[regime], np.repeat(chosen == regime, requests.candidates.lengths)

    def _rankers_by_regime(self, whole_pool: bool) -> dict[int, Ranker]:
        """A ranker of shown lists stands in where the whole pool has none of its own."""
        rankers = {}
        for regime, (shown, pool) in enumerate(zip(_SHOWN_NAMES, _POOL_NAMES, strict=True)):
            name = pool if whole_pool and pool in self.rankers else shown
            if name in self.rankers:
                rankers[regime] = self.rankers[name]
        return rankers
