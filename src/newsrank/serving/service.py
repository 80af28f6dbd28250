"""Answers a request for a list: finds the reader and their model, and records what they got."""

import math
import secrets
import time
from typing import NamedTuple

import numpy as np

from newsrank.core.ragged import Array
from newsrank.core.time import NEVER, now, to_time
from newsrank.data.events import ANONYMOUS
from newsrank.ranking.choose import Visit
from newsrank.serving.cursors import next_cursor, read_cursor
from newsrank.serving.flights.assignment import Assignment, assign
from newsrank.serving.lists import Lister, Shelf
from newsrank.serving.logs import log_failure
from newsrank.serving.messages import Answer, ListRequest, Rank, Recommend
from newsrank.serving.rules import Rules
from newsrank.serving.state.loaded_model import LoadedModel
from newsrank.serving.state.server import ServerState
from newsrank.serving.state.versions import EXTERNAL, FALLBACK
from newsrank.store.answers import AnswerRecord, Item, Reason

MAX_SHELVES = 64
SECONDS_BETWEEN_FAILURE_LOGS = 10  # a broken model fails on every request


class ResolvedRequest(NamedTuple):
    """A request, with all that the server has looked up for it."""

    request: Recommend | Rank
    visit: Visit
    read: Array  # every article that the reader is known to have read
    earlier_pages: list[int]  # the hash of the article at each of their places
    market: str
    assignment: Assignment | None
    version: str  # of the model that should answer


class _MadeList(NamedTuple):
    items: list[Item]
    model: LoadedModel
    is_fallback: bool


class RecommendService:
    def __init__(self, state: ServerState) -> None:
        self.state = state
        self.articles = state.articles
        self._shelves: dict[tuple[str, str], tuple[tuple[object, ...], Shelf]] = {}
        self._failure_logged_at = -math.inf

    def answer(self, request: Recommend | Rank, record: bool = True) -> Answer:
        """Without `record` it is a preview, which counts in no figure and no flight."""
        started = time.perf_counter()
        resolved = self.resolve(request)
        made = self._make_list(resolved)
        cursor = None
        if isinstance(request, Recommend):
            ids = [item["id"] for item in made.items]
            cursor = next_cursor(resolved.earlier_pages, ids, request.k)
        answer = Answer(
            request_id=secrets.token_hex(12),
            model=EXTERNAL if resolved.version == EXTERNAL else made.model.name,
            arm=resolved.assignment.arm.name if resolved.assignment else None,
            protocol=made.model.model.protocol,
            items=made.items,
            cursor=cursor,
        )
        if record:
            self._record(resolved, answer, made.is_fallback, started)
        return answer

    def resolve(self, request: Recommend | Rank) -> ResolvedRequest:
        earlier_pages = read_cursor(request.cursor) if isinstance(request, Recommend) else []
        visit, read = self._look_up_reader(request)
        market = request.market or self._implied_market(request, visit)
        assignment = assign(self.state.control.flights, request.reader, market)
        version = assignment.arm.version if assignment else self.state.models.version_for(market)
        return ResolvedRequest(request, visit, read, earlier_pages, market, assignment, version)

    def _look_up_reader(self, request: ListRequest) -> tuple[Visit, Array]:
        """The visit, and all that the reader is known to have read."""
        moment = now() if request.time is None else min(to_time(request.time), now())
        given = self.articles.find(request.history or ())
        reader = request.reader
        if reader is None:
            history = given if request.personalize else given[:0]
            return Visit("", ANONYMOUS, moment, history), given

        readers = self.state.readers
        key = readers.key_of(reader)
        number = readers.numbers.get(key, ANONYMOUS)
        known = readers.history(number, before=NEVER if request.time is None else moment)
        history = known if request.history is None else given
        # A model may still hold an embedding under an erased reader's id.
        user = "" if key in readers.erased_keys else reader
        return Visit(user, number, moment, history), np.concatenate([known, given])

    def _implied_market(self, request: ListRequest, visit: Visit) -> str:
        """That of the first candidate or the last read, so that nobody gets a mix of languages."""
        if isinstance(request, Rank):
            rows = self.articles.find(request.candidates[:1])
        else:
            rows = visit.history[-1:]
        return self.articles.market(rows[0]) if len(rows) else ""

    def _make_list(self, resolved: ResolvedRequest) -> _MadeList:
        ready = self.state.models.ready
        try:
            if resolved.version == EXTERNAL:  # nothing is scored, but the rules still hold
                model = ready[FALLBACK]
                items = self._items(resolved, model, "external")
            else:
                model = ready[resolved.version]
                items = self._items(resolved, model, None)
            return _MadeList(items, model, is_fallback=False)
        except Exception as error:  # whatever is wrong with a model, the reader gets a list
            self._log_model_failure(resolved.version, error)
        items = self._items(resolved, ready[FALLBACK], "fallback")
        self.state.metrics.fallbacks.inc()
        return _MadeList(items, ready[FALLBACK], is_fallback=True)

    def _log_model_failure(self, version: str, error: Exception) -> None:
        if time.monotonic() - self._failure_logged_at > SECONDS_BETWEEN_FAILURE_LOGS:
            self._failure_logged_at = time.monotonic()
            log_failure(f"{version} failed; answering with {FALLBACK}.", error)

    def shelf(self, model: LoadedModel, market: str, moment: int) -> Shelf:
        state = self.state
        model.add_new_rows()
        inputs = model, state.control, self.articles.revision, len(self.articles), model.revision
        kept, shelf = self._shelves.get((model.version, market), ((), None))
        if shelf is None or kept != inputs or not shelf.holds(moment):
            if len(self._shelves) >= MAX_SHELVES or (kept and kept[1] is not state.control):
                self._shelves.clear()
            rules = Rules(state.control.rules, self.articles, market, now())
            signals = state.readers.signals[model.signals_kind]
            max_age = state.options.max_age
            shelf = Shelf(model, signals, rules, market, moment, max_age, state.archive)
            self._shelves[model.version, market] = inputs, shelf
        return shelf

    def _items(
        self, resolved: ResolvedRequest, model: LoadedModel, reason: Reason | None
    ) -> list[Item]:
        request = resolved.request
        shelf = self.shelf(model, resolved.market, resolved.visit.time)
        lister = Lister(shelf, resolved.visit, reason)
        if isinstance(request, Rank):
            return lister.rank(request.candidates)
        if reason == "external":
            return []
        sections = None
        if request.categories:
            sections = [self.articles.section_codes.get(name, -1) for name in request.categories]
        unwanted = np.concatenate([resolved.read, self.articles.find(request.exclude or ())])
        earlier = self.articles.find_hashes(resolved.earlier_pages)
        return lister.recommend(request.k, unwanted, sections, earlier, len(resolved.earlier_pages))

    def _record(
        self, resolved: ResolvedRequest, answer: Answer, is_fallback: bool, started: float
    ) -> None:
        self.state.metrics.answers.labels(answer.model).inc()
        record = AnswerRecord(
            request_id=answer.request_id,
            time=now(),
            reader=resolved.request.reader,
            market=resolved.market,
            route="rank" if isinstance(resolved.request, Rank) else "recommend",
            model=answer.model,
            version=resolved.version,
            flight=resolved.assignment.flight.id if resolved.assignment else None,
            arm=answer.arm,
            milliseconds=1000 * (time.perf_counter() - started),
            failed=is_fallback,
            items=answer.items,
        )
        self.state.answers.add(record)
