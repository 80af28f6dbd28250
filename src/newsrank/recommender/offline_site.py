"""What stands in for a server in the library: a model, some articles and perhaps their log."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import polars as pl
from pydantic import ValidationError

from newsrank.core.errors import UserError, unknown
from newsrank.core.ragged import Array
from newsrank.core.time import ALWAYS, NEVER, now, to_time
from newsrank.data.articles import as_frame
from newsrank.data.dataset import Dataset
from newsrank.data.events import ANONYMOUS, Events
from newsrank.data.rules import Rule
from newsrank.models.base import Model
from newsrank.models.scorer import Scorer
from newsrank.ranking.articles import ArticleColumns
from newsrank.ranking.eligibility import MAX_AGE, EligibleArticles, Restrictions
from newsrank.ranking.pool import Pool
from newsrank.ranking.query import Query
from newsrank.recommender.frames import article_table, without_decimals
from newsrank.signals.replay import Replay
from newsrank.signals.state import Signals

if TYPE_CHECKING:
    import pandas

Id: TypeAlias = str | int | float
Ids: TypeAlias = Iterable[Id]
Articles: TypeAlias = "Dataset | pl.DataFrame | pandas.DataFrame | Sequence[Mapping[str, Any]]"
Rules: TypeAlias = Iterable[Mapping[str, Any]]


class OfflineSite:
    """Turns outside ids into the pipeline's queries. Articles are encoded once, when first met."""

    def __init__(self, model: Model, source: Articles) -> None:
        self._source = source if isinstance(source, Dataset) else as_frame(source).clone()
        self.data = _as_dataset(self._source)
        self.scorer = Scorer(model, self.data.articles)
        self.articles = ArticleColumns.of(self.data.articles)
        self.end = self.data.end if self.data.splits else _last_publication(self.data.articles)
        self._replay: Replay | None = None

    def holds(self, source: Articles) -> bool:
        if isinstance(source, Dataset):
            return source is self.data
        return isinstance(self._source, pl.DataFrame) and self._source.equals(as_frame(source))

    def find(self, ids: Ids) -> Array:
        if isinstance(ids, str):
            raise UserError(f"Expected a list of article ids, not the text {ids!r}.")
        return np.array([self._row_of(id) for id in ids], np.int32)

    def _row_of(self, id: Id) -> int:
        rows = self.articles.row_by_id
        row = rows.get(str(id))
        if row is None:
            row = rows.get(without_decimals(id))
        if row is None:
            raise UserError(
                f"There is no article {str(id)!r}. Check the id, or add it to the articles."
            )
        return row

    def _spelling_of(self, user: Id | None) -> str:
        if user is None:
            return ""
        is_known_as_given = isinstance(user, str) and user in self.data.users
        return str(user) if is_known_as_given else without_decimals(user)

    def query(self, user: Id | None, history: Ids | None, time: datetime | None) -> Query:
        """A `history` takes the place of the reader's own, but what they have read stays read."""
        user = self._spelling_of(user)
        moment = self.end if time is None else to_time(time)
        reader = self.data.users.index_of(user)
        if reader is None and user and history is None:
            raise UserError(
                f"The dataset has no reader {user!r}. Check the id, or give a history instead."
            )
        known = self.find([]) if reader is None else self.data.history_of(reader, moment)
        seen_by_model = known if history is None else self.find(history)
        return Query(
            time=moment,
            user=user,
            reader=ANONYMOUS if reader is None else reader,
            history=seen_by_model,
            read=np.concatenate([known, seen_by_model]),
            market=self.market_of(seen_by_model[-1:]),
        )

    def market_of(self, articles: Array) -> str:
        """That of the first of them, if there is one."""
        return self.data.articles["market"][int(articles[0])] if len(articles) else ""

    def in_market(self, query: Query, market: str) -> Query:
        markets = self.articles.market.code_by_name
        if market not in markets:
            raise unknown("market", market, filter(None, markets))
        return replace(query, market=market)

    def eligible(
        self, query: Query, rules: Rules | None = None, max_age: float = MAX_AGE
    ) -> EligibleArticles:
        """By default, under the dataset's own rules."""
        in_force = self.data.rules if rules is None else _parsed(rules)
        if query.candidates is not None:
            return self._eligible_as_candidates(query, in_force)
        restrictions = Restrictions(self._articles_for(query), query.market, in_force, max_age)
        signals = self._signals_at(query.time)
        births = signals.births(query.time)
        undated = (births[: len(self.articles)] == NEVER) & (self.articles.embargo == ALWAYS)
        reserve = Pool.of(signals, np.flatnonzero(undated), births)
        return EligibleArticles(restrictions, signals, query.time, births, reserve)

    def _eligible_as_candidates(self, query: Query, rules: Sequence[Rule]) -> EligibleArticles:
        """A logged list may hold an article before its stated time, so no embargo applies."""
        articles = replace(self._articles_for(query), embargo=np.full(len(self.articles), ALWAYS))
        restrictions = Restrictions(articles, query.market, rules)
        model = self.scorer.model
        needs_log = model.protocol == "live" or any(rule.kind == "max_age" for rule in rules)
        if needs_log:
            return EligibleArticles.at(restrictions, self._signals_at(query.time), query.time)
        no_births = np.empty(0, np.int64)
        return EligibleArticles(restrictions, model.new_signals(), query.time, no_births)

    def _articles_for(self, query: Query) -> ArticleColumns:
        """A frame is asked about at its last publication, but what has expired since is out."""
        if self.data.splits or query.time != self.end:
            return self.articles
        expires = self.articles.expires
        return replace(self.articles, expires=np.where(expires <= now(), ALWAYS, expires))

    def _signals_at(self, time: int) -> Signals:
        if self._replay is None or time < self._replay.signals.now:
            self._replay = Replay(self.data, self.scorer.model.new_signals())
        return self._replay.reach(time)


def _as_dataset(source: Dataset | pl.DataFrame) -> Dataset:
    """A frame is a dataset in which nothing has happened."""
    if isinstance(source, Dataset):
        return source
    articles = article_table(source)
    no_users = pl.Series([], dtype=pl.String)
    return Dataset(articles, no_users, Events.merge(), splits={}, markets={"": ""})


def _last_publication(articles: pl.DataFrame) -> int:
    """Now, if nothing is known to have been published yet."""
    stated = pl.concat([articles["published"], articles["updated"]])
    published = stated.dt.epoch("us").drop_nulls().to_numpy()
    past = published[published <= now()]
    return int(past.max(initial=0)) or now()


def _parsed(rules: Rules) -> tuple[Rule, ...]:
    parsed = []
    for index, given in enumerate(rules):
        try:
            parsed.append(Rule.model_validate(given))
        except ValidationError as error:
            first = error.errors()[0]
            problem = first["msg"].removeprefix("Value error, ")
            field = "".join(f"{name}: " for name in first["loc"])
            raise UserError(f"The rule at index {index} is not valid: {field}{problem}.") from None
    return tuple(parsed)
