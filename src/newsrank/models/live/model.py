"""A content model's score, corrected by trees that also see what is being shown and read."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from newsrank.core.errors import UserError
from newsrank.core.hashing import hash_ids
from newsrank.core.ragged import Array
from newsrank.data.requests import Requests
from newsrank.models.base import Model
from newsrank.models.baselines import SignalSettings
from newsrank.models.entries import find_entry
from newsrank.models.explanation import Contribution, HeatMap
from newsrank.models.live import features, regimes
from newsrank.models.live.features import GROUPS, INPUTS, Group
from newsrank.models.live.trees import Trees
from newsrank.models.prepared import Prepared, TrainingData, last_share
from newsrank.models.settings import Rate, Several
from newsrank.ops.packed import Table
from newsrank.signals.state import Signals

FROZEN = "similarity"
RANKER_SHARE = 0.5  # of the training period, when the content model has to learn from the rest
FRESHNESS = 0.5  # with no events to go by, the weight of log age in a choice from the whole pool
_AGE = INPUTS.index(("age", "age"))


class LiveSettings(SignalSettings):
    content: str = FROZEN
    """The model that matches content. Settings not listed here are its own, as is `content.history`."""
    content_settings: dict[str, Any] = Field({})
    """Those settings."""
    signals: Several[Group] = GROUPS
    """The groups of inputs that the ranker may use."""
    trees: int = Field(400, ge=0)
    """The most trees in a ranker."""
    shrinkage: float = Field(0.1, gt=0, le=1)
    """The weight of each new tree; half of it on a log of under 10,000 impressions."""
    max_candidates: int = Field(1_000_000, ge=1000)
    """Past this many candidates, the rankers learn from a sample of the impressions."""
    explore: Rate = 0.02
    """The share of recommended places that go to new articles, by lot."""

    @classmethod
    def parse(cls, given: dict[str, Any]) -> Self:
        inner = {
            key.removeprefix("content."): x
            for key, x in given.items()
            if key not in cls.model_fields
        }
        own = {key: value for key, value in given.items() if key in cls.model_fields}
        settings = super().parse(own)
        settings = settings.model_copy(
            update={"content_settings": settings.content_settings | inner}
        )
        settings.of_content()
        return settings

    @classmethod
    def knows(cls, name: str, given: dict[str, Any]) -> bool:
        content = find_entry(given.get("content", FROZEN)).settings
        return super().knows(name, given) or content.knows(name.removeprefix("content."), {})

    def language_model(self) -> str | None:
        return self.of_content().language_model()

    def of_content(self) -> Any:
        chosen = find_entry(self.content)
        if issubclass(chosen.settings, SignalSettings):
            raise UserError(
                f"content={self.content} does not match content. Choose a model such as fim or nrms."
            )
        shared = self.model_dump(
            include={"seed", "device", "memory_gb"}
            | ({"history"} if self.content == FROZEN else set())
        )
        return chosen.settings.parse(shared | self.content_settings)


@dataclass(frozen=True)
class Ranker:
    linear: dict[int, float]  # weights by column; the first is the content score's
    trees: Trees

    def __call__(self, table: Array) -> Array:
        return sum(
            (np.float32(weight) * table[:, column] for column, weight in self.linear.items()),
            self.trees(table),
        )


class Live(Model):
    protocol = "live"
    costly = True
    pairs_per_batch = 1 << 16

    def __init__(self, settings: LiveSettings, prepared: Prepared) -> None:
        super().__init__(settings)
        inner, train = settings.of_content(), prepared.train
        if train is not None:
            early = (
                slice(None)
                if settings.content == FROZEN
                else np.flatnonzero(~last_share(train.impressions, RANKER_SHARE))
            )
            train = TrainingData(train.data, train.impressions.take(early), inner.history)
        self.of_content = Prepared(train, prepared.values.setdefault("content", {}))
        self.content = find_entry(settings.content).build(inner, self.of_content)
        self.appeal = np.array(prepared.values.get("appeal", np.empty((0, 0))), np.float32)
        self.rankers: dict[str, Ranker] = {}
        for name, saved in prepared.values.get("rankers", {}).items():
            self.rankers[name] = Ranker(
                dict(saved["linear"]),
                Trees(prepared.values[f"{name}.txt"], np.array(saved["columns"])),
            )

    def store(self, prepared: Prepared) -> None:
        """Puts what was fitted where the constructor will find it."""
        saved = {
            name: {"linear": list(x.linear.items()), "columns": x.trees.columns.tolist()}
            for name, x in self.rankers.items()
        }
        prepared.values |= {
            f"{name}.txt": ranker.trees.text for name, ranker in self.rankers.items()
        }
        prepared.values |= {"rankers": saved, "appeal": self.appeal.tolist()}

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys([*self.content.fields, "category", "subcategory"]))

    @property
    def label(self) -> str:
        return "" if self.settings.content == FROZEN else f"content: {self.settings.content}"

    def new_signals(self) -> Signals:
        return Signals(delay=self.settings.delay)

    def features(self, articles: pl.DataFrame) -> Table:
        kinds = np.stack(
            [hash_ids(articles[name]) for name in ("category", "subcategory", "id")], 1
        )
        kinds[articles["missing"].to_numpy(), 2] = (
            0  # a server has one encoding for all unknown articles
        )
        return self.content.features(articles) | {"kinds": torch.from_numpy(kinds)}

    def encode(self, features: Table) -> Table:
        encoded = self.content.encode(
            {name: column for name, column in features.items() if name != "kinds"}
        )
        if self.settings.content != FROZEN:
            vectors = self.content.vectors(encoded)
            encoded["direction"] = (
                torch.zeros(len(features["kinds"]), 1) if vectors is None else F.normalize(vectors)
            )
        return encoded | {"kinds": features["kinds"]}

    def vectors(self, encoded: Table) -> Tensor:
        return encoded["vector" if self.settings.content == FROZEN else "direction"]

    def inputs(self, encoded: Table, requests: Requests) -> Array:
        limit, shorter = self.content.settings.history, requests
        if limit < self.settings.history:
            shorter = replace(requests, histories=requests.histories.last(limit))
        parts = shorter.in_batches(self.content.pairs_per_batch)
        scores = (
            torch.cat([self.content.score(encoded, part) for part in parts]).float().cpu().numpy()
        )
        return features.inputs(
            requests,
            scores,
            self.vectors(encoded).cpu().numpy(),
            encoded["kinds"].numpy(),
            self.appeal,
        )

    def choose(self, requests: Requests) -> list[tuple[str, Array | slice]]:
        """Each ranker in use, and its candidates: the best whose signals are fresh."""
        kind = "pool" if requests.whole_pool else "shown"
        names = [
            name if (name := f"{kind}-{x}") in self.rankers else f"shown-{x}"
            for x in regimes.REGIMES
        ]
        chosen = (
            regimes.possible(requests, "shown-exposures" in self.rankers)
            & [name in self.rankers for name in names]
        ).argmax(1)
        if len(requests) == 1:
            return [(names[chosen[0]], slice(None))]
        return [
            (names[at], np.repeat(chosen == at, requests.candidates.lengths))
            for at in np.unique(chosen)
        ]

    def freshness(self, ranker: str, requests: Requests, table: Array) -> Array | float:
        counts = requests.whole_pool and ranker == "shown-none" and "age" in self.settings.signals
        return FRESHNESS * table[:, _AGE] if counts else 0.0

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        table = self.inputs(encoded, requests)
        scores = np.empty(len(table), np.float32)
        for name, rows in self.choose(requests):
            scores[rows] = self.rankers[name](table[rows]) + self.freshness(
                name, requests, table[rows]
            )
        return torch.from_numpy(scores)

    @property
    def exploration(self) -> float:
        return self.settings.explore

    def word_weights(self, article: pl.DataFrame, user: str) -> list[tuple[str, float]]:
        return self.content.word_weights(article, user)

    def heat_maps(self, click: pl.DataFrame, article: pl.DataFrame) -> list[HeatMap]:
        return self.content.heat_maps(click, article)

    def contributions(
        self, encoded: Table, request: Requests, candidate: int
    ) -> list[Contribution]:
        """By the inputs' SHAP values."""
        table = self.inputs(encoded, request)[candidate : candidate + 1]
        ((name, _),) = self.choose(request)
        ranker = self.rankers[name]
        rows: list[tuple[str, str, Any]] = [
            (*INPUTS[x], weight * table[0, x]) for x, weight in ranker.linear.items()
        ]
        rows.append(("age", "age", np.sum(self.freshness(name, request, table))))
        if len(ranker.trees):
            import lightgbm

            trees = lightgbm.Booster(model_str=ranker.trees.text)
            *shares, base = np.asarray(
                trees.predict(table[:, ranker.trees.columns], pred_contrib=True, num_threads=1)
            )[0]
            rows += [
                (*INPUTS[column], share)
                for column, share in zip(ranker.trees.columns, shares, strict=True)
            ]
            rows.append(("any article's starting score", "base", base))
        return [Contribution(signal, group, float(share)) for signal, group, share in rows]
