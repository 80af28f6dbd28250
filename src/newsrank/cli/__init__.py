"""Thin commands: parse, call the library, print.

Each imports what it needs when it runs, so that help is instant.
"""

import logging
import signal
import sys
from types import FrameType
from typing import Annotated, NoReturn

import typer

from newsrank.cli import datasets, demo, flights, models, serve, show, studies, use
from newsrank.cli.distributed import is_first_worker, status_after
from newsrank.core.errors import Interrupted, UserError, WorkerLost
from newsrank.core.progress import console, log
from newsrank.core.version import VERSION

WORKER_LOST_STATUS = 1
MISTAKE_STATUS = 2

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command("import")(datasets.import_)
app.command()(datasets.info)
app.command()(datasets.simulate)
app.command()(models.models)
app.command()(models.train)
app.command()(use.evaluate)
app.command()(use.predict)
app.command()(use.recommend)
app.command()(use.explain)
app.command()(studies.compare)
app.command()(studies.tune)
app.command()(serve.serve)
app.add_typer(flights.app, name="flight")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(VERSION)
        raise typer.Exit


Version = Annotated[
    bool, typer.Option("--version", callback=_print_version, help="Print the version.")
]


@app.callback()
def _top(_: Version = False) -> None:
    """Learns from a news site's click log which articles each reader will open."""


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        console.print(prefix + show.printable(record.getMessage()))


def _unwind(signal_number: int, _: FrameType | None) -> NoReturn:
    """Exits by an exception, which removes half-written output on its way."""
    sys.exit(status_after(signal_number))


def _fail(message: str, status: int) -> NoReturn:
    # A launcher stops the other workers when one fails. It tells by this status that we spoke.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    console.print(show.printable(f"Error: {message}"))
    sys.exit(status)


def main() -> None:
    log.addHandler(_ConsoleHandler())
    log.setLevel(logging.INFO if is_first_worker() else logging.ERROR)
    log.propagate = False
    signal.signal(signal.SIGTERM, _unwind)
    try:
        app(prog_name="newsrank")
    except Interrupted as stop:
        log.info("%s", stop)
        sys.exit(status_after(stop.signal_number))
    except WorkerLost as error:
        cure = "Run the same command to go on from the last checkpoint."
        _fail(f"{error} {cure}", WORKER_LOST_STATUS)
    except UserError as error:
        _fail(str(error), MISTAKE_STATUS)
    except OSError as error:
        cure = "Check the path, its permissions and the free disk space."
        _fail(f"{error}. {cure}", MISTAKE_STATUS)
