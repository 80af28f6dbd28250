"""The signals' state: bounded, fed in any order, and saved as plain arrays."""

from collections.abc import Sequence

import numpy as np

from newsrank.core.ragged import Array, Ragged, for_kernel, grown, offsets_of
from newsrank.core.time import ALWAYS, HOUR, NEVER, SECOND
from newsrank.data.events import ANONYMOUS, Events
from newsrank.data.meanings import Sighting
from newsrank.signals import counters, counting, logs, observing
from newsrank.signals.arrays import (
    FIRST_READER_LOG,
    SCRATCH_COLUMNS,
    SIGHTED_DAYS,
    Clock,
    Extent,
    Queued,
    State,
)
from newsrank.signals.columns import COUNTERS, HALF_LIVES, Counter, row_length

DELAY = 60.0  # seconds
LONG_AGO = ALWAYS // 2  # before any event, and far enough from overflow to subtract from
SPARE_INSTANTS = 1024  # when the queue grows
SPARE_ENTRIES = 4096  # when the logs grow


class Signals:
    """What has been shown and read: counters per article and market, and a short log per reader.

    Articles, markets and readers are numbers from 0, and times are microseconds since 1970. The
    articles of the market 0 are for the readers of all markets.

    Args:
        half_lives: The hours after which an event counts half. Each has its own counters.
        delay: The seconds before an event reaches the counters. A reader's log has it at once.

    Example:
        >>> signals = Signals()
        >>> signals.feed(Events.of(time=noon, user=0, article=7, kind=CLICK))
        >>> table = signals.observe(np.array([noon + HOUR]), np.array([0]), Ragged.of([[7, 8]]))
        >>> Observed(table)[Column.READ]
        array([1., 0.], dtype=float32)
    """

    def __init__(self, half_lives: Sequence[float] = HALF_LIVES, delay: float = DELAY) -> None:
        self.delay = round(delay * SECOND)
        clock = np.zeros(len(Clock), np.int64)
        clock[Clock.CUTOFF] = LONG_AGO
        clock[Clock.LANDMARK] = LONG_AGO
        self.state = State(
            clock=clock,
            half_lives=np.array(half_lives, np.float64) * HOUR,
            counts=np.zeros((0, COUNTERS, len(half_lives))),
            totals=np.zeros((1, COUNTERS, len(half_lives))),
            market=np.zeros(0, np.int32),
            published=np.zeros(0, np.int64),
            updated=np.zeros(0, np.int64),
            sightings=np.zeros((0, SIGHTED_DAYS, len(Sighting)), np.int64),
            first_seen=np.zeros(0, np.int64),
            is_confirmed=np.zeros(0, bool),
            tally=np.zeros((0, SCRATCH_COLUMNS), np.int32),
            logs=np.zeros((FIRST_READER_LOG, len(Extent)), np.int64),
            log_time=np.zeros(0, np.int64),
            log_article=np.zeros(0, np.int32),
            log_flags=np.zeros(0, np.int8),
            log_request=np.zeros(0, np.int64),
            log_length=np.zeros(0, np.int16),
            queue=np.zeros((0, len(Queued)), np.int64),
        )

    @property
    def kind(self) -> str:
        """Signals of one kind can stand in for each other."""
        hours = " ".join(f"{half_life / HOUR:g}" for half_life in self.state.half_lives)
        return f"{self.delay / SECOND:g} s, {hours} h"

    @property
    def waiting(self) -> int:
        """How many instants have been fed but not counted yet."""
        return int(self.state.clock[Clock.QUEUE_END] - self.state.clock[Clock.QUEUE_START])

    @property
    def now(self) -> int:
        """The latest time that was asked about."""
        return int(self.state.clock[Clock.CUTOFF]) + self.delay

    def describe(
        self, articles: Array, markets: Array, published: Array, updated: Array | int = NEVER
    ) -> None:
        """Sets distinct articles' markets and stated times, before or after their events."""
        self._reserve_articles(articles)
        self._reserve_markets(markets)
        state = self.state
        moves = state.market[articles] != markets
        moved = articles[moves]
        np.subtract.at(state.totals, state.market[moved], state.counts[moved])
        np.add.at(state.totals, markets[moves], state.counts[moved])
        state.market[articles] = markets
        state.published[articles] = published
        state.updated[articles] = updated

    def merge_articles(self, copy: int, original: int) -> None:
        """Gives one article all that has happened to another, which turned out to be the same."""
        self._reserve_articles(np.array([copy, original]))
        state = self.state
        state.totals[state.market[copy]] -= state.counts[copy]
        state.totals[state.market[original]] += state.counts[copy]
        state.counts[original] += state.counts[copy]
        state.counts[copy] = 0
        state.log_article[state.log_article == copy] = original

    def feed(self, events: Events) -> None:
        """Takes events of any time, in any order. None is seen before its time."""
        self._reserve_articles(events.article)
        self._reserve_readers(events.user)
        self._reserve_queue(len(events))
        if events.request is not None:
            self._keep_requests()
        requests = events.requests if logs.keeps_requests(self.state) else np.empty(0, np.int64)
        columns = (events.time, events.user, events.article, events.kind, requests)
        incoming = counting.Incoming._make(map(for_kernel, columns))
        done = 0
        while done < len(events):
            done, room_needed = counting.feed(self.state, incoming, done)
            if room_needed:
                for_the_rest = 2 * (len(events) - done) + len(self.state.logs)
                self._compact_logs(spare=room_needed + for_the_rest + SPARE_ENTRIES)

    def advance(self, time: int) -> None:
        """Moves the counters on to `time`. They never move back."""
        counting.advance(self.state, time - self.delay)

    def observe(self, times: Array, readers: Array, candidates: Ragged) -> Array:
        """What was known of each candidate at its request's time.

        Args:
            times: One per request, in rising order. The counters move on to the last.
            readers: One per request; `ANONYMOUS` for none.
            candidates: A list of articles per request.

        Returns:
            A row per candidate. `newsrank.signals.columns` says what each column is.
        """
        self._reserve_articles(candidates.values)
        shape = (len(candidates.values), row_length(len(self.state.half_lives)))
        table = np.empty(shape, np.float32)
        observing.observe(
            self.state,
            self.delay,
            for_kernel(times, np.int64),
            for_kernel(readers, np.int64),
            for_kernel(candidates.offsets, np.int64),
            for_kernel(candidates.values, np.int64),
            observing.Scratch.for_state(self.state),
            table,
        )
        return table

    def births(self, time: int) -> Array:
        """What each article's age runs from at `time`; NEVER if it is undated and unseen."""
        born = np.empty(len(self.state.market), np.int64)
        observing.births(self.state, time, born)
        return born

    def trend(self, articles: Array, hours: float) -> Array:
        """Reads, decayed with the half-life nearest to `hours`."""
        state = self.state
        distances = np.abs(np.log(state.half_lives / (hours * HOUR)))
        life = int(distances.argmin())
        factor = counters.decay(state, life, state.clock[Clock.CUTOFF])
        return np.maximum(state.counts[articles, Counter.READS, life] * factor, 0)

    def erase(self, reader: int) -> None:
        """Forgets a reader's log, and takes back what it added to the counters."""
        log = FIRST_READER_LOG + reader
        if reader == ANONYMOUS or log >= len(self.state.logs):
            return
        counting.take_back(self.state, log, ALWAYS)
        self.state.logs[log] = 0
        queued = self._queued()
        of_others = queued[queued[:, Queued.LOG] != log]
        queued[: len(of_others)] = of_others
        self.state.clock[Clock.QUEUE_END] -= len(queued) - len(of_others)

    def remembered_readers(self) -> Array:
        """The readers whose logs have entries that have not expired."""
        _, sizes = logs.remembered(self.state)
        return np.flatnonzero(sizes[FIRST_READER_LOG:])

    def arrays(self) -> dict[str, Array]:
        """A copy of the whole state, for `restore`."""
        self._compact_logs(spare=0)
        in_use = self.state._replace(queue=self._queued())
        arrays = {name: array.copy() for name, array in in_use._asdict().items()}
        arrays["clock"][Clock.QUEUE_START] = 0
        arrays["clock"][Clock.QUEUE_END] = len(in_use.queue)
        arrays["delay"] = np.array([self.delay])
        return arrays

    @staticmethod
    def restore(arrays: dict[str, Array]) -> "Signals":
        """The signals whose `arrays()` these are."""
        signals = Signals(delay=arrays["delay"][0] / SECOND)
        saved = State(*(np.array(arrays[name]) for name in State._fields))
        # The kernels check no bounds, so the scratch space has their width, not the snapshot's.
        tally = np.zeros((len(saved.market), SCRATCH_COLUMNS), np.int32)
        signals.state = saved._replace(tally=tally)
        return signals

    def _queued(self) -> Array:
        """A view of the part of the queue that is in use."""
        clock = self.state.clock
        return self.state.queue[clock[Clock.QUEUE_START] : clock[Clock.QUEUE_END]]

    def _reserve_articles(self, articles: Array) -> None:
        state = self.state
        size = int(articles.max(initial=-1)) + 1
        if size > len(state.market):
            self.state = state._replace(
                counts=grown(state.counts, size),
                market=grown(state.market, size),
                published=grown(state.published, size, NEVER),
                updated=grown(state.updated, size, NEVER),
                sightings=grown(state.sightings, size, NEVER),
                first_seen=grown(state.first_seen, size, NEVER),
                is_confirmed=grown(state.is_confirmed, size),
                tally=grown(state.tally, size),
            )

    def _reserve_markets(self, markets: Array) -> None:
        size = int(markets.max(initial=0)) + 1
        self.state = self.state._replace(totals=grown(self.state.totals, size))

    def _reserve_readers(self, readers: Array) -> None:
        last_log = FIRST_READER_LOG + int(readers.max(initial=0))
        self.state = self.state._replace(logs=grown(self.state.logs, last_log + 1))

    def _keep_requests(self) -> None:
        """Gives the logs their last two columns, which a log without request ids is spared."""
        if not logs.keeps_requests(self.state):
            self._compact_logs(spare=SPARE_ENTRIES)
            entries = len(self.state.log_time)
            self.state = self.state._replace(
                log_request=grown(self.state.log_request, entries),
                log_length=grown(self.state.log_length, entries),
            )

    def _reserve_queue(self, instants: int) -> None:
        clock = self.state.clock
        if clock[Clock.QUEUE_END] + instants > len(self.state.queue):
            queued = self._queued()
            size = 2 * len(queued) + instants + SPARE_INSTANTS
            self.state = self.state._replace(queue=grown(queued, size))
            clock[Clock.QUEUE_START] = 0
            clock[Clock.QUEUE_END] = len(queued)

    def _compact_logs(self, spare: int) -> None:
        """Drops what has expired from the logs, and leaves room for at least `spare` entries."""
        starts, sizes = logs.remembered(self.state)
        offsets = offsets_of(sizes)
        kept = offsets[-1]
        length = kept + spare + kept // 2 if spare else kept
        names = ["log_time", "log_article", "log_flags"]
        if logs.keeps_requests(self.state):
            names += ["log_request", "log_length"]
        for name in names:  # in turn, to hold one copy at most
            packed = np.zeros(length, getattr(self.state, name).dtype)
            logs.pack(getattr(self.state, name), starts, sizes, packed)
            self.state = self.state._replace(**{name: packed})
        self.state.logs[:, Extent.START] = offsets[:-1]
        self.state.logs[:, Extent.SIZE] = sizes
        self.state.logs[:, Extent.ROOM] = sizes
        self.state.clock[Clock.LOG_END] = kept
