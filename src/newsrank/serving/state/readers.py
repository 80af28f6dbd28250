"""What readers have done: their histories, and the signals that their events feed."""

from collections.abc import Callable, Sequence

import numpy as np

from newsrank.core.hashing import hash_id
from newsrank.core.ragged import Array, Ragged
from newsrank.data.events import ANONYMOUS, SHOWN, Events
from newsrank.data.formats.tables.visits import RELOAD
from newsrank.serving.state.articles import ArticleIndex
from newsrank.signals.state import Signals
from newsrank.store.events import StoredEvent

MAX_HISTORY = 1000
MAX_WAITING = 500_000  # instants; past it, the counters move on without a request to move them
# An anonymous read is filed under a stand-in reader that its request id picks, so that its
# repeats count once too.
STAND_IN_READERS = 1 << 16

# The columns of a reader's reads, which are in the order of TIME.
TIME, ARTICLE, RECEIVED = range(3)
NO_READS = np.empty((0, 3), np.int64)


class ReaderState:
    """It follows from the seed dataset and the store's log alone, so all workers agree on it.

    No reader's id is kept. An id gives a key, which is a salted hash, and a key has a number,
    which the signals know the reader by. Articles are rows of the index.
    """

    def __init__(self, articles: ArticleIndex, key_of: Callable[[str], int]) -> None:
        self.articles = articles
        self.key_of = key_of
        self.signals: dict[str, Signals] = {}  # by kind
        self.numbers: dict[int, int] = {}  # by key
        self.next_number = 0
        self.erased_keys: set[int] = set()
        self.seeded_histories = Ragged.of([])  # of the dataset's readers, who come first
        self.reads: dict[int, Array] = {}  # by number; replaced on a change, never edited
        self.last_received = 0

    def keep_signals(self, signals: Signals) -> None:
        """Adds empty counters of a kind that a model reads. Call it before any event."""
        self.signals[signals.kind] = signals

    def number_for(self, key: int) -> int:
        """The reader's number, which is made if they have none."""
        if key not in self.numbers:
            self.numbers[key] = self.next_number
            self.next_number += 1
        return self.numbers[key]

    def history(self, number: int, before: int) -> Array:
        """The articles that a reader read before then, the oldest first."""
        reads = self.reads.get(number, NO_READS)
        end = np.searchsorted(reads[:, TIME], before)
        history = reads[:end, ARTICLE].astype(np.int32)
        if self._is_seeded(number):
            return np.concatenate([self.seeded_histories[number], history])
        return history

    def _is_seeded(self, number: int) -> bool:
        return 0 <= number < len(self.seeded_histories)

    def describe_articles(self, rows: Array) -> None:
        """Tells the signals these articles' markets and births."""
        columns = self.articles.columns
        for signals in self.signals.values():
            signals.describe(rows, columns.market[rows], columns.born[rows])

    def feed_signals(self, events: Events, advance_to: int | None = None) -> None:
        for signals in self.signals.values():
            signals.feed(events)
            if advance_to is not None:
                signals.advance(advance_to)
            elif signals.waiting > MAX_WAITING:
                signals.advance(int(events.time[0]))

    def add_events(self, stored: Sequence[StoredEvent]) -> None:
        numbers = [self._number_of_event(event) for event in stored]
        rows = self.articles.add([event.article for event in stored])
        times = [event.time for event in stored]
        kinds = [event.kind for event in stored]
        events = Events.of(times, numbers, rows, kinds)
        by_time_then_reader = np.lexsort((events.user, events.time))
        self.feed_signals(events.take(by_time_then_reader))
        for event, number, row in zip(stored, numbers, rows, strict=True):
            if event.reader and event.kind != SHOWN:
                self._add_read(number, row, event)
        self.last_received = stored[-1].received

    def _number_of_event(self, event: StoredEvent) -> int:
        if event.reader:
            return self.number_for(self.key_of(event.reader))
        if event.request_id and event.kind != SHOWN:
            return self.number_for(hash_id(event.request_id) % STAND_IN_READERS)
        return ANONYMOUS

    def _add_read(self, number: int, row: int, event: StoredEvent) -> None:
        """Reads of one article that are close in time are one read, at the earliest time."""
        reads = self.reads.get(number, NO_READS)
        is_close = np.abs(reads[:, TIME] - event.time) <= RELOAD
        is_same_read = is_close & (reads[:, ARTICLE] == row)
        if is_same_read.any():
            if reads[is_same_read, TIME].min() <= event.time:
                return
            reads = reads[~is_same_read]
        place = np.searchsorted(reads[:, TIME], event.time, "right")
        new_read = [event.time, row, event.received]
        reads = np.concatenate([reads[:place], [new_read], reads[place:]])
        self.reads[number] = reads[-MAX_HISTORY:]

    def erase(self, key: int) -> None:
        self.erased_keys.add(key)
        number = self.numbers.pop(key, None)
        if number is None:
            return
        self.reads.pop(number, None)
        if self._is_seeded(number):
            self.seeded_histories[number][:] = 0
        for signals in self.signals.values():
            signals.erase(number)

    def expire(self, before: int) -> bool:
        """Forgets the reads received before then, and returns whether there were any."""
        earliest = np.concatenate([NO_READS, *self.reads.values()])[:, RECEIVED].min(initial=before)
        if earliest >= before:
            return False
        remaining = {}
        for number, reads in self.reads.items():
            recent = reads[reads[:, RECEIVED] >= before]
            if len(recent):
                remaining[number] = recent
        self.reads = remaining
        self._forget_idle_readers()
        return True

    def _forget_idle_readers(self) -> None:
        any_signals = next(iter(self.signals.values()))
        in_signals = set(any_signals.remembered_readers().tolist())
        self.numbers = {
            key: number
            for key, number in self.numbers.items()
            if number in self.reads or number in in_signals or self._is_seeded(number)
        }
