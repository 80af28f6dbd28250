"""The report's figures, as SVG. Text stays text, so the browser's fonts cover every script."""

import io
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, TypedDict

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from newsrank.studies.recipe import BASELINES
from newsrank.studies.records import ArticleMap, RowResult, TableResult

Drawing = Callable[[Axes], None]

# In inches.
WIDTH = 5.8
MIN_HEIGHT = 3.1
HEIGHT_OF_MARGINS = 0.8
HEIGHT_OF_LEGEND_LINE = 0.2

MAP_LEGEND_LINES = 14  # more than it has categories, which makes the map nearly square
MAX_LEVEL_TICK_CHARACTERS = 50  # longer labels along an axis are slanted

_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6eaf0",
    "axes.edgecolor": "#566274",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "font.family": "sans-serif",
}
_NO_METADATA = {"Date": None, "Creator": None, "Format": None, "Type": None}
_DARK_AND_LIGHT = [matplotlib.colormaps["tab20"](index) for index in range(20)]
_COLOURS = _DARK_AND_LIGHT[0::2] + _DARK_AND_LIGHT[1::2]
_MARKERS = "osD^v"


class _Look(TypedDict):
    color: tuple[float, float, float, float]
    marker: str


def figures(table: TableResult) -> dict[str, str]:
    """The figures that suit a table, by caption."""
    rows = [row for row in table["rows"] if row["seeds"] and row["model"] not in BASELINES]
    drawings: dict[str, Drawing] = {}
    if rows and table["sweep"]:
        drawings["AUC, with its spread over seeds"] = partial(_draw_sweep, rows)
    if any(len(_learning_curve(row)) > 1 for row in rows):
        drawings["Learning curves of the first seed"] = partial(_draw_curves, rows)
    if len(rows) > 1:
        drawings["Accuracy against cost"] = partial(_draw_cost, rows)
    if any(row["slices"] for row in rows) and not table["sweep"]:
        drawings["Slices"] = partial(_draw_groups, "slices", rows)
    if any(row["markets"] for row in rows):
        drawings["Markets"] = partial(_draw_groups, "markets", rows)

    svgs = {caption: _svg(draw, legend_lines=len(rows)) for caption, draw in drawings.items()}
    for label, article_map in table["maps"].items():
        caption = f"t-SNE map of {label}'s article vectors"
        svgs[caption] = _svg(partial(_draw_map, article_map), MAP_LEGEND_LINES)
    return svgs


def _svg(draw: Drawing, legend_lines: int) -> str:
    height = max(MIN_HEIGHT, HEIGHT_OF_LEGEND_LINE * legend_lines + HEIGHT_OF_MARGINS)
    file = io.StringIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text
        figure = Figure((WIDTH, height), layout="constrained")
        axes = figure.subplots()
        draw(axes)
        axes.legend(
            loc="upper left", bbox_to_anchor=(1.01, 1), handletextpad=0.4, labelspacing=0.25
        )
        figure.savefig(file, format="svg", metadata=_NO_METADATA)
    document = file.getvalue()
    return document[document.index("<svg") :]  # without the XML prologue


def _look(series: int) -> _Look:
    return _Look(color=_COLOURS[series % len(_COLOURS)], marker=_MARKERS[series % len(_MARKERS)])


def _learning_curve(row: RowResult) -> list[Mapping[str, Any]]:
    """Of the first seed. Not every trainer reports one."""
    first_report = row["runs"][0]["training"][0]
    return first_report.get("curve", [])


def _draw_sweep(rows: list[RowResult], axes: Axes) -> None:
    models = dict.fromkeys(row["model"] for row in rows)
    for series, model in enumerate(models):
        own_rows = [row for row in rows if row["model"] == model]
        positions = [row["x"] for row in own_rows]
        aucs = [row["auc"] for row in own_rows]
        deviations = [row["auc_sd"] or 0 for row in own_rows]
        axes.errorbar(positions, aucs, deviations, label=model, capsize=3, **_look(series))
    tick_labels = {row["x"] for row in rows}
    characters = sum(len(f" {label} ") for label in tick_labels)
    if characters > MAX_LEVEL_TICK_CHARACTERS:
        axes.tick_params("x", labelrotation=60)
    axes.set_ylabel("AUC")


def _draw_curves(rows: list[RowResult], axes: Axes) -> None:
    for series, row in enumerate(rows):
        curve = _learning_curve(row)
        if curve:
            epochs = [check["epoch"] for check in curve]
            aucs = [check["auc"] for check in curve]
            axes.plot(epochs, aucs, label=row["label"], markersize=4, **_look(series))
    axes.set(xlabel="Epochs", ylabel="AUC on the end of train")


def _draw_cost(rows: list[RowResult], axes: Axes) -> None:
    for series, row in enumerate(rows):
        axes.plot(row["seconds"], row["auc"], label=row["label"], linestyle="", **_look(series))
    axes.set(xscale="log", xlabel="Seconds to train and evaluate", ylabel="AUC")
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)),
        major_formatter=FuncFormatter(lambda seconds, _: f"{seconds:g}"),
        minor_formatter=NullFormatter(),
    )


def _draw_groups(kind: Literal["slices", "markets"], rows: list[RowResult], axes: Axes) -> None:
    labels = [row["label"] for row in rows]
    groups = dict.fromkeys(group for row in rows for group in row[kind])
    for series, group in enumerate(groups):
        aucs = [row[kind].get(group, np.nan) for row in rows]
        axes.plot(aucs, labels, label=group, linestyle="", **_look(series))
    axes.invert_yaxis()
    axes.set_xlabel("AUC")


def _draw_map(article_map: ArticleMap, axes: Axes) -> None:
    points = np.array(article_map["points"])
    categories = np.array(article_map["categories"])
    for series, category in enumerate(np.unique(categories)):
        x, y = points[categories == category].T
        axes.scatter(x, y, s=9, label=category, color=_COLOURS[series])
    axes.set_axis_off()
