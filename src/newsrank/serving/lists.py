"""From a model's scores to the list that a reader gets. Every route, arm and fallback goes through here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from newsrank.core.ragged import Array
from newsrank.core.time import HOUR, SECOND
from newsrank.data.requests import Requests
from newsrank.ranking.choose import NEW, Visit, best_first, newcomers, offer, top
from newsrank.ranking.pool import BY_CONTENT, Pool
from newsrank.serving.rules import Page, Rules
from newsrank.serving.state.articles import UNKNOWN
from newsrank.serving.state.loaded_model import LoadedModel
from newsrank.signals.state import Signals
from newsrank.store.answers import Item, Reason

SIMILAR = 0.4  # the cosine to one of the latest reads that counts as the reason
LATEST = 20
TRENDING_RANK = 20
ARCHIVE_BELOW = 50  # live articles; with fewer, an old dataset's articles fill the lists up


class Shelf:
    """What one engine may show in one market, kept for a second or until anything changes."""

    def __init__(
        self,
        engine: LoadedModel,
        signals: Signals,
        rules: Rules,
        market: str,
        time: int,
        max_age: float,
        archive: Pool | None,
    ) -> None:
        catalog = engine.articles
        self.engine, self.signals, self.rules, self.time = engine, signals, rules, time
        signals.advance(time)
        self.births = np.full(len(catalog), time + 1)
        known = signals.births(time)[: len(catalog)]
        self.births[: len(known)] = known
        self.withheld = rules.blocked | (catalog.columns.embargo > time)
        self.too_old = time - self.births > rules.age_limit  # by an editor's rule
        self.available = ~self.withheld & (engine.encoded_seq[: len(catalog)] > 0)
        if market:
            self.available &= (catalog.columns.market == catalog.market_codes.get(market, 0)) | (
                catalog.columns.market == 0
            )
        young = time - self.births <= np.where(
            np.isnan(rules.age_limit), max_age * HOUR, rules.age_limit
        )
        self.pool = Pool.of(
            signals, np.flatnonzero(self.available & young & (self.births <= time)), self.births
        )
        self.narrowed = (
            self.pool.narrowed(catalog.columns.hash) if engine.model.costly else self.pool
        )
        self.trending = set(self.pool.rows[_highest(self.pool.trend, TRENDING_RANK, 0.01)].tolist())
        self.archive = None
        if archive is not None and len(self.pool) < ARCHIVE_BELOW:
            self.archive = archive.take((self.available & ~self.too_old)[archive.rows]).without(
                self.pool.rows
            )

    def holds(self, time: int) -> bool:
        return 0 <= time - self.time < SECOND


def _highest(values: Array, count: int, above: float) -> Array:
    at = np.flatnonzero(values > above)
    return at if len(at) <= count else at[np.argpartition(-values[at], count)[:count]]


@dataclass
class Lister:
    """Makes one answer. `reason`, if set, is given for every item that is not pinned."""

    shelf: Shelf
    visit: Visit
    reason: Reason | None = None

    def __post_init__(self) -> None:
        self.scorer, self.rules, self.catalog = (
            self.shelf.engine.scorer,
            self.shelf.rules,
            self.shelf.engine.articles,
        )

    def scores(self, request: Requests) -> Array:
        rows = request.candidates.values
        scores = (
            -np.arange(len(rows), dtype=np.float32)
            if self.reason == "external"
            else self.scorer(request)
        )
        if not np.isfinite(scores).all():
            raise FloatingPointError("the model's scores are not numbers")
        boosts = self.rules.boosts[rows]
        return scores + boosts * (scores.std() or 1) if boosts.any() else scores

    def offer(self, pool: Pool, at_least: int) -> Requests:
        boosted = (
            np.intersect1d(self.rules.boosted, pool.rows)
            if len(self.rules.boosted)
            else self.rules.boosted
        )
        also = boosted[np.argsort(-self.shelf.births[boosted])[:BY_CONTENT]]
        return offer(self.scorer, self.shelf.signals, pool, self.visit, at_least, also)

    def recommend(
        self, k: int, unwanted: Array, sections: list[int] | None, earlier: list[int], offset: int
    ) -> list[Item]:
        """`earlier` are the articles of the `offset` places on the pages before."""
        page, shelf, section = (
            Page(self.rules, k, earlier),
            self.shelf,
            self.catalog.columns.section,
        )
        wanted = (
            np.ones(len(self.catalog), bool) if sections is None else np.isin(section, sections)
        )
        wanted[unwanted], wanted[earlier] = False, False
        # A pin overrides the age limit, the caps and the story rule, and nothing else.
        pins = {
            row: position - offset
            for row, position in self.rules.pins.items()
            if wanted[row] and shelf.available[row]
        }
        wanted[list(pins)] = False
        self._pin(page, {row: position for row, position in pins.items() if position < k})
        is_narrow = sections is None and not len(self.rules.boosted)
        for pool in shelf.narrowed if is_narrow else None, shelf.pool, shelf.archive:
            size = k
            while pool is not None and page.room and len(left := pool.take(wanted[pool.rows])):
                wanted[
                    self._fill(page, left, size, "archive" if pool is shelf.archive else None)
                ] = False
                for name, code in (
                    self.catalog.section_codes.items() if page.room and self.rules.caps else ()
                ):
                    if page.is_full(name):
                        wanted[section == code] = False
                size = 4 * max(size, 100)
        self._pin(
            page, {row: position for row, position in pins.items() if position >= k}
        )  # if the pool ran out
        return page.in_order()

    def _pin(self, page: Page, pins: dict[int, int]) -> None:
        for row, position in list(pins.items())[: page.room]:
            page.add(row, _item(self.catalog.ids[row], 0, "pinned"), max(position, 0))

    def _fill(self, page: Page, pool: Pool, size: int, reason: Reason | None) -> Array:
        """Returns the articles that it ranked."""
        request = self.offer(pool, size)
        rows, scores = request.candidates.values, self.scores(request)
        ranked = rows[best_first(request, scores, self.scorer.hashes)]
        new = newcomers(request, self.scorer, pool, page.room)
        explored = set(new.tolist()) - set(ranked[: page.room].tolist())
        added = []
        for row in _distinct(top(ranked, new, page.room), ranked):
            if not page.room:
                break
            if not page.refusal(row):
                why = self.reason or reason or ("new" if row in explored else "ranked")
                added.append(
                    (row, _item(self.catalog.ids[row], scores[np.searchsorted(rows, row)], why))
                )
                page.add(*added[-1])
        self._give_reasons(added)
        return rows

    def rank(self, candidates: Sequence[str]) -> list[Item]:
        """Read and old articles stay, unless a rule says otherwise."""
        rows, shelf = self.catalog.find(candidates), self.shelf
        request = self.visit.request(rows, self.scorer, shelf.signals)
        scores, page = self.scores(request), Page(self.rules, len(rows), ())
        allowed = ~shelf.withheld[rows]
        order = best_first(request, scores, self.scorer.hashes)
        order = order[allowed[order]].tolist()
        numbers = rows.tolist()
        values = scores.tolist()
        too_old = shelf.too_old[rows].tolist()
        done = set(self.rules.blocked_ids)
        added = []
        for at in [at for at in order if numbers[at] in self.rules.pins] + order:
            row, id = numbers[at], candidates[at]
            if id in done:
                continue
            if row in self.rules.pins:
                page.add(row, _item(id, values[at], "pinned"), self.rules.pins[row])
            elif not (too_old[at] or page.refusal(row)):
                added.append((row, _item(id, values[at], self.reason or "ranked")))
                page.add(*added[-1])
            done.add(id)
        self._give_reasons(added)
        return page.in_order()

    def _give_reasons(self, items: list[tuple[int, Item]]) -> None:
        """A quick label. The console has the model's own account."""
        if not (items := [(row, item) for row, item in items if item["reason"] == "ranked"]):
            return
        rows, latest = np.array([row for row, _ in items]), self.visit.history[-LATEST:]
        latest = latest[latest != UNKNOWN]
        vectors = self.scorer.vectors(np.concatenate([rows, latest])) if len(latest) else None
        closest: list[int] = [UNKNOWN] * len(rows)
        if vectors is not None:
            a, b = vectors[rows], vectors[latest]
            cosines = np.einsum("ad,bd->ab", a, b) / (
                np.sqrt(np.outer(np.einsum("ad,ad->a", a, a), np.einsum("bd,bd->b", b, b))) + 1e-9
            )
            closest = np.where(
                cosines.max(1) > SIMILAR, latest[cosines.argmax(1)], UNKNOWN
            ).tolist()
        live = self.scorer.model.protocol == "live"
        boosted = (self.rules.boosts[rows] > 0).tolist()
        new = (self.shelf.births[rows] > self.visit.time - NEW).tolist()
        for at, (row, item) in enumerate(items):
            if boosted[at]:
                item["reason"] = "boosted"
            elif closest[at] != UNKNOWN:
                item["reason"] = "similar"
                item["because"] = self.catalog.ids[closest[at]]
            else:
                item["reason"] = (
                    "trending"
                    if live and row in self.shelf.trending
                    else "recent"
                    if live and new[at]
                    else "ranked"
                )


def _distinct(first: Array, rest: Array) -> Iterator[int]:
    yield from first.tolist()
    yield from rest[~np.isin(rest, first)].tolist()


def _item(id: str, score: float, reason: Reason) -> Item:
    return {"id": id, "score": float(score), "reason": reason}
