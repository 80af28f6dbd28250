"""The report's figures, as SVG. Text stays text, so the browser's fonts cover every script."""

import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from newsrank.studies.recipe import BASELINES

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
_COLOURS = [matplotlib.colormaps["tab20"](at) for at in (*range(0, 20, 2), *range(1, 20, 2))]
Rows = list[dict[str, Any]]


def _look(at: int) -> dict[str, Any]:
    return {"color": _COLOURS[at % 20], "marker": "osD^v"[at % 5]}


def _legend(axes: Axes) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), handletextpad=0.4, labelspacing=0.25)


def _sweep(rows: Rows, axes: Axes) -> None:
    models = list(dict.fromkeys(row["model"] for row in rows))
    for at, model in enumerate(models):
        own = [row for row in rows if row["model"] == model]
        axes.errorbar(
            [x["x"] for x in own],
            [x["auc"] for x in own],
            [x["auc_sd"] or 0 for x in own],
            label=model,
            capsize=3,
            **_look(at),
        )
    if sum(len(x) + 2 for x in {row["x"] for row in rows}) > 50:
        axes.tick_params("x", labelrotation=60)
    axes.set_ylabel("AUC")
    _legend(axes)


def _curves(rows: Rows, axes: Axes) -> None:
    for at, row in enumerate(rows):
        if curve := row["runs"][0]["training"][0].get("curve"):
            axes.plot(
                [x["epoch"] for x in curve],
                [x["auc"] for x in curve],
                label=row["label"],
                markersize=4,
                **_look(at),
            )
    axes.set(xlabel="Epochs", ylabel="AUC on the end of train")
    _legend(axes)


def _cost(rows: Rows, axes: Axes) -> None:
    for at, row in enumerate(rows):
        axes.plot(row["seconds"], row["auc"], label=row["label"], linestyle="", **_look(at))
    axes.set(xscale="log", xlabel="Seconds to train and evaluate", ylabel="AUC")
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)),
        major_formatter=FuncFormatter(lambda x, _: f"{x:g}"),
        minor_formatter=NullFormatter(),
    )
    _legend(axes)


def _groups(key: str, rows: Rows, axes: Axes) -> None:
    for at, name in enumerate(dict.fromkeys(name for row in rows for name in row[key])):
        axes.plot(
            [row[key].get(name, np.nan) for row in rows],
            [row["label"] for row in rows],
            label=name,
            linestyle="",
            **_look(at),
        )
    axes.invert_yaxis()
    axes.set_xlabel("AUC")
    _legend(axes)


def _map(found: dict[str, Any], axes: Axes) -> None:
    points, kinds = np.array(found["points"]), np.array(found["categories"])
    for at, kind in enumerate(np.unique(kinds)):
        axes.scatter(
            points[kinds == kind, 0], points[kinds == kind, 1], s=9, label=kind, color=_COLOURS[at]
        )
    axes.set_axis_off()
    _legend(axes)


def _svg(draw: Callable[[Axes], None], rows: int) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text
        figure, text = (
            Figure((5.8, max(3.1, 0.2 * rows + 0.8)), layout="constrained"),
            io.StringIO(),
        )
        draw(figure.subplots())
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return text.getvalue()[text.getvalue().index("<svg") :]


def figures(table: dict[str, Any]) -> dict[str, str]:
    """By caption."""
    rows = [row for row in table["rows"] if row["seeds"] and row["model"] not in BASELINES]
    drawings: dict[str, Callable[[Axes], None]] = {}
    if rows and table["sweep"]:
        drawings["AUC, with its spread over seeds"] = partial(_sweep, rows)
    if any(len(row["runs"][0]["training"][0].get("curve", ())) > 1 for row in rows):
        drawings["Learning curves of the first seed"] = partial(_curves, rows)
    if len(rows) > 1:
        drawings["Accuracy against cost"] = partial(_cost, rows)
    for key in "slices", "markets":
        if any(row[key] for row in rows) and (key == "markets" or not table["sweep"]):
            drawings[key.capitalize()] = partial(_groups, key, rows)
    made = {caption: _svg(draw, len(rows)) for caption, draw in drawings.items()}
    return made | {
        f"t-SNE map of {label}'s article vectors": _svg(partial(_map, x), 14)
        for label, x in table["maps"].items()
    }
