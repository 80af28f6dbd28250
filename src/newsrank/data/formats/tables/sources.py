"""Any file or frame, as batches of text with a column per role."""

import gzip
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from newsrank.core.errors import UserError
from newsrank.data.articles import as_frame
from newsrank.data.files import LINES_PER_BATCH, open_zip, read_parquet, too_large, unpacked_limit
from newsrank.data.formats.feeds import MAX_FEED_BYTES, read_feed
from newsrank.data.formats.tables import text_files
from newsrank.data.formats.tables.columns import NAMES, Columns
from newsrank.data.formats.tables.report import Report

MAX_VALUE = 100_000  # characters, in a column that is used
MAX_NESTING, MAX_KEYS = 4, 500  # how far into JSON objects columns are looked for
_JSON = {".json", ".jsonl", ".ndjson"}
EXACT_FLOATS: dict[Any, int] = {pl.Float32: 2**24, pl.Float64: 2**53}


@dataclass
class Reader:
    table: str  # "articles" or "events"
    columns: Columns
    report: Report
    encoding: str

    def read(self, sources: Any) -> Iterator[pl.DataFrame]:
        """`file`, `line` and every role of the table. Blanks are null."""
        several = isinstance(sources, list | tuple) and not (
            sources and isinstance(sources[0], dict)
        )
        for source in sources if several else [sources]:
            if isinstance(source, str | Path):
                yield from self._file(Path(source).expanduser())
            elif isinstance(source, list):
                yield from self._objects(
                    [(range(1, len(source) + 1), source)], f"the {self.table}", "row"
                )
            else:
                yield from self._frame(as_frame(source), f"the {self.table} frame")

    def _file(self, path: Path) -> Iterator[pl.DataFrame]:
        if not path.is_file():
            raise UserError(f"{path} is not a file. Check the path.")
        with tempfile.TemporaryDirectory() as scratch:
            plain, text = _unzipped(path, Path(scratch, "plain")), Path(scratch, "text")
            with plain.open("rb") as file:
                start = file.read(256)
                first = start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]
                feed = start + file.read(MAX_FEED_BYTES) if first == b"<" else None
            suffixes = {suffix.lower() for suffix in path.suffixes}
            if start.startswith(b"PAR1"):
                yield from self._frame(read_parquet(plain, path), path)
            elif start.startswith((b"PK", b"\xd0\xcf\x11\xe0")):
                yield from self._workbook(plain, path)
            elif feed is not None and not suffixes & {".csv", ".tsv"}:
                entries = read_feed(feed, path)
                yield from self._objects([(range(1, len(entries) + 1), entries)], path, "entry")
            elif (first in (b"{", b"[") and not suffixes & {".csv", ".tsv"}) or (
                first and suffixes & _JSON
            ):
                text_files.copy_as_utf8(
                    plain, text, self.encoding, path, by_line=bool(suffixes & _JSON - {".json"})
                )
                if text_files.is_json_lines(text):
                    yield from self._objects(text_files.json_lines(text, path), path, "line")
                else:
                    items = text_files.json_list(text, path)
                    yield from self._objects([(range(1, len(items) + 1), items)], path, "item")
            else:
                quoted = text_files.copy_as_utf8(plain, text, self.encoding, path, by_line=True)
                yield from self._cells(
                    text_files.delimited(text, path, quoted, self._fit), path, "line"
                )

    def _fit(self, header: list[str]) -> int:
        places = self.columns.match(self.table, header)
        return 100 if self.columns.lacking(self.table, places) is None else len(places)

    def _workbook(self, path: Path, label: Path) -> Iterator[pl.DataFrame]:
        """Every visible sheet that has the table's columns."""
        import fastexcel

        if path.read_bytes()[:2] == b"PK":
            open_zip(path, label).close()
        try:
            book = fastexcel.read_excel(path.read_bytes())
            sheets = [
                book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
                for name in book.sheet_names
            ]
            grids = {
                sheet.name: sheet.to_polars()
                for sheet in sheets
                if sheet.visible == "visible" and sheet.height
            }
        except fastexcel.FastExcelError as error:
            raise UserError(
                f"{label} is not a whole spreadsheet. If it is a zip, unpack it and give its files."
            ) from error
        fits = {
            name: [self._fit(list(row)) for row in grid.head(text_files.HEADER_WITHIN).rows()]
            for name, grid in grids.items()
        }
        if not fits:
            raise UserError(f"{label} is empty. Export it again.")
        for name in [name for name in fits if max(fits[name]) == max(map(max, fits.values()))]:
            rows = (
                grids[name]
                .select(cells=pl.concat_list(pl.all().fill_null("")))
                .with_row_index("line", 1)
            )
            yield from self._cells(
                iter([rows.slice(fits[name].index(max(fits[name])))]),
                f"{label}, sheet {name}",
                "row",
            )

    def _cells(
        self, batches: Iterator[pl.DataFrame], label: object, unit: str
    ) -> Iterator[pl.DataFrame]:
        first = next(batches)
        header = [name.strip() for name in first["cells"][0]]
        places, cells = self.columns.settle(self.table, header, label), pl.col("cells").list
        for batch in chain([first.slice(1)], batches):
            roles = {role: cells.get(at, null_on_oob=True) for role, at in places.items()}
            overfull = (
                cells.slice(len(header)).list.join("").str.contains(r"\S")
                if (batch["cells"].list.len() > len(header)).any()
                else pl.lit(False)
            )
            rows = self._tidy(batch.select("line", **roles, overfull=overfull), label, unit)
            repeated = pl.all_horizontal(
                pl.col(role).eq_missing(header[at]) for role, at in places.items()
            )
            rows = self.report.drop(rows, repeated, "repeated header")
            reason = f"{self.table} with more cells than the header"
            yield self.report.drop(rows, pl.col("overfull"), reason, table=self.table).drop(
                "overfull"
            )

    def _objects(
        self, batches: Iterable[tuple[Iterable[int], list[Any]]], label: object, unit: str
    ) -> Iterator[pl.DataFrame]:
        for lines, objects in batches:
            if not objects:
                raise UserError(f"{label} holds no {self.table}. Export it again.")
            if odd := [
                line
                for line, item in zip(lines, objects, strict=True)
                if not isinstance(item, dict)
            ]:
                raise UserError(
                    f"{label}, {unit} {odd[0]}: expected an object with named values. Mend it."
                )
            values = _flat(objects, MAX_NESTING)
            names = list(values)
            places = self.columns.settle(self.table, names, label)
            roles = {
                role: pl.Series([_spelt(x, role) for x in values[names[at]]], dtype=pl.String)
                for role, at in places.items()
            }
            yield self._tidy(pl.DataFrame({"line": lines, **roles}), label, unit)

    def _frame(self, frame: pl.DataFrame, label: object) -> Iterator[pl.DataFrame]:
        while nested := [name for name, dtype in frame.schema.items() if dtype == pl.Struct]:
            frame = frame.unnest(nested, separator=".")
        places = self.columns.settle(self.table, frame.columns, label)
        for start in range(0, max(len(frame), 1), LINES_PER_BATCH):
            part = frame.slice(start, LINES_PER_BATCH)
            roles = {role: _as_text(part.to_series(at), role, label) for role, at in places.items()}
            yield self._tidy(pl.DataFrame(roles).with_row_index("line", start + 1), label, "row")

    def _tidy(self, rows: pl.DataFrame, label: object, unit: str) -> pl.DataFrame:
        if self.report.labels[-1:] != [f"{label}, {unit}"]:
            self.report.labels.append(f"{label}, {unit}")
        roles = [role for role in NAMES[self.table] if role in rows.columns]
        rows = rows.with_columns(
            pl.col(roles).str.strip_chars().replace("", None),
            pl.col("line").cast(pl.UInt32),
            *(
                pl.lit(None, pl.String).alias(role)
                for role in NAMES[self.table]
                if role not in roles
            ),
            file=pl.lit(len(self.report.labels) - 1, pl.UInt16),
        ).filter(pl.any_horizontal(pl.col(roles).is_not_null()))
        for row in (
            rows.filter(pl.any_horizontal(pl.col(roles).str.len_bytes() > MAX_VALUE))
            .head(1)
            .to_dicts()
        ):
            raise UserError(
                f"{self.report.place(row)}: a value is longer than {MAX_VALUE:,} bytes. Shorten it."
            )
        self.report.rows[self.table] += len(rows)
        return rows.select("file", "line", *NAMES[self.table], *{"overfull"} & set(rows.columns))


