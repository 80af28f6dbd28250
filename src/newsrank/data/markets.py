"""Joining logs as markets, taking one market out again, and translating a MIND log."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from newsrank.core.errors import UserError, unknown
from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.data.dataset import SPLITS, Dataset
from newsrank.data.events import ANONYMOUS, Events
from newsrank.data.impressions import Impressions
from newsrank.data.rules import Rule


def _shifted(users: Array, by: int) -> Array:
    return np.where(users == ANONYMOUS, users, users + by)


def concat_impressions(name: str, parts: list[Impressions]) -> Impressions:
    if len({(part.labels is None, part.sampled) for part in parts}) > 1:
        raise UserError(
            f"The markets' {name} splits differ in kind (labels, or clicks only). Join logs of one kind."
        )
    columns = {
        column: np.concatenate([getattr(part, column) for part in parts])
        for column in Impressions.COLUMNS
    }
    shift = np.repeat(
        offsets_of([len(part.timeline) for part in parts])[:-1], [len(part) for part in parts]
    )
    for column in "history_start", "static_end", "live_end":
        columns[column] += shift
    return Impressions(
        **columns,
        timeline=np.concatenate([part.timeline for part in parts]),
        candidates=Ragged.concat(part.candidates for part in parts),
        labels=None
        if parts[0].labels is None
        else np.concatenate([part.clicked.values for part in parts]),
        sampled=parts[0].sampled,
    )


def _rules_as_market(data: Dataset, market: str) -> list[Rule]:
    """The rules that bind a log's one market, for that market alone and with its new ids."""
    rules = []
    for rule in data.rules:
        if rule.market is None or rule.market in data.markets:
            article = rule.article and f"{market}:{rule.article}"
            rules.append(rule.model_copy(update={"market": market, "article": article}))
    return rules


def join_markets(datasets: dict[str, Dataset]) -> Dataset:
    """One dataset from several. Every id gains the prefix `market:`, so none clash."""
    articles: list[pl.DataFrame] = []
    users: list[pl.Series] = []
    events = []
    rules: list[Rule] = []
    splits: dict[str, list[Impressions]] = {name: [] for name in SPLITS}
    for number, (market, data) in enumerate(datasets.items()):
        if len(data.markets) > 1:
            raise UserError(
                f"The source for {market!r} has several markets already. Join the single logs instead."
            )
        first_article, first_user = sum(map(len, articles)), sum(map(len, users))
        articles.append(
            data.articles.with_columns(id=f"{market}:" + pl.col("id"), market=pl.lit(market))
        )
        users.append(f"{market}:" + data.users)
        rules += _rules_as_market(data, market)
        log = data.events
        events.append(
            replace(log, user=_shifted(log.user, first_user), article=log.article + first_article)
        )
        for name, split in data.splits.items():
            moved = replace(
                split,
                user=_shifted(split.user, first_user),
                market=np.full(len(split), number, np.int16),
                timeline=split.timeline + first_article,
                candidates=split.candidates.with_values(split.candidates.values + first_article),
            )
            splits[name].append(moved)
    entities = [data.entities for data in datasets.values() if data.entities is not None]
    return Dataset(
        articles=pl.concat(articles, rechunk=True),
        users=pl.concat(users, rechunk=True),
        events=Events.merge(*events),
        splits={name: concat_impressions(name, parts) for name, parts in splits.items() if parts},
        markets={market: next(iter(data.markets.values())) for market, data in datasets.items()},
        entities=pl.concat(entities, how="diagonal").unique("id", maintain_order=True)
        if entities
        else None,
        source="markets",
        rules=tuple(rules),
    )


def only_market(data: Dataset, market: str) -> Dataset:
    """One market's impressions. Ids and row numbers stay as they are."""
    if market not in data.markets:
        raise unknown("market", market, filter(None, data.markets))
    number = list(data.markets).index(market)
    splits = {
        name: split.take(np.flatnonzero(split.market == number))
        for name, split in data.splits.items()
    }
    return replace(data, splits={name: split for name, split in splits.items() if len(split)})


def only_articles(data: Dataset, keep: Array) -> Dataset:
    """The log as if only the articles that `keep` marks had been shown and read."""
    splits = {}
    for name, split in data.splits.items():
        shown, position = keep[split.candidates.values], offsets_of(keep[split.timeline])
        ends = {
            column: position[getattr(split, column)]
            for column in ("history_start", "static_end", "live_end")
        }
        split = replace(
            split,
            **ends,
            timeline=split.timeline[keep[split.timeline]],
            candidates=split.candidates.where(shown),
            labels=None if split.labels is None else split.labels[shown],
        )
        splits[name] = split.take(np.flatnonzero(split.candidates.lengths))
    return replace(data, splits=splits, events=data.events.take(keep[data.events.article]))


def translate(data: Dataset, files: list[Path]) -> Dataset:
    """A MIND log with xMIND's text. Untranslated articles are left out, so that no impression mixes languages."""
    text = (
        pl.concat(_xmind(path) for path in files)
        .drop_nulls("title")
        .unique("id", maintain_order=True)
    )
    joined = data.articles.drop("title", "abstract").join(
        text, on="id", how="left", maintain_order="left"
    )
    translated = joined["title"].is_not_null()
    if not translated.any():
        raise UserError(
            f"{files[0]} translates none of these articles. Use the xMIND files of the same MIND size."
        )
    articles = joined.with_columns(pl.col("title", "abstract").fill_null(""), missing=~translated)
    reduced = only_articles(data, translated.to_numpy())
    report: dict[str, Any] = {
        "dropped": {
            "articles with no translation": {
                "count": len(joined) - translated.sum(),
                "examples": [],
            }
        }
    }
    markets = dict.fromkeys(data.markets, "")
    return replace(
        reduced, articles=articles.select(data.articles.columns), markets=markets, report=report
    )


def _xmind(path: Path) -> pl.DataFrame:
    try:  # unlike MIND's, these files have a header and CSV quoting
        if ".parquet" in path.suffixes:
            table = pl.read_parquet(path, glob=False)
        else:
            table = pl.read_csv(path, separator="\t", infer_schema=False, glob=False)
        return table.rename(lambda name: name.strip().lower()).select(
            pl.col("nid").alias("id"), "title", "abstract"
        )
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"{path} is not an xMIND file of nid, title and abstract ({cause}). Get a fresh copy."
        ) from None
