"""What an import dropped or had to assume, by reason, with example lines."""

from typing import Literal, NamedTuple, TypedDict

import polars as pl

from newsrank.core.errors import UserError
from newsrank.data.formats.tables.roles import TableName

MAX_EXAMPLES = 3
MAX_QUOTED_CHARACTERS = 80
MAX_UNUSABLE_SHARE = 0.5

LogKind = Literal["clicks only", "typed events", "shown articles with a clicked flag"]


class Finding(TypedDict):
    """How many rows, or readers, one reason applies to."""

    count: int
    examples: list[str]


class ImportReport(TypedDict):
    """`Dataset.report` after an import of tables. It is saved as JSON under these keys."""

    log: LogKind
    timezone: str
    columns: dict[TableName, dict[str, str]]  # each role's column name
    rows_read: dict[TableName, int]
    dropped: dict[str, Finding]  # by reason
    noted: dict[str, Finding]  # rows that were kept on an assumption


class Origin(NamedTuple):
    """Where rows came from, in the user's words."""

    source: str  # such as "clicks.csv" or "the events frame"
    unit: Literal["line", "row", "item", "entry"]  # what the rows' `line` counts there


class Report:
    """Collects findings while the tables are read.

    The frames given to it have the columns `origin` (see `origin_number`) and `line`. Where a
    method takes `quote`, that is the column whose value its examples show.
    """

    def __init__(self) -> None:
        self.rows_read: dict[TableName, int] = {"articles": 0, "events": 0}
        self.dropped: dict[str, Finding] = {}
        self.noted: dict[str, Finding] = {}
        self._origins: list[Origin] = []
        self._unusable: dict[TableName, dict[str, int]] = {"articles": {}, "events": {}}

    def origin_number(self, origin: Origin) -> int:
        """What rows carry in place of their origin. Consecutive batches of one file share it."""
        if not self._origins or self._origins[-1] != origin:
            self._origins.append(origin)
        return len(self._origins) - 1

    def locate(self, rows: pl.DataFrame, quote: str | None = None) -> str:
        """Where the first of `rows` is, as in "clicks.csv, line 6: 'soon'"."""
        row = rows.row(0, named=True)
        origin = self._origins[row["origin"]]
        place = f"{origin.source}, {origin.unit} {row['line']}"
        if quote is None:
            return place
        value = str(row[quote] or "")
        return f"{place}: {value[:MAX_QUOTED_CHARACTERS]!r}"

    def note(self, rows: pl.DataFrame, reason: str, quote: str | None = None) -> None:
        """Records rows that are kept on an assumption."""
        self._record(self.noted, rows, reason, quote)

    def note_dropped(self, rows: pl.DataFrame, reason: str, quote: str | None = None) -> None:
        """Records rows that the caller leaves out."""
        self._record(self.dropped, rows, reason, quote)

    def count_unusable(self, table: TableName, reason: str, count: int) -> None:
        """Holds recorded rows against their table, for `check_mostly_usable`."""
        if count:
            counts = self._unusable[table]
            counts[reason] = counts.get(reason, 0) + count

    def drop(
        self, rows: pl.DataFrame, bad: pl.Expr | pl.Series, reason: str, quote: str | None = None
    ) -> pl.DataFrame:
        """`rows` without the bad ones, which are no sign of a wrong file: repeats, for example."""
        is_bad = rows.select(bad).to_series().fill_null(False)
        if not is_bad.any():
            return rows
        self.note_dropped(rows.filter(is_bad), reason, quote)
        return rows.filter(~is_bad)

    def drop_unusable(
        self,
        table: TableName,
        rows: pl.DataFrame,
        bad: pl.Expr,
        reason: str,
        quote: str | None = None,
    ) -> pl.DataFrame:
        """`rows` without the bad ones, which count against their table."""
        kept = self.drop(rows, bad, reason, quote)
        self.count_unusable(table, reason, len(rows) - len(kept))
        return kept

    def check_mostly_usable(self, table: TableName) -> None:
        """Stops if a table has no rows, or if most of them can't be used."""
        total = self.rows_read[table]
        if not total:
            source = self._origins[-1].source
            raise UserError(f"There are no {table}: {source} has a header but no rows.")

        counts = self._unusable[table]
        unusable = sum(counts.values())
        if unusable > MAX_UNUSABLE_SHARE * total:
            commonest = max(counts, key=lambda reason: counts[reason])
            findings = self.dropped | self.noted
            example = findings[commonest]["examples"][0]
            raise UserError(
                f"{unusable:,} of {total:,} rows of {table} can't be used. "
                f"The commonest cause: {commonest} "
                f"({counts[commonest]:,} rows, such as {example}). "
                "Check the file, or name other columns with --column ROLE=NAME."
            )

    def _record(
        self, findings: dict[str, Finding], rows: pl.DataFrame, reason: str, quote: str | None
    ) -> None:
        if rows.is_empty():
            return
        finding = findings.setdefault(reason, Finding(count=0, examples=[]))
        finding["count"] += len(rows)
        room = MAX_EXAMPLES - len(finding["examples"])
        for row in rows.head(room).iter_slices(1):
            finding["examples"].append(self.locate(row, quote))
