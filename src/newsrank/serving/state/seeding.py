"""Starting a server from a dataset."""

from dataclasses import replace

import numpy as np
import polars as pl

from newsrank.core.ragged import Array, Ragged
from newsrank.core.time import DAY, HOUR, NEVER, now
from newsrank.data.dataset import Dataset
from newsrank.data.events import ANONYMOUS, SHOWN
from newsrank.ranking.pool import Pool
from newsrank.serving.state.activity import MAX_HISTORY, Activity
from newsrank.serving.state.catalog import Catalog
from newsrank.signals.replay import Replay
from newsrank.signals.state import Signals

MAX_HELD_BACK = 2_000_000  # candidates of the last split


def _histories(data: Dataset) -> Ragged:
    """Each reader's, as of their last impression, and then their later reads."""
    readers = len(data.users)
    since, lists = (
        np.full(readers + 1, -NEVER),
        Ragged(np.empty(0, np.int32), np.zeros(readers + 1, np.int64)),
    )
    for split in data.splits.values():
        last = np.full(readers + 1, -1)
        last[split.user[split.by_time]] = split.by_time
        newer = ((last >= 0) & (split.time[last] >= since))[:-1]
        since[:-1][newer] = split.time[last[:-1][newer]]
        ends = split.live_end[last[:-1]]
        lengths = np.minimum(ends - split.history_start[last[:-1]], MAX_HISTORY) * newer
        lists = lists.where(~newer[lists.rows]).interleave(
            Ragged.slices(split.timeline, ends - lengths, lengths)
        )
    events = data.events
    later = events.take(
        np.flatnonzero(
            (events.kind != SHOWN)
            & (events.user != ANONYMOUS)
            & (events.time >= since[events.user])
        )
    )
    order = np.argsort(later.user, kind="stable")
    return lists.interleave(
        Ragged(later.article[order], np.searchsorted(later.user[order], np.arange(readers + 1)))
    ).last(MAX_HISTORY)


def seed_activity(activity: Activity, data: Dataset) -> None:
    """Before any other event. The last split's events wait for a request's time, so it can be replayed."""
    rows, last = activity.catalog.add(data.articles["id"].to_list()), list(data.splits.values())[-1]
    for id in data.users:
        activity.number(activity.key(id))
    histories = _histories(data)
    activity.seeded = histories.with_values(rows[histories.values])
    hold = int(last.time.min()) if len(last.candidates.values) < MAX_HELD_BACK else data.end
    for events in Replay(data, Signals()).batches(NEVER):
        if len(events):
            activity.feed(
                replace(events, article=rows[events.article]),
                clock=min(int(events.time[-1]), hold, now()),
            )


def archive(data: Dataset, catalog: Catalog, max_age: float) -> Pool | None:
    """For a dataset that is too old to have any live article: those that were live at its end."""
    if data.end > now() - max_age * HOUR:
        return None
    births: Array = (
        data.articles["published"].dt.epoch("us").fill_null(NEVER).to_numpy(writable=True)
    )
    for events in Replay(data, Signals()).batches(NEVER):
        np.minimum.at(births, events.article, events.time)
    recent = data.events.between(data.end - DAY, data.end)
    trend = np.bincount(recent.article[recent.kind != SHOWN], minlength=len(births)).astype(
        np.float64
    )
    live = (
        (births >= data.end - max_age * HOUR)
        & (births < data.end)
        & ~data.articles["missing"].to_numpy()
    )
    rows = catalog.find(data.articles["id"].filter(pl.Series(live)))
    return Pool(rows.astype(np.int64), births[live], trend[live]).take(np.argsort(rows))
