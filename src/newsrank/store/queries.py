"""Reading the store in bulk, for reports and exports."""

from typing import Any

import polars as pl
from sqlalchemy import JSON, Boolean, Float, Text, case, func, select

from newsrank.core.time import NEVER
from newsrank.data.events import SHOWN
from newsrank.store import schema
from newsrank.store.database import Database

ROWS_PER_BATCH = 100_000
TIMED_ANSWERS = 50_000  # the newest, for percentiles
_TYPES = {Text: pl.String, Boolean: pl.Boolean, Float: pl.Float64, JSON: pl.List(pl.String)}


def frame(store: Database, query: Any) -> pl.DataFrame:
    types = {
        column.name: _TYPES.get(type(column.type), pl.Int64) for column in query.selected_columns
    }
    with store.engine.connect() as db:
        batches = db.execution_options(yield_per=ROWS_PER_BATCH).execute(query).partitions()
        parts = [
            pl.DataFrame(list(zip(*rows, strict=True)), types, orient="col")  # type: ignore[arg-type]
            for rows in batches
        ]
    return pl.concat(parts) if parts else pl.DataFrame(schema=types)  # type: ignore[arg-type]


def flight_activity(store: Database, flight: Any, step: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The assigned readers, and their events since, per kind and step of time. An article is read only once."""
    assigned, events = schema.assignments.c, schema.events.c
    mine = (
        (events.reader == assigned.reader)
        & (events.received >= assigned.time)
        & (events.received < (flight.stopped or NEVER))
    )
    once = case((events.kind == SHOWN, events.id), else_=events.article)
    firsts = select(
        events.reader,
        events.kind,
        ((func.min(events.received) - flight.started) // step).label("step"),
    )
    inner = firsts.join_from(schema.assignments, schema.events, mine).where(
        assigned.flight == flight.id
    )
    rows = inner.group_by(events.reader, events.kind, once).subquery()
    readers = frame(
        store,
        select(assigned.reader, assigned.arm, assigned.market, assigned.time).where(
            assigned.flight == flight.id
        ),
    )
    return readers, frame(store, select(rows, func.count().label("count")).group_by(*rows.c))


def recent_answers(store: Database, since: int, flight: int | None = None) -> pl.DataFrame:
    table = schema.answers.c
    query = select(
        table.time, table.route, table.model, table.arm, table.milliseconds, table.failed
    ).where(table.time >= since)
    return frame(
        store,
        (query.where(table.flight == flight) if flight else query)
        .order_by(table.time.desc())
        .limit(TIMED_ANSWERS),
    )


def answers_over_time(store: Database, since: int, step: int) -> list[Any]:
    slots = (
        select((schema.answers.c.time // step).label("slot"))
        .where(schema.answers.c.time >= since)
        .subquery()
    )
    return store.rows(select(slots.c.slot, func.count()).group_by(slots.c.slot))


def events_by_section(store: Database, since: int) -> list[Any]:
    events, category = schema.events.c, schema.articles.c.category
    joined = schema.events.outerjoin(schema.articles, schema.articles.c.id == events.article)
    return store.rows(
        select(category, events.kind, func.count())
        .select_from(joined)
        .where(events.received >= since)
        .group_by(category, events.kind)
    )


def find_answers(
    store: Database, request_id: str | None, reader: str | None = None, limit: int = 10
) -> list[Any]:
    table = schema.answers
    wanted = [
        column == value
        for column, value in ((table.c.request_id, request_id), (table.c.reader, reader))
        if value
    ]
    return store.rows(select(table).where(*wanted).order_by(table.c.time.desc()).limit(limit))


def search_articles(store: Database, text: str, limit: int) -> list[Any]:
    table = schema.articles.c
    spellings = {
        text,
        text.lower(),
        text.upper(),
        text.capitalize(),
    }  # SQLite folds the case of ASCII alone
    found = (table.id == text) | (table.category == text)
    for spelling in spellings:
        found |= table.title.icontains(spelling, autoescape=True)
    return store.rows(
        select(table.id)
        .where(found, ~table.deleted)
        .order_by(table.born.desc().nulls_last())
        .limit(limit)
    )
