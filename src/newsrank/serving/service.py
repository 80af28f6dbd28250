"""Answers a request for a list: finds the reader and their model, and records what they got."""

import secrets
import time
from dataclasses import replace
from typing import NamedTuple

from newsrank.core.time import now
from newsrank.ranking.builders import Result
from newsrank.ranking.pipeline import make_list
from newsrank.ranking.query import Query
from newsrank.serving.cursors import next_cursor, read_cursor
from newsrank.serving.flights.assignment import Assignment, assign
from newsrank.serving.labels import items_with_one_reason, items_with_reasons
from newsrank.serving.logs import RepeatingFailure
from newsrank.serving.messages import Answer, Rank, Recommend
from newsrank.serving.offers import Offer, Offers
from newsrank.serving.queries import query_for
from newsrank.serving.state.loaded_model import LoadedModel
from newsrank.serving.state.server import ServerState
from newsrank.serving.state.versions import EXTERNAL, FALLBACK
from newsrank.store.answers import AnswerRecord, Item, Reason


class MadeList(NamedTuple):
    items: list[Item]
    result: Result
    model: LoadedModel
    offer: Offer
    is_fallback: bool


class Outcome(NamedTuple):
    """An answer, and all that went into it."""

    answer: Answer
    query: Query
    assignment: Assignment | None
    version: str  # of the model that should have answered
    made: MadeList


class RecommendService:
    def __init__(self, state: ServerState) -> None:
        self.state = state
        self.articles = state.articles
        self._offers = Offers(state)
        self._model_failure = RepeatingFailure()

    def answer(self, request: Recommend | Rank) -> Answer:
        started = time.perf_counter()
        outcome = self._work_out(request, trace=False)
        self._record(request, outcome, started)
        return outcome.answer

    def preview(self, request: Recommend) -> Outcome:
        """With the pipeline's trace. It counts in no figure and no flight."""
        return self._work_out(request, trace=True)

    def offer_now(self, market: str) -> Offer:
        """What may be shown in a market now, whatever the model."""
        return self._offers.get(self.state.models.ready[FALLBACK], market, now())

    def _work_out(self, request: Recommend | Rank, trace: bool) -> Outcome:
        earlier_pages = read_cursor(request.cursor) if isinstance(request, Recommend) else []
        query = query_for(request, earlier_pages, self.state.readers, trace)
        assignment = assign(self.state.control.flights, request.reader, query.market)
        if assignment:
            version = assignment.arm.version
        else:
            version = self.state.models.version_for(query.market)
        made = self._list_or_fallback(request, query, version)

        cursor = None
        if isinstance(request, Recommend):
            cursor = next_cursor(earlier_pages, [item["id"] for item in made.items], request.k)
        answer = Answer(
            request_id=secrets.token_hex(12),
            model=EXTERNAL if version == EXTERNAL else made.model.name,
            arm=assignment.arm.name if assignment else None,
            protocol=made.model.model.protocol,
            items=made.items,
            cursor=cursor,
        )
        return Outcome(answer, query, assignment, version, made)

    def _list_or_fallback(self, request: Recommend | Rank, query: Query, version: str) -> MadeList:
        ready = self.state.models.ready
        if version == EXTERNAL:
            # The site shows its own box. If it sends that box to be ranked, the rules still hold.
            size = query.size if isinstance(request, Rank) else 0
            unscored = replace(query, size=size, keep_order=True)
            return self._list(request, unscored, ready[FALLBACK], "external")
        try:
            return self._list(request, query, ready[version])
        except Exception as error:  # whatever is wrong with a model, the reader gets a list
            self._model_failure.log(f"{version} failed; answering with {FALLBACK}.", error)
        self.state.metrics.fallbacks.inc()
        return self._list(request, query, ready[FALLBACK], "fallback")

    def _list(
        self,
        request: Recommend | Rank,
        query: Query,
        model: LoadedModel,
        reason: Reason | None = None,
    ) -> MadeList:
        """`reason`, if there is one, is given for every item that is not pinned."""
        offer = self._offers.get(model, query.market, query.time)
        result = make_list(model.scorer, query, offer.eligible)
        entries = result.entries
        if isinstance(request, Rank):  # unknown candidates share a row, which has no id
            ids = self.articles.own_ids([request.candidates[entry.candidate] for entry in entries])
        else:
            ids = [self.articles.ids[entry.article] for entry in entries]
        if reason is None:
            items = items_with_reasons(entries, ids, model, query, offer)
        else:
            items = items_with_one_reason(entries, ids, reason)
        return MadeList(items, result, model, offer, is_fallback=reason == "fallback")

    def _record(self, request: Recommend | Rank, outcome: Outcome, started: float) -> None:
        answer = outcome.answer
        self.state.metrics.answers.labels(answer.model).inc()
        record = AnswerRecord(
            request_id=answer.request_id,
            time=now(),
            reader=request.reader,
            market=outcome.query.market,
            route="rank" if isinstance(request, Rank) else "recommend",
            model=answer.model,
            version=outcome.version,
            flight=outcome.assignment.flight.id if outcome.assignment else None,
            arm=answer.arm,
            milliseconds=1000 * (time.perf_counter() - started),
            failed=outcome.made.is_fallback,
            items=answer.items,
        )
        self.state.answers.add(record)
