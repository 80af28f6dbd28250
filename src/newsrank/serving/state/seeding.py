"""Starting a server from a dataset: its events go into the store, and from there to the readers."""

from dataclasses import replace

import numpy as np
import polars as pl

from newsrank.core.progress import log
from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.core.time import ALWAYS, HOUR, NEVER, now
from newsrank.data.dataset import Dataset
from newsrank.data.events import ANONYMOUS, NO_REQUEST, PAGEVIEW, SHOWN, Events
from newsrank.data.impressions import Impressions
from newsrank.data.overlap import TOLERANCE, not_among
from newsrank.data.periods import period_of
from newsrank.ranking.articles import ArticleColumns
from newsrank.ranking.eligibility import EligibleArticles, Restrictions
from newsrank.ranking.pool import Pool
from newsrank.serving.state.articles import ArticleIndex
from newsrank.serving.state.readers import MAX_HISTORY, ReaderState
from newsrank.signals.replay import EVENTS_PER_BATCH, Replay
from newsrank.signals.state import Signals
from newsrank.store import seeded_events
from newsrank.store.articles import export_articles
from newsrank.store.database import Database
from newsrank.store.erasures import erasure_times, last_erasure
from newsrank.store.export import export_events
from newsrank.store.seeded_events import SEEDED_EVENT

MAX_HELD_BACK = 2_000_000  # candidates of the last split
MAX_IMPRESSIONS = 50_000_000  # the newest of a dataset; all its reads are kept


def keep_events(store: Database, data: Dataset) -> None:
    """Copies the dataset's events that the store lacks into it, unless that was done before."""
    if data.fingerprint in seeded_events.kept_seeds(store):
        return
    events = not_among(_as_rows(data), seeded_events.read_seeded_events(store))
    events = not_among(events, _stored_during(store, events))
    log.info("Seeding the store with %s events of the dataset", f"{len(events):,}")
    while True:  # packing takes too long to hold other writes up, so an erasure may come between
        with store.engine.connect() as db:
            erasure_before = last_erasure(db)
            readers = events["user"].unique().to_list() if erasure_before else []
            erased = erasure_times(store, db, readers)
        parts = seeded_events.pack(_without_erased(events, erased))
        with store.write(seqs=0) as (db, _):
            if last_erasure(db) == erasure_before:
                seeded_events.keep(store, db, data.fingerprint, parts)
                return


def _as_rows(data: Dataset) -> pl.DataFrame:
    user_ids = data.users.cast(pl.Categorical).extend_constant(None, 1)  # ANONYMOUS picks the null
    article_ids = data.articles["id"].cast(pl.Categorical)

    def rows(events: Events) -> pl.DataFrame:
        users = user_ids.gather(events.user)
        articles = article_ids.gather(events.article)
        columns = [events.time, users, articles, events.kind, events.requests]
        return pl.DataFrame(columns, SEEDED_EVENT, orient="col")

    untimed = rows(_untimed_reads(data)).with_columns(time=pl.lit(None, pl.Int64))
    parts = [untimed]
    to_skip = _count_impressions(data) - MAX_IMPRESSIONS
    for events in Replay(data, Signals()).batches(NEVER):
        is_shown = events.kind == SHOWN
        is_skipped = is_shown & (np.cumsum(is_shown) <= to_skip)
        to_skip -= int(is_skipped.sum())
        parts.append(rows(events.take(~is_skipped)))
    return pl.concat(parts)


def _count_impressions(data: Dataset) -> int:
    implied = [split.candidates.lengths[split.exposed].sum() for split in data.splits.values()]
    return int(sum(implied)) + int(np.count_nonzero(data.events.kind == SHOWN))


def _untimed_reads(data: Dataset) -> Events:
    """The start of each history that a file gives as ids alone, as MIND's do."""
    reader_count = len(data.users)
    reads = data.events.take(data.events.is_known_read)
    untimed = Ragged(np.empty(0, np.int32), np.zeros(reader_count + 1, np.int64))
    as_of = np.full(reader_count, ALWAYS)
    for split in data.splits.values():
        last = _last_impressions(split, reader_count)
        is_newer = (last >= 0) & (split.time[last] >= as_of)
        as_of[is_newer] = split.time[last[is_newer]]
        # A history ends with the reader's timed reads from before its impression.
        timed = np.bincount(reads.user[reads.time < as_of[reads.user]], minlength=reader_count)
        ends = split.live_end[last] - timed
        lengths = np.clip(ends - split.history_start[last], 0, MAX_HISTORY) * is_newer
        newer = Ragged.slices(split.timeline, ends - lengths, lengths)
        untimed = untimed.where(~is_newer[untimed.rows]).interleave(newer)
    events = Events.of(ALWAYS, untimed.rows, untimed.values, PAGEVIEW)
    return replace(events, request=np.full(len(events), NO_REQUEST))


