"""MIND's text files, as they are distributed or as another program has saved them again."""

import codecs
import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from newsrank.core.errors import UserError
from newsrank.data.files import LINES_PER_BATCH, not_utf8, read_lines
from newsrank.data.formats.tables.delimited import SEPARATORS
from newsrank.data.formats.tables.files import MAX_LINE, first_bytes

_SNIFFED_BYTES = 1 << 16
_SNIFFED_LINES = 20
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class _Spelling(NamedTuple):
    encoding: str
    has_bare_returns: bool  # as line ends
    csv_separator: str | None  # None for MIND's own way: tabs, and no quoting


_AS_DISTRIBUTED = _Spelling("utf-8-sig", has_bare_returns=False, csv_separator=None)


def tab_separated_lines(path: Path, label: Path, min_columns: int) -> Iterator[pl.DataFrame]:
    """As `read_lines`, with tabs between the cells, whatever the file has."""
    spelling = _spelling_of(path, min_columns)
    if spelling == _AS_DISTRIBUTED:
        yield from read_lines(path, label)
        return
    try:
        with path.open(encoding=spelling.encoding) as file:
            if spelling.csv_separator:
                lines = _joined_records(file, spelling.csv_separator, label)
            else:
                lines = enumerate(file, 1)
            yield from _in_batches(lines)
    except UnicodeError as error:
        raise not_utf8(path, label, error) from error


def _spelling_of(path: Path, min_columns: int) -> _Spelling:
    start = first_bytes(path, _SNIFFED_BYTES)
    encoding = "utf-16" if start.startswith(_UTF16_MARKS) else "utf-8-sig"
    text = start.decode(encoding, errors="replace").replace("\r\n", "\n")
    has_bare_returns = text.count("\r") >= max(1, text.count("\n"))
    lines = text.split("\r" if has_bare_returns else "\n")
    top = [line.replace("\r", " ").strip("\n") for line in lines if line.strip()][:_SNIFFED_LINES]
    return _Spelling(encoding, has_bare_returns, _csv_separator(top, min_columns))


def _csv_separator(lines: list[str], min_columns: int) -> str | None:
    tabbed = [line for line in lines if line.count("\t") >= min_columns - 1]
    if tabbed:
        ids_are_quoted = all(line.startswith('"') for line in tabbed)
        return "\t" if ids_are_quoted else None

    def count_whole_rows(separator: str) -> int:
        """Titles hold commas too, so it counts only where it ends a first cell of one word."""
        rows = [next(csv.reader([line], delimiter=separator)) for line in lines]
        return sum(len(row) >= min_columns and row[0].strip().isalnum() for row in rows)

    best = max(SEPARATORS, key=count_whole_rows)
    return best if count_whole_rows(best) else None


def _joined_records(lines: Iterable[str], separator: str, label: Path) -> Iterator[tuple[int, str]]:
    """Each record's first line number, and its cells with tabs between them."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    records = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in records:
            yield line, "\t".join(cell.replace("\t", " ") for cell in cells)
            line = records.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{label}, line {line}: a quoted value is not closed, or is too long ({error}). "
            "Mend the row, or use the file as it is distributed."
        ) from error


def _in_batches(lines: Iterable[tuple[int, str]]) -> Iterator[pl.DataFrame]:
    with_text = ((number, text.rstrip("\n")) for number, text in lines if text.strip())
    while batch := list(islice(with_text, LINES_PER_BATCH)):
        yield pl.DataFrame(batch, {"line": pl.UInt32, "text": pl.String}, orient="row")
