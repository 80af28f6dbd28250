"""What a server showed and what was clicked, as a dataset."""

from contextlib import closing
from dataclasses import replace

import polars as pl
from sqlalchemy import select

from newsrank.core.errors import UserError
from newsrank.data.articles import as_articles
from newsrank.data.dataset import Dataset
from newsrank.data.events import EVENT_TYPES
from newsrank.data.formats.tables.load import load_tables
from newsrank.store import schema
from newsrank.store.database import Database
from newsrank.store.queries import read_frame
from newsrank.store.rules import rules_in_force


def load_store(url: str, *, language: str | None = None, test_days: float | None = None) -> Dataset:
    """Reads a server's store as a dataset, as `load_tables` reads a publisher's files.

    The server may be running. Articles that an editor had pinned are left out of the lists that
    models learn from. It needs the `server` extra.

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
        events = _read_events(store)
        articles = read_frame(store, select(schema.articles).order_by(schema.articles.c.seq))
        pins = _read_pins(store)
        with store.engine.connect() as db:
            rules = tuple(stored.rule for stored in rules_in_force(db))
    if events.is_empty() or articles.is_empty():
        raise UserError(
            "The store has no events or no articles yet. Send it some, and import it then."
        )
    events = events.join(pins, on=["request_id", "article"], how="left", maintain_order="left")
    articles = as_articles(articles.with_columns(published="born"))

    # The text is plain already, and entities keep their mentions. So the importer gets only
    # stand-ins to clean, and the stored rows then take their place.
    stand_ins = articles.select("id", "market", title="id")
    data = load_tables(stand_ins, events, language=language, test_days=test_days)
    named_only_by_events = data.articles.slice(len(articles))
    articles = pl.concat([articles, named_only_by_events], rechunk=True)

    report = {key: value for key, value in data.report.items() if key != "columns"}
    report["store"] = store.identity
    return replace(data, articles=articles, source="store", report=report, rules=rules)


def is_export_of(data: Dataset, store: Database) -> bool:
    return data.report.get("store") == store.identity


def _read_events(store: Database) -> pl.DataFrame:
    """With the columns that `load_tables` knows."""
    log = schema.events.c
    query = select(log.id, log.kind, log.reader, log.article, log.time, log.request_id)
    return read_frame(store, query.order_by(log.seq)).select(
        "reader",
        "article",
        "request_id",
        event_id="id",
        time=pl.col("time").cast(pl.Datetime("us", "UTC")),
        type=pl.col("kind").replace_strict(dict(enumerate(EVENT_TYPES))),
    )


def _read_pins(store: Database) -> pl.DataFrame:
    """The articles that were pinned in each answer."""
    answers = schema.answers.c
    query = select(answers.request_id, answers["items"]).where(answers.has_pins)
    pins = []
    for request_id, items in store.rows(query):
        pins += [(request_id, item["id"], True) for item in items if item["reason"] == "pinned"]
    columns = {"request_id": pl.String, "article": pl.String, "pinned": pl.Boolean}
    return pl.DataFrame(pins, columns, orient="row")
