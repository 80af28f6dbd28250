"""Times are microseconds since 1970, in UTC."""

from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND
NEVER, ALWAYS = 1 << 62, -(1 << 62)  # later, and earlier, than any time
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_datetime(time: int) -> datetime:
    return EPOCH + timedelta(microseconds=int(time))


def to_time(moment: datetime) -> int:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)


def now() -> int:
    return to_time(datetime.now(UTC))
