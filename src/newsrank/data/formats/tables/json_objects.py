"""JSON and JSON Lines as batches of objects, and objects as columns of text."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from newsrank.core.errors import UserError
from newsrank.data.files import read_lines
from newsrank.data.formats.tables.files import MAX_LINE
from newsrank.data.formats.tables.roles import LIST_ROLE, LIST_SEPARATOR

MAX_JSON_BYTES = 512 << 20
MAX_NESTING = 4  # how deep into objects columns are looked for
MAX_KEYS = 500  # and among how many keys at each level
_MAX_WRAPPERS = 2  # objects around a document's list, as in {"response": {"data": [...]}}
_SNIFFED_LINES = 20


class ObjectBatch(NamedTuple):
    lines: Sequence[int]
    objects: Sequence[Any]  # as parsed: not yet known to be dicts

    @staticmethod
    def numbered(objects: Sequence[Any]) -> "ObjectBatch":
        return ObjectBatch(range(1, len(objects) + 1), objects)


def is_json_lines(path: Path) -> bool:
    """Whether the first line is a whole object, and more follows."""
    with path.open(encoding="utf-8") as file:
        top = [file.readline(MAX_LINE).strip() for _ in range(_SNIFFED_LINES)]
    lines = [line for line in top if line]
    return len(lines) > 1 and lines[0].startswith("{") and lines[0].endswith("}")


def read_json_lines(path: Path, source: str) -> Iterator[ObjectBatch]:
    for batch in read_lines(path, source):
        yield ObjectBatch(batch["line"].to_list(), _parse_lines(batch, source))


def _parse_lines(batch: pl.DataFrame, source: str) -> list[Any]:
    """Parses the lines as one array, which is faster. If that fails, finds the line at fault."""
    try:
        objects = _parse(f"[{batch['text'].str.join(',').item()}]", source, first_line=1)
    except UserError:
        objects = []
    if len(objects) == len(batch):
        return objects
    return [_parse(text, source, line) for line, text in batch.iter_rows()]


def read_json_document(path: Path, source: str) -> ObjectBatch:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise UserError(
            f"{source} is over {MAX_JSON_BYTES >> 20} MB, the limit for one JSON document. "
            "Use JSON Lines."
        )
    document = _parse(path.read_text("utf-8"), source, first_line=1)
    return ObjectBatch.numbered(_rows_in(document))


def _rows_in(document: object) -> list[Any]:
    """The document if it is a list, else the longest of its outermost lists of objects."""
    if isinstance(document, list):
        return document
    level = [document]
    for _ in range(_MAX_WRAPPERS):
        wrappers = [value for value in level if isinstance(value, dict)]
        level = list(chain.from_iterable(wrapper.values() for wrapper in wrappers))
        lists = [value for value in level if isinstance(value, list) and value]
        lists_of_objects = [values for values in lists if isinstance(values[0], dict)]
        if lists_of_objects:
            return max(lists_of_objects, key=len)
    return [document]


def _parse(text: str, source: str, first_line: int) -> Any:
    """Numbers stay text, so that no id is rounded. NaN and Infinity are null."""
    try:
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise UserError(
            f"{source}, line {line}: this is not JSON ({error.msg}). Mend it."
        ) from None
    except RecursionError:
        raise UserError(
            f"{source}, line {first_line}: the JSON is nested too deeply. Flatten it."
        ) from None


def columns_of(objects: Sequence[dict], depth: int = MAX_NESTING) -> dict[str, list[object]]:
    """A column per key. Nested keys are joined with dots."""
    keys = list(dict.fromkeys(chain.from_iterable(objects)))
    columns: dict[str, list[object]] = {}
    for key in keys[:MAX_KEYS]:
        values = [item.get(key) for item in objects]
        if depth and dict in set(map(type, values)):
            nested = [value if isinstance(value, dict) else {} for value in values]
            for name, column in columns_of(nested, depth - 1).items():
                columns[f"{key}.{name}"] = column
        else:
            columns[str(key)] = values
    return columns


def values_as_text(values: list[object], role: str) -> pl.Series:
    return pl.Series([_value_as_text(value, role) for value in values], dtype=pl.String)


def _value_as_text(value: object, role: str) -> str | None:
    if value is None:
        return None
    if isinstance(value, list):
        kept = value if role == LIST_ROLE else value[:1]
        return LIST_SEPARATOR.join(map(str, kept))
    # JSON can hold half of a surrogate pair, which UTF-8 can't.
    return str(value).encode(errors="replace").decode()
