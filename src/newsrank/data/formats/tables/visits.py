"""From the rows of `parse_events` to reads, and to the lists that were shown."""

import numpy as np
import polars as pl

from newsrank.core.errors import UserError
from newsrank.core.time import MINUTE
from newsrank.data.events import ANONYMOUS, CLICK, PAGEVIEW, SHOWN
from newsrank.data.formats.tables.cells import VIEW
from newsrank.data.formats.tables.report import Report

# Reads of one article this close together are one read. It is also how long after an impression
# a click with no request id can belong to it.
RELOAD = 30 * MINUTE

_IS_KNOWN_READER = pl.col("user") != ANONYMOUS
_HAS_REQUEST = pl.col("request").is_not_null()
_READER_AND_ARTICLE = pl.col("user").cast(pl.Int64) * 2**31 + pl.col("article")

# A list is a reader's impressions with one request id, or else at one instant.
_LIST_KEY = (
    pl.when(_HAS_REQUEST)
    .then(pl.struct("user", "request").hash())
    .otherwise(pl.struct("user", "time").hash())
)


def resolve_views(rows: pl.DataFrame) -> pl.DataFrame:
    """Some tools call an impression a view, and others a pageview. The other events show which."""
    kinds = set(rows["kind"].unique())
    if VIEW not in kinds:
        return rows
    if SHOWN in kinds or CLICK not in kinds:
        meant = PAGEVIEW
    elif PAGEVIEW in kinds or _views_come_in_lists(rows):
        meant = SHOWN
    else:
        raise UserError(
            "Events of the type view could be impressions or pageviews. "
            "Rename them to one or the other."
        )
    return rows.with_columns(pl.col("kind").replace(VIEW, meant))


def _views_come_in_lists(rows: pl.DataFrame) -> bool:
    views = rows.filter(pl.col("kind") == VIEW)
    share_in_lists = views.select(_LIST_KEY.is_duplicated().mean()).item()
    return share_in_lists > 0.5


def distinct_events(rows: pl.DataFrame, report: Report) -> pl.DataFrame:
    """Each event once, with its `kind`, in time order.

    A row with a `clicked` flag is an impression, and a click as well if the flag is true.
    """
    has_flags = rows["clicked"].null_count() < len(rows)
    all_are_clicked = rows["clicked"].fill_null(False).all()
    default_kind = SHOWN if has_flags and not all_are_clicked else CLICK
    rows = rows.with_columns(pl.col("kind").fill_null(default_kind))
    rows = rows.sort("time", maintain_order=True)

    # With no id of any sort, equal rows may be those of different readers.
    is_identified = _IS_KNOWN_READER | _HAS_REQUEST | pl.col("event").is_not_null()
    content = pl.struct("time", "user", "article", "kind", "clicked", "request", "event").hash()
    is_repeat = ~content.is_first_distinct() & is_identified
    rows = report.drop(rows, is_repeat, "repeated rows").drop("event")

    clicked = rows.filter(pl.col("clicked") & (pl.col("kind") == SHOWN))
    if len(clicked):
        clicks = clicked.with_columns(kind=pl.lit(CLICK, pl.Int8))
        rows = rows.merge_sorted(clicks, "time")
    return rows.drop("clicked")


def distinct_reads(events: pl.DataFrame, report: Report) -> pl.DataFrame:
    """A click, its pageview and any reloads are one read, at the first one's time."""
    rows = events.filter(pl.col("kind") != SHOWN)
    # An anonymous reader is known by the request id, if there is one.
    request_and_article = pl.struct("request", "article").hash().reinterpret(signed=True)
    key = pl.when(_IS_KNOWN_READER).then(_READER_AND_ARTICLE).otherwise(request_and_article)
    keys = rows.select(key).to_series().to_numpy()
    is_identified = rows.select(_IS_KNOWN_READER | _HAS_REQUEST).to_series().to_numpy()

    # In this order, a reader's rows for one article are adjacent, the earliest first.
    order = np.argsort(keys, kind="stable")
    has_same_key = np.diff(keys[order]) == 0
    is_soon_after = np.diff(rows["time"].to_numpy()[order]) <= RELOAD
    continues_read = is_identified[order]
    continues_read[:1] = False
    continues_read[1:] &= has_same_key & is_soon_after

    # A read is a click if any of its rows is one: CLICK is less than PAGEVIEW.
    read_starts = np.flatnonzero(~continues_read)
    kinds = rows["kind"].to_numpy(writable=True)
    kinds[order[read_starts]] = np.minimum.reduceat(kinds[order], read_starts)

    is_repeat = np.zeros(len(rows), bool)
    is_repeat[order] = continues_read
    rows = rows.with_columns(kind=kinds)
    return report.drop(rows, pl.Series(is_repeat), "reloads, and pageviews of a click")


def logged_candidates(events: pl.DataFrame) -> pl.DataFrame:
    """A row for each article in each list that was shown, list by list in time order.

    The columns are `list` (its number), `time` (the list's), `user`, `article` and `label`.
    """
    rows = events.select(
        "time", "user", "article", "kind", "pinned", list=_LIST_KEY, has_request=_HAS_REQUEST
    )
    shown = rows.filter(pl.col("kind") == SHOWN)
    clicks = _with_lists_found(rows.filter(pl.col("kind") == CLICK), shown)
    list_times = _list_times(shown, clicks)

    # A pinned article draws clicks by its place, so it says nothing about the reader.
    is_first_in_list = pl.struct("list", "article").hash().is_first_distinct()
    shown = shown.filter(is_first_in_list, ~pl.col("pinned")).select("list", "user", "article")
    labels = clicks.select("list", "article", label=pl.lit(1, pl.Int8)).unique()
    shown = shown.join(labels, on=["list", "article"], how="left", maintain_order="left")

    lists = shown.select("list").unique(maintain_order=True)
    lists = lists.join(list_times, on="list", maintain_order="left")
    lists = lists.sort("time", maintain_order=True).with_row_index("number")
    shown = shown.join(lists, on="list", maintain_order="left").sort("number", maintain_order=True)
    return shown.select("time", "user", "article", pl.col("label").fill_null(0), list="number")


def _with_lists_found(clicks: pl.DataFrame, shown: pl.DataFrame) -> pl.DataFrame:
    """Puts a click with no request id in the list that last showed its reader that article."""
    readers = clicks.filter(~pl.col("has_request"))["user"]
    impressions = shown.filter(_IS_KNOWN_READER, pl.col("user").is_in(readers.implode()))
    impressions = impressions.select("time", pair=_READER_AND_ARTICLE, last_shown_in="list")
    clicks = clicks.with_columns(pair=_READER_AND_ARTICLE).join_asof(
        impressions, on="time", by="pair", tolerance=RELOAD, check_sortedness=False
    )
    found = pl.when("has_request").then("list").otherwise(pl.coalesce("last_shown_in", "list"))
    return clicks.with_columns(list=found)


def _list_times(shown: pl.DataFrame, clicks: pl.DataFrame) -> pl.DataFrame:
    """The time of each list's first event, clicks included.

    A click that a skewed clock dates before its impression would else be in that list's history.
    """
    events = pl.concat([shown.select("list", "time"), clicks.select("list", "time")])
    return events.group_by("list").agg(pl.col("time").min())


def reads_as_candidates(reads: pl.DataFrame) -> pl.DataFrame:
    """As `logged_candidates`, for a log of clicks only: each read is a list of one."""
    unpinned = reads.filter(~pl.col("pinned"))
    candidates = unpinned.select("time", "user", "article", label=pl.lit(1, pl.Int8))
    return candidates.with_row_index("list")
