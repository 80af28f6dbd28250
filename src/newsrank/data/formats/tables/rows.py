"""From text to checked rows: the articles, and events that name them by number."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from newsrank.core.errors import UserError
from newsrank.core.ragged import Array
from newsrank.core.time import DAY
from newsrank.data.articles import as_articles
from newsrank.data.assemble import Assembly
from newsrank.data.events import CLICK, PAGEVIEW, SHOWN
from newsrank.data.formats.tables.report import Report
from newsrank.data.formats.tables.times import DateOrder, read_times, settle_times
from newsrank.data.formats.tables.visits import VIEW
from newsrank.data.ids import IdIndex
from newsrank.data.markup import address, plain_text

_NOTHING = [
    "null",
    "none",
    "nan",
    "na",
    "n/a",
    "#n/a",
    "\\n",
    "-",
    "(not set)",
    "undefined",
    "anonymous",
]
_TYPES = {
    SHOWN: "impression impressions shown show exposure inview seen display displayed viewitemlist",
    CLICK: "click clicked clicks tap open selectcontent selectitem articleclick",
    PAGEVIEW: "pageview pageviews read articleview screenview pv visit",
    VIEW: "view views viewed",
}
_FLAGS = {
    True: "true t yes y x ja wahr sand oui vrai",
    False: "false f no n nej nein falsch falsk non faux",
}
STRAY = 60 * DAY  # an event this far outside the rest of the log has a wrong clock


def _meaning(text: pl.Expr, words: dict) -> pl.Expr:
    return text.replace_strict(
        {word: key for key, some in words.items() for word in some.split()}, default=None
    )


def _flag(role: str) -> pl.Expr:
    """A word, or a count."""
    text = pl.col(role).str.normalize("NFKC").str.to_lowercase()
    number = text.str.replace(",", ".").cast(pl.Float64, strict=False)
    return pl.coalesce(
        _meaning(text, _FLAGS).cast(pl.Boolean), pl.when(number.is_finite()).then(number > 0)
    )


def _blank(role: str) -> pl.Expr:
    return pl.col(role).is_null() | pl.col(role).str.to_lowercase().is_in(_NOTHING)


def _check_ids(rows: pl.DataFrame, report: Report, *roles: str) -> None:
    for role in roles:
        for row in (
            rows.filter(pl.col(role).str.contains(r"^\d[.,]\d+[eE]\+\d+$")).head(1).to_dicts()
        ):
            raise UserError(
                f"{report.place(row, role)}: a spreadsheet has rounded this id. Export the column as text."
            )


def article_rows(
    batches: Iterable[pl.DataFrame], zone: str, order: DateOrder | None, report: Report
) -> pl.DataFrame:
    rows = pl.concat(batches).with_columns(id=pl.coalesce("id", "url"))
    _check_ids(rows, report, "id")
    rows = report.drop(rows, pl.col("id").is_null(), "articles with no id", "title", "articles")
    only_id = pl.all_horizontal(pl.exclude("file", "line", "id").is_null())
    rows = report.drop(rows, only_id, "articles with nothing but an id", "id", "articles")
    report.check("articles")
    rows = settle_times(rows.hstack(read_times(rows["published"])), zone, order, report)
    report.note(
        rows.filter(pl.col("time").is_null() & ~_blank("published")),
        "unreadable publication times, left blank",
        "published",
    )
    rows = rows.with_columns(
        published=pl.col("time").min().over("id")
    )  # an edit doesn't reset the age
    rows = report.drop(
        rows, ~pl.col("id").is_last_distinct(), "articles with a later row of the same id", "id"
    )
    text = (
        pl.Series(name, [plain_text(x or "") for x in rows[name]], pl.String)
        for name in ("title", "abstract", "category", "subcategory")
    )
    entities = pl.col("entities").str.extract_all(r"[^|;,\s]([^|;,]*[^|;,\s])?")
    return as_articles(rows.with_columns(*text, entities))


class _Coded:
    """Numbers each batch's values on their own, so that no batch pays for all the values before it."""

    def __init__(self) -> None:
        self.values, self.size = [pl.Series("id", [], pl.String)], 0

    def add(self, values: pl.Series) -> Array:
        index = IdIndex()
        codes = index.add(values)
        self.values.append(index.ids)
        self.size += len(index.ids)
        return np.where(codes < 0, -1, codes + self.size - len(index.ids))

    def all(self) -> pl.Series:
        return pl.concat(
            [*self.values, pl.Series("id", [None], pl.String)], rechunk=True
        )  # -1 picks the null


def _by_address(articles: pl.DataFrame, urls: pl.Series) -> Array:
    """The article at each address, or -1. A path with no host fits if only one article has it."""
    found: dict[tuple[str, str], int] = {}
    for row, (id, url) in enumerate(articles.select("id", "url").iter_rows()):
        if url or "/" in id:
            host, path = address(url or id)
            found["*", path] = row if ("*", path) not in found or (host, path) in found else -1
            found[host, path] = row
    if not found:
        return np.full(len(urls), -1, np.int32)
    distinct = IdIndex()
    codes = distinct.add(urls)
    rows = [
        found.get((host or "*", path), found.get(("", path), -1))
        for host, path in map(address, distinct.ids)
    ]
    return np.array([*rows, -1], np.int32)[codes]


