"""CSV and its relatives, as batches of cells with their line numbers."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from newsrank.core.errors import UserError
from newsrank.data.files import LINES_PER_BATCH, read_lines
from newsrank.data.formats.tables.columns import HEADER_WITHIN, HeaderScore
from newsrank.data.formats.tables.files import MAX_LINE

SEPARATORS = ",\t;|"
_MAX_HEADER_CHARACTERS = 20_000
_CELL_JOINER = "\0"  # `copy_as_utf8` lets none through, so no cell holds one


class _Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


def read_delimited(
    path: Path, source: str, has_quotes: bool, header_score: HeaderScore
) -> Iterator[pl.DataFrame]:
    """Batches of `line` and `cells` (a list), from the header on. `path` holds UTF-8."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    header = _find_header(path, source, header_score)

    if not has_quotes:
        batches = _lines_from(header, path, source)
        cells = pl.col("text").str.split(header.separator)
    elif header.separator == "\t" and _has_a_row_per_line(header, path, source):
        # Many programs write tab-separated text unquoted, so a quote may be part of the text.
        batches = _lines_from(header, path, source)
        cells = pl.col("text").str.split("\t").list.eval(_unquoted(pl.element()))
    else:
        batches = _quoted_records_from(header, path, source)
        cells = pl.col("text").str.split(_CELL_JOINER)
    for batch in batches:
        yield batch.select("line", cells=cells)


def _find_header(path: Path, source: str, header_score: HeaderScore) -> _Header:
    """The line and the separator that score highest; of those the earliest, then the widest."""
    options = []
    with path.open(encoding="utf-8") as file:
        for line, text in enumerate(islice(file, HEADER_WITHIN), 1):
            if not text.strip():
                continue
            start = text[:_MAX_HEADER_CHARACTERS]
            for separator in SEPARATORS:
                cells = next(csv.reader([start], delimiter=separator, skipinitialspace=True))
                options.append(_Header(line, separator, cells))
    if not options:
        raise UserError(f"{source} is empty. Export it again.")

    def merit(option: _Header) -> tuple[int, int, int]:
        return header_score(option.cells), -option.line, len(option.cells)

    return max(options, key=merit)


def _lines_from(header: _Header, path: Path, source: str) -> Iterator[pl.DataFrame]:
    for batch in read_lines(path, source):
        yield batch.filter(pl.col("line") >= header.line)


def _has_a_row_per_line(header: _Header, path: Path, source: str) -> bool:
    width = pl.col("text").str.count_matches(header.separator, literal=True) + 1
    is_ragged = width != len(header.cells)
    return all(batch.filter(is_ragged).is_empty() for batch in _lines_from(header, path, source))


def _unquoted(cell: pl.Expr) -> pl.Expr:
    """Takes the quotes off a cell only if they enclose the whole of it."""
    inside_quotes = cell.str.extract(r'^"((?:[^"]|"")*)"$')
    return pl.coalesce(inside_quotes.str.replace_all('""', '"', literal=True), cell)


def _quoted_records_from(header: _Header, path: Path, source: str) -> Iterator[pl.DataFrame]:
    """Batches of `line` and `text`, for records that may span lines.

    The cells are joined again because polars takes in strings much faster than lists of them.
    """
    with path.open(encoding="utf-8") as file:
        lines = islice(file, header.line - 1, None)
        records = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
        while True:
            starts = [header.line + records.line_num]  # each record's line, and the next one's
            texts = []
            try:
                for cells in islice(records, LINES_PER_BATCH):
                    texts.append(_CELL_JOINER.join(cells))
                    starts.append(header.line + records.line_num)
            except csv.Error as error:
                raise UserError(
                    f"{source}, line {starts[-1]}: a quoted value is not closed, or is too long "
                    f"({error}). Inside a quoted value, write each quote twice."
                ) from error
            if not texts:
                return
            yield pl.DataFrame({"line": starts[:-1], "text": texts})
