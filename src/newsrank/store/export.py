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
from newsrank.store.queries import frame


def load_store(url: str, *, language: str | None = None, test_days: float | None = None) -> Dataset:
    """Reads a server's store, as `load_tables` reads a publisher's files."""
    with closing(Database(url, create=False)) as store:
        log, answers = schema.events.c, schema.answers.c
        events = frame(
            store,
            select(log.id, log.kind, log.reader, log.article, log.time, log.request_id).order_by(
                log.seq
            ),
        )
        articles = frame(store, select(schema.articles).order_by(schema.articles.c.seq))
        with_pins = store.rows(select(answers.request_id, answers["items"]).where(answers.has_pins))
    if events.is_empty() or articles.is_empty():
        raise UserError(
            "The store has no events or no articles yet. Send it some, and import it then."
        )
    pins = [
        (id, item["id"], True)
        for id, items in with_pins
        for item in items
        if item["reason"] == "pinned"
    ]
    pinned = pl.DataFrame(
        pins, {"request_id": pl.String, "article": pl.String, "pinned": pl.Boolean}, orient="row"
    )
    events = events.join(pinned, on=["request_id", "article"], how="left", maintain_order="left").select(
        "reader", "article", "request_id", "pinned", event_id="id", time=pl.col("time").cast(pl.Datetime("us", "UTC")),
        type=pl.col("kind").replace_strict(dict(enumerate(EVENT_TYPES))),
    )  # fmt: skip
    articles = as_articles(articles.with_columns(published="born"))
    data = load_tables(
        articles.select("id", "market", title="id"), events, language=language, test_days=test_days
    )
    # The text is plain already, and entities keep their mentions: take the rows as they are.
    table = pl.concat([articles, data.articles.slice(len(articles))], rechunk=True)
    report = {key: value for key, value in data.report.items() if key != "columns"} | {
        "store": store.key("")
    }
    return replace(data, articles=table, source="store", report=report)