def _batch(rows: pl.DataFrame, report: Report, coded: dict[str, _Coded]) -> pl.DataFrame:
    _check_ids(rows, report, "user", "article", "request")
    only_clock = pl.col("time").str.contains(r"^\d{1,2}(:\d\d|\.\d\d\.\d\d|\.\d\d$)") & ~pl.col(
        "time"
    ).str.contains(r"\d{4} ")
    joined = (
        pl.col("date").str.strip_suffix(" 00:00:00")
        + " "
        + pl.col("time").str.replace(r"^1899-12-3\d ", "")
    )
    time = (
        pl.when(only_clock | pl.col("time").str.starts_with("1899-12-3"))
        .then(joined)
        .otherwise(pl.coalesce("time", "date"))
    )
    if rows["date"].null_count() < len(rows):
        rows = rows.with_columns(time=pl.coalesce(time, "time"))
    times = read_times(rows["time"])
    rows = rows.hstack(times).with_columns(
        kind=_meaning(pl.col("type").str.to_lowercase().str.replace_all(r"[\W_]", ""), _TYPES).cast(
            pl.Int8
        ),
        flag=_flag("clicked"),
    )
    for bad, reason, value in (
        (
            pl.all_horizontal(pl.col(times.drop("utc").columns).is_null()),
            "events with no readable time",
            "time",
        ),
        (
            pl.col("article").is_null() & pl.col("url").is_null(),
            "events that name no article",
            None,
        ),
        (
            pl.col("kind").is_null() & pl.col("type").is_not_null(),
            "events of a type other than impression, click and pageview",
            "type",
        ),
        (
            pl.col("flag").is_null() & ~_blank("clicked"),
            "events whose clicked flag is neither true nor false",
            "clicked",
        ),
    ):
        rows = report.drop(rows, bad, reason, value, "events")
    rows = rows.with_columns(
        pl.when(~_blank(role)).then(role).alias(role) for role in ("user", "request")
    )
    return rows.select(
        "file", "line", "kind", "flag", *times.columns,
        *(pl.Series(role, codes.add(rows[role])) for role, codes in coded.items()),
        *(pl.when(pl.col(role).is_not_null()).then(pl.col(role).hash()).alias(role) for role in ("request", "event")),
        pinned=_flag("pinned").fill_null(False),
    )  # fmt: skip


def event_rows(
    batches: Iterable[pl.DataFrame],
    assembly: Assembly,
    zone: str,
    order: DateOrder | None,
    report: Report,
) -> pl.DataFrame:
    """`time`, `user` and `article` as numbers; `kind`, `flag` and `request` are null where the log doesn't say."""
    coded = {role: _Coded() for role in ("user", "article", "url")}
    rows = pl.concat(
        (_batch(batch, report, coded) for batch in batches), how="diagonal", rechunk=True
    )
    report.check("events")
    if (local := ~rows["utc"]).any():
        report.note(
            rows.select("file", "line").filter(local),
            f"times with no offset, taken as {zone} (see --timezone)",
        )
    rows = settle_times(rows, zone, order, report)
    rows = report.drop(
        rows, pl.col("time").is_null(), "events whose date doesn't fit --date-order", table="events"
    )
    low, high = (
        pl.col("time").quantile(0.02, "higher") - 6 * STRAY,
        pl.col("time").quantile(0.98, "lower") + STRAY,
    )
    rows = report.drop(
        rows,
        ~pl.col("time").is_between(low, high),
        "events dated far from the rest of the log",
        table="events",
    )

    ids, urls = coded["article"].all(), coded["url"].all()
    by_id = assembly.article_ids.find(ids)
    for attempt in (
        lambda x: assembly.article_ids.find(x.str.replace(r"^(\d+)\.0$", "$1")),
        lambda x: _by_address(assembly.articles, x),
    ):
        by_id[by_id < 0] = attempt(ids.filter(by_id < 0))
    id_codes, url_codes = rows["article"].to_numpy(), rows["url"].to_numpy()
    article = np.where(
        by_id[id_codes] >= 0, by_id[id_codes], _by_address(assembly.articles, urls)[url_codes]
    )
    lost = np.flatnonzero(article < 0)
    names = ids.gather(id_codes[lost]).fill_null(urls.gather(url_codes[lost]))
    is_id = (id_codes[lost] >= 0) & ~names.str.contains("^/|//").to_numpy()
    article[lost[is_id]] = assembly.article_ids.add(names.filter(is_id))
    unmatched = rows[lost].with_columns(name=names)
    for kept, reason in (
        (True, "events on ids with no article row, kept as blank articles"),
        (False, "events on addresses of no article"),
    ):
        report.note(some := unmatched.filter(is_id == kept), reason, "name", dropped=not kept)
        report.unusable["events"][reason] = len(some)
    report.check("events")
    rows = rows.with_columns(article=article).filter(pl.col("article") >= 0)
    return rows.with_columns(
        user=assembly.users.add(coded["user"].all())[rows["user"].to_numpy()]
    ).drop("url")