def _unzipped(path: Path, target: Path) -> Path:
    with path.open("rb") as file:
        if file.read(2) != b"\x1f\x8b":
            return path
    try:
        with gzip.open(path) as packed, target.open("wb") as out:
            while out.write(packed.read(1 << 22)):
                if out.tell() > unpacked_limit(path):
                    raise too_large(path)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file ({error}). Get a fresh copy.") from error
    return target


def _flat(objects: list[Any], depth: int) -> dict[str, list[Any]]:
    """A column per key; nested keys are joined with dots."""
    columns: dict[str, list[Any]] = {}
    for key in list(dict.fromkeys(chain.from_iterable(objects)))[:MAX_KEYS]:
        values = [item.get(key) for item in objects]
        if depth and dict in set(map(type, values)):
            inner = _flat([value if isinstance(value, dict) else {} for value in values], depth - 1)
            columns |= {f"{key}.{name}": column for name, column in inner.items()}
        else:
            columns[str(key)] = values
    return columns


def _spelt(value: Any, role: str) -> str | None:
    if isinstance(value, list):
        return "|".join(map(str, value if role == "entities" else value[:1]))
    return None if value is None else str(value).encode(errors="replace").decode()


def _as_text(values: pl.Series, role: str, label: object) -> pl.Series:
    if values.dtype == pl.List:
        values = values.cast(pl.List(pl.String))
        return values.list.join("|") if role == "entities" else values.list.first()
    if values.dtype.is_float():  # as pandas holds whole numbers when some are missing
        values = values.fill_nan(None)
        if (
            role in ("id", "user", "article", "request")
            and (values.abs() > EXACT_FLOATS[values.dtype.base_type()]).any()
        ):
            raise UserError(
                f"{label}: the ids in {values.name!r} were rounded to floating point. Load them as text."
            )
        values = values.cast(pl.Int64) if (values == values.round()).all() else values
    return values.cast(pl.String)
