"""Times as people export them, read one by one. `times` settles what takes a whole table."""

from typing import Literal, get_args

import polars as pl

from newsrank.core.time import DAY, HOUR, MINUTE, SECOND

DateOrder = Literal["dmy", "mdy", "ymd"]
DATE_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)

_ISO_FORMATS = (
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f%#z",
    "%Y-%m-%dT%H:%M:%S%.f%#z",
)

# How each month's name begins in the languages of western Europe.
_MONTH_PREFIXES = {
    1: "jan jän ene gen",
    2: "feb fév fev",
    3: "mar mär mrz mrt maa",
    4: "apr avr abr",
    5: "may maj mai mei mag",
    6: "jun juin giu",
    7: "jul juil lug",
    8: "aug aoû aou ago",
    9: "sep set",
    10: "oct okt ott out",
    11: "nov",
    12: "dec dez déc dic des",
}

# Hours ahead of UTC. CST, BST and IST are left out, because each means several zones.
_ZONE_HOURS = {
    "z": 0,
    "utc": 0,
    "gmt": 0,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "jst": 9,
    "kst": 9,
    "est": -5,
    "edt": -4,
    "cdt": -5,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
}

# A written date and time, in lower case. Which part of the date is which is decided later.
_WEEKDAY = r"\p{L}{2,}\.?,? "
_DATE = (
    r"(?P<date_1>\d{1,4}|\p{L}{3,})(?:st|nd|rd|th)?[-/.,年 ]+"
    r"(?P<date_2>\d{1,2}|\p{L}{3,})(?:st|nd|rd|th)?[-/.,月 ]+"
    r"(?P<date_3>\d{1,4})[.日]?"
)
_CLOCK = (
    r"(?:t|,? +(?:at |kl\.? |um )?)"  # what joins it to the date
    r"(?P<hour>\d{1,2})[:.h](?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<am_pm>[ap]\.?m\.?)?"
)
_ZONE_NAME = r"(?P<zone_name>[a-z]{1,4})"
_OFFSET = r"(?P<offset_sign>[-+])(?P<offset_hours>\d\d?):?(?P<offset_minutes>\d\d)?"
_REMARK = r" ?[(\[].*[)\]]"  # as in "(central european time)"
_WRITTEN_TIME = (
    f"^(?:{_WEEKDAY})??{_DATE}(?:{_CLOCK})? ?{_ZONE_NAME}? ?(?:{_OFFSET})?(?:{_REMARK})?$"
)

# As in 20240314, 202403141504 and 20240314t150405z.
_COMPACT_TIME = r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:t?(\d\d)(\d\d)(\d\d)?(z?))?$"

# A bare number's size tells its unit.
_SPREADSHEET_DAYS = (30_000, 80_000)  # the years 1982 to 2119
_UNIX_SECONDS = (4e8, 5e9)  # the years 1982 to 2128
_SPREADSHEET_EPOCH = -25569  # days from 1970 to the day that spreadsheets count from


def parse_times(text: pl.Series) -> pl.DataFrame:
    """A row for each of `text`, with these columns, which are null where it can't be read.

    - `stated`: microseconds since 1970, as if the clock were UTC's.
    - `is_utc`: whether it is. If not, the text gave a local time and no zone.
    - `dmy`, `mdy`, `ymd`: in place of `stated` for a date such as 01/02/24, each order's reading.
      An order that fits no row has no column.
    """
    times = _parse_uniform_iso(text)
    if times is not None:
        return times

    distinct = text.unique()
    readings = _parse_any_spelling(distinct).with_columns(text=distinct)
    times = text.to_frame("text").join(readings, on="text", how="left", maintain_order="left")
    unused_orders = [order for order in DATE_ORDERS if times[order].null_count() == len(times)]
    return times.drop("text", *unused_orders)


def _parse_uniform_iso(text: pl.Series) -> pl.DataFrame | None:
    """The fast path, for a column that is all in one ISO format."""
    first = text.drop_nulls().head(1)
    if not first.str.contains(r"^\d{4}-").all():
        return None
    for iso_format in _ISO_FORMATS:
        if first.str.to_datetime(iso_format, strict=False).has_nulls():
            continue
        times = text.str.to_datetime(iso_format, time_unit="us", strict=False, cache=False)
        all_parsed = times.null_count() == text.null_count()
        if all_parsed and (times.dt.year() > 1000).all():  # %Y takes the 14 of 14-03-24 too
            has_offset = iso_format.endswith("z")
            return pl.DataFrame({"stated": times.dt.epoch("us")}).with_columns(is_utc=has_offset)
    return None


