"""Joining logs as markets, and taking a market or some articles out again."""

from dataclasses import replace

import numpy as np
import polars as pl

from newsrank.core.errors import UserError, unknown
from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.data.dataset import SPLITS, Dataset
from newsrank.data.events import ANONYMOUS, Events
from newsrank.data.impressions import Impressions
from newsrank.data.rules import Rule


def join_markets(datasets: dict[str, Dataset]) -> Dataset:
    """One dataset from several. Every id gains the prefix `market:`, so none clash."""
    parts = []
    first_article = 0
    first_user = 0
    for number, (market, data) in enumerate(datasets.items()):
        part = _named_as_market(data, market)
        parts.append(_renumbered(part, number, first_article, first_user))
        first_article += len(data.articles)
        first_user += len(data.users)

    markets: dict[str, str] = {}
    rules: list[Rule] = []
    for part in parts:
        markets.update(part.markets)
        rules.extend(part.rules)
    return Dataset(
        articles=pl.concat([part.articles for part in parts], rechunk=True),
        users=pl.concat([part.users for part in parts], rechunk=True),
        events=Events.merge(*(part.events for part in parts)),
        splits=_joined_splits(parts),
        markets=markets,
        entities=_joined_entities(parts),
        source="markets",
        rules=tuple(rules),
    )


def _named_as_market(data: Dataset, market: str) -> Dataset:
    if len(data.markets) > 1:
        raise UserError(
            f"The source for {market!r} has several markets already. Join the single logs instead."
        )
    (language,) = data.markets.values()
    prefix = f"{market}:"
    rules = []
    for rule in data.rules:
        binds_this_log = rule.market is None or rule.market in data.markets
        if binds_this_log:
            article = None if rule.article is None else prefix + rule.article
            rules.append(rule.model_copy(update={"market": market, "article": article}))
    return replace(
        data,
        articles=data.articles.with_columns(id=prefix + pl.col("id"), market=pl.lit(market)),
        users=prefix + data.users,
        markets={market: language},
        rules=tuple(rules),
    )


def _renumbered(data: Dataset, market: int, first_article: int, first_user: int) -> Dataset:
    """Its events and impressions, with the numbers that they have in the joined dataset."""

    def shifted(users: Array) -> Array:
        return np.where(users == ANONYMOUS, users, users + first_user)

    events = replace(
        data.events, user=shifted(data.events.user), article=data.events.article + first_article
    )
    splits = {}
    for name, split in data.splits.items():
        splits[name] = replace(
            split,
            user=shifted(split.user),
            market=np.full(len(split), market, np.int16),
            timeline=split.timeline + first_article,
            candidates=split.candidates.with_values(split.candidates.values + first_article),
        )
    return replace(data, events=events, splits=splits)


def _joined_splits(parts: list[Dataset]) -> dict[str, Impressions]:
    joined = {}
    for name in SPLITS:
        splits = [part.splits[name] for part in parts if name in part.splits]
        if splits:
            joined[name] = concat_impressions(name, splits)
    return joined


def _joined_entities(parts: list[Dataset]) -> pl.DataFrame | None:
    tables = [part.entities for part in parts if part.entities is not None]
    if not tables:
        return None
    return pl.concat(tables, how="diagonal").unique("id", maintain_order=True)


def concat_impressions(name: str, parts: list[Impressions]) -> Impressions:
    """One split from several, which number their articles and readers alike."""
    kinds = {(part.labels is None, part.sampled) for part in parts}
    if len(kinds) > 1:
        raise UserError(
            f"The markets' {name} splits differ in kind (labels, or clicks only). "
            "Join logs of one kind."
        )
    columns = {}
    for column in Impressions.COLUMNS:
        columns[column] = np.concatenate([getattr(part, column) for part in parts])

    timeline_starts = offsets_of([len(part.timeline) for part in parts])[:-1]
    shift = np.repeat(timeline_starts, [len(part) for part in parts])
    for column in Impressions.HISTORY_BOUNDS:
        columns[column] += shift

    labels = None
    if parts[0].labels is not None:
        labels = np.concatenate([part.clicked.values for part in parts])
    return Impressions(
        **columns,
        timeline=np.concatenate([part.timeline for part in parts]),
        candidates=Ragged.concat(part.candidates for part in parts),
        labels=labels,
        sampled=parts[0].sampled,
    )


def only_market(data: Dataset, market: str) -> Dataset:
    """One market's impressions. Ids and row numbers stay as they are."""
    if market not in data.markets:
        named_markets = [name for name in data.markets if name]
        raise unknown("market", market, named_markets)
    number = list(data.markets).index(market)
    splits = {}
    for name, split in data.splits.items():
        rows = np.flatnonzero(split.market == number)
        if len(rows):
            splits[name] = split.take(rows)
    return replace(data, splits=splits)


def only_articles(data: Dataset, keep: Array) -> Dataset:
    """The log as if only the articles that `keep` marks had been shown and read."""
    splits = {name: _with_only(split, keep) for name, split in data.splits.items()}
    events = data.events.take(keep[data.events.article])
    return replace(data, splits=splits, events=events)


def _with_only(split: Impressions, keep: Array) -> Impressions:
    keep_candidate = keep[split.candidates.values]
    keep_read = keep[split.timeline]
    reads_kept_before = offsets_of(keep_read)
    filtered = replace(
        split,
        history_start=reads_kept_before[split.history_start],
        static_end=reads_kept_before[split.static_end],
        live_end=reads_kept_before[split.live_end],
        timeline=split.timeline[keep_read],
        candidates=split.candidates.where(keep_candidate),
        labels=None if split.labels is None else split.labels[keep_candidate],
    )
    with_candidates = np.flatnonzero(filtered.candidates.lengths)
    return filtered.take(with_candidates)
