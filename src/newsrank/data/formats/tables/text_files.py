"""Delimited text and JSON, as batches of rows with their line numbers."""

import csv
import json
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from newsrank.core.errors import UserError
from newsrank.data.files import LINES_PER_BATCH, read_lines

MAX_LINE = 4 << 20  # characters; an article's whole body fits many times
MAX_JSON_BYTES = 512 << 20
HEADER_WITHIN = 100  # lines
SEPARATORS = ",\t;|"
_JOINT = "\0"


def copy_as_utf8(source: Path, target: Path, encoding: str, label: object, by_line: bool) -> bool:
    """With plain line ends and no byte-order mark. Returns whether there is a double quote in it."""
    lines, run, quoted = 1, 0, False
    try:
        with (
            source.open(encoding=encoding, errors="surrogateescape") as text,
            target.open("wb") as out,
        ):
            while chunk := text.read(MAX_LINE // 4).replace("\ufeff", ""):
                run = len(chunk) - chunk.rfind("\n") + (0 if "\n" in chunk else run)
                if by_line and run > MAX_LINE:
                    raise UserError(
                        f"{label}, line {lines}: a row is longer than {MAX_LINE:,} characters. Shorten it."
                    )
                if _JOINT in chunk:
                    raise UnicodeEncodeError(encoding, chunk, chunk.index(_JOINT), 0, "a zero byte")
                out.write(chunk.encode())
                lines, quoted = lines + chunk.count("\n"), quoted or '"' in chunk
    except UnicodeError as error:
        line = lines + (
            error.object.count("\n", 0, error.start) if isinstance(error, UnicodeEncodeError) else 0
        )
        raise UserError(
            f"{label}, line {line}: this is not {encoding} text. Name its encoding, as in --encoding cp1252 or "
            "--encoding utf-16, or save it as UTF-8."
        ) from error
    except LookupError:
        raise UserError(
            f"There is no encoding {encoding!r}. Use a name such as cp1252, latin-1 or utf-16."
        ) from None
    return quoted


def delimited(
    path: Path, label: object, quoted: bool, fit: Callable[[list[str]], int]
) -> Iterator[pl.DataFrame]:
    """`line` and `cells`, from the header on. The header and the separator are those that `fit` scores highest."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    with path.open(encoding="utf-8") as file:
        top = [
            (number, line[:20_000])
            for number, line in enumerate(islice(file, HEADER_WITHIN), 1)
            if line.strip()
        ]
    if not top:
        raise UserError(f"{label} is empty. Export it again.")
    options = [
        (next(csv.reader([line], delimiter=x, skipinitialspace=True)), at, x)
        for at, line in top
        for x in SEPARATORS
    ]
    header, start, separator = max(
        options, key=lambda option: (fit(option[0]), -option[1], len(option[0]))
    )
    lines: Iterator[pl.DataFrame] = (
        batch.filter(pl.col("line") >= start) for batch in read_lines(path, label)
    )
    if quoted and not (separator == "\t" and _is_regular(path, label, start, len(header))):
        lines, separator, quoted = _records(path, label, start, separator), _JOINT, False
    cells, cell = pl.col("text").str.split(separator), pl.element()
    if quoted:  # many programs write tab-separated text unquoted, so a quote is special only around a whole cell
        inner = cell.str.extract(r'^"((?:[^"]|"")*)"$').str.replace_all('""', '"', literal=True)
        cells = cells.list.eval(pl.coalesce(inner, cell))
    for batch in lines:
        yield batch.select("line", cells=cells)


def _is_regular(path: Path, label: object, start: int, width: int) -> bool:
    odd = (pl.col("line") >= start) & (
        pl.col("text").str.count_matches("\t", literal=True) != width - 1
    )
    return not any(len(batch.filter(odd)) for batch in read_lines(path, label))


def _records(path: Path, label: object, start: int, separator: str) -> Iterator[pl.DataFrame]:
    with path.open(encoding="utf-8") as file:
        reader = csv.reader(
            islice(file, start - 1, None), delimiter=separator, skipinitialspace=True, strict=True
        )
        while True:
            lines, texts = [start + reader.line_num], []
            try:
                for cells in islice(reader, LINES_PER_BATCH):
                    texts.append(_JOINT.join(cells))
                    lines.append(start + reader.line_num)
            except csv.Error as error:
                raise UserError(
                    f"{label}, line {lines[-1]}: a quoted value is not closed, or is too long ({error}). "
                    "Inside a quoted value, write each quote twice."
                ) from error
            if not texts:
                return
            yield pl.DataFrame({"line": lines[:-1], "text": texts})


def _parse(text: str, label: object, first_line: int) -> Any:
    try:
        return json.loads(
            text, parse_int=str, parse_float=str, parse_constant=lambda _: None
        )  # ids stay text
    except json.JSONDecodeError as error:
        raise UserError(
            f"{label}, line {first_line + error.lineno - 1}: this is not JSON ({error.msg}). Mend it."
        ) from None
    except RecursionError:
        raise UserError(
            f"{label}, line {first_line}: the JSON is nested too deeply. Flatten it."
        ) from None


def is_json_lines(path: Path) -> bool:
    with path.open(encoding="utf-8") as file:
        lines = [
            line.strip() for line in (file.readline(MAX_LINE) for _ in range(20)) if line.strip()
        ]
    return len(lines) > 1 and lines[0].startswith("{") and lines[0].endswith("}")


def json_lines(path: Path, label: object) -> Iterator[tuple[list[int], list[Any]]]:
    for batch in read_lines(path, label):
        try:
            objects = _parse(f"[{batch['text'].str.join(',').item()}]", label, 1)
        except UserError:
            objects = []
        if len(objects) != len(batch):  # find the line
            objects = [_parse(text, label, line) for line, text in batch.iter_rows()]
        yield batch["line"].to_list(), objects


def json_list(path: Path, label: object) -> list[Any]:
    """The document if it is a list, else the longest list of objects in it."""
    if path.stat().st_size > MAX_JSON_BYTES:
        raise UserError(
            f"{label} is over {MAX_JSON_BYTES >> 20} MB, the limit for one JSON document. Use JSON Lines."
        )
    document = _parse(path.read_text("utf-8"), label, 1)
    level = [document]
    for _ in range(3):
        if lists := [
            x
            for x in level
            if isinstance(x, list) and (x is document or (x and isinstance(x[0], dict)))
        ]:
            return max(lists, key=len)
        level = [value for x in level if isinstance(x, dict) for value in x.values()]
    return [document]
