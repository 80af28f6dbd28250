"""What a server showed and what was clicked, as a dataset."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

import numpy as np
import polars as pl
from sqlalchemy import select

from newsrank.core.errors import UserError
from newsrank.core.time import ALWAYS, DAY, NEVER
from newsrank.data.dataset import Dataset
from newsrank.data.events import SHOWN
from newsrank.data.formats.tables.exact import load_exact
from newsrank.data.rules import Rule
from newsrank.store import schema
from newsrank.store.articles import export_articles
from newsrank.store.database import Database
from newsrank.store.queries import read_frame
from newsrank.store.rules import rules_in_force
from newsrank.store.seeded_events import read_seeded_events

ENOUGH_LISTS = 7 * DAY


def load_store(url: str, *, language: str | None = None, test_days: float | None = None) -> Dataset:
    """Reads a server's store as a dataset, as `load_tables` reads a publisher's files.

    It has the events that the store was seeded with too. The server may be running.

    Ids are taken exactly as they were sent, and deleted articles are
    marked `deleted`. Articles that an editor had pinned are left out of the lists that models
    learn from. It needs the `server` extra.

    Args:
        url: `sqlite:///FILE`, `postgresql://USER@HOST/DATABASE`, or the path of an SQLite file.
        language: The articles' language code, such as "da".
        test_days: How many of the last days are held out for testing, as in `load_tables`.

    Returns:
        The store's articles, readers and events, and the editors' rules that are in force, the
        oldest first.

    Raises:
        UserError: The store does not exist, can't be opened, is from a newer release, or has no
            events or no articles yet.

    Example:
        >>> data = newsrank.load_store("sqlite:///newsrank.db", test_days=1)
        >>> model = newsrank.train(data)
    """
    with closing(Database(url, create=False)) as store:
        articles, own_ids = export_articles(store)
        sent = export_events(store, own_ids)
        seeded = _seeded_events(store, own_ids)
        with store.engine.connect() as db:
            rules = tuple(_with_own_id(stored.rule, own_ids) for stored in rules_in_force(db))
    events = pl.concat([seeded, sent.select(seeded.columns)], how="vertical_relaxed")
    if events.is_empty() or articles.is_empty():
        raise UserError(
            "The store has no events or no articles yet. Send it some, and import it then."
        )
    clicks_only = _lists_are_too_new(seeded, sent)
    data = load_exact(
        articles, events, language=language, test_days=test_days, clicks_only=clicks_only
    )
    report = {key: value for key, value in data.report.items() if key != "columns"}
    return replace(data, source="store", report=report, rules=rules)


def _with_own_id(rule: Rule, own_ids: Mapping[str, str]) -> Rule:
    if rule.article is None or rule.article not in own_ids:
        return rule
    return rule.model_copy(update={"article": own_ids[rule.article]})


def _seeded_events(store: Database, own_ids: Mapping[str, str]) -> pl.DataFrame:
    """As `export_events` gives those that were sent. Reads with no time are left out."""
    request_key = pl.col("request")
    # No real id has a NUL, so none can join one of these lists.
    request_id = pl.when(request_key > 0).then("\0" + request_key.cast(pl.String))
    return (
        read_seeded_events(store)
        .drop_nulls("time")
        .with_columns(pl.col("user", "article").cast(pl.String))
        .with_columns(pl.col("article").replace(own_ids), request=request_id, pinned=False)
    )


def _lists_are_too_new(seeded: pl.DataFrame, sent: pl.DataFrame) -> bool:
    """Whether a seed's days of clicks teach more than the first days of logged lists."""
    is_shown = pl.col("kind") == SHOWN
    if seeded.is_empty() or not seeded.filter(is_shown).is_empty():
        return False
    listed = _duration(sent.filter(is_shown))
    return listed < min(ENOUGH_LISTS, _duration(seeded))


def _duration(events: pl.DataFrame) -> int:
    """That of the bulk of them, which a few wrong clocks don't stretch."""
    if events.is_empty():
        return 0
    first, last = np.quantile(events["time"].to_numpy(), [0.01, 0.99])
    return int(last - first)


def export_events(
    store: Database, own_ids: Mapping[str, str], period: tuple[int, int] = (ALWAYS, NEVER)
) -> pl.DataFrame:
    """In the order of the log, as `load_exact` takes them. `own_ids` is `export_articles`'s."""
    log = schema.events.c
    query = select(log.time, log.reader, log.article, log.kind, log.request_id)
    query = query.where(log.time.between(*period))
    own_id = pl.col("article").replace(own_ids)
    events = read_frame(store, query.order_by(log.seq)).with_columns(own_id)
    pins = _read_pins(store).with_columns(own_id).unique()
    events = events.join(pins, on=["request_id", "article"], how="left", maintain_order="left")
    return events.rename({"reader": "user", "request_id": "request"})


def _read_pins(store: Database) -> pl.DataFrame:
    """The articles that were pinned in each answer."""
    answers = schema.answers.c
    query = select(answers.request_id, answers["items"]).where(answers.has_pins)
    pins = []
    for request_id, items in store.rows(query):
        pins += [(request_id, item["id"], True) for item in items if item["reason"] == "pinned"]
    columns = {"request_id": pl.String, "article": pl.String, "pinned": pl.Boolean}
    return pl.DataFrame(pins, columns, orient="row")
