"""Opening the files of a source, with errors that name the file and the line.

A `label` is how the user knows a file. It differs from the path of one that was unpacked.
"""

import codecs
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from newsrank.core.errors import UserError

MAX_UNPACKED_BYTES = 64 << 30
MAX_EXPANSION = 200  # logs shrink 5 to 30 times; only a bomb does much better
SMALL_BYTES = 64 << 20  # below this, any expansion is harmless
LINES_PER_BATCH = 100_000
MAX_QUOTED = 60  # characters of a bad value that a message shows


def unpacked_limit(archive: Path) -> int:
    """The most bytes that an archive may expand to."""
    limit = max(SMALL_BYTES, MAX_EXPANSION * archive.stat().st_size)
    return min(limit, MAX_UNPACKED_BYTES)


def too_large(archive: Path) -> UserError:
    return UserError(
        f"{archive} expands to more than {MAX_EXPANSION} times its size, "
        f"or past {MAX_UNPACKED_BYTES >> 30} GB. "
        "If you trust it, unpack it and give the unpacked files."
    )


def open_zip(path: Path, name: object = None) -> zipfile.ZipFile:
    """Refuses what is not a whole zip, and a bomb. `name` is the file's label."""
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise _not_a_zip(path, name or path) from None
    unpacked_bytes = sum(member.file_size for member in archive.infolist())
    if unpacked_bytes > unpacked_limit(path):
        archive.close()
        raise too_large(path)
    return archive


def _not_a_zip(path: Path, label: object) -> UserError:
    with path.open("rb") as file:
        start = file.read(MAX_QUOTED)
    if start.lstrip(codecs.BOM_UTF8 + b" \r\n").startswith(b"<"):
        cause = "an XML or HTML error page"
    elif start.startswith(b"PK"):
        cause = "cut short"
    else:
        cause = "something else"
    return UserError(f"{label} is not a whole zip: it is {cause} ({start!r}). Download it again.")


def read_lines(path: Path, label: object) -> Iterator[pl.DataFrame]:
    """Batches of a UTF-8 file's lines that aren't blank, as `line` (the number) and `text`."""
    if not path.stat().st_size:
        return
    lines = pl.scan_lines(path, name="text", row_index_name="line", row_index_offset=1, glob=False)
    lines = lines.with_columns(pl.col("text").str.strip_prefix("\N{BYTE ORDER MARK}"))
    lines = lines.filter(pl.col("text").str.contains(r"\S"))
    try:
        yield from lines.collect_batches(chunk_size=LINES_PER_BATCH, lazy=True)
    except pl.exceptions.ComputeError as error:
        raise not_utf8(path, label, error) from error


def not_utf8(path: Path, label: object, error: Exception) -> UserError:
    line = _first_line_not_utf8(path)
    return UserError(
        f"{label}, line {line}: this is not UTF-8 text ({error}). Save the file as UTF-8."
    )


def _first_line_not_utf8(path: Path) -> int:
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        for number, line in enumerate(file, 1):
            try:
                line.encode()
            except UnicodeEncodeError:
                return number
    return 1


def refuse(rows: pl.DataFrame, bad: pl.Expr | pl.Series, label: object, problem: str) -> None:
    """Raises for the first bad row, by its `line` or `row`. `problem` may quote {columns}."""
    first_bad = rows.filter(bad).head(1)
    if first_bad.is_empty():
        return
    row = first_bad.row(0, named=True)
    for name, value in row.items():
        if isinstance(value, str):
            row[name] = value[:MAX_QUOTED]
    unit = "line" if "line" in row else "row"
    raise UserError(f"{label}, {unit} {row[unit]}: {problem.format(**row)}")


def read_parquet(
    path: Path, label: object = None, required: Sequence[str] = (), optional: Sequence[str] = ()
) -> pl.DataFrame:
    """The required columns and the optional ones that it has, or all if none are named."""
    label = label or path
    try:
        table = pl.scan_parquet(path, glob=False)
        present = table.collect_schema().names()
        for name in required:
            if name not in present:
                raise UserError(
                    f"{label} has no column {name!r}. Use the file as it is distributed."
                )
        wanted = [name for name in (*required, *optional) if name in present]
        return table.select(wanted or present).collect()
    except (pl.exceptions.PolarsError, OSError) as error:
        raise UserError(
            f"{label} is not a whole Parquet file ({error}). Get a fresh copy."
        ) from error
