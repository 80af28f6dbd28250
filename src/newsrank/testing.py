"""The tests that every model must pass. For your own, subclass `ModelContract` in a pytest file:

class TestFastformer(ModelContract):
    model = "fastformer"
"""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import numpy as np
import polars as pl
import torch

from newsrank.core.ragged import Ragged
from newsrank.core.time import DAY, MINUTE, to_datetime
from newsrank.data.articles import as_articles
from newsrank.data.assemble import Assembly, Log
from newsrank.data.dataset import Dataset
from newsrank.data.events import Events
from newsrank.models.registry import entry
from newsrank.recommender.recommender import Recommender
from newsrank.recommender.train import train

TOPICS = (
    "football goal striker league", "election senate voters ballot", "recipe dinner baking sauce",
    "storm rain forecast flood", "stocks bank market shares", "movie actor cinema director",
)  # fmt: skip
_FILLER = "today new big after says local report week".split()  # noqa: SIM905
_START = 19_800 * DAY


@cache
def planted_log(impressions: int = 400, articles: int = 240) -> Dataset:
    """A simulated log in which readers click the titles that share words with their history, and nothing else tells.

    `dev` has other readers and other articles than `train`.
    """
    rng, count = np.random.default_rng(0), len(TOPICS)
    words = [
        [
            *rng.choice(TOPICS[n % count].split(), 3, replace=False),
            *rng.choice(_FILLER, rng.integers(3)),
        ]
        for n in range(2 * articles)
    ]
    table = {
        "id": [f"A{n}" for n in range(2 * articles)],
        "title": [" ".join(rng.permutation(title)) for title in words],
    }
    assembly, logs = (
        Assembly(as_articles(pl.DataFrame(table).with_columns(category=pl.lit("news")))),
        {},
    )
    for number, (name, size) in enumerate({"train": impressions, "dev": impressions // 4}.items()):
        topics = np.array([rng.permutation(count)[:5] for _ in range(size)])
        shown = (
            number * articles + rng.integers(articles // count, size=topics.shape) * count + topics
        )
        read = [
            rng.integers(articles // count, size=rng.integers(1, 6)) * count + topic
            for topic in topics[:, 0]
        ]
        order = rng.permuted(np.tile(np.arange(5), (size, 1)), axis=1)
        logs[name] = Log(
            id=np.arange(size),
            user=assembly.users.add(pl.Series([f"{name}{n}" for n in range(size)])),
            time=_START + number * DAY + np.arange(size) * MINUTE,
            candidates=Ragged.of(list(np.take_along_axis(shown, order, 1))),
            labels=(order == 0).astype(np.int8).ravel(),
            history=np.arange(size),
            histories=Ragged.of(read),
        )
    return assembly.dataset(
        logs,
        Events.merge(*(log.clicks() for log in logs.values())),
        markets={"": "en"},
        source="planted",
    )


def _scores(ranked: pl.DataFrame) -> np.ndarray:
    return ranked.sort("id")["score"].to_numpy()


class ModelContract:
    model: str
    settings: ClassVar[dict[str, Any]] = {}
    quick: ClassVar[dict[str, Any]] = {
        "epochs": 3,
        "batch_size": 16,
        "history": 6,
        "tokens": 8,
        "patience": 0,
    }
    _trained: ClassVar[Recommender]

    @classmethod
    def setup_class(cls) -> None:
        known = {
            name: value
            for name, value in cls.quick.items()
            if entry(cls.model).settings.knows(name, cls.settings)
        }
        cls._trained = train(planted_log(), cls.model, **known | cls.settings)

    @classmethod
    def teardown_class(cls) -> None:
        del cls._trained

    def _rank(self, articles: pl.DataFrame, candidates: list[str], **reader: Any) -> np.ndarray:
        reader = {"history": ["A0", "A6"]} | reader
        return _scores(self._trained.rank(articles, candidates, time=to_datetime(_START), **reader))

    def test_learns_a_planted_word_match_if_it_reads_text(self) -> None:
        auc = self._trained.evaluate(planted_log())["auc"]
        assert auc > 0.8 if self._trained.model.fields else abs(auc - 0.5) < 0.12, auc

    def test_a_score_ignores_the_other_requests(self) -> None:
        data = planted_log()
        together = self._trained.predict(data).filter(pl.col("row") == 0)["score"]
        alone = self._trained.predict(
            replace(data, splits=data.splits | {"dev": data.splits["dev"].take(np.array([0]))})
        )
        np.testing.assert_allclose(alone["score"], together, atol=1e-3)

    def test_a_score_ignores_padding(self) -> None:
        articles = planted_log().articles.head(12).select("id", "title")
        longer = pl.concat([articles, pl.DataFrame({"id": ["Z"], "title": [" ".join(TOPICS)]})])
        if (
            self._trained.model.protocol == "live"
        ):  # it may compare candidates, so the long one is only encoded with them
            self._rank(longer, ["A1", "A2", "Z"])
            beside = self._rank(longer, ["A1", "A2"])
        else:
            beside = self._rank(longer, ["A1", "A2", "Z"])[:2]
        np.testing.assert_allclose(beside, self._rank(articles, ["A1", "A2"]), atol=1e-3)

    def test_scores_unknown_readers_and_articles_and_empty_histories(self) -> None:
        articles = pl.DataFrame(
            {
                "id": ["A0", "A6", "new", "blank"],
                "title": ["football", "goal", "Zyxwv 東京 qua", ""],
            }
        )
        for history in ["A0", "A6"], ["blank"], []:
            scores = self._rank(articles, ["new", "blank"], user="a stranger", history=history)
            assert len(scores) == 2 and np.isfinite(scores).all()

    def test_an_empty_history_and_an_empty_title_give_finite_gradients(self) -> None:
        model, data = self._trained.model, planted_log()
        if hasattr(model.settings, "learning_rate"):
            requests = data.requests(data.splits["train"].take(np.arange(2)), "static", 1)
            requests = replace(
                requests, histories=Ragged.of([[], [0]]), candidates=Ragged.of([[0, 1], [1, 0]])
            )
            loss, _ = model(
                model.features(
                    as_articles([{"id": "blank", "title": ""}, {"id": "b", "title": "goal"}])
                ),
                requests,
            )
            weights = [weight for weight in model.parameters() if weight.requires_grad]
            gradients = [
                x.to_dense()
                for x in torch.autograd.grad(loss, weights, allow_unused=True)
                if x is not None
            ]
            assert gradients and all(torch.isfinite(x).all() for x in (loss, *gradients))

    def test_survives_saving_and_loading_offline(self, tmp_path: Path) -> None:
        self._trained.save(tmp_path / "model")
        assert {file.suffix for file in (tmp_path / "model").iterdir()} <= {
            ".json",
            ".safetensors",
            ".txt",
        }
        with mock.patch("socket.socket.connect", side_effect=AssertionError("it used the network")):
            loaded = Recommender.load(tmp_path / "model").predict(planted_log())
        np.testing.assert_allclose(
            loaded["score"], self._trained.predict(planted_log())["score"], atol=1e-5
        )
