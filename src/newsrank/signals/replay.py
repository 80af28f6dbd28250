"""Feeds a dataset's events to the signals, in step with the questions that are asked of them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from newsrank.core.ragged import Array
from newsrank.core.time import ALWAYS, NEVER
from newsrank.data.dataset import Dataset
from newsrank.data.events import Events
from newsrank.data.ids import IdIndex
from newsrank.data.impressions import Impressions
from newsrank.signals.state import Signals

EVENTS_PER_BATCH = 500_000
IMPRESSIONS_PER_BATCH = 20_000


class _ShownLists(NamedTuple):
    split: Impressions
    times: Array  # in rising order

    def between(self, start: int, stop: int) -> Events:
        first, end = np.searchsorted(self.times, [start, stop])
        return self.split.exposures(self.split.by_time[first:end])


class Replay:
    """Brings `signals` up to the times that are asked about, from a dataset's log.

    Args:
        data: Its articles, its events, and the exposures in its splits.
        signals: Empty signals, which the replay fills.
        until: Events from this time on are never fed.

    Example:
        >>> signals = Replay(data, Signals()).reach(data.end)
    """

    def __init__(self, data: Dataset, signals: Signals, until: int = NEVER) -> None:
        self.data = data
        self.signals = signals
        self.until = until
        self._handed_out_until = ALWAYS
        self._shown = [
            _ShownLists(split, split.time[split.by_time])
            for split in data.splits.values()
            if split.exposed.any()
        ]
        _describe_articles(signals, data)

    def batches(self, stop: int) -> Iterator[Events]:
        """The events before `stop` that have not been handed out yet, exposures included."""
        while self._handed_out_until < stop:
            start = self._handed_out_until
            end = min(stop, self._end_of_batch(start))
            self._handed_out_until = end
            exposures = (lists.between(start, end) for lists in self._shown)
            yield Events.merge(*exposures, self.data.events.between(start, end))

    def reach(self, first: int, last: int | None = None) -> Signals:
        """The signals, ready for questions about times from `first` to `last`."""
        if last is None:
            last = first
        for events in self.batches(min(last, self.until)):
            self.signals.feed(events)
            self.signals.advance(min(self._handed_out_until, first))
        self.signals.advance(first)
        return self.signals

    def _end_of_batch(self, start: int) -> int:
        """The time at which the first of the sources has given a full batch."""
        ends = [_time_after(lists.times, start, IMPRESSIONS_PER_BATCH) for lists in self._shown]
        ends.append(_time_after(self.data.events.time, start, EVENTS_PER_BATCH))
        return min(ends)


def _describe_articles(signals: Signals, data: Dataset) -> None:
    articles = data.articles
    markets = IdIndex(pl.Series([""])).add(articles["market"])  # the blank one is NO_MARKET
    times = articles.select(pl.col("published", "updated").dt.epoch("us").fill_null(NEVER))
    published = times["published"].to_numpy()
    updated = times["updated"].to_numpy()
    signals.describe(np.arange(len(articles)), markets, published, updated)


def _time_after(times: Array, start: int, count: int) -> int:
    """Just past the time that lies `count` places after `start`; NEVER if there is none."""
    place = np.searchsorted(times, start) + count
    return int(times[place]) + 1 if place < len(times) else NEVER
