"""Starting a server from a dataset."""

from dataclasses import replace

import numpy as np
import polars as pl

from newsrank.core.ragged import Array, Ragged
from newsrank.core.time import ALWAYS, DAY, HOUR, NEVER, now
from newsrank.data.dataset import Dataset
from newsrank.data.events import ANONYMOUS, SHOWN
from newsrank.data.impressions import Impressions
from newsrank.ranking.pool import Pool
from newsrank.serving.state.articles import ArticleIndex
from newsrank.serving.state.readers import MAX_HISTORY, ReaderState
from newsrank.signals.replay import Replay
from newsrank.signals.state import Signals

MAX_HELD_BACK = 2_000_000  # candidates of the last split


def seed_readers(readers: ReaderState, data: Dataset) -> None:
    """Gives the dataset's readers their histories, and the signals its events. Call it first."""
    rows = readers.articles.add(data.articles["id"].to_list())
    for id in data.users:
        readers.number_for(readers.key_of(id))
    histories = _histories(data)
    readers.seeded_histories = histories.with_values(rows[histories.values])
    held_back_from = _held_back_from(data)
    for events in Replay(data, Signals()).batches(NEVER):
        if len(events):
            counted_until = min(int(events.time[-1]), held_back_from, now())
            readers.feed_signals(replace(events, article=rows[events.article]), counted_until)


def _held_back_from(data: Dataset) -> int:
    """The last split's events are not counted until a request asks, so it can be replayed."""
    last_split = list(data.splits.values())[-1]
    if len(last_split.candidates.values) < MAX_HELD_BACK:
        return int(last_split.time.min())
    return data.end


def _histories(data: Dataset) -> Ragged:
    """Each reader's, as of their last impression, and then their later reads."""
    reader_count = len(data.users)
    histories = Ragged(np.empty(0, np.int32), np.zeros(reader_count + 1, np.int64))
    as_of = np.full(reader_count, ALWAYS)
    for split in data.splits.values():
        last = _last_impressions(split, reader_count)
        is_newer = (last >= 0) & (split.time[last] >= as_of)
        as_of[is_newer] = split.time[last[is_newer]]
        ends = split.live_end[last]
        lengths = np.minimum(ends - split.history_start[last], MAX_HISTORY) * is_newer
        newer = Ragged.slices(split.timeline, ends - lengths, lengths)
        kept = histories.where(~is_newer[histories.rows])
        histories = kept.interleave(newer)
    return histories.interleave(_reads_since(data, as_of)).last(MAX_HISTORY)


def _last_impressions(split: Impressions, reader_count: int) -> Array:
    """The row of each reader's last impression, or -1."""
    last = np.full(reader_count + 1, -1)  # ANONYMOUS indexes the extra place
    last[split.user[split.by_time]] = split.by_time
    return last[:ANONYMOUS]


def _reads_since(data: Dataset, since: Array) -> Ragged:
    """The articles that each reader read from their own time in `since` on."""
    events = data.events
    starts = np.append(since, NEVER)  # ANONYMOUS indexes the extra place
    is_wanted = (events.kind != SHOWN) & (events.time >= starts[events.user])
    reads = events.take(np.flatnonzero(is_wanted))
    by_reader = np.argsort(reads.user, kind="stable")
    offsets = np.searchsorted(reads.user[by_reader], np.arange(len(since) + 1))
    return Ragged(reads.article[by_reader], offsets)


def archive(data: Dataset, articles: ArticleIndex, max_age: float) -> Pool | None:
    """For a dataset that is too old to have an eligible article: those eligible at its end."""
    if data.end > now() - max_age * HOUR:
        return None
    published = data.articles["published"].dt.epoch("us")
    births: Array = published.fill_null(NEVER).to_numpy(writable=True)
    for events in Replay(data, Signals()).batches(NEVER):
        np.minimum.at(births, events.article, events.time)
    last_day = data.events.between(data.end - DAY, data.end)
    last_reads = last_day.article[last_day.kind != SHOWN]
    trend = np.bincount(last_reads, minlength=len(births)).astype(np.float64)
    was_young = (births >= data.end - max_age * HOUR) & (births < data.end)
    was_eligible = was_young & ~data.articles["missing"].to_numpy()
    rows = articles.find(data.articles["id"].filter(pl.Series(was_eligible)))
    pool = Pool(rows.astype(np.int64), births[was_eligible], trend[was_eligible])
    return pool.take(np.argsort(rows))
