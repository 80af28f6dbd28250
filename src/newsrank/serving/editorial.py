"""Setting, undoing and listing the editors' rules, for the API and the console alike."""

import asyncio

from newsrank.core.errors import Conflict, UserError
from newsrank.core.time import now, to_time
from newsrank.data.rules import Rule
from newsrank.serving.state.server import ServerState
from newsrank.store import rules as stored_rules
from newsrank.store.rules import StoredRule

MAX_RULES = 5000  # in force at once


async def list_rules(state: ServerState, log_limit: int) -> list[StoredRule]:
    """The rules in force, and the last `log_limit` of all that were set. The newest come first."""
    await state.refresh()
    logged = []
    if state.follower.can_read:
        logged = await asyncio.to_thread(stored_rules.latest_rules, state.store, log_limit)
    by_id = {rule.id: rule for rule in state.control.rules + logged}
    return [by_id[id] for id in sorted(by_id, reverse=True)]


async def add_rule(state: ServerState, rule: Rule, author: str) -> int:
    """Returns the rule's id, once it binds this worker's lists."""
    if rule.expires and to_time(rule.expires) <= now():
        raise UserError("The rule would expire in the past. Give a later time, or none.")
    if len(state.control.rules) >= MAX_RULES:
        raise Conflict(f"{MAX_RULES:,} rules are in force, which is the limit. Undo some.")
    return await state.commit(stored_rules.add_rule, rule, author)


async def undo_rule(state: ServerState, id: int, author: str) -> None:
    await state.commit(stored_rules.undo_rule, id, author)
