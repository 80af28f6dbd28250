"""From checked event rows to reads and to the lists that were shown."""

import numpy as np
import polars as pl

from newsrank.core.errors import UserError
from newsrank.core.time import MINUTE
from newsrank.data.events import ANONYMOUS, CLICK, PAGEVIEW, SHOWN
from newsrank.data.formats.tables.report import Report

RELOAD = (
    30 * MINUTE
)  # also how long after an impression a click with no request id can belong to it
_KNOWN = pl.col("user") != ANONYMOUS
_PAIR = pl.col("user").cast(pl.Int64) * 2**31 + pl.col("article")
_LIST = (
    pl.when(pl.col("request").is_null())
    .then(pl.struct("user", "time").hash())
    .otherwise(pl.struct("user", "request").hash())
)
VIEW = 3  # a kind until `settle_views` has decided


def settle_views(rows: pl.DataFrame) -> pl.DataFrame:
    """Some tools call an impression a view, and others a pageview."""
    kinds = set(rows["kind"].unique())
    if VIEW not in kinds:
        return rows
    views = rows.filter(pl.col("kind") == VIEW)
    in_lists = views.select(_LIST.is_duplicated().mean()).item() > 0.5
    if CLICK in kinds and not (in_lists or kinds & {SHOWN, PAGEVIEW}):
        raise UserError(
            "Events of the type view could be impressions or pageviews. Rename them to one or the other."
        )
    meant = PAGEVIEW if SHOWN in kinds or CLICK not in kinds else SHOWN
    return rows.with_columns(pl.col("kind").replace(VIEW, meant))


def typed(rows: pl.DataFrame, report: Report) -> pl.DataFrame:
    """Each event once, with its `kind`, in time order. A flagged row is an impression, and perhaps a click."""
    has_flag = (
        rows["flag"].null_count() < len(rows) and not rows["flag"].fill_null(False).all()
    )  # else all are clicks
    rows = rows.with_columns(pl.col("kind").fill_null(SHOWN if has_flag else CLICK)).sort(
        "time", maintain_order=True
    )
    same = pl.struct("time", "user", "article", "kind", "flag", "request", "event").hash()
    repeated = ~same.is_first_distinct() & (
        _KNOWN | pl.col("request").is_not_null() | pl.col("event").is_not_null()
    )
    rows = report.drop(rows, repeated, "repeated rows").drop("event")
    clicks = rows.filter(pl.col("flag") & (pl.col("kind") == SHOWN)).with_columns(
        kind=pl.lit(CLICK, pl.Int8)
    )
    return (rows.merge_sorted(clicks, "time") if len(clicks) else rows).drop("flag")


def reads(rows: pl.DataFrame, report: Report) -> pl.DataFrame:
    """A click, its pageview and any reloads are one read, at the first one's time."""
    rows = rows.filter(pl.col("kind") != SHOWN)
    reader = (
        pl.when(_KNOWN)
        .then(_PAIR)
        .otherwise(pl.struct("request", "article").hash().reinterpret(signed=True))
    )
    keys, times = rows.select(reader).to_series().to_numpy(), rows["time"].to_numpy()
    order = np.argsort(keys, kind="stable")
    again = np.append(False, (np.diff(keys[order]) == 0) & (np.diff(times[order]) <= RELOAD))[
        : len(rows)
    ]
    again &= rows.select(_KNOWN | pl.col("request").is_not_null()).to_series().to_numpy()[order]
    kinds, repeat = rows["kind"].to_numpy(writable=True), np.zeros(len(rows), bool)
    kinds[order[~again]] = np.minimum.reduceat(
        kinds[order], np.flatnonzero(~again)
    )  # a click, if any of them is
    repeat[order] = again
    return report.drop(
        rows.with_columns(kind=kinds), pl.Series(repeat), "reloads, and pageviews of a click"
    )


def lists(rows: pl.DataFrame) -> pl.DataFrame:
    """A row per candidate, with `list`, `time`, `user`, `article` and `label`, list by list in time order."""
    rows = rows.select(
        "time", "user", "article", "kind", "pinned", list=_LIST, loose=pl.col("request").is_null()
    )
    shown, clicks = rows.filter(pl.col("kind") == SHOWN), rows.filter(pl.col("kind") == CLICK)
    last_shown = shown.filter(
        _KNOWN, pl.col("user").is_in(clicks.filter("loose")["user"].implode())
    ).select("time", pair=_PAIR, found="list")
    clicks = clicks.with_columns(pair=_PAIR).join_asof(
        last_shown, on="time", by="pair", tolerance=RELOAD, check_sortedness=False
    )
    clicks = clicks.with_columns(
        list=pl.when("loose").then(pl.coalesce("found", "list")).otherwise("list")
    )
    # A click that a skewed clock dates before its impression must not end up in that impression's history.
    starts = (
        pl.concat([shown.select("list", "time"), clicks.select("list", "time")])
        .group_by("list")
        .agg(pl.col("time").min())
    )
    shown = shown.filter(
        pl.struct("list", "article").hash().is_first_distinct(), ~pl.col("pinned")
    )  # a pin draws clicks by its place
    clicked = clicks.select("list", "article", label=pl.lit(1, pl.Int8)).unique()
    shown = shown.select("list", "user", "article").join(
        clicked, on=["list", "article"], how="left", maintain_order="left"
    )
    starts = (
        shown.select("list")
        .unique(maintain_order=True)
        .join(starts, on="list", maintain_order="left")
    )
    starts = starts.sort("time", maintain_order=True).with_row_index("number")
    shown = shown.join(starts, on="list", maintain_order="left").sort("number", maintain_order=True)
    return shown.select("time", "user", "article", pl.col("label").fill_null(0), list="number")
