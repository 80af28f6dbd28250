"""Thin commands: parse, call the library, print. Each imports what it needs when it runs, so that help is instant."""

import logging
import os
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from newsrank.cli import datasets, demo, models, serve, studies, use
from newsrank.cli.show import printable
from newsrank.core.errors import Interrupted, UserError, WorkerLost
from newsrank.core.progress import console, log

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command("import")(datasets.import_)
COMMANDS: list[Callable[..., None]] = [
    datasets.info,
    datasets.simulate,
    models.models,
    models.train,
    use.evaluate,
]
COMMANDS += [use.predict, use.recommend, use.explain, studies.compare, studies.tune, serve.serve]
for command in COMMANDS:
    app.command()(command)
app.add_typer(serve.flight, name="flight")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("newsrank"))
        raise typer.Exit


@app.callback()
def _top(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Learns from a news site's click log which articles each reader will open."""


class _ToConsole(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(
            ("Warning: " if record.levelno >= logging.WARNING else "")
            + printable(record.getMessage())
        )


def main() -> None:
    log.addHandler(_ToConsole())
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    log.propagate = False
    signal.signal(
        signal.SIGTERM, lambda number, _: sys.exit(128 + number)
    )  # unwinding removes half-written output
    try:
        app(prog_name="newsrank")
    except Interrupted as stop:
        log.info("%s", stop)
        sys.exit(128 + stop.signal_number)
    except WorkerLost as error:
        console.print(f"Error: {error} Run the same command to go on from the last checkpoint.")
        sys.exit(1)
    except (UserError, OSError) as error:
        cure = (
            ""
            if isinstance(error, UserError)
            else ". Check the path, its permissions and the free disk space."
        )
        console.print(printable(f"Error: {error}{cure}"))
        sys.exit(2)
