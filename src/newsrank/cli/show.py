"""Printing results."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """A title can't steer the terminal."""
    return _CONTROL.sub(" ", text)


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.4f}"
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return (
        f"{value:,}" if isinstance(value, int) else "" if value is None else printable(str(value))
    )


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = console.width if console.is_terminal else 200
    return console


def say(text: str) -> None:
    _console().print(printable(text), soft_wrap=True)


def table(rows: Iterable[Mapping[str, Any]], title: str = "") -> None:
    rows = list(rows)
    names = list(dict.fromkeys(name for row in rows for name in row))
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in names:
        numeric = any(isinstance(row.get(name), int | float) for row in rows)
        grid.add_column(
            Text(name.replace("_", " ")), justify="right" if numeric else "left", overflow="fold"
        )
    for row in rows:
        grid.add_row(*(Text(_cell(row.get(name))) for name in names))
    say(f"\n{title}" if title else "")
    _console().print(grid)


def facts(values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if not isinstance(value, dict) and value not in ("", [], None):
            say(f"{name.replace('_', ' ')}: {_cell(value)}")


def finished(value: Any, as_json: bool) -> bool:
    """Prints JSON if that was asked for. True if nothing more should be printed."""
    silent = os.environ.get("RANK", "0") != "0"
    if as_json and not silent:
        print(json.dumps(value, allow_nan=False))
    return as_json or silent
