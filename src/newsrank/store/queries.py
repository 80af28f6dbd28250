"""Reading the store in bulk, for reports and exports."""

from typing import NamedTuple

import polars as pl
from sqlalchemy import JSON, Boolean, Float, Select, Text, case, func, select

from newsrank.core.time import NEVER
from newsrank.data.events import SHOWN
from newsrank.store import schema
from newsrank.store.database import Database
from newsrank.store.flights import Flight

ROWS_PER_BATCH = 100_000
MAX_RECENT_ANSWERS = 50_000  # enough for percentiles

# Every other column holds integers.
_POLARS_TYPES: dict[type, pl.DataType] = {
    Text: pl.String(),
    Boolean: pl.Boolean(),
    Float: pl.Float64(),
    JSON: pl.List(pl.String),
}


class SectionCount(NamedTuple):
    section: str | None  # None if the store has no such article
    kind: int  # of event
    events: int


def read_frame(store: Database, query: Select) -> pl.DataFrame:
    types = pl.Schema()
    for column in query.selected_columns:
        types[column.name] = _POLARS_TYPES.get(type(column.type), pl.Int64())
    parts = []
    with store.engine.connect() as db:
        result = db.execution_options(yield_per=ROWS_PER_BATCH).execute(query)
        for rows in result.partitions():
            columns = list(zip(*rows, strict=True))
            parts.append(pl.DataFrame(columns, types, orient="col"))
    return pl.concat(parts) if parts else pl.DataFrame(schema=types)


def flight_readers(store: Database, flight: Flight) -> pl.DataFrame:
    """The `reader`, `arm`, `market` and `time` of each assignment."""
    assigned = schema.assignments.c
    query = select(assigned.reader, assigned.arm, assigned.market, assigned.time)
    return read_frame(store, query.where(assigned.flight == flight.id))


def flight_events(store: Database, flight: Flight, step_length: int) -> pl.DataFrame:
    """The `count` of events by `reader`, `kind` and `step` of time since the flight's start.

    A reader's events count from their assignment until the flight stops.
    """
    assigned = schema.assignments.c
    events = schema.events.c
    is_in_flight = (
        (events.reader == assigned.reader)
        & (events.received >= assigned.time)
        & (events.received < (flight.stopped or NEVER))
    )
    # Every impression counts, but an article's clicks or pageviews count once a reader.
    counted_once = case((events.kind == SHOWN, events.id), else_=events.article)
    first_step = (func.min(events.received) - flight.started) // step_length
    distinct = (
        select(events.reader, events.kind, first_step.label("step"))
        .join_from(schema.assignments, schema.events, is_in_flight)
        .where(assigned.flight == flight.id)
        .group_by(events.reader, events.kind, counted_once)
        .subquery()
    )
    return read_frame(store, select(distinct, func.count().label("count")).group_by(*distinct.c))


def recent_answers(store: Database, since: int, flight: Flight | None = None) -> pl.DataFrame:
    """The `arm`, `milliseconds` and `failed` of the newest answers."""
    answers = schema.answers.c
    query = select(answers.arm, answers.milliseconds, answers.failed).where(answers.time >= since)
    if flight:
        query = query.where(answers.flight == flight.id)
    return read_frame(store, query.order_by(answers.time.desc()).limit(MAX_RECENT_ANSWERS))


def answers_per_step(store: Database, since: int, step_length: int) -> dict[int, int]:
    """How many answers there were in each step of time, which are numbered from 1970."""
    time = schema.answers.c.time
    steps = select((time // step_length).label("step")).where(time >= since).subquery()
    query = select(steps.c.step, func.count().label("answers")).group_by(steps.c.step)
    return {row.step: row.answers for row in store.rows(query)}


def events_by_section(store: Database, since: int) -> list[SectionCount]:
    events = schema.events.c
    articles = schema.articles.c
    named = schema.articles.alias()
    own_id = func.coalesce(named.c.same_as, named.c.id)
    query = (
        select(articles.category, events.kind, func.count())
        .select_from(schema.events.outerjoin(named, named.c.id == events.article))
        .outerjoin(schema.articles, articles.id == own_id)
        .where(events.received >= since)
        .group_by(articles.category, events.kind)
    )
    return [SectionCount._make(row) for row in store.rows(query)]
