"""Progress and notes, on stderr."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

log = logging.getLogger("newsrank")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

SECONDS_BEFORE_BAR = 0.5  # quick jobs stay silent
SECONDS_BETWEEN_LINES = 15


@contextmanager
def progress(label: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Yields `advance(amount)`, to call as work gets done.

    The rate and the time left show as a bar on a terminal, and else as a log line now and then.
    """
    started_at = time.monotonic()
    logged_at = started_at
    done = 0
    bar = _new_bar()
    task = bar.add_task(label, total=total, status="")

    def advance(amount: int) -> None:
        nonlocal done, logged_at
        done += amount
        now = time.monotonic()
        elapsed = now - started_at
        status = _status(done, total, unit, elapsed)
        bar.update(task, completed=done, status=status)
        if console.is_terminal:
            if elapsed > SECONDS_BEFORE_BAR:
                bar.start()
        elif now - logged_at > SECONDS_BETWEEN_LINES:
            logged_at = now
            log.info("%s: %s", label, status)

    try:
        yield advance
    finally:
        if console.is_terminal:
            bar.stop()


def _new_bar() -> Progress:
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[status]}"),
        console=console,
        transient=True,
        redirect_stdout=False,
    )


def _status(done: int, total: int, unit: str, elapsed: float) -> str:
    rate = max(done, 1) / max(elapsed, 1e-9)
    remaining = max(total - done, 0)
    time_left = timedelta(seconds=round(remaining / rate))
    return f"{done:,} of {total:,} {unit}, {rate:,.0f} a second, {time_left} left"
