"""A trained model."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, get_args

import numpy as np
import polars as pl

from newsrank.core.errors import UserError, unknown
from newsrank.core.output import StrPath, check_output
from newsrank.core.ragged import Array
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Protocol
from newsrank.data.load import as_dataset
from newsrank.data.markets import only_market
from newsrank.evaluation.submission import rank_split, write_submission
from newsrank.models.scorer import Scorer
from newsrank.models.storage import Trained, load_model_folder, save_model
from newsrank.ops import distributed
from newsrank.ops.hardware import reuse_freed_memory
from newsrank.ranking.choose import best_first, newcomers, offer, top
from newsrank.ranking.pool import MAX_AGE
from newsrank.recommender.evaluate import evaluate
from newsrank.recommender.explain import Explanation, explain
from newsrank.recommender.newsroom import Newsroom


class Recommender:
    """`articles` is a dataset, whose events the model then knows too, or a frame with `id` and `title`."""

    def __init__(self, trained: Trained) -> None:
        self.trained = trained
        self.name, self.model, self.report = trained.name, trained.model, trained.report
        self._newsroom: Newsroom | None = None

    def __repr__(self) -> str:
        return f"<Recommender {self.name}>"

    @property
    def settings(self) -> dict[str, Any]:
        return self.model.settings.model_dump(mode="json")

    @staticmethod
    def load(path: StrPath, device: str = "auto") -> "Recommender":
        """Opens a model's folder. It needs no dataset and no network."""
        return Recommender(load_model_folder(path, device))

    def save(self, path: StrPath, force: bool = False) -> None:
        save_model(self.trained, path, force)

    def evaluate(
        self,
        data: Dataset | StrPath,
        split: str | None = None,
        *,
        protocol: Protocol | None = None,
        market: str | None = None,
        pool: bool | None = None,
        k: int = 10,
        max_age: float = MAX_AGE,
    ) -> dict[str, Any]:
        """Metrics on the last labelled split, or on `split`.

        `pool` adds hit@k and nDCG@k against all that was live; it is the default where a log has clicks only.
        """
        data = as_dataset(data)
        name = data.split_name(split, labelled=True)
        data = only_market(data, market) if market else data
        pool = data.splits[data.split_name(name)].sampled if pool is None else pool
        return evaluate(
            self.trained, data, name, self._protocol(protocol), pool, _positive(k), max_age
        )[0]

    def predict(
        self, data: Dataset | StrPath, split: str | None = None, *, protocol: Protocol | None = None
    ) -> pl.DataFrame:
        """A row per candidate of the last split, or of `split`, with its score and rank."""
        data, protocol = as_dataset(data), self._protocol(protocol)
        impressions = data.splits[data.split_name(split)]
        scores, ranks = rank_split(Scorer(self.model, data.articles), data, impressions, protocol)
        rows = impressions.candidates.rows
        columns = {
            "row": rows,
            "impression": impressions.id[rows],
            "article": data.articles["id"].gather(impressions.candidates.values),
        }
        return pl.DataFrame(columns | {"score": scores, "rank": ranks}).with_columns(
            protocol=pl.lit(protocol)
        )

    def submit(
        self,
        data: Dataset | StrPath,
        path: StrPath,
        split: str | None = None,
        *,
        protocol: Protocol | None = None,
        force: bool = False,
    ) -> dict[str, Any]:
        """Writes the zip that MIND's or EB-NeRD's leaderboard takes."""
        path, data, protocol = check_output(path, force), as_dataset(data), self._protocol(protocol)
        name = data.split_name(split)
        impressions = data.splits[name]
        if impressions.sampled:
            raise UserError(
                "This log has clicks only, so there are no lists to rank. Use `recommend` or `evaluate`."
            )
        reuse_freed_memory()
        _, ranks = rank_split(Scorer(self.model, data.articles), data, impressions, protocol)
        if distributed.rank() == 0:
            write_submission(path, data, impressions, ranks)
        return {
            "path": str(path),
            "model": self.name,
            "split": name,
            "protocol": protocol,
            "impressions": len(impressions),
        }

    def rank(
        self,
        articles: Any,
        candidates: Sequence[Any],
        *,
        history: Sequence[Any] | None = None,
        user: str | None = None,
        time: datetime | None = None,
    ) -> pl.DataFrame:
        """All of `candidates`, best first. `history` is oldest first; `time` defaults to the end of the data."""
        room = self.newsroom(articles)
        visit = room.visit(user, history, time)
        signals = room.signals(visit.time) if self.model.protocol == "live" else None
        request = visit.request(room.find(candidates), room.scorer, signals)
        scores = room.scorer(request)
        order = best_first(request, scores, room.scorer.hashes)
        return self._frame(room, request.candidates.values[order], scores[order])

    def recommend(
        self,
        articles: Any,
        *,
        history: Sequence[Any] | None = None,
        user: str | None = None,
        k: int = 10,
        time: datetime | None = None,
        market: str | None = None,
        max_age: float = MAX_AGE,
    ) -> pl.DataFrame:
        """The best `k` articles that the reader has not read, and that are not known to be over `max_age` hours old."""
        room = self.newsroom(articles)
        visit = room.visit(user, history, time)
        pool = room.pool(visit, _positive(k), market, max_age)
        request = offer(room.scorer, room.signals(visit.time), pool, visit, k)
        scores, rows = room.scorer(request), request.candidates.values
        chosen = top(
            rows[best_first(request, scores, room.scorer.hashes)],
            newcomers(request, room.scorer, pool, k),
            k,
        )
        return self._frame(room, chosen, scores[np.searchsorted(rows, chosen)])

    def explain(
        self,
        articles: Any,
        article: Any,
        *,
        history: Sequence[Any] | None = None,
        user: str | None = None,
        time: datetime | None = None,
    ) -> Explanation:
        """Why `article` gets its score. `live` scores it among the others that it would choose from."""
        room = self.newsroom(articles)
        visit, rows, signals = room.visit(user, history, time), room.find([article]), None
        candidates = rows
        if self.model.protocol == "live":
            pool, signals = room.pool(visit, 10, None, MAX_AGE), room.signals(visit.time)
            candidates = np.union1d(
                offer(room.scorer, signals, pool, visit).candidates.values, rows
            )
        request = visit.request(candidates, room.scorer, signals, whole_pool=True)
        return explain(self.name, room.scorer, request, int(np.searchsorted(candidates, rows[0])))

    def newsroom(self, articles: Any) -> Newsroom:
        """Encodings are kept while the articles stay the same."""
        if self._newsroom is None or not self._newsroom.holds(articles):
            self._newsroom = Newsroom(self.model, articles)
        return self._newsroom

    def _protocol(self, protocol: Protocol | None) -> Protocol:
        if protocol not in (None, *get_args(Protocol)):
            raise unknown("protocol", str(protocol), get_args(Protocol))
        return protocol or self.model.protocol

    def _frame(self, room: Newsroom, rows: Array, scores: Array) -> pl.DataFrame:
        chosen = room.data.articles.select("id", "title")[rows]
        return chosen.with_columns(
            score=scores.astype(np.float64), protocol=pl.lit(self.model.protocol)
        )


load_model = Recommender.load


def _positive(k: int) -> int:
    if k < 1:
        raise UserError(f"k is {k}. It must be at least 1.")
    return k
