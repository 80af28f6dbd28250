"""Times as people export them. Whether the day or the month comes first is settled over a whole table."""

from typing import Literal, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import polars as pl

from newsrank.core.errors import UserError
from newsrank.core.time import DAY, HOUR, MINUTE, SECOND
from newsrank.data.formats.tables.report import Report

DateOrder = Literal["dmy", "mdy", "ymd"]
ORDERS = get_args(DateOrder)
_ISO = [f"%Y-%m-%d{joint}%H:%M:%S%.f{zone}" for zone in ("", "%#z") for joint in " T"]
_MONTHS = (
    "jan jän ene gen|feb fév fev|mar mär mrz mrt maa|apr avr abr|may maj mai mei mag|jun juin giu|jul juil lug|"
    "aug aoû aou ago|sep set|oct okt ott out|nov|dec dez déc dic des"
)
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9, "kst": 9}
_ZONES |= {
    "est": -5,
    "edt": -4,
    "cdt": -5,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
}  # CST, BST and IST mean several
_SPELLING = (
    r"^(?:\p{L}{2,}\.?,? )??"  # a weekday
    r"(?P<a>\d{1,4}|\p{L}{3,})(?:st|nd|rd|th)?[-/.,年 ]+"
    r"(?P<b>\d{1,2}|\p{L}{3,})(?:st|nd|rd|th)?[-/.,月 ]+(?P<c>\d{1,4})[.日]?"
    r"(?:(?:t|,? +(?:at |kl\.? |um )?)(?P<hour>\d{1,2})[:.h](?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d)(?:[.,](?P<part>\d+))?)?"
    r" ?(?P<half>[ap]\.?m\.?)?)?"
    r" ?(?P<zone>[a-z]{1,4})? ?(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?(?: ?[(\[].*[)\]])?$"
)
_COMPACT = r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:t?(\d\d)(\d\d)(\d\d)?(z?))?$"
_SPREADSHEET_EPOCH = -25569  # days from 1970 to the day that spreadsheets count from


