"""Times are microseconds since 1970, in UTC."""

from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

NEVER = 1 << 62  # later than any time
ALWAYS = -NEVER  # earlier than any time

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def to_datetime(time: int) -> datetime:
    return EPOCH + timedelta(microseconds=int(time))


def to_time(moment: datetime) -> int:
    """A moment with no time zone is taken to be in UTC."""
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return (moment - EPOCH) // _MICROSECOND


def now() -> int:
    return to_time(datetime.now(UTC))
