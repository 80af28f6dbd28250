"""Spreadsheets, as cells with their row numbers."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from newsrank.core.errors import UserError
from newsrank.data.files import open_zip
from newsrank.data.formats.tables.columns import HEADER_WITHIN, HeaderScore
from newsrank.data.formats.tables.files import ZIP_SIGNATURE, first_bytes


def read_workbook(
    path: Path, source: str, header_score: HeaderScore
) -> Iterator[tuple[str, pl.DataFrame]]:
    """Each sheet that has the table's columns: its name, and its `line` and `cells` (a list).

    A sheet's rows start at its header.
    """
    sheets = _visible_sheets(path, source)
    if not sheets:
        raise UserError(f"{source} is empty. Export it again.")

    row_scores = {}
    for name, sheet in sheets.items():
        row_scores[name] = [header_score(row) for row in sheet.head(HEADER_WITHIN).rows()]
    best_score = max(max(scores) for scores in row_scores.values())

    for name, scores in row_scores.items():
        if best_score in scores:
            header_row = scores.index(best_score)
            rows = sheets[name].select(cells=pl.concat_list(pl.all().fill_null("")))
            yield name, rows.with_row_index("line", offset=1).slice(header_row)


def _visible_sheets(path: Path, source: str) -> dict[str, pl.DataFrame]:
    """Those that aren't empty, by name, with every cell as text."""
    import fastexcel

    if first_bytes(path, len(ZIP_SIGNATURE)) == ZIP_SIGNATURE:
        open_zip(path, source).close()  # stops at one that is damaged, or expands too far
    sheets = {}
    try:
        book = fastexcel.read_excel(path.read_bytes())
        for name in book.sheet_names:
            sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if sheet.visible == "visible" and sheet.height:
                sheets[sheet.name] = sheet.to_polars()
    except fastexcel.FastExcelError as error:
        raise UserError(
            f"{source} is not a whole spreadsheet. If it is a zip, unpack it and give its files."
        ) from error
    return sheets
