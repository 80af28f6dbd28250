"""Feeds a dataset's events to the signals, in step with the questions that are asked of them."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from newsrank.core.ragged import Array
from newsrank.core.time import ALWAYS, NEVER
from newsrank.data.dataset import Dataset
from newsrank.data.events import Events
from newsrank.data.ids import IdIndex
from newsrank.signals.state import Signals

EVENTS_PER_BATCH, IMPRESSIONS_PER_BATCH = 500_000, 20_000


def describe(signals: Signals, articles: pl.DataFrame, markets: IdIndex) -> None:
    published = articles["published"].dt.epoch("us").fill_null(NEVER).to_numpy()
    signals.describe(np.arange(len(articles)), markets.add(articles["market"]), published)


class Replay:
    """Events from `until` on are never fed."""

    def __init__(self, data: Dataset, signals: Signals, until: int = NEVER) -> None:
        self.data, self.signals, self.until = data, signals, until
        self._fed = ALWAYS
        self._splits = [
            (split, split.time[split.by_time])
            for split in data.splits.values()
            if split.exposed.any()
        ]
        describe(signals, data.articles, IdIndex(pl.Series(list(data.markets))))

    def batches(self, stop: int) -> Iterator[Events]:
        """The events before `stop` that have not been handed out yet, exposures included."""
        while self._fed < stop:
            start = self._fed
            sources = [
                (self.data.events.time, EVENTS_PER_BATCH),
                *((times, IMPRESSIONS_PER_BATCH) for _, times in self._splits),
            ]
            self._fed = min(stop, *(_ahead(times, start, count) for times, count in sources))
            rows = [
                (split, slice(*np.searchsorted(times, [start, self._fed])))
                for split, times in self._splits
            ]
            shown = (split.exposures(split.by_time[part]) for split, part in rows)
            yield Events.merge(*shown, self.data.events.between(start, self._fed))

    def reach(self, first: int, last: int | None = None) -> Signals:
        """The signals, ready for questions about times from `first` to `last`."""
        for events in self.batches(min(first if last is None else last, self.until)):
            self.signals.feed(events)
            self.signals.advance(min(self._fed, first))
        self.signals.advance(first)
        return self.signals


def _ahead(times: Array, start: int, count: int) -> int:
    at = np.searchsorted(times, start) + count
    return int(times[at]) + 1 if at < len(times) else NEVER
