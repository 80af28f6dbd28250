"""From the rows of `parse_events` to reads, and to the lists that were shown."""

import numpy as np
import polars as pl

from newsrank.core.errors import UserError
from newsrank.core.hashing import mix
from newsrank.core.ragged import Array
from newsrank.core.time import MINUTE
from newsrank.data.events import ANONYMOUS, CLICK, PAGEVIEW, SHOWN
from newsrank.data.formats.tables.cells import VIEW
from newsrank.data.formats.tables.report import Report
from newsrank.data.meanings import continues_read, longest_pause, request_keys

CLICK_WITHIN = 30 * MINUTE  # of an impression, for a click that names no list to belong to it

_IS_KNOWN_READER = pl.col("user") != ANONYMOUS
_HAS_REQUEST = pl.col("request").is_not_null()
_IS_IDENTIFIED = _IS_KNOWN_READER | _HAS_REQUEST
_READER_AND_ARTICLE = pl.col("user").cast(pl.Int64) * 2**31 + pl.col("article")
_LIST_AND_ARTICLE = pl.struct("list", "article").hash()

# The same for the events of one list, among those that are identified. See `request_keys`.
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
    is_identified = _IS_IDENTIFIED | pl.col("event").is_not_null()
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
    is_identified = rows.select(_IS_IDENTIFIED).to_series().to_numpy()

    # In this order, a reader's rows for one article are adjacent, the earliest first.
    order = np.argsort(keys, kind="stable")
    has_same_key = np.diff(keys[order]) == 0
    pauses = np.diff(rows["time"].to_numpy()[order])
    is_anonymous = rows["user"].to_numpy()[order[1:]] == ANONYMOUS
    longest = np.where(is_anonymous, longest_pause(True), longest_pause(False))
    continues = is_identified[order]
    continues[:1] = False
    continues[1:] &= has_same_key & continues_read(pauses, longest)

    # A read is a click if any of its rows is one: CLICK is less than PAGEVIEW.
    read_starts = np.flatnonzero(~continues)
    kinds = rows["kind"].to_numpy(writable=True)
    kinds[order[read_starts]] = np.minimum.reduceat(kinds[order], read_starts)

    is_repeat = np.zeros(len(rows), bool)
    is_repeat[order] = continues
    rows = rows.with_columns(kind=kinds)
    return report.drop(rows, pl.Series(is_repeat), "reloads, and pageviews of a click")


def impression_requests(shown: pl.DataFrame) -> Array | None:
    """`Events.request` for impressions in time order. None if it would say nothing."""
    # Neighbouring rows are mostly of one list, so the first of each run stands for it.
    starts_run = pl.any_horizontal(
        pl.col(name).ne_missing(pl.col(name).shift()) for name in ("time", "user", "request")
    )
    run_starts = shown.select(starts_run).to_series().arg_true().to_numpy()
    runs = shown[run_starts].with_columns(list=_LIST_KEY).with_row_index("run")
    runs = runs.with_columns(first_run=pl.col("run").min().over("list"))

    users = runs["user"].to_numpy()
    lists = runs["list"].n_unique()
    instants = runs.n_unique(["user", "time"])
    is_list_per_instant = lists == instants == runs.n_unique(["list", "time"])
    if is_list_per_instant and (users != ANONYMOUS).all():
        return None

    # The hashes that polars made differ from one of its versions to the next.
    first_runs = runs["first_run"].to_numpy()
    hashes = mix(runs["time"].to_numpy()[first_runs], first_runs)
    keys = request_keys(users, runs["request"].is_not_null().to_numpy(), hashes)
    run_ends = np.append(run_starts[1:], len(shown))
    return np.repeat(keys, run_ends - run_starts)


def logged_candidates(events: pl.DataFrame, report: Report) -> pl.DataFrame:
    """A row for each article in each list that was shown, list by list in time order.

    The columns are `list` (its number), `time` (the list's), `user`, `article` and `label`.
    """
    is_shown = pl.col("kind") == SHOWN
    unlisted = events.filter(is_shown, ~_IS_IDENTIFIED)
    report.note(unlisted, "anonymous impressions with no request id, which make no list")

    rows = events.with_columns(list=_LIST_KEY)
    shown = rows.drop("origin", "line").filter(is_shown, _IS_IDENTIFIED)
    clicks = _with_lists_found(rows.filter(pl.col("kind") == CLICK), shown)
    if len(shown):
        unjoined = clicks.filter(pl.col("list").is_null())
        report.note(unjoined, "clicks that match no impression, kept as reads but not as labels")
    list_times = _list_times(shown, clicks)

    # A pinned article draws clicks by its place, so it says nothing about the reader.
    is_first_in_list = _LIST_AND_ARTICLE.is_first_distinct()
    shown = shown.filter(is_first_in_list, ~pl.col("pinned")).select("list", "user", "article")
    labels = clicks.select("list", "article", label=pl.lit(1, pl.Int8)).unique()
    shown = shown.join(labels, on=["list", "article"], how="left", maintain_order="left")

    lists = shown.select("list").unique(maintain_order=True)
    lists = lists.join(list_times, on="list", maintain_order="left")
    lists = lists.sort("time", maintain_order=True).with_row_index("number")
    shown = shown.join(lists, on="list", maintain_order="left").sort("number", maintain_order=True)
    return shown.select("time", "user", "article", pl.col("label").fill_null(0), list="number")


def _with_lists_found(clicks: pl.DataFrame, shown: pl.DataFrame) -> pl.DataFrame:
    """Gives each click the `list` that it was made in, or null.

    That is the list that it names, if that has the article. Else it is the one that last showed
    its reader the article. Else it is its request's, if the click or the list lacks its reader.
    """
    clicked = clicks.select(_LIST_AND_ARTICLE).to_series()
    listed = shown.select(_LIST_AND_ARTICLE).to_series()
    is_in_own_list = clicked.is_in(listed.filter(listed.is_in(clicked.implode())).implode())
    clicks = clicks.with_columns(list=pl.when(is_in_own_list).then("list"))

    of_reader = _last_impressions(clicks, shown, "user", among=_IS_KNOWN_READER)
    clicks = clicks.with_columns(pl.col("list").fill_null(of_reader["list"]))

    of_request = _last_impressions(clicks, shown, "request", among=_HAS_REQUEST)
    lacks_reader = (clicks["user"] == ANONYMOUS) | (of_request["user"] == ANONYMOUS)
    return clicks.with_columns(pl.coalesce("list", pl.when(lacks_reader).then(of_request["list"])))


def _last_impressions(
    clicks: pl.DataFrame, shown: pl.DataFrame, column: str, among: pl.Expr
) -> pl.DataFrame:
    """The `list` and `user` of the last impression that each click's article had just before.

    It shares the click's value in `column`. A click that has its list already may get nulls.
    """
    sought = clicks.filter(pl.col("list").is_null(), among)[column]
    key = pl.struct(column, "article").hash()
    impressions = shown.filter(pl.col(column).is_in(sought.implode()))
    return clicks.select("time", key=key).join_asof(
        impressions.select("time", "list", "user", key=key),
        on="time",
        by="key",
        tolerance=CLICK_WITHIN,
        check_sortedness=False,
    )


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
