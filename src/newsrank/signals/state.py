"""The signals' state: bounded, fed in any order, and saved as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from newsrank.core.ragged import Array, Ragged, for_kernel, grown, offsets_of
from newsrank.core.time import ALWAYS, HOUR, NEVER, SECOND
from newsrank.data.events import Events
from newsrank.signals import kernels
from newsrank.signals.kernels import (
    CUTOFF,
    LANDMARK,
    LOG_END,
    OWN,
    QUEUE_END,
    QUEUE_START,
    READS,
    SIZE,
    START,
    State,
)

HALF_LIVES = (0.05, 0.2, 1.0, 6.0, 48.0)  # hours
DELAY = 60.0  # seconds
_LOG_COLUMNS = ("log_time", "log_article", "log_flags")


@dataclass(frozen=True)
class Observed:
    """Names for the columns of `Signals.observe`."""

    table: Array

    @property
    def _lives(self) -> int:
        return (self.table.shape[1] - 1 - len(OWN)) // 8

    def count(self, counter: int) -> Array:
        """[candidates, half-lives]"""
        return self.table[:, counter * self._lives : (counter + 1) * self._lives]

    def total(self, counter: int) -> Array:
        """The same over all articles of the candidate's market."""
        return self.count(4 + counter)

    @property
    def age(self) -> Array:
        return self.table[:, 8 * self._lives]

    def own(self, name: str) -> Array:
        return self.table[:, 8 * self._lives + 1 + OWN.index(name)]


