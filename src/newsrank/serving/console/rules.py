"""Reviewing, setting and undoing rules."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from fastapi import Request, Response

from newsrank.core.errors import UserError
from newsrank.core.time import now, to_datetime
from newsrank.data.rules import Rule
from newsrank.serving import editorial
from newsrank.serving.console.forms import parse
from newsrank.serving.console.responses import console_router, page, redirect
from newsrank.serving.console.session import SignedIn
from newsrank.serving.http.context import state_of
from newsrank.serving.http.schemas import RuleId
from newsrank.serving.state.articles import ArticleIndex
from newsrank.store.rules import RuleState, StoredRule

LOG_LIMIT = 200

router = console_router()


@dataclass(frozen=True)
class ListedRule:
    id: int
    rule: Rule
    title: str  # of its article, if it has one
    state: RuleState
    author: str
    created: datetime
    undone: datetime | None
    undone_by: str | None


@router.get("/rules")
async def list_rules(request: Request, editor: SignedIn) -> Response:
    state = state_of(request)
    rules = await editorial.list_rules(state, LOG_LIMIT)
    return page(
        "rules",
        editor,
        rules=[_listed(rule, state.articles) for rule in rules],
        sections=state.articles.section_codes.names(),
        markets=state.articles.market_codes.names(),
    )


def _listed(stored: StoredRule, articles: ArticleIndex) -> ListedRule:
    article = articles.record(stored.rule.article or "")
    return ListedRule(
        id=stored.id,
        rule=stored.rule,
        title=article.title if article else "",
        state=stored.state_at(now()),
        author=stored.author,
        created=to_datetime(stored.created),
        undone=None if stored.undone is None else to_datetime(stored.undone),
        undone_by=stored.undone_by,
    )


@router.post("/rules")
async def add_rule(request: Request, editor: SignedIn) -> Response:
    form = await request.form()
    fields: dict[str, object] = {name: value for name, value in form.items() if value}
    del fields["token"]
    if fields.get("kind") != "pin":  # an article's buttons share one form
        fields.pop("position", None)
    hours = fields.pop("lasts", None)
    fields["expires"] = _hours_from_now(str(hours)) if hours else None
    await editorial.add_rule(state_of(request), parse(Rule, fields), editor.name)
    return redirect("/rules")


def _hours_from_now(hours: str) -> datetime:
    try:
        return datetime.now(UTC) + timedelta(hours=float(hours))
    except (ValueError, OverflowError):
        raise UserError("A rule's length must be a number of hours.") from None


@router.post("/rules/{id}/undo")
async def undo_rule(request: Request, editor: SignedIn, id: RuleId) -> Response:
    await editorial.undo_rule(state_of(request), id, editor.name)
    return redirect("/rules")
