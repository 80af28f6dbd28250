"""From the text of the events table to checked rows of numbers."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from newsrank.core.ragged import Array
from newsrank.core.time import DAY
from newsrank.data.assemble import DatasetBuilder
from newsrank.data.formats.tables import cells
from newsrank.data.formats.tables.matching import CodedColumn, match_articles
from newsrank.data.formats.tables.report import Report
from newsrank.data.formats.tables.time_spellings import parse_times
from newsrank.data.formats.tables.times import TimeOptions, with_utc_time
from newsrank.data.ids import NOT_FOUND, IdIndex

# An event this far outside the bulk of the log has a wrong clock.
MAX_BEFORE_BULK = 360 * DAY
MAX_AFTER_BULK = 60 * DAY
BULK_QUANTILES = (0.02, 0.98)

_STARTS_WITH_CLOCK = r"^\d{1,2}(:\d\d|\.\d\d\.\d\d|\.\d\d$)"  # 15:04, 15.04.05 or 15.04
_HAS_YEAR = r"\d{4} "  # then 14.03.2024 15.04 is no clock
_SPREADSHEET_DAY_ZERO = "1899-12-3"  # the 30th or 31st: a spreadsheet's date for a bare clock


class _BatchCoder:
    """Replaces a column's text with numbers, batch by batch.

    Each batch is numbered on its own, so that none pays for all the values before it. A value
    that comes in several batches has a code for each.
    """

    def __init__(self) -> None:
        self._values: list[pl.Series] = []
        self._count = 0

    def encode(self, column: pl.Series) -> Array:
        distinct = IdIndex()
        codes = distinct.add(column)
        codes = np.where(codes < 0, -1, codes + self._count)
        self._values.append(distinct.ids)
        self._count += len(distinct.ids)
        return codes

    def column(self, codes: pl.Series) -> CodedColumn:
        null = pl.Series("id", [None], pl.String)
        return CodedColumn(codes.to_numpy(), pl.concat([*self._values, null], rechunk=True))


def parse_events(
    batches: Iterable[pl.DataFrame],
    builder: DatasetBuilder,
    time_options: TimeOptions,
    report: Report,
) -> pl.DataFrame:
    """The usable events in the batches of a `TableReader`, in their order, with these columns.

    - `origin`, `line`: for the report.
    - `time`: in UTC.
    - `user`, `article`: their numbers in `builder`, which learns the new ones.
    - `kind`, `clicked`: null where the log doesn't say.
    - `request`, `event`: hashes of those ids, or null.
    - `pinned`: whether an editor put the article in its list.
    """
    coders = {role: _BatchCoder() for role in ("user", "article", "url")}
    parsed = (_parse_batch(batch, coders, report) for batch in batches)
    rows = pl.concat(parsed, how="diagonal", rechunk=True)  # batches differ in their date orders
    report.check_mostly_usable("events")

    reason = f"times with no offset, taken as {time_options.zone} (see --timezone)"
    report.note(rows.select("origin", "line").filter(~rows["is_utc"]), reason)
    rows = with_utc_time(rows, time_options, report)
    reason = "events whose date doesn't fit --date-order"
    rows = report.drop_unusable("events", rows, pl.col("time").is_null(), reason)
    reason = "events dated far from the rest of the log"
    rows = report.drop_unusable("events", rows, is_far_from_bulk(pl.col("time")), reason)

    ids = coders["article"].column(rows["article"])
    urls = coders["url"].column(rows["url"])
    articles = match_articles(rows, ids, urls, builder, report)
    report.check_mostly_usable("events")
    rows = rows.drop("url").with_columns(article=articles).filter(pl.col("article") != NOT_FOUND)

    users = coders["user"].column(rows["user"])
    return rows.with_columns(user=builder.users.add(users.values)[users.codes])


def _parse_batch(
    rows: pl.DataFrame, coders: dict[str, _BatchCoder], report: Report
) -> pl.DataFrame:
    """Leaves no text in the batch, so that a long log fits in memory."""
    for role in ("user", "article", "request"):
        cells.check_ids_are_whole(rows, role, report)
    if rows["date"].null_count() < len(rows):
        rows = rows.with_columns(time=_date_and_time_joined())

    times = parse_times(rows["time"])
    rows = rows.hstack(times).with_columns(
        kind=cells.as_event_kind("type"),
        is_clicked=cells.as_boolean("clicked"),
    )
    rows = _usable(rows, times.drop("is_utc").columns, report)
    rows = rows.with_columns(user=_unless_blank("user"), request=_unless_blank("request"))

    codes = [pl.Series(role, coder.encode(rows[role])) for role, coder in coders.items()]
    return rows.select(
        "origin",
        "line",
        "kind",
        *times.columns,
        *codes,
        clicked="is_clicked",
        request=_hashed("request"),
        event=_hashed("event"),
        pinned=cells.as_boolean("pinned").fill_null(False),
    )


def _date_and_time_joined() -> pl.Expr:
    """The `time` column, with `date` before it where it holds only a time of day."""
    time = pl.col("time")
    is_clock = time.str.contains(_STARTS_WITH_CLOCK) & ~time.str.contains(_HAS_YEAR)
    is_spreadsheet_clock = time.str.starts_with(_SPREADSHEET_DAY_ZERO)
    day = pl.col("date").str.strip_suffix(" 00:00:00")
    clock = time.str.replace(rf"^{_SPREADSHEET_DAY_ZERO}\d ", "")
    joined = pl.when(is_clock | is_spreadsheet_clock).then(day + " " + clock)
    return pl.coalesce(joined, "time", "date")


def _usable(rows: pl.DataFrame, time_readings: list[str], report: Report) -> pl.DataFrame:
    has_no_time = pl.all_horizontal(pl.col(time_readings).is_null())
    reason = "events with no readable time"
    rows = report.drop_unusable("events", rows, has_no_time, reason, quote="time")

    has_no_article = pl.col("article").is_null() & pl.col("url").is_null()
    reason = "events that name no article"
    rows = report.drop_unusable("events", rows, has_no_article, reason)

    has_other_type = pl.col("kind").is_null() & pl.col("type").is_not_null()
    reason = "events of a type other than impression, click and pageview"
    rows = report.drop_unusable("events", rows, has_other_type, reason, quote="type")

    has_unclear_flag = pl.col("is_clicked").is_null() & ~cells.is_blank("clicked")
    reason = "events whose clicked flag is neither true nor false"
    return report.drop_unusable("events", rows, has_unclear_flag, reason, quote="clicked")


def _unless_blank(role: str) -> pl.Expr:
    return pl.when(~cells.is_blank(role)).then(role)


def _hashed(role: str) -> pl.Expr:
    return pl.when(pl.col(role).is_not_null()).then(pl.col(role).hash())


def is_far_from_bulk(time: pl.Expr) -> pl.Expr:
    low, high = BULK_QUANTILES
    earliest = time.quantile(low, "higher") - MAX_BEFORE_BULK
    latest = time.quantile(high, "lower") + MAX_AFTER_BULK
    return ~time.is_between(earliest, latest)