class Signals:
    """Articles, markets and readers are numbers from 0. Counters see only events older than `delay` seconds."""

    def __init__(self, half_lives: Sequence[float] = HALF_LIVES, delay: float = DELAY) -> None:
        self.delay = round(delay * SECOND)
        self.state = State(
            clock=np.array([ALWAYS // 2, ALWAYS // 2, 0, 0, 0], np.int64),
            half_lives=np.array(half_lives, np.float64) * HOUR,
            counts=np.zeros((0, 4, len(half_lives))),
            totals=np.zeros((1, 4, len(half_lives))),
            market=np.zeros(0, np.int32),
            published=np.zeros(0, np.int64),
            first_seen=np.zeros(0, np.int64),
            tally=np.zeros((0, 4), np.int32),
            logs=np.zeros((1, 3), np.int64),
            log_time=np.zeros(0, np.int64),
            log_article=np.zeros(0, np.int32),
            log_flags=np.zeros(0, np.int8),
            queue=np.zeros((0, 2), np.int64),
        )

    @property
    def kind(self) -> str:
        """Signals of one kind can stand in for each other."""
        return (
            f"{self.delay / SECOND:g} s, "
            + " ".join(f"{life / HOUR:g}" for life in self.state.half_lives)
            + " h"
        )

    @property
    def waiting(self) -> int:
        """How many instants have been fed but not counted yet."""
        return int(self.state.clock[QUEUE_END] - self.state.clock[QUEUE_START])

    @property
    def now(self) -> int:
        """The latest time that was asked about."""
        return int(self.state.clock[CUTOFF]) + self.delay

    def _reserve(self, articles: Array) -> None:
        size = int(articles.max(initial=-1)) + 1
        if size > len(self.state.market):
            fills = {"counts": 0, "market": 0, "published": NEVER, "first_seen": NEVER, "tally": 0}
            self.state = self.state._replace(
                **{
                    name: grown(getattr(self.state, name), size, fill)
                    for name, fill in fills.items()
                }
            )

    def describe(self, articles: Array, markets: Array, published: Array) -> None:
        """Sets distinct articles' markets and publication times, before or after their events."""
        self._reserve(articles)
        state = self.state = self.state._replace(
            totals=grown(self.state.totals, int(markets.max(initial=0)) + 1)
        )
        moved = state.market[articles] != markets
        np.subtract.at(state.totals, state.market[articles[moved]], state.counts[articles[moved]])
        np.add.at(state.totals, markets[moved], state.counts[articles[moved]])
        state.market[articles], state.published[articles] = markets, published

    def feed(self, events: Events) -> None:
        """Takes events of any time, in any order. None is seen before its time."""
        self._reserve(events.article)
        clock, queue = self.state.clock, self.state.queue
        if clock[QUEUE_END] + len(events) > len(queue):
            waiting = queue[clock[QUEUE_START] : clock[QUEUE_END]]
            queue = grown(waiting, 2 * len(waiting) + len(events) + 1024)
            clock[QUEUE_START], clock[QUEUE_END] = 0, len(waiting)
        self.state = self.state._replace(
            queue=queue, logs=grown(self.state.logs, int(events.user.max(initial=0)) + 2)
        )
        columns = [for_kernel(x) for x in (events.time, events.user, events.article, events.kind)]
        done = 0
        while done < len(events):
            done, room = kernels.feed(self.state, *columns, done)
            if room:
                self._compact(room + 2 * (len(events) - done) + len(self.state.logs) + 4096)

    def _compact(self, spare: int) -> None:
        """Drops what has expired from the readers' logs, and leaves room for more."""
        state, parts = self.state, kernels.remembered(self.state)
        offsets = offsets_of(parts[:, 1])
        for name in _LOG_COLUMNS:
            column = np.zeros(
                offsets[-1] + (spare and spare + offsets[-1] // 2), getattr(state, name).dtype
            )
            kernels.copy_parts(getattr(state, name), parts, column)
            state = self.state = state._replace(**{name: column})
        state.logs[:] = np.stack([offsets[:-1], parts[:, 1], parts[:, 1]], 1)
        state.clock[LOG_END] = offsets[-1]

    def advance(self, time: int) -> None:
        """Moves the counters on to `time`. They never move back."""
        kernels.advance(self.state, time - self.delay)

    def observe(self, times: Array, readers: Array, candidates: Ragged) -> Array:
        """What was known of each candidate at its request's time; see `Observed`. Requests come in time order."""
        self._reserve(candidates.values)
        out = np.empty(
            (len(candidates.values), 8 * len(self.state.half_lives) + 1 + len(OWN)), np.float32
        )
        arrays = (
            for_kernel(x, np.int64) for x in (times, readers, candidates.offsets, candidates.values)
        )
        kernels.observe(self.state, self.delay, *arrays, out)
        return out

    def births(self, time: int) -> Array:
        """When each article was published or first seen; NEVER if neither had happened by `time`."""
        return kernels.births(self.state, time)

    def trend(self, articles: Array, hours: float) -> Array:
        """Reads, decayed with the half-life nearest to `hours`."""
        state = self.state
        nearest = int(np.abs(np.log(state.half_lives / (hours * HOUR))).argmin())
        decay = 2.0 ** ((state.clock[LANDMARK] - state.clock[CUTOFF]) / state.half_lives[nearest])
        return np.maximum(state.counts[articles, READS, nearest] * decay, 0)

    def erase(self, reader: int) -> None:
        """Forgets a reader's log, and takes back what it added to the counters."""
        state, log = self.state, reader + 1
        if 0 < log < len(state.logs):
            kernels.recount(state, log, ALWAYS, False)
            state.logs[log, START:] = 0
            waiting = state.queue[state.clock[QUEUE_START] : state.clock[QUEUE_END]]
            kept = waiting[waiting[:, 1] != log]
            waiting[: len(kept)] = kept
            state.clock[QUEUE_END] -= len(waiting) - len(kept)

    def remembered_readers(self) -> Array:
        return np.flatnonzero(kernels.remembered(self.state)[1:, SIZE])

    def arrays(self) -> dict[str, Array]:
        """A copy of the whole state, for `restore`."""
        self._compact(0)
        clock = self.state.clock.copy()
        queue = self.state.queue[clock[QUEUE_START] : clock[QUEUE_END]]
        clock[QUEUE_START], clock[QUEUE_END] = 0, len(queue)
        state = self.state._replace(clock=clock, queue=queue)
        return {name: array.copy() for name, array in state._asdict().items()} | {
            "delay": np.array([self.delay])
        }

    @staticmethod
    def restore(arrays: dict[str, Array]) -> "Signals":
        signals = Signals(delay=arrays["delay"][0] / SECOND)
        signals.state = State(*(np.array(arrays[name]) for name in State._fields))
        return signals
