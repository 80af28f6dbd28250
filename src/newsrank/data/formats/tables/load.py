"""Two tables to one dataset."""

from collections.abc import Mapping

import polars as pl

from newsrank.core.errors import UserError
from newsrank.data.assemble import DatasetBuilder
from newsrank.data.dataset import Dataset
from newsrank.data.events import SHOWN
from newsrank.data.formats.tables import visits
from newsrank.data.formats.tables.article_rows import parse_articles
from newsrank.data.formats.tables.columns import ColumnMatcher
from newsrank.data.formats.tables.event_rows import parse_events
from newsrank.data.formats.tables.exact import ExactLog
from newsrank.data.formats.tables.report import Report
from newsrank.data.formats.tables.sources import Sources, TableReader
from newsrank.data.formats.tables.time_spellings import DateOrder
from newsrank.data.formats.tables.times import TimeOptions


def load_tables(
    articles: Sources,
    events: Sources,
    *,
    columns: Mapping[str, str] | None = None,
    language: str | None = None,
    timezone: str = "UTC",
    date_order: DateOrder | None = None,
    encoding: str = "utf-8",
    test_days: float | None = None,
) -> Dataset:
    """Reads a publisher's exports: a table of articles and a table of events.

    A table is a path, a polars or pandas frame, a list of dicts, or a list of any of these. A file
    may be CSV, xlsx, JSON, JSON Lines or Parquet, gzipped or not, and for articles also RSS or
    Atom. Columns are recognised by their names; docs/data.md lists the roles.

    Args:
        articles: A row per article. It needs a title, and an id or a URL.
        events: A row per click, pageview or shown article. It needs a reader, a time, and an
            article's id or URL. With no `type` or `clicked` column, every row is a click.
        columns: The columns that aren't recognised, by role, as in `{"user": "visitor_hash"}`.
            An empty name leaves the role out.
        language: The articles' language, such as "en" or "da". Models choose their text encoder
            by it.
        timezone: The zone of times that have no offset, such as "Europe/Oslo".
        date_order: "dmy", "mdy" or "ymd", for dates such as 01/02/24. It is needed only if the
            table's own dates don't settle it.
        encoding: The encoding of CSV and JSON files, such as "cp1252".
        test_days: How many days at the end of the log become the split "test"; 0 for none. By
            default a week, or a fifth of a log shorter than five weeks.

    Returns:
        The dataset. Its `report` has the kind of `log`, the `timezone`, the `columns` that were
        used and `rows_read`. Under `dropped` and `noted` it has, for each reason why rows were
        left out or kept on an assumption, their `count` and some `examples`.

    Raises:
        UserError: A file is missing, damaged or in another encoding; a needed column isn't found;
            the order of the dates is ambiguous; over half of a table can't be used; the log has
            no reads; or `test_days` leaves nothing to train on. The message says how to mend it.

    Example:
        >>> import newsrank
        >>> articles = [
        ...     {"id": "a1", "headline": "Storm closes the harbour"},
        ...     {"id": "a2", "headline": "United win the cup"},
        ... ]
        >>> clicks = [
        ...     {"who": "ann", "article": "a1", "time": "14.03.2024 08.15"},
        ...     {"who": "bo", "article": "a2", "time": "15.03.2024 19.40"},
        ...     {"who": "bo", "article": "a1", "time": "soon"},
        ... ]
        >>> data = newsrank.load_tables(
        ...     articles, clicks, columns={"user": "who"}, timezone="Europe/Oslo"
        ... )
        >>> data.report["dropped"]["events with no readable time"]
        {'count': 1, 'examples': ["the events, row 3: 'soon'"]}
    """
    time_options = TimeOptions.checked(timezone, date_order)
    matcher = ColumnMatcher(columns or {})
    report = Report()

    article_batches = TableReader("articles", matcher, report, encoding).read(articles)
    builder = DatasetBuilder(parse_articles(article_batches, time_options, report))
    event_batches = TableReader("events", matcher, report, encoding).read(events)
    rows = parse_events(event_batches, builder, time_options, report)
    matcher.check_choices_were_used()

    has_type_column = "type" in matcher.used["events"]
    if has_type_column and rows["kind"].null_count() < len(rows):
        rows = report.drop_unusable("events", rows, pl.col("kind").is_null(), "events with no type")
    rows = visits.distinct_events(visits.resolve_views(rows), report)
    if rows["pinned"].filter(rows["kind"] != SHOWN).all():  # which holds too with no reads
        raise UserError(
            "The log has no click and no pageview, so there is nothing to learn. "
            "Export those events too."
        )
    log = ExactLog(builder, rows, report)
    del rows  # the largest frame, and the next steps need the room

    data = log.dataset(language, test_days)
    if not has_type_column and not log.clicks_only:
        data.report["log"] = "shown articles with a clicked flag"
    data.report.update(timezone=time_options.zone, columns=matcher.used)
    return data
