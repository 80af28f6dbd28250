"""The signals' state: bounded, fed in any order, and saved as plain arrays."""

from collections.abc import Sequence

import numpy as np

from newsrank.core.ragged import Array, Ragged, for_kernel, grown, offsets_of
from newsrank.core.time import ALWAYS, HOUR, NEVER, SECOND
from newsrank.data.events import Events
from newsrank.signals import counting, logs, observing
from newsrank.signals.arrays import ANONYMOUS_LOG, SCRATCH_COLUMNS, Clock, Extent, Queued, State
from newsrank.signals.columns import COUNTERS, HALF_LIVES, Counter, row_length

DELAY = 60.0  # seconds
LONG_AGO = ALWAYS // 2  # before any event, and far enough from overflow to subtract from
SPARE_INSTANTS = 1024  # when the queue grows
SPARE_ENTRIES = 4096  # when the logs grow


class Signals:
    """What has been shown and read: counters per article and market, and a short log per reader.

    Articles, markets and readers are numbers from 0, and times are microseconds since 1970.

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
            first_seen=np.zeros(0, np.int64),
            tally=np.zeros((0, SCRATCH_COLUMNS), np.int32),
            logs=np.zeros((1, len(Extent)), np.int64),
            log_time=np.zeros(0, np.int64),
            log_article=np.zeros(0, np.int32),
            log_flags=np.zeros(0, np.int8),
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

    def describe(self, articles: Array, markets: Array, published: Array) -> None:
        """Sets distinct articles' markets and publication times, before or after their events."""
        self._reserve_articles(articles)
        self._reserve_markets(markets)
        state = self.state
        moves = state.market[articles] != markets
        moved = articles[moves]
        np.subtract.at(state.totals, state.market[moved], state.counts[moved])
        np.add.at(state.totals, markets[moves], state.counts[moved])
        state.market[articles] = markets
        state.published[articles] = published

    def feed(self, events: Events) -> None:
        """Takes events of any time, in any order. None is seen before its time."""
        self._reserve_articles(events.article)
        self._reserve_readers(events.user)
        self._reserve_queue(len(events))
        times = for_kernel(events.time)
        readers = for_kernel(events.user)
        articles = for_kernel(events.article)
        kinds = for_kernel(events.kind)
        done = 0
        while done < len(events):
            done, room_needed = counting.feed(self.state, times, readers, articles, kinds, done)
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
            table,
        )
        return table

    def births(self, time: int) -> Array:
        """When each article was published or first seen; NEVER if neither by `time`."""
        return observing.births(self.state, time)

    def trend(self, articles: Array, hours: float) -> Array:
        """Reads, decayed with the half-life nearest to `hours`."""
        state = self.state
        distances = np.abs(np.log(state.half_lives / (hours * HOUR)))
        life = int(distances.argmin())
        factor = counting.decay(state, life, state.clock[Clock.CUTOFF])
        return np.maximum(state.counts[articles, Counter.READS, life] * factor, 0)

    def erase(self, reader: int) -> None:
        """Forgets a reader's log, and takes back what it added to the counters."""
        log = reader + 1
        if log <= ANONYMOUS_LOG or log >= len(self.state.logs):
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
        return np.flatnonzero(sizes[ANONYMOUS_LOG + 1 :])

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
                first_seen=grown(state.first_seen, size, NEVER),
                tally=grown(state.tally, size),
            )

    def _reserve_markets(self, markets: Array) -> None:
        size = int(markets.max(initial=0)) + 1
        self.state = self.state._replace(totals=grown(self.state.totals, size))

    def _reserve_readers(self, readers: Array) -> None:
        last_log = int(readers.max(initial=0)) + 1
        self.state = self.state._replace(logs=grown(self.state.logs, last_log + 1))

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
        for name in ("log_time", "log_article", "log_flags"):  # in turn, to hold one copy at most
            packed = np.zeros(length, getattr(self.state, name).dtype)
            logs.pack(getattr(self.state, name), starts, sizes, packed)
            self.state = self.state._replace(**{name: packed})
        self.state.logs[:, Extent.START] = offsets[:-1]
        self.state.logs[:, Extent.SIZE] = sizes
        self.state.logs[:, Extent.ROOM] = sizes
        self.state.clock[Clock.LOG_END] = kept
