"""A model with some articles, ready for single requests by outside id."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from newsrank.core.errors import UserError, unknown
from newsrank.core.ragged import Array
from newsrank.core.time import NEVER, now, to_time
from newsrank.data.articles import as_articles
from newsrank.data.dataset import Dataset
from newsrank.data.events import ANONYMOUS, Events
from newsrank.models.base import Model
from newsrank.models.scorer import Scorer
from newsrank.ranking.choose import Visit
from newsrank.ranking.pool import Pool, recommendable
from newsrank.signals.replay import Replay
from newsrank.signals.state import Signals


class Newsroom:
    """`source` is a dataset, or a table of articles, which is a dataset in which nothing has happened."""

    def __init__(self, model: Model, source: Any) -> None:
        if not isinstance(source, Dataset):
            articles = as_articles(source).unique("id", keep="last", maintain_order=True)
            source = Dataset(articles, pl.Series([], dtype=pl.String), Events.merge(), {}, {"": ""})
        self.data: Dataset = source
        self.scorer = Scorer(model, source.articles)
        self.rows = {id: row for row, id in enumerate(source.articles["id"])}
        self._replay: Replay | None = None
        published = source.articles["published"].dt.epoch("us").drop_nulls().to_numpy()
        self.end = (
            source.end
            if source.splits
            else int(published[published <= now()].max(initial=0)) or now()
        )

    def holds(self, source: Any) -> bool:
        if isinstance(source, Dataset):
            return source is self.data
        return not self.data.splits and self.data.articles.equals(as_articles(source))

    def find(self, ids: Sequence[Any]) -> Array:
        if isinstance(ids, str):
            raise UserError(f"Expected a list of article ids, not the text {ids!r}.")
        try:
            return np.array([self.rows[str(id)] for id in ids], np.int32)
        except KeyError as error:
            raise UserError(
                f"There is no article {error}. Check the id, or add it to the articles."
            ) from None

    def visit(
        self, user: str | None, history: Sequence[Any] | None, time: datetime | None
    ) -> Visit:
        user = "" if user is None else str(user)
        reader, at = self.data.users.index_of(user), self.end if time is None else to_time(time)
        if history is not None:
            return Visit(user, ANONYMOUS if reader is None else reader, at, self.find(history))
        if reader is None and user:
            raise UserError(
                f"The dataset has no reader {user!r}. Check the id, or give a history instead."
            )
        if reader is None:
            return Visit(user, ANONYMOUS, at, self.find([]))
        return Visit(user, reader, at, self.data.history_of(reader, at))

    def signals(self, time: int) -> Signals:
        if self._replay is None or time < self._replay.signals.now:
            self._replay = Replay(self.data, self.scorer.model.new_signals())
        return self._replay.reach(time)

    def pool(self, visit: Visit, k: int, market: str | None, max_age: float) -> Pool:
        """What is live and unread. If that is too little, articles of unknown age join it."""
        if market is None and len(visit.history):
            market = self.data.articles["market"][int(visit.history[-1])]
        elif market and market not in (markets := self.data.articles["market"].unique().sort()):
            raise unknown("market", market, filter(None, markets))
        signals, allowed = self.signals(visit.time), recommendable(self.data.articles, market)
        pool = Pool.at(signals, visit.time, allowed, max_age).without(visit.history)
        if len(pool) >= k:
            return pool
        births = signals.births(visit.time)[: len(allowed)]
        undated = allowed & (births == NEVER) & self.data.articles["published"].is_null().to_numpy()
        return Pool.of(signals, np.union1d(pool.rows, np.flatnonzero(undated)), births).without(
            visit.history
        )
