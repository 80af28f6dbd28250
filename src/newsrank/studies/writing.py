"""Writes a study's results in every format."""

import csv
import json
import re
from pathlib import Path
from typing import Any

from newsrank.core.output import new_folder
from newsrank.core.pages import render
from newsrank.evaluation.metrics import METRICS
from newsrank.studies import plots
from newsrank.studies.cells import cells, notes

_CSV = (
    "label", "model", "protocol", "fields", "seeds", *(x for metric in METRICS for x in (metric, f"{metric}_sd")),
    "difference", "low", "high", "p", "p_holm", "t_test_p", "t_test_p_holm", "published", "seconds",
    "pairs_per_second", "problem",
)  # fmt: skip
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "±": r"$\pm$",
    "\n": " ",
    "[": "{[}",
    "*": "{*}",
}
_LATEX |= {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def _latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def _markdown(text: str) -> str:
    return (
        re.sub(r"([\\`*_\[\]|~$])", r"\\\1", " ".join(text.split()))
        .replace("&", "&amp;")
        .replace("<", "&lt;")
    )


def _spreadsheet(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    value = " ".join(value) if isinstance(value, list) else value
    return (
        f"'{value}"
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        else value
    )


def _as_markdown(table: dict[str, Any]) -> str:
    rows = cells(table)
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    grid = "\n".join(f"| {' | '.join(map(_markdown, line))} |" for line in lines)
    return "\n\n".join([f"## {_markdown(table['title'])}", grid, *map(_markdown, notes(table))])


def _as_latex(table: dict[str, Any]) -> str:
    rows = cells(table)
    header, *lines = (
        " & ".join(map(_latex, line)) + r" \\"
        for line in (rows[0], *(row.values() for row in rows))
    )
    start = [r"\begin{table*}", r"\centering\small", rf"\caption{{{_latex(table['title'])}}}"]
    grid = [
        rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
        r"\hline",
        header,
        r"\hline",
        *lines,
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join([*start, *grid, r"\end{table*}"])


def write_results(results: dict[str, Any], path: Path, force: bool) -> None:
    tables = results["tables"]
    with new_folder(path, "study", 1, force) as (folder, _):
        deviations = "\n".join(f"- {_markdown(line)}" for line in results["deviations"])
        parts = [
            table | {"cells": cells(table), "notes": notes(table), "figures": plots.figures(table)}
            for table in tables
        ]
        texts = {
            "results.json": json.dumps(results, indent=1),
            "results.md": "\n\n".join(
                filter(
                    None,
                    [f"# {_markdown(results['title'])}", deviations, *map(_as_markdown, tables)],
                )
            ),
            "results.tex": "\n\n".join(map(_as_latex, tables)),
            "report.html": render("report.html", **results | {"tables": parts}),
        }
        for name, text in texts.items():
            (folder / name).write_text(text + "\n", "utf-8")
        with (folder / "results.csv").open("w", newline="", encoding="utf-8") as file:
            rows = (
                [table["title"], *(row.get(key) for key in _CSV)]
                for table in tables
                for row in table["rows"]
            )
            csv.writer(file).writerows(
                [["table", *_CSV], *(list(map(_spreadsheet, row)) for row in rows)]
            )
