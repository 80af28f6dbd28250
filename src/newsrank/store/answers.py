"""The record of every list that was given out."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, NotRequired

from sqlalchemy import Connection
from typing_extensions import TypedDict  # before Python 3.12, pydantic describes no other

from newsrank.store import schema
from newsrank.store.database import Database, select_fields
from newsrank.store.erasures import erasure_times
from newsrank.store.receipts import add_receipts, list_key

_ASSIGNMENT_COLUMNS = schema.assignments.c.keys()

Reason = Literal[
    "pinned",
    "boosted",
    "new",
    "similar",
    "trending",
    "recent",
    "ranked",
    "archive",
    "fallback",
    "external",
]


class Item(TypedDict):
    """One place in a list. With the reason `similar`, `because` is the article that was read."""

    id: str
    score: float
    reason: Reason
    because: NotRequired[str]


class AnswerRecord(NamedTuple):
    request_id: str
    time: int
    reader: str | None
    market: str
    route: Literal["recommend", "rank"]
    model: str  # the name of the model that made the list
    version: str  # of the model that was asked, even if it failed
    flight: int | None
    arm: str | None
    milliseconds: float
    failed: bool
    items: list[Item]


def add_answers(store: Database, answers: Sequence[AnswerRecord]) -> None:
    """A reader's first answer in a flight also records their arm."""
    with store.write(seqs=0) as (db, _):
        answer_rows = []
        assignment_rows = []
        for answer in _without_erased(store, db, answers):
            row = answer._asdict()
            row["has_pins"] = any(item["reason"] == "pinned" for item in answer.items)
            answer_rows.append(row)
            if answer.flight:
                assignment_rows.append({name: row[name] for name in _ASSIGNMENT_COLUMNS})
        if answer_rows:
            db.execute(store.insert_or_skip(schema.answers), answer_rows)
        if assignment_rows:
            db.execute(store.insert_or_skip(schema.assignments), assignment_rows)


def _without_erased(
    store: Database, db: Connection, answers: Sequence[AnswerRecord]
) -> list[AnswerRecord]:
    """An answer whose reader was erased while it waited leaves only a receipt."""
    erased_at = erasure_times(store, db, (answer.reader for answer in answers))
    kept = []
    receipts = {}
    for answer in answers:
        if answer.reader in erased_at and answer.time <= erased_at[answer.reader]:
            receipts[list_key(store, answer.reader, answer.request_id)] = answer.time
        else:
            kept.append(answer)
    add_receipts(store, db, receipts)
    return kept


def find_answers(store: Database, request_id: str, reader: str, limit: int) -> list[AnswerRecord]:
    """The newest first. A blank `request_id` or `reader` matches any."""
    table = schema.answers
    query = select_fields(table, AnswerRecord._fields)
    if request_id:
        query = query.where(table.c.request_id == request_id)
    if reader:
        query = query.where(table.c.reader == reader)
    rows = store.rows(query.order_by(table.c.time.desc()).limit(limit))
    return [AnswerRecord._make(row) for row in rows]
