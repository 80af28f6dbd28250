"""Any file or frame, as batches of text with a column per role."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl

from newsrank.core.errors import UserError
from newsrank.core.scratch import scratch_folder
from newsrank.data.articles import as_frame
from newsrank.data.files import LINES_PER_BATCH, read_parquet
from newsrank.data.formats.feeds import MAX_FEED_BYTES, read_feed
from newsrank.data.formats.tables import files, frames, json_objects
from newsrank.data.formats.tables.columns import ColumnMatcher
from newsrank.data.formats.tables.delimited import read_delimited
from newsrank.data.formats.tables.files import FileFormat
from newsrank.data.formats.tables.json_objects import ObjectBatch
from newsrank.data.formats.tables.report import Origin, Report
from newsrank.data.formats.tables.roles import USUAL_NAMES, TableName
from newsrank.data.formats.tables.workbooks import read_workbook

if TYPE_CHECKING:
    import pandas as pd

MAX_VALUE_BYTES = 100_000  # in a column that is used
_GIVE_A_TABLE = "Give a path, a list of dicts, or a frame with one type in each column."

Source: TypeAlias = "str | Path | pl.DataFrame | pd.DataFrame | list[dict[str, Any]]"
Sources: TypeAlias = "Source | Sequence[Source]"


@dataclass(frozen=True)
class TableReader:
    """Reads one table, from however many sources."""

    table: TableName
    columns: ColumnMatcher
    report: Report
    encoding: str

    def read(self, sources: Sources) -> Iterator[pl.DataFrame]:
        """Batches with `origin`, `line`, and every role of the table as text. Blanks are null."""
        for source in _each_source(sources):
            if isinstance(source, str | os.PathLike):
                yield from self._from_file(Path(source).expanduser())
            elif isinstance(source, list | tuple):
                origin = Origin(f"the {self.table}", "row")
                yield self._from_objects(ObjectBatch.numbered(source), origin)
            else:
                yield from self._from_frame(self._as_frame(source), f"the {self.table} frame")

    def _as_frame(self, source: Source) -> pl.DataFrame:
        if source is None:
            raise UserError(f"There are no {self.table}. {_GIVE_A_TABLE}")
        try:
            return as_frame(source)
        except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
            cause = str(error).partition("\n")[0]
            raise UserError(
                f"The {self.table} can't be read as a table ({cause}). {_GIVE_A_TABLE}"
            ) from error

    def _from_file(self, path: Path) -> Iterator[pl.DataFrame]:
        if not path.is_file():
            raise UserError(f"{path} is not a file. Check the path.")
        source = str(path)
        suffixes = {suffix.lower() for suffix in path.suffixes}
        with scratch_folder() as scratch:
            content = files.gunzipped(path, scratch / "unpacked")
            utf8 = scratch / "utf8"
            match files.format_of(content, suffixes):
                case FileFormat.PARQUET:
                    yield from self._from_frame(read_parquet(content, source), source)
                case FileFormat.WORKBOOK:
                    for sheet, rows in read_workbook(content, source, self._header_score):
                        yield from self._from_cells([rows], Origin(f"{path}, sheet {sheet}", "row"))
                case FileFormat.FEED:
                    # One byte more than the limit shows that a feed is over it.
                    start = files.first_bytes(content, MAX_FEED_BYTES + 1)
                    entries = read_feed(start, source, self.encoding)
                    yield self._from_objects(ObjectBatch.numbered(entries), Origin(source, "entry"))
                case FileFormat.JSON:
                    limit_lines = bool(suffixes & files.JSON_LINES_SUFFIXES)
                    files.copy_as_utf8(content, utf8, self.encoding, source, limit_lines)
                    yield from self._from_json(utf8, source)
                case FileFormat.DELIMITED:
                    has_quotes = files.copy_as_utf8(
                        content, utf8, self.encoding, source, limit_lines=True
                    )
                    batches = read_delimited(utf8, source, has_quotes, self._header_score)
                    yield from self._from_cells(batches, Origin(source, "line"))

    def _header_score(self, cells: Sequence[str | None]) -> int:
        return self.columns.header_score(self.table, cells)

    def _from_json(self, path: Path, source: str) -> Iterator[pl.DataFrame]:
        if json_objects.is_json_lines(path):
            for batch in json_objects.read_json_lines(path, source):
                yield self._from_objects(batch, Origin(source, "line"))
        else:
            batch = json_objects.read_json_document(path, source)
            yield self._from_objects(batch, Origin(source, "item"))

    def _from_cells(
        self, batches: Iterable[pl.DataFrame], origin: Origin
    ) -> Iterator[pl.DataFrame]:
        """From batches of `line` and `cells`, whose very first row is the header."""
        remaining = iter(batches)
        first = next(remaining)
        header = [name.strip() for name in first["cells"][0]]
        positions = self.columns.assign(self.table, header, origin.source)

        cell_by_role = {}
        equals_header = []
        for role, position in positions.items():
            cell_by_role[role] = pl.col("cells").list.get(position, null_on_oob=True)
            equals_header.append(pl.col(role).eq_missing(header[position]))
        too_wide_reason = f"{self.table} with more cells than the header"

        for batch in chain([first.slice(1)], remaining):
            rows = batch.select("line", **cell_by_role, too_wide=_is_too_wide(batch, len(header)))
            rows = self._tidied(rows, origin)
            rows = self.report.drop(rows, pl.all_horizontal(equals_header), "repeated header")
            rows = self.report.drop_unusable(self.table, rows, pl.col("too_wide"), too_wide_reason)
            yield rows.drop("too_wide")

    def _from_objects(self, batch: ObjectBatch, origin: Origin) -> pl.DataFrame:
        if not batch.objects and origin.unit == "row":
            raise UserError(f"The list of {self.table} is empty. {_GIVE_A_TABLE}")
        if not batch.objects:
            raise UserError(f"{origin.source} holds no {self.table}. Export it again.")
        for line, item in zip(batch.lines, batch.objects, strict=True):
            if not isinstance(item, dict):
                raise UserError(
                    f"{origin.source}, {origin.unit} {line}: "
                    "expected an object with named values. Mend it."
                )

        columns = json_objects.columns_of(batch.objects)
        header = list(columns)
        positions = self.columns.assign(self.table, header, origin.source)
        text_by_role = {
            role: json_objects.values_as_text(columns[header[position]], role)
            for role, position in positions.items()
        }
        return self._tidied(pl.DataFrame({"line": batch.lines, **text_by_role}), origin)

    def _from_frame(self, frame: pl.DataFrame, source: str) -> Iterator[pl.DataFrame]:
        frame = frames.unnested(frame)
        positions = self.columns.assign(self.table, frame.columns, source)
        for start in range(0, max(len(frame), 1), LINES_PER_BATCH):  # an empty frame is a batch too
            batch = frame.slice(start, LINES_PER_BATCH)
            text_by_role = {
                role: frames.column_as_text(batch.to_series(position), role, source)
                for role, position in positions.items()
            }
            rows = pl.DataFrame(text_by_role).with_row_index("line", offset=start + 1)
            yield self._tidied(rows, Origin(source, "row"))

    def _tidied(self, rows: pl.DataFrame, origin: Origin) -> pl.DataFrame:
        """Trims the values, adds the roles that the source lacks, and counts the rows with text."""
        roles = list(USUAL_NAMES[self.table])
        present = pl.col([role for role in roles if role in rows.columns])
        absent = {role: pl.lit(None, pl.String) for role in roles if role not in rows.columns}
        others = [name for name in rows.columns if name not in roles]
        rows = rows.with_columns(
            present.str.strip_chars().replace("", None),
            pl.col("line").cast(pl.UInt32),
            origin=pl.lit(self.report.origin_number(origin), pl.UInt16),
            **absent,
        )
        rows = rows.filter(pl.any_horizontal(present.is_not_null()))

        too_long = rows.filter(pl.any_horizontal(present.str.len_bytes() > MAX_VALUE_BYTES))
        if len(too_long):
            raise UserError(
                f"{self.report.locate(too_long)}: a value is longer than {MAX_VALUE_BYTES:,} "
                "bytes. Shorten it."
            )
        self.report.rows_read[self.table] += len(rows)
        return rows.select("origin", *others, *roles)  # in one order, so that batches can be joined


def _each_source(sources: Sources) -> Sequence[Source]:
    """A list is several sources, unless it is a list of rows."""
    if isinstance(sources, Iterator):  # such as `folder.glob("*.csv")`
        sources = list(sources)
    if not isinstance(sources, list | tuple):
        return [sources]
    is_list_of_rows = not sources or isinstance(sources[0], dict)
    return [sources] if is_list_of_rows else sources


def _is_too_wide(batch: pl.DataFrame, header_width: int) -> pl.Expr:
    """Whether a row has text past the header's last cell."""
    if not (batch["cells"].list.len() > header_width).any():  # the usual case, and quick to see
        return pl.lit(False)
    surplus = pl.col("cells").list.slice(header_width).list.join("")
    return surplus.str.contains(r"\S")