def _last_impressions(split: Impressions, reader_count: int) -> Array:
    """The row of each reader's last impression, or -1."""
    last = np.full(reader_count + 1, -1)  # ANONYMOUS indexes the extra place
    last[split.user[split.by_time]] = split.by_time
    return last[:ANONYMOUS]


def _stored_during(store: Database, events: pl.DataFrame) -> pl.DataFrame:
    """The events that were sent to the store about the same days."""
    times = events["time"].drop_nulls().to_numpy()
    if not len(times):
        return events.clear()
    period = (int(times.min()) - TOLERANCE, int(times.max()) + TOLERANCE)
    _, own_ids = export_articles(store)
    stored = export_events(store, own_ids, period)
    is_anonymous_read = pl.col("user").is_null() & (pl.col("kind") != SHOWN)
    is_first = pl.struct("request", "article", is_anonymous_read).is_first_distinct()
    return stored.filter(~is_anonymous_read | pl.col("request").is_null() | is_first)


def _without_erased(events: pl.DataFrame, erased_at: dict[str, int]) -> pl.DataFrame:
    if not erased_at:
        return events
    erased_until = pl.col("user").cast(pl.String).replace_strict(erased_at, default=None)
    is_later = (pl.col("time") > erased_until).fill_null(False)
    return events.filter(erased_until.is_null() | is_later)


def seed_readers(readers: ReaderState, store: Database, given: Dataset | None) -> None:
    """Gives the store's seeded events to the histories and the signals. Call it first."""
    events = _numbered(seeded_events.read_seeded_events(store), readers)
    reads = events.take(events.is_known_read)
    by_reader = np.argsort(reads.user, kind="stable")
    counts = np.bincount(reads.user, minlength=readers.next_number)
    newest = Ragged(by_reader, offsets_of(counts)).last(MAX_HISTORY)
    readers.seeded_histories = newest.with_values(reads.article[newest.values])
    readers.seeded_times = reads.time[newest.values]

    held_back_from = min(_held_back_from(given), now())
    timed = events.between(ALWAYS + 1, NEVER)
    for start in range(0, len(timed), EVENTS_PER_BATCH):
        batch = timed.take(slice(start, start + EVENTS_PER_BATCH))
        counted_until = min(int(batch.time[-1]), held_back_from)
        readers.feed_signals(batch, counted_until)


def _numbered(rows: pl.DataFrame, readers: ReaderState) -> Events:
    user_ids = rows["user"].drop_nulls().unique(maintain_order=True)
    numbers = [readers.number_for(readers.key_of(id)) for id in user_ids]
    article_ids = rows["article"].unique(maintain_order=True)
    article_rows = readers.articles.add(article_ids.to_list())
    events = Events.of(
        rows["time"].fill_null(ALWAYS).to_numpy(),
        _looked_up(rows["user"], user_ids, np.array(numbers, np.int32)),
        _looked_up(rows["article"], article_ids, article_rows),
        rows["kind"].to_numpy(),
    )
    return replace(events, request=rows["request"].to_numpy())


def _looked_up(ids: pl.Series, distinct: pl.Series, numbers: Array) -> Array:
    table = pl.DataFrame({"id": distinct, "number": numbers})
    found = ids.to_frame("id").join(table, on="id", how="left", maintain_order="left")
    return found["number"].fill_null(ANONYMOUS).to_numpy()


def _held_back_from(data: Dataset | None) -> int:
    """The last split's events are not counted until a request asks, so it can be replayed."""
    if data is None:
        return NEVER
    last_split = list(data.splits.values())[-1]
    if len(last_split.candidates.values) < MAX_HELD_BACK:
        return period_of(last_split).first
    return data.end


def archive(data: Dataset, articles: ArticleIndex, max_age: float) -> Pool | None:
    """For a dataset that is too old to have an eligible article: those eligible at its end."""
    if data.end > now() - max_age * HOUR:
        return None
    signals = Replay(data, Signals(delay=0)).reach(data.end)
    restrictions = Restrictions(ArticleColumns.of(data.articles), market="", max_age=max_age)
    pool = EligibleArticles.at(restrictions, signals, data.end).pool
    rows = articles.find(data.articles["id"].gather(pool.rows)).astype(np.int64)
    _, in_order = np.unique(rows, return_index=True)  # two ids may be one article
    return replace(pool, rows=rows).take(in_order)
