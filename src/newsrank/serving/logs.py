"""The server's log: a line of JSON for each entry, with no reader's id and no key in it."""

import json
import logging
import math
import time
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime

from newsrank.core.progress import log

SECONDS_BETWEEN_REPEATS = 10


def log_failure(message: str, error: BaseException, level: int = logging.ERROR) -> None:
    """Logs `message` with the error's class and traceback.

    What the error itself says is left out, since it may name a reader or a feed's token. The entry
    does not hold the error either, so no handler can print it.
    """
    log.log(level, "%s", message, extra={"failure": _describe(error)})


class RepeatingFailure:
    """Logs a failure that may come with every request, but only now and then."""

    def __init__(self) -> None:
        self._logged_at = -math.inf

    def log(self, message: str, error: BaseException) -> None:
        if time.monotonic() - self._logged_at > SECONDS_BETWEEN_REPEATS:
            self._logged_at = time.monotonic()
            log_failure(message, error)


def _describe(error: BaseException) -> dict[str, str]:
    return {"error": type(error).__name__, "trace": "".join(_trace_lines(error, seen=set()))}


def _trace_lines(error: BaseException, seen: set[int]) -> Iterator[str]:
    """The frames and class of the error's causes, the first cause first, and then its own."""
    if id(error) in seen:
        return
    seen.add(id(error))
    # A context that `from None` hides is shown too: it says where the trouble began.
    cause = error.__cause__ or error.__context__
    if cause is not None:
        yield from _trace_lines(cause, seen)
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _trace_lines(member, seen)
    yield from traceback.format_tb(error.__traceback__)
    yield f"{type(error).__name__}\n"


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "process": str(record.process),
            "message": record.getMessage().strip(),
        }
        line |= getattr(record, "failure", {})
        if record.exc_info and record.exc_info[1]:  # as uvicorn logs a route that failed
            line |= _describe(record.exc_info[1])
        return json.dumps(line)


def log_as_json() -> None:
    """Sends this process's log, and uvicorn's warnings, to stderr."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    levels = {log: logging.INFO, logging.getLogger("uvicorn"): logging.WARNING}
    for logger, level in levels.items():
        logger.handlers = [handler]
        logger.propagate = False
        logger.setLevel(level)
