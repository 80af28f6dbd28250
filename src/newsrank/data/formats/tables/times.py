"""From parsed times to UTC, by what only a whole table shows.

That is whether the day or the month comes first, and where the clocks were put back.
"""

from dataclasses import dataclass
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import polars as pl

from newsrank.core.errors import UserError, unknown
from newsrank.core.ragged import Array
from newsrank.core.time import DAY, HOUR
from newsrank.data.formats.tables.report import Report
from newsrank.data.formats.tables.time_spellings import DATE_ORDERS, DateOrder

_NEIGHBOURS = 2  # rows on each side of a repeated hour that must be in order too


@dataclass(frozen=True)
class TimeOptions:
    zone: str  # of times that state none
    date_order: DateOrder | None  # None leaves it to the table

    @staticmethod
    def checked(zone: str, date_order: DateOrder | None) -> "TimeOptions":
        if date_order not in (None, *DATE_ORDERS):
            raise unknown("date order", str(date_order), DATE_ORDERS)
        try:
            known_zone = ZoneInfo("UTC" if zone.upper() == "UTC" else zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise UserError(
                f"There is no time zone {zone!r}. Use a name such as Europe/Copenhagen or UTC."
            ) from None
        return TimeOptions(known_zone.key, date_order)


def with_utc_time(rows: pl.DataFrame, options: TimeOptions, report: Report) -> pl.DataFrame:
    """Replaces the columns of `parse_times` with `time`, which is null where there is none."""
    rows = _with_one_date_order(rows, options.date_order, report)
    if options.zone == "UTC":
        return rows.rename({"stated": "time"}).drop("is_utc")
    return _from_local_time(rows, options.zone, report)


def _with_one_date_order(
    rows: pl.DataFrame, order: DateOrder | None, report: Report
) -> pl.DataFrame:
    """Fills `stated` in for dates such as 01/02/24."""
    possible = [name for name in DATE_ORDERS if name in rows.columns]
    if not possible:
        return rows
    if order is None:
        order = _infer_date_order(rows, possible, report)
    if order in possible:
        rows = rows.with_columns(stated=pl.coalesce("stated", order))
    return rows.drop(possible)


def _infer_date_order(rows: pl.DataFrame, possible: list[DateOrder], report: Report) -> DateOrder:
    """The order that fits every date. If several do, they must agree on every date."""
    undecided = rows.filter(pl.any_horizontal(pl.col(possible).is_not_null()))
    fitting = [order for order in possible if not undecided[order].has_nulls()]
    if not fitting:
        misfit = report.locate(undecided.filter(pl.col(possible[0]).is_null()))
        other_misfit = report.locate(undecided.filter(pl.col(possible[1]).is_null()))
        raise UserError(
            "The dates mix day-first and month-first spellings "
            f"(compare {misfit} with {other_misfit}). Export them in one."
        )

    ambiguous = undecided.filter(pl.any_horizontal(pl.col(fitting) != pl.col(fitting[0])))
    if len(ambiguous):
        readings = " or ".join(f"{_date(ambiguous[order][0])} ({order})" for order in fitting)
        raise UserError(
            f"{report.locate(ambiguous)}: the day and the month can't be told apart; "
            f"this date could be {readings}. Say which with --date-order {'|'.join(fitting)}."
        )
    return fitting[0]


def _date(time: int) -> str:
    return str(np.datetime64(time, "us").astype("datetime64[D]"))


def _from_local_time(rows: pl.DataFrame, zone: str, report: Report) -> pl.DataFrame:
    stated = pl.col("stated")
    rows = rows.with_columns(
        earliest=_in_utc(stated, zone, if_ambiguous="earliest"),
        latest=_in_utc(stated, zone, if_ambiguous="latest"),
    )
    is_skipped = pl.col("earliest").is_null() & stated.is_not_null()
    reason = f"times that {zone} skips in spring, read as an hour later"
    report.note(rows.filter(is_skipped), reason)

    time = (
        pl.when(pl.Series(_is_after_clocks_went_back(rows, zone, report)))
        .then("latest")
        .when(is_skipped)
        .then(_in_utc(stated + HOUR, zone, if_ambiguous="earliest"))
        .otherwise("earliest")
    )
    return rows.with_columns(time=time).drop("stated", "is_utc", "earliest", "latest")


def _in_utc(stated: pl.Expr, zone: str, if_ambiguous: Literal["earliest", "latest"]) -> pl.Expr:
    """Null for a local time that the zone skips."""
    naive = stated.cast(pl.Datetime("us"))
    local = naive.dt.replace_time_zone(zone, ambiguous=if_ambiguous, non_existent="null")
    return pl.when("is_utc").then("stated").otherwise(local.dt.epoch("us"))


def _is_after_clocks_went_back(rows: pl.DataFrame, zone: str, report: Report) -> Array:
    """Which rows are in the second run of the hour that comes twice in autumn."""
    is_ambiguous = (rows["earliest"] != rows["latest"]).fill_null(False)
    ambiguous_rows = np.flatnonzero(is_ambiguous.to_numpy())
    days = rows["stated"].gather(ambiguous_rows).to_numpy() // DAY

    is_second_run = np.zeros(len(rows), bool)
    for day in np.unique(days):
        hour_rows = ambiguous_rows[days == day]
        last_of_first_run = _row_before_step_back(rows["stated"], hour_rows)
        if last_of_first_run is None:
            reason = f"times that {zone} has twice in autumn, read as the first"
            report.note(rows[hour_rows], reason)
        else:
            is_second_run[hour_rows[hour_rows > last_of_first_run]] = True
    return is_second_run


def _row_before_step_back(stated: pl.Series, hour_rows: Array) -> int | None:
    """In a log that is in order, the repeated hour's rows are adjacent, and step back just once."""
    first = int(hour_rows[0])
    last = int(hour_rows[-1])
    are_adjacent = last - first + 1 == len(hour_rows)
    start = max(first - _NEIGHBOURS, 0)
    times = stated[start : last + _NEIGHBOURS + 1].fill_null(0).to_numpy()
    steps_back = np.flatnonzero(np.diff(times) < 0)
    if are_adjacent and len(steps_back) == 1:
        return start + int(steps_back[0])
    return None
