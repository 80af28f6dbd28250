"""The editors' rules. One that is undone or has expired stays in the log."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection, Row, select

from newsrank.core.errors import NotFound
from newsrank.core.time import now, to_time
from newsrank.data.rules import Rule
from newsrank.store import schema
from newsrank.store.database import Database

RuleState = Literal["active", "undone", "expired"]


@dataclass(frozen=True, slots=True)
class StoredRule:
    id: int
    rule: Rule
    author: str
    created: int
    expires: int | None
    undone: int | None
    undone_by: str | None

    def state_at(self, time: int) -> RuleState:
        if self.undone is not None:
            return "undone"
        if self.expires is not None and self.expires <= time:
            return "expired"
        return "active"


def rule_as_json(rule: Rule, author: str) -> dict[str, object]:
    """The fields that are set, as the store keeps them and the API lists them."""
    fields = rule.model_dump(mode="json", exclude_none=True)
    if not rule.market:
        fields.pop("market", None)  # a blank one means all markets, as none does
    return fields | {"author": author}


def _stored_rule(row: Row) -> StoredRule:
    id, fields, created, expires, undone, undone_by = row
    author = fields.pop("author")
    return StoredRule(id, Rule.model_validate(fields), author, created, expires, undone, undone_by)


def add_rule(store: Database, rule: Rule, author: str) -> int:
    """Returns the rule's id."""
    with store.write(control=True) as (db, seq):
        row = {
            "id": seq,
            "rule": rule_as_json(rule, author),
            "created": now(),
            "expires": to_time(rule.expires) if rule.expires else None,
        }
        db.execute(schema.rules.insert(), row)
    return seq


def undo_rule(store: Database, id: int, author: str) -> None:
    table = schema.rules
    with store.write(control=True) as (db, _):
        undo = (
            table.update()
            .where(table.c.id == id, table.c.undone.is_(None))
            .values(undone=now(), undone_by=author)
        )
        if not db.execute(undo).rowcount:
            raise NotFound(f"There is no rule {id} to undo.")


def rules_in_force(db: Connection) -> list[StoredRule]:
    """The oldest first."""
    table = schema.rules
    unexpired = table.c.expires.is_(None) | (table.c.expires > now())
    query = select(table).where(table.c.undone.is_(None), unexpired).order_by(table.c.id)
    return [_stored_rule(row) for row in db.execute(query)]


def latest_rules(store: Database, limit: int) -> list[StoredRule]:
    """In force or not, the newest first."""
    table = schema.rules
    query = select(table).order_by(table.c.id.desc()).limit(limit)
    return [_stored_rule(row) for row in store.rows(query)]
