"""From articles and events that need no cleaning to a dataset."""

import numpy as np
import polars as pl

from newsrank.core.errors import UserError
from newsrank.core.ragged import Array
from newsrank.data.assemble import DatasetBuilder
from newsrank.data.dataset import Dataset
from newsrank.data.events import NO_REQUEST, SHOWN, Events
from newsrank.data.formats.tables import visits
from newsrank.data.formats.tables.event_rows import is_far_from_bulk
from newsrank.data.formats.tables.matching import BLANK_ARTICLES
from newsrank.data.formats.tables.report import ImportReport, Origin, Report
from newsrank.data.formats.tables.splits import split_by_time

MIN_LISTED_SHARE = 0.02  # of the reads; with fewer in logged lists, the log counts as clicks only


def load_exact(
    articles: pl.DataFrame,
    events: pl.DataFrame,
    *,
    language: str | None = None,
    test_days: float | None = None,
    clicks_only: bool = False,
) -> Dataset:
    """As `load_tables`, for ids and times that are exact. No id is cleaned, and no row refused.

    Args:
        articles: A table that `as_articles` gave.
        events: At least one row. Each is an event of its own, and those of one instant keep their
            order. The columns are `time` (microseconds since 1970), `user` (an id; null if
            anonymous), `article` (an id), `kind` (SHOWN, CLICK or PAGEVIEW), `request` (an id or
            null) and `pinned` (true where an editor put the article in the list).
        language: As in `load_tables`.
        test_days: As in `load_tables`.
        clicks_only: Learn from the reads alone, however many of them are in logged lists.

    Returns:
        The dataset. An id that only events name becomes a blank article. An event dated far from
        the rest counts at its own time, as it does on a server, but is in no list.

    Raises:
        UserError: There is no read and no list, or `test_days` leaves nothing to train on.

    Example:
        >>> articles, own_ids = export_articles(store)
        >>> data = load_exact(articles, export_events(store, own_ids), test_days=1)
    """
    report = Report()
    report.rows_read = {"articles": len(articles), "events": len(events)}
    builder = DatasetBuilder(articles)
    rows = events.select(
        origin=pl.lit(report.origin_number(Origin("the events", "row"))),
        line=pl.int_range(1, pl.len() + 1, dtype=pl.UInt32),
        time=pl.col("time").cast(pl.Int64),
        user=builder.users.add(events["user"]),
        article=builder.article_ids.add(events["article"]),
        kind=pl.col("kind").cast(pl.Int8),
        request=pl.when(pl.col("request").is_not_null()).then(pl.col("request").hash()),
        pinned=pl.col("pinned").fill_null(False),
    )
    named = rows.with_columns(name=events["article"])
    report.note(named.filter(pl.col("article") >= len(builder.articles)), BLANK_ARTICLES, "name")

    rows = rows.sort("time", maintain_order=True)
    is_misdated = rows.select(is_far_from_bulk(pl.col("time"))).to_series()
    if not is_misdated.all():  # as both of two events can be
        misdated = rows.filter(is_misdated)
        report.note(misdated, "events dated far from the rest of the log, left out of the lists")
        rows = rows.with_columns(is_misdated=is_misdated)
    return ExactLog(builder, rows, report, clicks_only).dataset(language, test_days)


class ExactLog:
    """The reads and the lists that the rows of `visits.distinct_events` come to.

    It doesn't keep the rows, so that a caller can free them before `dataset`. Those that the
    column `is_misdated` marks, if there is one, are in no list.
    """

    def __init__(
        self, builder: DatasetBuilder, rows: pl.DataFrame, report: Report, clicks_only: bool = False
    ) -> None:
        self._builder = builder
        self._report = report
        reads = visits.distinct_reads(rows, report)
        logged = visits.logged_candidates(_well_dated(rows), report)
        offers_a_choice = pl.len().over("list") > 1
        listed_clicks = logged.filter(offers_a_choice)["label"].sum()
        has_few_listed = listed_clicks < MIN_LISTED_SHARE * len(reads)
        from_reads = visits.reads_as_candidates(_well_dated(reads))
        self.clicks_only = (clicks_only or has_few_listed) and not from_reads.is_empty()
        self._candidates = from_reads if self.clicks_only else logged
        self._events = _timeline(rows, reads)

    def dataset(self, language: str | None, test_days: float | None) -> Dataset:
        builder = self._builder
        if self._candidates.is_empty():
            raise UserError(
                "The log has no read and no list that editors did not pin, so there is nothing to "
                "learn. Import it once it has clicks or pageviews."
            )
        markets = sorted(set(builder.articles["market"]) - {""}) or [""]
        article_markets = _article_markets(builder, markets)
        logs = split_by_time(
            self._candidates, article_markets, self.clicks_only, test_days, self._report
        )
        summary = ImportReport(
            log="clicks only" if self.clicks_only else "typed events",
            timezone="UTC",
            columns={},
            rows_read=self._report.rows_read,
            dropped=self._report.dropped,
            noted=self._report.noted,
        )
        languages = dict.fromkeys(markets, language or "")
        return builder.dataset(
            logs, self._events, markets=languages, source="tables", report=dict(summary)
        )


def _well_dated(rows: pl.DataFrame) -> pl.DataFrame:
    if "is_misdated" not in rows.columns:
        return rows
    return rows.filter(~pl.col("is_misdated"))


def _timeline(events: pl.DataFrame, reads: pl.DataFrame) -> Events:
    """Every impression and every read, in time order. A read has no more need of its request."""
    shown = events.select(*Events.COLUMNS, "request").filter(pl.col("kind") == SHOWN)
    requests = visits.impression_requests(shown)
    shown = shown.select(Events.COLUMNS)
    reads = reads.select(Events.COLUMNS)
    if requests is not None:
        shown = shown.with_columns(request=requests)
        reads = reads.with_columns(request=pl.lit(NO_REQUEST, pl.Int64))
    merged = pl.concat([shown, reads]).sort("time", maintain_order=True)
    return Events(**{column.name: column.to_numpy() for column in merged})


def _article_markets(builder: DatasetBuilder, markets: list[str]) -> Array:
    """Each article's position in `markets`. One that names no market is in the first."""
    stated = builder.articles["market"].replace_strict(markets, range(len(markets)), default=0)
    positions = np.zeros(len(builder.article_ids.ids), np.int16)  # blank articles come last
    positions[: len(stated)] = stated
    return positions
