"""The tests that every model must pass."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import numpy as np
import polars as pl
import torch

from newsrank.core.ragged import Array, Ragged
from newsrank.core.time import to_datetime
from newsrank.data.articles import as_articles
from newsrank.models.registry import entry
from newsrank.models.settings import NeuralSettings
from newsrank.ops.packed import to_device
from newsrank.recommender.recommender import Recommender
from newsrank.recommender.train import train
from newsrank.testing.planted import START, TOPICS, planted_log

_FOOTBALL_HISTORY = ("A0", "A6")
_SAFE_SUFFIXES = {".json", ".safetensors", ".txt"}  # opening these runs no code


class ModelContract:
    """Subclass it in a pytest file. It trains the model once on `planted_log()`, and tests it.

    Attributes:
        model: The name that the model is registered under.
        settings: What to train it with.
        quick: Settings that make training short. Each applies if the model has it, and if
            `settings` does not say otherwise.

    Example:
        >>> import my_plugin  # registers "my-model"
        >>> class TestMyModel(ModelContract):
        ...     model = "my-model"
        ...     settings = {"epochs": 5}
    """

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
        settings_class = entry(cls.model).settings
        settings = {
            name: value
            for name, value in cls.quick.items()
            if settings_class.knows(name, cls.settings)
        }
        settings.update(cls.settings)
        cls._trained = train(planted_log(), cls.model, **settings)

    @classmethod
    def teardown_class(cls) -> None:
        del cls._trained

    def test_learns_a_planted_word_match_if_it_reads_text(self) -> None:
        auc = self._trained.evaluate(planted_log())["auc"]
        if self._trained.model.fields:
            assert auc > 0.8, f"AUC is only {auc:.3f}"
        else:
            assert abs(auc - 0.5) < 0.12, f"AUC is {auc:.3f}, though only the text tells"

    def test_a_score_ignores_the_other_requests(self) -> None:
        data = planted_log()
        first_impression = data.splits["dev"].take(np.array([0]))
        only_first = replace(data, splits=data.splits | {"dev": first_impression})
        among_others = self._trained.predict(data).filter(pl.col("row") == 0)
        alone = self._trained.predict(only_first)
        np.testing.assert_allclose(alone["score"], among_others["score"], atol=1e-3)

    def test_a_score_ignores_padding(self) -> None:
        articles = planted_log().articles.head(12).select("id", "title")
        long_article = pl.DataFrame({"id": ["Z"], "title": [" ".join(TOPICS)]})
        with_long = pl.concat([articles, long_article])
        beside_long = self._scores(with_long, ["A1", "A2", "Z"])[:2]
        if self._trained.model.protocol == "live":
            # It may compare candidates, so the long article is only encoded with the others.
            beside_long = self._scores(with_long, ["A1", "A2"])
        alone = self._scores(articles, ["A1", "A2"])
        np.testing.assert_allclose(beside_long, alone, atol=1e-3)

    def test_scores_unknown_readers_and_articles_and_empty_histories(self) -> None:
        titles = {"A0": "football", "A6": "goal", "new": "Zyxwv 東京 qua", "blank": ""}
        articles = pl.DataFrame({"id": list(titles), "title": list(titles.values())})
        for history in _FOOTBALL_HISTORY, ["blank"], []:
            scores = self._scores(articles, ["new", "blank"], history, user="a stranger")
            assert len(scores) == 2, f"two candidates got {len(scores)} scores"
            assert np.isfinite(scores).all(), f"the history {history} gave {scores}"

    def test_an_empty_history_and_an_empty_title_give_finite_gradients(self) -> None:
        import pytest  # only a test run is sure to have it

        model = self._trained.model
        if not isinstance(model.settings, NeuralSettings):
            pytest.skip("the model does not learn by gradient descent")
        data = planted_log()
        articles = as_articles([{"id": "blank", "title": ""}, {"id": "b", "title": "goal"}])
        requests = replace(
            data.requests(data.splits["train"].take(np.arange(2)), "static", 1),
            histories=Ragged.of([[], [0]]),
            candidates=Ragged.of([[0, 1], [1, 0]]),
        )
        features = to_device(model.features(articles), model.device)
        loss, _ = model(features, requests)
        assert torch.isfinite(loss), f"the loss is {loss}"

        weights = [weight for weight in model.parameters() if weight.requires_grad]
        all_gradients = torch.autograd.grad(loss, weights, allow_unused=True)
        gradients = [gradient for gradient in all_gradients if gradient is not None]
        assert gradients, "the loss depends on no weight"
        for gradient in gradients:
            assert torch.isfinite(gradient.to_dense()).all(), "a gradient is not finite"

    def test_survives_saving_and_loading_offline(self, tmp_path: Path) -> None:
        folder = tmp_path / "model"
        self._trained.save(folder)
        suffixes = {file.suffix for file in folder.iterdir()}
        assert suffixes <= _SAFE_SUFFIXES, f"its folder has {suffixes - _SAFE_SUFFIXES} files"

        no_network = AssertionError("it used the network")
        with mock.patch("socket.socket.connect", side_effect=no_network):
            after = Recommender.load(folder).predict(planted_log())
        before = self._trained.predict(planted_log())
        np.testing.assert_allclose(after["score"], before["score"], atol=1e-5)

    def _scores(
        self,
        articles: pl.DataFrame,
        candidates: list[str],
        history: Sequence[str] = _FOOTBALL_HISTORY,
        user: str | None = None,
    ) -> Array:
        """In the order of the candidates' ids."""
        ranked = self._trained.rank(
            articles, candidates, history=list(history), user=user, time=to_datetime(START)
        )
        return ranked.sort("id")["score"].to_numpy()
