"""What readers have done: their histories, and the signals that their events feed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np

from newsrank.core.ragged import Array, Ragged
from newsrank.data.events import ANONYMOUS, SHOWN, Events
from newsrank.data.meanings import continues_read, longest_pause, request_keys
from newsrank.serving.state.articles import ArticleIndex
from newsrank.signals.state import Signals
from newsrank.store.events import StoredEvent

MAX_HISTORY = 1000
MAX_WAITING = 500_000  # instants; past it, the counters move on without a request to move them


class Read(IntEnum):
    """The columns of a reader's reads, which are in the order of TIME."""

    TIME = 0  # of its first event
    LAST_TIME = 1
    ARTICLE = 2
    RECEIVED = 3  # of the event that the store will keep longest


NO_READS = np.empty((0, len(Read)), np.int64)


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
        self.seeded_histories = Ragged.of([])  # of the seeded readers, who come first
        self.seeded_times = np.empty(0, np.int64)  # of their values; ALWAYS where none is known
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
        end = np.searchsorted(reads[:, Read.TIME], before)
        reads = reads[:end]
        if not self._is_seeded(number):
            return reads[:, Read.ARTICLE].astype(np.int32)
        times = self._seeded_times_of(number)
        seeded_end = np.searchsorted(times, before)
        return _joined(self.seeded_histories[number][:seeded_end], times[:seeded_end], reads)

    def _seeded_times_of(self, number: int) -> Array:
        return self.seeded_histories.with_values(self.seeded_times)[number]

    def _is_seeded(self, number: int) -> bool:
        return 0 <= number < len(self.seeded_histories)

    def describe_articles(self, rows: Array) -> None:
        """Tells the signals these articles' markets and stated times."""
        for copy, original in self.articles.take_merged_rows().items():
            self._merge_articles(copy, original)
        columns = self.articles.columns
        for signals in self.signals.values():
            signals.describe(rows, columns.market[rows], columns.born[rows], columns.updated[rows])

    def _merge_articles(self, copy: int, original: int) -> None:
        for signals in self.signals.values():
            signals.merge_articles(copy, original)
        seeded = self.seeded_histories.values
        seeded[seeded == copy] = original
        for number, reads in self.reads.items():
            is_of_copy = reads[:, Read.ARTICLE] == copy
            if is_of_copy.any():
                merged = reads[~is_of_copy]
                for time, last_time, _, received in reads[is_of_copy].tolist():
                    merged = _with_read(merged, time, last_time, original, received)
                self.reads[number] = merged

    def feed_signals(self, events: Events, advance_to: int | None = None) -> None:
        list_by_list = np.lexsort((events.requests, events.user, events.time))
        events = events.take(list_by_list)
        for signals in self.signals.values():
            signals.feed(events)
            if advance_to is not None:
                signals.advance(advance_to)
            elif signals.waiting > MAX_WAITING:
                signals.advance(int(events.time[0]))

    def add_events(self, stored: Sequence[StoredEvent]) -> None:
        numbers = [self._number_of(event.reader) for event in stored]
        rows = self.articles.add([event.article for event in stored])
        times = [event.time for event in stored]
        kinds = [event.kind for event in stored]
        events = Events.of(times, numbers, rows, kinds)
        events = replace(events, request=self._request_keys(stored, events.user))
        self.feed_signals(events)
        for event, number, row in zip(stored, numbers, rows, strict=True):
            if event.reader and event.kind != SHOWN:
                reads = self.reads.get(number, NO_READS)
                self.reads[number] = _with_read(reads, event.time, event.time, row, event.received)
        self.last_received = stored[-1].received

    def _number_of(self, reader: str | None) -> int:
        return self.number_for(self.key_of(reader)) if reader else ANONYMOUS

    def _request_keys(self, stored: Sequence[StoredEvent], users: Array) -> Array:
        ids = [event.request_id or "" for event in stored]
        hash_by_id = {id: self.key_of(id) for id in set(ids)}
        hashes = np.array([hash_by_id[id] for id in ids], np.int64)
        return request_keys(users, np.array([id != "" for id in ids]), hashes)

    def erase(self, key: int) -> None:
        self.erased_keys.add(key)
        number = self.numbers.pop(key, None)
        if number is None:
            return
        self.reads.pop(number, None)
        if self._is_seeded(number):
            self.seeded_histories[number][:] = 0
            self._seeded_times_of(number)[:] = 0
        for signals in self.signals.values():
            signals.erase(number)

    def expire(self, before: int) -> bool:
        """Forgets the reads received before then, and returns whether there were any."""
        all_reads = np.concatenate([NO_READS, *self.reads.values()])
        if all_reads[:, Read.RECEIVED].min(initial=before) >= before:
            return False
        remaining = {}
        for number, reads in self.reads.items():
            recent = reads[reads[:, Read.RECEIVED] >= before]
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


def _joined(seeded: Array, seeded_times: Array, reads: Array) -> Array:
    """One history from seeded reads and sent ones. A read that is in both is there once."""
    articles = np.concatenate([seeded, reads[:, Read.ARTICLE]]).astype(np.int32)
    if not len(reads):
        return articles
    longest = longest_pause(is_anonymous=False)
    overlap_start = np.searchsorted(seeded_times, reads[0, Read.TIME] - longest, "right")
    if overlap_start == len(seeded):
        return articles

    overlap = articles[overlap_start:]
    times = np.concatenate([seeded_times[overlap_start:], reads[:, Read.TIME]])
    last_times = np.concatenate([seeded_times[overlap_start:], reads[:, Read.LAST_TIME]])
    by_article = np.lexsort((times, overlap))
    earlier = by_article[:-1]
    later = by_article[1:]
    is_close = continues_read(times[later] - last_times[earlier], longest)
    repeats = later[(overlap[later] == overlap[earlier]) & is_close]
    by_time = np.argsort(times, kind="stable")
    distinct = by_time[~np.isin(by_time, repeats)]
    return np.concatenate([articles[:overlap_start], overlap[distinct]])


def _with_read(reads: Array, time: int, last_time: int, article: int, received: int) -> Array:
    """The new read may join one that is there. If it comes late, it may join two into one."""
    of_article = np.flatnonzero(reads[:, Read.ARTICLE] == article)
    if len(of_article):
        before_start = reads[of_article, Read.TIME] - last_time
        after_end = time - reads[of_article, Read.LAST_TIME]
        pauses = np.maximum(before_start, after_end)
        joined = of_article[continues_read(pauses, longest_pause(is_anonymous=False))]
        time = reads[joined, Read.TIME].min(initial=time)
        last_time = reads[joined, Read.LAST_TIME].max(initial=last_time)
        received = reads[joined, Read.RECEIVED].max(initial=received)
        if len(joined) and reads[joined[0], Read.TIME] == time:  # it keeps its place among ties
            reads = np.delete(reads, joined[1:], axis=0)
            reads[joined[0]] = [time, last_time, article, received]
            return reads
        reads = np.delete(reads, joined, axis=0)

    place = np.searchsorted(reads[:, Read.TIME], time, "right")
    read = [time, last_time, article, received]
    return np.concatenate([reads[:place], [read], reads[place:]])[-MAX_HISTORY:]