def _parse_any_spelling(text: pl.Series) -> pl.DataFrame:
    text = _normalized(text)
    number = text.str.replace(",", ".").cast(pl.Float64, strict=False)
    parts = text.str.extract_groups(_WRITTEN_TIME).struct.unnest()
    parts = parts.with_columns(text=text, number=number, offset=_numeric_offset())

    has_zone = pl.col("zone_name").is_not_null() | pl.col("offset").is_not_null()
    is_unix_time = pl.col("number").is_not_null() & ~_is_spreadsheet_date()
    ahead_of_utc = pl.when(has_zone).then(pl.coalesce("offset", _named_offset())).otherwise(0)
    parts = parts.with_columns(clock=_time_of_day() - ahead_of_utc, is_utc=has_zone | is_unix_time)

    parts = parts.with_columns(
        dmy=_midnight(day="date_1", month="date_2", year="date_3") + pl.col("clock"),
        mdy=_midnight(month="date_1", day="date_2", year="date_3") + pl.col("clock"),
        ymd=_midnight(year="date_1", month="date_2", day="date_3") + pl.col("clock"),
    )
    parts = parts.with_columns(stated=pl.coalesce(_time_of_number(), _reading_if_evident()))
    is_undecided = pl.col("stated").is_null()
    readings = {order: pl.when(is_undecided).then(order) for order in DATE_ORDERS}
    return parts.select("stated", "is_utc", **readings)


def _normalized(text: pl.Series) -> pl.Series:
    text = text.str.to_lowercase().str.replace_all(r"\s+", " ")
    text = text.str.strip_prefix("'")  # a spreadsheet's mark for "this is text"
    text = text.str.replace(_COMPACT_TIME, "$1-$2-$3 $4:$5:$6$7")
    return text.str.replace(r" ::$|:(z?)$", "$1")  # the colons of the parts that it lacked


def _integer(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.Int64, strict=False)


def _time_of_day() -> pl.Expr:
    """Microseconds since midnight. Null for a time that no clock shows."""
    written_hour = _integer("hour").fill_null(0)
    is_pm = pl.col("am_pm").str.starts_with("p")
    hour = (
        pl.when(pl.col("am_pm").is_null())
        .then(written_hour)
        .when(written_hour <= 12)
        .then(written_hour % 12 + 12 * is_pm)
    )
    minute = _integer("minute").fill_null(0)
    second = _integer("second").fill_null(0)
    microsecond = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64).fill_null(0)
    total = hour * HOUR + minute * MINUTE + second * SECOND + microsecond
    return pl.when(hour <= 24, minute < 60, second <= 60).then(total)  # 24:00, and leap seconds


def _numeric_offset() -> pl.Expr:
    sign = pl.col("offset_sign").replace_strict({"+": 1, "-": -1}, default=None)
    size = _integer("offset_hours") * HOUR + _integer("offset_minutes").fill_null(0) * MINUTE
    return size * sign


def _named_offset() -> pl.Expr:
    hours = pl.col("zone_name").replace_strict(_ZONE_HOURS, default=None, return_dtype=pl.Int64)
    return hours * HOUR


def _midnight(*, year: str, month: str, day: str) -> pl.Expr:
    """The start of the day whose parts are in the named columns. Null if there is no such day."""
    year_digits = pl.col(year).str.len_chars()
    full_year = (
        pl.when(year_digits == 4)
        .then(_integer(year))
        .when(year_digits == 2)
        .then(_integer(year) + 2000)
    )
    iso_date = pl.format("{}-{}-{}", full_year, _month_number(month), _integer(day))
    return iso_date.str.to_date("%Y-%m-%d", strict=False).cast(pl.Int64) * DAY


def _month_number(column: str) -> pl.Expr:
    numbers = {}
    for number, prefixes in _MONTH_PREFIXES.items():
        numbers.update(dict.fromkeys(prefixes.split(), number))

    def by_prefix(letters: int) -> pl.Expr:
        prefix = pl.col(column).str.head(letters)
        return prefix.replace_strict(numbers, default=None, return_dtype=pl.Int64)

    # It takes four letters to tell "juin" from "juillet".
    return pl.coalesce(_integer(column), by_prefix(4), by_prefix(3))


def _reading_if_evident() -> pl.Expr:
    """A leading year, or a month's name, shows the order of a date."""
    return (
        pl.when(pl.col("date_1").str.contains(r"^\d{4}"))
        .then("ymd")
        .when(_integer("date_1").is_null())
        .then("mdy")
        .when(_integer("date_2").is_null())
        .then("dmy")
    )


def _is_spreadsheet_date() -> pl.Expr:
    return pl.col("number").is_between(*_SPREADSHEET_DAYS)


def _time_of_number() -> pl.Expr:
    """A spreadsheet's count of days, or a Unix time in any unit from seconds to nanoseconds."""
    number = pl.col("number")
    earliest, latest = _UNIX_SECONDS

    def rounded(value: pl.Expr) -> pl.Expr:
        return value.round().cast(pl.Int64, strict=False)

    def counts_in(units_per_second: int) -> pl.Expr:
        return number.is_between(earliest * units_per_second, latest * units_per_second)

    spreadsheet_seconds = (number + _SPREADSHEET_EPOCH) * (DAY // SECOND)
    time = (
        pl.when(_is_spreadsheet_date())
        .then(rounded(spreadsheet_seconds) * SECOND)
        .when(counts_in(1))
        .then(rounded(number * SECOND))
        .when(counts_in(10**3))
        .then(rounded(number * 1000))
        .when(counts_in(10**6))
        .then(rounded(number))
        .when(counts_in(10**9))
        .then(_integer("text") // 1000)  # too many digits for a float
    )
    has_lost_digits = pl.col("text").str.contains("e")  # as in 1.68E+12
    return pl.when(~has_lost_digits).then(time)
