"""Writes a study's results in every format."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from newsrank.core.output import new_folder
from newsrank.core.pages import render
from newsrank.studies import plots
from newsrank.studies.cells import Cells, cells, notes
from newsrank.studies.records import StudyResults, TableResult

FORMAT = 1


def write_results(results: StudyResults, path: Path, force: bool) -> None:
    with new_folder(path, "study", FORMAT, force) as (folder, _):
        texts = {
            "results.json": json.dumps(results, indent=1),
            "results.md": _as_markdown(results),
            "results.tex": "\n\n".join(_latex_table(table) for table in results["tables"]),
            "report.html": _as_html(results),
        }
        for name, text in texts.items():
            (folder / name).write_text(text + "\n", "utf-8")
        _write_csv(results["tables"], folder / "results.csv")


# HTML


class _ReportRow(NamedTuple):
    cells: list[str]
    fields: list[str]  # what the model reads of an article
    was_run: bool
    is_best: bool


class _ReportTable(NamedTuple):
    title: str
    headings: list[str]
    rows: list[_ReportRow]  # none, if nothing was run
    notes: list[str]
    figures: dict[str, str]  # SVG, by caption


def _as_html(results: StudyResults) -> str:
    tables = [_report_table(table) for table in results["tables"]]
    return render("report.html", study=results, tables=tables)


def _report_table(table: TableResult) -> _ReportTable:
    texts = cells(table)
    aucs = [row["auc"] for row in table["rows"] if row["seeds"]]
    rows = []
    if aucs:
        best_auc = max(aucs)
        for row, text in zip(table["rows"], texts, strict=True):
            shown = _ReportRow(
                cells=list(text.values()),
                fields=row.get("fields", []),
                was_run=row["seeds"] > 0,
                is_best=row.get("auc") == best_auc,
            )
            rows.append(shown)
    return _ReportTable(table["title"], _headings(texts), rows, notes(table), plots.figures(table))


def _headings(rows: list[Cells]) -> list[str]:
    return list(rows[0])


# Markdown

_MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]|~$]")


def _as_markdown(results: StudyResults) -> str:
    blocks = [f"# {_escape_markdown(results['title'])}"]
    if results["deviations"]:
        items = [f"- {_escape_markdown(line)}" for line in results["deviations"]]
        blocks.append("\n".join(items))
    for table in results["tables"]:
        blocks.append(f"## {_escape_markdown(table['title'])}")
        blocks.append(_markdown_grid(cells(table)))
        blocks += [_escape_markdown(note) for note in notes(table)]
    return "\n\n".join(blocks)


def _markdown_grid(rows: list[Cells]) -> str:
    headings = _headings(rows)
    lines = [_markdown_line(headings), _markdown_line(["---"] * len(headings))]
    lines += [_markdown_line(row.values()) for row in rows]
    return "\n".join(lines)


def _markdown_line(texts: Iterable[str]) -> str:
    return "| " + " | ".join(map(_escape_markdown, texts)) + " |"


def _escape_markdown(text: str) -> str:
    one_line = " ".join(text.split())
    escaped = _MARKDOWN_SPECIALS.sub(r"\\\g<0>", one_line)
    return escaped.replace("&", "&amp;").replace("<", "&lt;")


# LaTeX

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "±": r"$\pm$",
        "\n": " ",
        "[": "{[}",  # at the start of a row, these two would belong to the `\\` before them
        "*": "{*}",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def _latex_table(table: TableResult) -> str:
    rows = cells(table)
    headings = _headings(rows)
    alignment = "l" + "r" * (len(headings) - 1)
    lines = [
        r"\begin{table*}",
        r"\centering\small",
        r"\caption{" + _escape_latex(table["title"]) + "}",
        r"\begin{tabular}{" + alignment + "}",
        r"\hline",
        _latex_line(headings),
        r"\hline",
        *(_latex_line(row.values()) for row in rows),
        r"\hline",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines)


def _latex_line(texts: Iterable[str]) -> str:
    return " & ".join(map(_escape_latex, texts)) + r" \\"


def _escape_latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)


# CSV

_CSV_COLUMNS = (
    "label",
    "model",
    "protocol",
    "fields",
    "seeds",
    "auc",
    "auc_sd",
    "mrr",
    "mrr_sd",
    "ndcg@5",
    "ndcg@5_sd",
    "ndcg@10",
    "ndcg@10_sd",
    "difference",
    "low",
    "high",
    "p",
    "p_holm",
    "t_test_p",
    "t_test_p_holm",
    "published",
    "seconds",
    "pairs_per_second",
    "problem",
)
_FORMULA_STARTS = ("=", "+", "-", "@")


def _write_csv(tables: list[TableResult], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["table", *_CSV_COLUMNS])
        for table in tables:
            for row in table["rows"]:
                values = [row.get(column) for column in _CSV_COLUMNS]
                writer.writerow(map(_for_spreadsheet, [table["title"], *values]))


def _for_spreadsheet(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, list):
        value = " ".join(value)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
