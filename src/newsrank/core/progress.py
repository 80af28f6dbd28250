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
SECONDS_BETWEEN_LINES = 15


@contextmanager
def progress(label: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Yields `advance(n)`. Shows rate and time left: as a bar on a terminal, else as a log line now and then."""
    start = printed = time.monotonic()
    done = 0
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[status]}"),
    )
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(label, total=total, status="")

    def advance(amount: int) -> None:
        nonlocal done, printed
        done += amount
        now = time.monotonic()
        rate = max(done, 1) / max(now - start, 1e-9)
        left = timedelta(seconds=round(max(total - done, 0) / rate))
        status = f"{done:,} of {total:,} {unit}, {rate:,.0f} a second, {left} left"
        bar.update(task, completed=done, status=status)
        if console.is_terminal:
            if now - start > 0.5:  # quick jobs stay silent
                bar.start()
        elif now - printed > SECONDS_BETWEEN_LINES:
            printed = now
            log.info("%s: %s", label, status)

    try:
        yield advance
    finally:
        if console.is_terminal:
            bar.stop()