def check_zone(name: str) -> str:
    try:
        return ZoneInfo("UTC" if name.upper() == "UTC" else name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UserError(
            f"There is no time zone {name!r}. Use a name such as Europe/Copenhagen or UTC."
        ) from None


def _number(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Int64, strict=False)


def _month(name: str) -> pl.Expr:
    numbers = {
        word: number for number, words in enumerate(_MONTHS.split("|"), 1) for word in words.split()
    }
    named = (
        pl.col(name).str.head(n).replace_strict(numbers, default=None, return_dtype=pl.Int64)
        for n in (4, 3)
    )
    return pl.coalesce(_number(name), *named)


def _spelt(text: pl.Series) -> pl.DataFrame:
    text = text.str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_prefix("'")
    text = text.str.replace(_COMPACT, "$1-$2-$3 $4:$5:$6$7").str.replace(r" ::$|:(z?)$", "$1")
    parts = (
        text.str.extract_groups(_SPELLING)
        .struct.unnest()
        .with_columns(number=text.str.replace(",", ".").cast(pl.Float64, strict=False), text=text)
    )
    hour, number = _number("hour").fill_null(0), pl.col("number")
    hour = (
        pl.when(pl.col("half").is_null())
        .then(hour)
        .when(hour <= 12)
        .then(hour % 12 + 12 * pl.col("half").str.starts_with("p"))
    )
    minute, second = _number("minute").fill_null(0), _number("second").fill_null(0)
    clock = (
        hour * HOUR
        + minute * MINUTE
        + second * SECOND
        + pl.col("part").str.pad_end(6, "0").str.head(6).cast(pl.Int64).fill_null(0)
    )
    clock = pl.when(hour <= 24, minute < 60, second <= 60).then(clock)
    offset = (_number("hours") * HOUR + _number("minutes").fill_null(0) * MINUTE) * pl.col(
        "sign"
    ).replace_strict({"+": 1, "-": -1}, default=None)
    named = pl.col("zone").replace_strict(_ZONES, default=None, return_dtype=pl.Int64) * HOUR
    zoned = pl.col("zone").is_not_null() | offset.is_not_null()
    clock = clock - pl.when(zoned).then(pl.coalesce(offset, named)).otherwise(0)

    def moment(year: str, month: str, day: str) -> pl.Expr:
        digits = pl.col(year).str.len_chars()
        full = pl.when(digits == 4).then(_number(year)).when(digits == 2).then(_number(year) + 2000)
        date = pl.format("{}-{}-{}", full, _month(month), _number(day)).str.to_date(
            "%Y-%m-%d", strict=False
        )
        return date.cast(pl.Int64) * DAY + clock

    serial = number.is_between(30_000, 80_000)
    counted = pl.when(serial).then(
        ((number + _SPREADSHEET_EPOCH) * 86_400).round().cast(pl.Int64, strict=False) * SECOND
    )
    for scale in 1, 10**3, 10**6:  # Unix seconds, milliseconds and microseconds
        counted = counted.when(number.is_between(4e8 * scale, 5e9 * scale)).then(
            (number * (SECOND // scale)).round().cast(pl.Int64, strict=False)
        )  # type: ignore[assignment]
    counted = counted.when(number.is_between(4e17, 5e18)).then(_number("text") // 1000)  # type: ignore[assignment]
    counted = pl.when(~pl.col("text").str.contains("e")).then(
        counted
    )  # 1.68E+12 has lost its digits
    dmy, mdy, ymd = moment("c", "b", "a"), moment("c", "a", "b"), moment("a", "b", "c")
    sure = (
        pl.when(pl.col("a").str.contains(r"^\d{4}"))
        .then(ymd)
        .when(_number("a").is_null())
        .then(mdy)
    )
    sure = sure.when(_number("b").is_null()).then(dmy).otherwise(counted)  # type: ignore[assignment]
    sure = pl.coalesce(counted, sure)  # type: ignore[assignment]
    unsure = {
        order: pl.when(sure.is_null()).then(x)
        for order, x in zip(ORDERS, (dmy, mdy, ymd), strict=True)
    }
    return parts.select(wall=sure, utc=zoned | (number.is_not_null() & ~serial), **unsure)


def read_times(text: pl.Series) -> pl.DataFrame:
    """`wall` (microseconds), whether that is `utc` already, and for dates such as 01/02/24 each order's reading."""
    sample = text.drop_nulls().head(1)
    for spelling in _ISO:
        if (
            sample.str.contains(r"^\d{4}-").all()
            and not sample.str.to_datetime(spelling, strict=False).has_nulls()
        ):
            times = text.str.to_datetime(spelling, time_unit="us", strict=False, cache=False)
            if times.null_count() == text.null_count() and (times.dt.year() > 1000).all():
                return pl.DataFrame({"wall": times.dt.epoch("us")}).with_columns(
                    utc=spelling.endswith("z")
                )
    distinct = text.unique()
    table = _spelt(distinct).with_columns(text=distinct)
    table = (
        text.to_frame("text").join(table, on="text", how="left", maintain_order="left").drop("text")
    )
    return table.drop(order for order in ORDERS if table[order].null_count() == len(table))


def settle_times(
    rows: pl.DataFrame, zone: str, order: DateOrder | None, report: Report
) -> pl.DataFrame:
    """From the columns of `read_times` to `time`, in UTC."""
    if readings := [name for name in ORDERS if name in rows.columns]:
        order = order or _order(
            rows.filter(pl.any_horizontal(pl.col(readings).is_not_null())), readings, report
        )
        rows = rows.with_columns(wall=pl.coalesce("wall", *{order} & set(readings))).drop(readings)
    if zone == "UTC":
        return rows.rename({"wall": "time"}).drop("utc")

    def in_zone(wall: pl.Expr, choice: Literal["earliest", "latest"]) -> pl.Expr:
        local = wall.cast(pl.Datetime("us")).dt.replace_time_zone(
            zone, ambiguous=choice, non_existent="null"
        )
        return pl.when("utc").then("wall").otherwise(local.dt.epoch("us"))

    rows = rows.with_columns(
        early=in_zone(pl.col("wall"), "earliest"), late=in_zone(pl.col("wall"), "latest")
    )
    skipped = pl.col("early").is_null() & pl.col("wall").is_not_null()
    report.note(rows.filter(skipped), f"times that {zone} skips in spring, read as an hour later")
    twice, second = (
        (rows["early"] != rows["late"]).fill_null(False).to_numpy(),
        np.zeros(len(rows), bool),
    )
    for day in np.unique(rows["wall"].to_numpy()[twice] // DAY):
        at = np.flatnonzero(twice & (rows["wall"] // DAY == day).fill_null(False).to_numpy())
        steps = np.diff(rows["wall"].fill_null(0).to_numpy()[max(at[0] - 2, 0) : at[-1] + 3])
        backwards, start = np.flatnonzero(steps < 0), max(at[0] - 2, 0)
        if (
            len(backwards) == 1 and at[-1] - at[0] == len(at) - 1
        ):  # the rows are in order, so the jump back shows
            second[at[at > start + backwards[0]]] = True
        else:
            report.note(rows[at], f"times that {zone} has twice in autumn, read as the first")
    time = (
        pl.when(pl.Series(second))
        .then("late")
        .when(skipped)
        .then(in_zone(pl.col("wall") + HOUR, "earliest"))
        .otherwise("early")
    )
    return rows.with_columns(time=time).drop("wall", "utc", "early", "late")


def _order(rows: pl.DataFrame, readings: list[str], report: Report) -> DateOrder:
    fitting = [name for name in readings if not rows[name].has_nulls()]
    if not fitting:
        first, second = (
            report.place(rows.filter(pl.col(name).is_null()).row(0, named=True))
            for name in readings[:2]
        )
        raise UserError(
            f"The dates mix day-first and month-first spellings (compare {first} with {second}). Export them in one."
        )
    for row in (
        rows.filter(pl.any_horizontal(pl.col(fitting) != pl.col(fitting[0]))).head(1).to_dicts()
    ):
        days = " or ".join(
            f"{np.datetime64(row[name], 'us').astype('datetime64[D]')} ({name})" for name in fitting
        )
        raise UserError(
            f"{report.place(row)}: the day and the month can't be told apart; this date could be {days}. "
            f"Say which with --date-order {'|'.join(fitting)}."
        )
    return fitting[0]  # type: ignore[return-value]
