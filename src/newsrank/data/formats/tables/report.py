"""What an import dropped or had to assume, by reason, with example lines."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from newsrank.core.errors import UserError

EXAMPLES = 3


@dataclass
class Report:
    """Rows carry `file` (a place in `labels`) and `line`."""

    labels: list[str] = field(default_factory=list)
    rows: dict[str, int] = field(default_factory=lambda: {"articles": 0, "events": 0})
    dropped: dict[str, dict[str, Any]] = field(default_factory=dict)
    noted: dict[str, dict[str, Any]] = field(default_factory=dict)
    unusable: dict[str, dict[str, int]] = field(
        default_factory=lambda: {"articles": {}, "events": {}}
    )

    def place(self, row: dict[str, Any], value: str | None = None) -> str:
        return f"{self.labels[row['file']]} {row['line']}" + (
            f": {str(row[value] or '')[:80]!r}" if value else ""
        )

    def note(
        self, rows: pl.DataFrame, reason: str, value: str | None = None, dropped: bool = False
    ) -> None:
        if len(rows):
            entry = (self.dropped if dropped else self.noted).setdefault(
                reason, {"count": 0, "examples": []}
            )
            entry["count"] += len(rows)
            entry["examples"] += [
                self.place(row, value)
                for row in rows.head(EXAMPLES - len(entry["examples"])).to_dicts()
            ]

    def drop(
        self,
        rows: pl.DataFrame,
        bad: Any,
        reason: str,
        value: str | None = None,
        table: str | None = None,
    ) -> pl.DataFrame:
        """Without the bad rows. With `table`, they count as unusable, and not as mere repeats."""
        mask = rows.select(bad).to_series().fill_null(False)
        if not mask.any():
            return rows
        self.note(rows.filter(mask), reason, value, dropped=True)
        if table:
            self.unusable[table][reason] = self.dropped[reason]["count"]
        return rows.filter(~mask)

    def check(self, table: str) -> None:
        """Stops if most of a table can't be used."""
        reasons, total = self.unusable[table], self.rows[table]
        if not total:
            raise UserError(
                f"There are no {table}: {self.labels[-1].rpartition(',')[0]} has a header but no rows."
            )
        if 2 * sum(reasons.values()) > total:
            worst = max(reasons, key=lambda reason: reasons[reason])
            example = (self.dropped | self.noted)[worst]["examples"][0]
            raise UserError(
                f"{sum(reasons.values()):,} of {total:,} rows of {table} can't be used. The commonest cause: {worst} "
                f"({reasons[worst]:,} rows, such as {example}). "
                "Check the file, or name other columns with --column ROLE=NAME."
            )
