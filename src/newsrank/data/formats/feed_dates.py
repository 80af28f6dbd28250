"""The dates in feeds. feedparser's own reading takes any zone that it doesn't know for UTC."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

# Systems write year 0, 1, 1900, 1970, 1980 or 9999 where they have no date.
_REAL_YEARS = range(1981, 2100)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_LONGEST_DATE = 100  # characters

# By hours ahead of UTC. A name that several zones share is here only if its usual meaning is the
# westernmost, as with BST and CST: misread, it then makes an article too young, never too old.
_ZONE_NAMES = {
    -10: "hst",
    -9: "akst",
    -8: "pst akdt",
    -7: "mst pdt",
    -6: "cst mdt",
    -5: "est cdt cot pet",
    -4: "ast edt",
    -3.5: "nst",
    -3: "adt art brt",
    -2.5: "ndt",
    0: "z ut utc gmt wet",
    1: "bst cet met mez wat west",
    2: "cat cest eet mest mesz sast",
    3: "eat eest idt msk trt",
    5: "pkt",
    7: "ict wib",
    8: "awst hkt myt pht sgt",
    9: "jst kst",
    9.5: "acst",
    10: "aest",
    10.5: "acdt",
    11: "aedt",
    12: "nzst",
    13: "nzdt",
}
_AMERICAN_REGIONS = {
    "at": "America/Halifax",
    "et": "America/New_York",
    "ct": "America/Chicago",
    "mt": "America/Denver",
    "pt": "America/Los_Angeles",
}

_WEEKDAY = r"(?:[^\W\d]+\.?(?:, ?| ))?"
_DAY = r"(?P<day>\d\d?)"
_MONTH_NAME = r"(?P<month>[a-z]{3})[a-z]*\.?"
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r"(?: ?(?P<am_pm>[ap])\.?m\b\.?)?"
)
_CLOCK_AND_ZONE = rf"(?:(?:t|,? (?:- |at )?){_CLOCK})? ?(?P<zone>[-+(a-z].*)?"
_SPELLINGS = [
    re.compile(pattern)
    for pattern in (
        # Mon, 11 Mar 2024 10:00:00 CET
        rf"{_WEEKDAY}{_DAY}[- ]{_MONTH_NAME},?[- ](?P<year>\d{{4}}|\d\d){_CLOCK_AND_ZONE}",
        # 2024-03-11T10:00:00+01:00
        rf"{_WEEKDAY}(?P<year>\d{{4}})[-/](?P<month>\d\d?)[-/]{_DAY}{_CLOCK_AND_ZONE}",
        # Monday, March 11, 2024 - 10:00
        rf"{_WEEKDAY}{_MONTH_NAME} {_DAY},? (?P<year>\d{{4}}){_CLOCK_AND_ZONE}",
        # Mon Mar 11 10:00:00 CET 2024
        rf"{_WEEKDAY}{_MONTH_NAME} {_DAY} {_CLOCK} (?:(?P<zone>\S+) )?(?P<year>\d{{4}})",
    )
]
_COMPACT = re.compile(r"^(\d{4})(\d\d)(\d\d)t(\d\d):?(\d\d):?(\d\d)")  # 20240311t100000
_OFFSET = re.compile(
    r"(?:gmt|utc?)? ?(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?(?:[ (\[].*)?"
)


class FeedDate(NamedTuple):
    moment: datetime  # naive if the feed gives no zone, or one that can't be told
    names_a_zone: bool


def read_date(text: str) -> FeedDate | None:
    """None for a date that can't be read, and for a placeholder."""
    text = " ".join(text[:_LONGEST_DATE].lower().split())
    text = _COMPACT.sub(r"\1-\2-\3t\4:\5:\6", text)
    matches = (spelling.fullmatch(text) for spelling in _SPELLINGS)
    parts = next(filter(None, matches), None)
    if parts is None:
        return None
    try:
        clock = _clock_time(parts)
        zone = _zone(parts["zone"] or "")
    except ValueError:
        return None
    if clock.year not in _REAL_YEARS:
        return None
    return FeedDate(clock.replace(tzinfo=zone), names_a_zone=bool(parts["zone"]))


def _clock_time(parts: re.Match[str]) -> datetime:
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year = datetime.strptime(parts["year"], "%y").year
    written_month = parts["month"]
    month = int(written_month) if written_month.isdigit() else _MONTHS.index(written_month) + 1
    hour = int(parts["hour"] or 0)
    if parts["am_pm"]:
        hour = hour % 12 + (12 if parts["am_pm"] == "p" else 0)
    minute = int(parts["minute"] or 0)
    second = min(int(parts["second"] or 0), 59)  # datetime has no leap seconds
    return datetime(year, month, int(parts["day"]), hour, minute, second)


def _zone(text: str) -> tzinfo | None:
    offset = _OFFSET.fullmatch(text)
    if offset:
        size = timedelta(hours=int(offset["hours"]), minutes=int(offset["minutes"] or 0))
        return timezone(-size if offset["sign"] == "-" else size)
    name = text.partition(" (")[0].strip("()")  # as in "cet (central european time)"
    for hours, names in _ZONE_NAMES.items():
        if name in names.split():
            return timezone(timedelta(hours=hours))
    region = _regions().get(name) if name else None
    return ZoneInfo(region) if region else None


@cache
def _regions() -> dict[str, str]:
    """Such as Europe/Copenhagen, by their names in lower case."""
    return {name.lower(): name for name in available_timezones()} | _AMERICAN_REGIONS
