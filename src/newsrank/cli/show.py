"""Printing results."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from newsrank.cli.distributed import is_first_worker

Result = TypeVar("Result")
Row = Mapping[str, object]

PIPE_WIDTH = 200  # in characters, where there is no terminal to fit
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def result(value: Result, as_json: bool, as_text: Callable[[Result], None]) -> None:
    """Prints a command's result: as JSON if that was asked for, or else through `as_text`."""
    if not is_first_worker():
        return
    if as_json:
        print(json.dumps(value, allow_nan=False))
    else:
        as_text(value)


def printable(text: str) -> str:
    """A title can't steer the terminal."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def say(text: str) -> None:
    _console().print(printable(text), soft_wrap=True)


def table(rows: Iterable[Row], title: str = "") -> None:
    """Has a column for every key of any row."""
    rows = list(rows)
    names = list(dict.fromkeys(name for row in rows for name in row))
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in names:
        numeric = any(isinstance(row.get(name), int | float) for row in rows)
        grid.add_column(
            Text(_heading(name)), justify="right" if numeric else "left", overflow="fold"
        )
    for row in rows:
        cells = [Text(_cell(row.get(name))) for name in names]
        grid.add_row(*cells)
    say(f"\n{title}" if title else "")
    _console().print(grid)


def facts(values: Row) -> None:
    """A line for each value, but for those that are empty or nested."""
    for name, value in values.items():
        if isinstance(value, dict) or value in ("", [], None):
            continue
        say(f"{_heading(name)}: {_cell(value)}")


def only(row: Row, *keys: str) -> dict[str, object]:
    return {key: row[key] for key in keys}


def _heading(key: str) -> str:
    return key.replace("_", " ")


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.4f}"
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return printable(str(value))


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    return console
