"""Two tables to one dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from newsrank.core.errors import UserError, unknown
from newsrank.core.progress import log
from newsrank.core.ragged import Array, Ragged
from newsrank.core.time import DAY
from newsrank.data.assemble import Assembly, Log
from newsrank.data.dataset import Dataset
from newsrank.data.events import SHOWN, Events
from newsrank.data.formats.tables import visits
from newsrank.data.formats.tables.columns import Columns
from newsrank.data.formats.tables.report import Report
from newsrank.data.formats.tables.rows import article_rows, event_rows
from newsrank.data.formats.tables.sources import Reader
from newsrank.data.formats.tables.times import ORDERS, DateOrder, check_zone

TEST_WEEK, TEST_SHARE = 7 * DAY, 0.2
MIN_LISTED_SHARE = 0.02  # of the reads; with fewer in logged lists, the log counts as clicks only


def load_tables(
    articles: Any,
    events: Any,
    *,
    columns: Mapping[str, str] | None = None,
    language: str | None = None,
    timezone: str = "UTC",
    date_order: DateOrder | None = None,
    encoding: str = "utf-8",
    test_days: float | None = None,
) -> Dataset:
    """Reads a publisher's exports. Each table is a path, a polars or pandas frame, or a list of them.

    `columns` maps roles to the columns that aren't recognised. `timezone` is that of times with no offset.
    """
    if date_order not in (None, *ORDERS):
        raise unknown("date order", str(date_order), ORDERS)
    zone, report, names = check_zone(timezone), Report(), Columns(columns or {})
    assembly = Assembly(
        article_rows(
            Reader("articles", names, report, encoding).read(articles), zone, date_order, report
        )
    )
    rows = event_rows(
        Reader("events", names, report, encoding).read(events), assembly, zone, date_order, report
    )
    names.check_all_used()
    used = names.used["events"]
    if "type" in used and rows["kind"].null_count() < len(rows):
        rows = report.drop(rows, pl.col("kind").is_null(), "events with no type", table="events")
    rows = visits.typed(visits.settle_views(rows), report)
    reads, candidates = visits.reads(rows, report), visits.lists(rows)
    if reads["pinned"].all():
        raise UserError(
            "The log has no click and no pageview, so there is nothing to learn. Export those events too."
        )
    listed = candidates.filter(pl.len().over("list") > 1)["label"].sum()
    sampled = listed < MIN_LISTED_SHARE * len(reads)
    if sampled:
        candidates = (
            reads.filter(~pl.col("pinned"))
            .select("time", "user", "article", label=pl.lit(1, pl.Int8))
            .with_row_index("list")
        )
    seen = rows.filter(pl.col("kind") == SHOWN)
    timeline = Events.merge(
        *(
            Events.of(*(x[name].to_numpy() for name in ("time", "user", "article", "kind")))
            for x in (seen, reads)
        )
    )
    del rows, seen

    markets = sorted(set(assembly.articles["market"]) - {""}) or [""]
    market_of = np.zeros(len(assembly.article_ids.ids), np.int16)
    market_of[: len(assembly.articles)] = assembly.articles["market"].replace_strict(
        markets, range(len(markets)), default=0
    )
    details = {
        "log": "clicks only"
        if sampled
        else "typed events"
        if "type" in used
        else "shown articles with a clicked flag",
        "timezone": zone,
        "columns": names.used,
        "rows_read": report.rows,
        "dropped": report.dropped,
        "noted": report.noted,
    }
    logs = _splits(candidates, market_of, sampled, test_days)
    return assembly.dataset(
        logs,
        timeline,
        markets=dict.fromkeys(markets, language or ""),
        source="tables",
        report=details,
    )


def _splits(
    candidates: pl.DataFrame, market_of: Array, sampled: bool, test_days: float | None
) -> dict[str, Log]:
    times = candidates["time"].to_numpy()
    span = int(times[-1] - times[0])
    length = min(TEST_WEEK, TEST_SHARE * span) if test_days is None else test_days * DAY
    if test_days and length >= span:
        raise UserError(
            f"The log spans {span / DAY:.1f} days, so --test-days {test_days:g} leaves nothing to train on. Lower it."
        )
    if not (times % DAY).any():
        log.warning(
            "The events have dates but no times of day, so what is trending can't be known. Export the times too."
        )
    boundary = int(times[-1] - length) + 1
    parts = {
        "train": candidates.filter(pl.col("time") < boundary),
        "test": candidates.filter(pl.col("time") >= boundary),
    }
    return {
        name: _log(part, market_of, sampled, boundary) for name, part in parts.items() if len(part)
    }


def _log(rows: pl.DataFrame, market_of: Array, sampled: bool, boundary: int) -> Log:
    first = np.flatnonzero(np.diff(rows["list"].cast(pl.Int64).to_numpy(), prepend=-1))
    users, times, articles = (rows[name].to_numpy() for name in ("user", "time", "article"))
    readers, history = np.unique(users[first], return_inverse=True)
    return Log(
        id=np.arange(1, len(first) + 1),
        user=users[first],
        time=times[first],
        candidates=Ragged(articles, np.append(first, len(rows))),
        labels=rows["label"].to_numpy(),
        history=history,
        histories=Ragged(np.empty(0, np.int32), np.zeros(len(readers) + 1, np.int64)),
        static_until=np.minimum(times[first], boundary),
        exposed=False,  # the events hold each exposure at its own time
        market=market_of[articles[first]],
        sampled=sampled,
    )
