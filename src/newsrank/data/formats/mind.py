"""MIND (Wu et al., ACL 2020).

Each split has news.tsv and behaviors.tsv, with no header and no quoting, and perhaps vectors of
the entities. Files that a spreadsheet has saved again are read too.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from newsrank.core.errors import UserError
from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.data.articles import as_articles
from newsrank.data.assemble import DatasetBuilder, ParsedSplit
from newsrank.data.dataset import Dataset
from newsrank.data.events import Events
from newsrank.data.files import MAX_QUOTED, refuse
from newsrank.data.formats.resaved import tab_separated_lines
from newsrank.data.formats.shared_ids import join_articles
from newsrank.data.formats.source_files import SourceFiles
from newsrank.data.ids import IdIndex

BEHAVIORS_FILE = "behaviors.tsv"
NEWS_FILE = "news.tsv"
ENTITY_FILE = "entity_embedding.vec"
CONTEXT_FILE = "context_embedding.vec"
FILES = (BEHAVIORS_FILE, NEWS_FILE, ENTITY_FILE, CONTEXT_FILE)

_TEXT_COLUMNS = ("title", "abstract", "url", "title_entities", "abstract_entities")
NEWS_COLUMNS = ("id", "category", "subcategory", *_TEXT_COLUMNS)
MIN_NEWS_COLUMNS = 4  # up to the title
BEHAVIORS_COLUMNS = ("id", "user", "time", "history", "shown")

# MIND's files have no header, but pandas writes one: the names that it was given, or else numbers.
_HEADER_WORDS = {"category", "title", "abstract", "time", "timestamp", "history", "impressions"}
_NUMBERED_HEADER = ["0", "1", "2", "3"]
_MAX_HEADING_ROWS = 10

# The ends of a candidate's id, in a split with labels.
CLICKED = "-1"
NOT_CLICKED = "-0"

TIME_FORMAT = "%m/%d/%Y %I:%M:%S %p"
_SPREADSHEET_TIME_FORMATS = (
    "%m/%d/%Y %H:%M:%S",
    "%m/%d/%Y %H:%M",
    "%m/%d/%Y %I:%M %p",
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S",
)
_EARLIEST_YEAR = 1970
_ONE_SIZE = (
    "Each size of MIND (demo, small, large) numbers its articles anew. "
    "Give the files of one size only."
)

# A spreadsheet quotes each cell that holds a quote, and doubles that. MIND never does.
_QUOTED_BY_SPREADSHEET = r'^"([^"]*""(?:[^"]|"")*)"$'
_OPEN_QUOTE = r'^"(?:[^"]|"")*$'
_ENTITY = pl.Struct(
    {"Label": pl.String, "WikidataId": pl.String, "SurfaceForms": pl.List(pl.String)}
)


def read_mind(sources: SourceFiles) -> Dataset:
    behaviors = sources.by_split(BEHAVIORS_FILE)
    train_first = sorted(behaviors, key=lambda split: split != "train")
    news_files = [sources.beside(behaviors[split], NEWS_FILE) for split in train_first]
    news = {sources.label(path): _read_news(path, sources.label(path)) for path in news_files}
    builder = DatasetBuilder(join_articles(news, _ONE_SIZE))
    logs = {}
    for split, path in behaviors.items():
        logs[split] = _read_behaviors(path, sources.label(path), builder)
    entities = _read_entities(sources)
    events = Events.merge(*(log.clicks() for log in logs.values()))
    return builder.dataset(logs, events, markets={"": "en"}, entities=entities, source="mind")


def _read_tsv(
    path: Path, label: Path, columns: Sequence[str], min_columns: int
) -> Iterator[pl.DataFrame]:
    """Batches of rows, with `line` and the columns as text. A cell that a row lacks is ""."""
    cells = pl.col("cells")
    has_too_few = pl.col("count") < min_columns
    has_too_many = cells.list.slice(len(columns)).list.join("").str.contains(r"\S")
    problem = (
        f"this row has {{count}} columns, but MIND's has {len(columns)}, separated by tabs: "
        f"{', '.join(columns)}. Mend the row."
    )
    named_cells = {name: cells.list.get(at, null_on_oob=True) for at, name in enumerate(columns)}

    row_count = 0
    for lines in tab_separated_lines(path, label, min_columns):
        rows = lines.select("line", cells=pl.col("text").str.split("\t"))
        if not row_count:
            rows = _below_heading(rows)
        rows = rows.with_columns(count=cells.list.len())
        refuse(rows, has_too_few | has_too_many, label, problem)
        _refuse_line_breaks_in_cells(rows, label)
        rows = rows.select("line", **named_cells)
        row_count += len(rows)
        if len(rows):
            yield rows.with_columns(pl.col(columns).fill_null("").str.strip_chars())
    if not row_count:
        raise UserError(f"{label} is empty. Get a fresh copy.")


def _refuse_line_breaks_in_cells(rows: pl.DataFrame, label: Path) -> None:
    """A spreadsheet quotes such a cell, so its row ends early, inside the quotes."""
    short_rows = rows.filter(pl.col("count") < pl.col("count").max())
    ends_inside_quotes = pl.col("cells").list.last().str.contains(_OPEN_QUOTE)
    problem = "a quoted cell goes on in the next line. Take the line break out of it."
    refuse(short_rows, ends_inside_quotes, label, problem)


def _below_heading(rows: pl.DataFrame) -> pl.DataFrame:
    """Leaves out the captions and the header that may have been put above the first row."""
    heading_rows = 0
    for cells in rows["cells"].head(_MAX_HEADING_ROWS).to_list():
        words = [cell.strip().lower() for cell in cells if cell.strip()]
        is_caption = len(words) == 1 and (" " in words[0] or words[0].startswith("sep="))
        is_header = len(_HEADER_WORDS.intersection(words)) > 1 or words[:4] == _NUMBERED_HEADER
        if not (is_caption or is_header):
            break
        heading_rows += 1
    return rows.slice(heading_rows)


# news.tsv


def _read_news(path: Path, label: Path) -> pl.DataFrame:
    rows = pl.concat(_read_tsv(path, label, NEWS_COLUMNS, MIN_NEWS_COLUMNS))
    refuse(rows, pl.col("id") == "", label, "the article has no id. Add one, or delete the row.")

    # A spreadsheet may have a caption: some words in the first cell, and nothing else.
    has_first_cell_only = pl.all_horizontal(pl.col(NEWS_COLUMNS[1:]) == "")
    is_caption = has_first_cell_only & pl.col("id").str.contains(" ")
    rows = rows.filter(~is_caption)

    url_holds_entities = pl.col("url").str.starts_with("[")
    problem = "a column is missing before the entities. Mend the row."
    refuse(rows, url_holds_entities, label, problem)
    rows = rows.with_columns(_unquoted(column) for column in _TEXT_COLUMNS)

    in_title = _parse_entities(rows, "title_entities", label)
    in_abstract = _parse_entities(rows, "abstract_entities", label)
    entities = in_title.list.concat(in_abstract)
    entity = pl.element().struct
    entity_id = entity["WikidataId"].fill_null("")
    mention = pl.coalesce(entity["SurfaceForms"].list.first(), entity["Label"], pl.lit(""))
    rows = rows.with_columns(
        entities=entities.list.eval(entity_id), mentions=entities.list.eval(mention)
    )
    return as_articles(rows)


def _unquoted(column: str) -> pl.Expr:
    inside_quotes = pl.col(column).str.extract(_QUOTED_BY_SPREADSHEET)
    undoubled = inside_quotes.str.replace_all('""', '"', literal=True)
    return pl.coalesce(undoubled, column).alias(column)


def _parse_entities(rows: pl.DataFrame, column: str, label: Path) -> pl.Series:
    cells = rows[column].replace("", "[]")
    try:
        return cells.str.json_decode(pl.List(_ENTITY))
    except pl.exceptions.PolarsError:  # it doesn't say which row, so look for that
        problem = f"{column} is not a JSON list of entities. Mend it, or write []."
        is_bad = pl.Series([not _is_entity_list(cell) for cell in cells])
        refuse(rows, is_bad, label, problem)
        raise UserError(f"{label}: {problem}") from None


def _is_entity_list(text: str) -> bool:
    try:
        entities = json.loads(text)
    except ValueError:
        return False
    return text.startswith("[") and all(isinstance(entity, dict) for entity in entities)


# The entities' vectors


def _read_entities(sources: SourceFiles) -> pl.DataFrame | None:
    entities = _read_vectors(sources, ENTITY_FILE, "vector")
    if entities is None:
        return None
    contexts = _read_vectors(sources, CONTEXT_FILE, "context")
    if contexts is None:
        return entities
    return entities.join(contexts, on="id", how="left", maintain_order="left")


def _read_vectors(sources: SourceFiles, file_name: str, column: str) -> pl.DataFrame | None:
    """The ids and vectors in every file of that name. The first row sets the width."""
    cells = pl.col("text").str.extract_all(r"\S+")
    entity_id = cells.list.first().alias("id")
    numbers = cells.list.slice(1).cast(pl.List(pl.Float32), strict=False).alias(column)
    vector = pl.col(column).list

    tables = []
    width = 0
    for path in sources.named(file_name):
        label = sources.label(path)
        for lines in tab_separated_lines(path, label, min_columns=1):
            rows = lines.select("line", entity_id, numbers)
            width = width or rows[column].list.len()[0]
            is_bad = (vector.len() != width) | (vector.drop_nulls().list.len() != width)
            refuse(rows, is_bad, label, f"expected an entity id and {width} numbers. Mend the row.")
            tables.append(rows.select("id", vector.to_array(width)))
    if not tables:
        return None
    return pl.concat(tables).unique("id", keep="first", maintain_order=True)


# behaviors.tsv


def _read_behaviors(path: Path, label: Path, builder: DatasetBuilder) -> ParsedSplit:
    candidates = _Candidates(builder.article_ids, label)
    histories = _DistinctHistories(builder.article_ids)
    batches = []
    for rows in _read_tsv(path, label, BEHAVIORS_COLUMNS, len(BEHAVIORS_COLUMNS)):
        rows = _parse_impressions(rows, label)
        candidates.add(rows)
        histories.add(rows)
        batches.append(rows.select("number", "user", pl.col("moment").dt.epoch("us"), "key"))
    rows = pl.concat(batches)
    return ParsedSplit(
        id=rows["number"].to_numpy(),
        user=builder.users.add(rows["user"]),
        time=rows["moment"].to_numpy(),
        candidates=Ragged.concat(candidates.parts),
        labels=np.concatenate(candidates.labels) if candidates.has_labels else None,
        history=histories.rows_of(rows),
        histories=Ragged.concat(histories.parts),
    )


def _parse_impressions(rows: pl.DataFrame, label: Path) -> pl.DataFrame:
    """Adds the id as `number`, the time as `moment`, and a `key` for the reader and history."""
    rows = rows.with_columns(
        pl.col("user").replace("", None),
        number=pl.col("id").str.strip_suffix(".0").cast(pl.Int64, strict=False),
        moment=_parse_times(rows["time"]),
        key=pl.struct("user", "history").hash(),
    )
    problem = "the impression id {id!r} is not a number. Mend the row."
    refuse(rows, pl.col("number").is_null(), label, problem)
    problem = "the time {time!r} is not like MIND's 11/15/2019 8:55:22 AM. Mend the row."
    refuse(rows, pl.col("moment").is_null(), label, problem)
    problem = "the impression has no candidates. Mend or delete the row."
    refuse(rows, pl.col("shown") == "", label, problem)
    return rows


class _Candidates:
    """Collects a file's candidates and labels, batch by batch."""

    def __init__(self, article_ids: IdIndex, file_label: Path) -> None:
        self.parts: list[Ragged] = []
        self.labels: list[Array] = []
        self.has_labels: bool | None = None  # the file's first candidate decides
        self._article_ids = article_ids
        self._file_label = file_label

    def add(self, rows: pl.DataFrame) -> None:
        lists = _split_on_spaces(rows["shown"])
        offsets = offsets_of(lists.list.len().to_numpy())
        words = lists.explode(empty_as_null=False)
        is_clicked = words.str.ends_with(CLICKED)
        has_label = (is_clicked | words.str.ends_with(NOT_CLICKED)).to_numpy()
        if self.has_labels is None:
            self.has_labels = bool(has_label[0])

        unlike_first = np.flatnonzero(has_label != self.has_labels)
        if len(unlike_first):
            at = int(unlike_first[0])
            row = int(np.searchsorted(offsets, at, "right")) - 1
            raise UserError(
                f"{self._file_label}, line {rows['line'][row]}: the candidate "
                f"{words[at][:MAX_QUOTED]!r} is unlike the file's first. "
                "End every candidate with -0 or -1, or none."
            )

        ids = words.str.head(-len(CLICKED)) if self.has_labels else words
        self.parts.append(Ragged(self._article_ids.add(ids), offsets))
        self.labels.append(is_clicked.to_numpy().view(np.int8))


class _DistinctHistories:
    """A reader's history is repeated on each of their rows. This parses and keeps it once."""

    def __init__(self, article_ids: IdIndex) -> None:
        self.parts: list[Ragged] = []
        self._keys = pl.DataFrame(schema={"key": pl.UInt64})  # one for each history in `parts`
        self._article_ids = article_ids

    def add(self, rows: pl.DataFrame) -> None:
        distinct = rows.unique("key", maintain_order=True)
        new = distinct.join(self._keys, on="key", how="anti", maintain_order="left")
        self.parts.append(self._article_ids.add_lists(_split_on_spaces(new["history"])))
        self._keys = pl.concat([self._keys, new.select("key")])

    def rows_of(self, impressions: pl.DataFrame) -> Array:
        """Which of the histories each impression has."""
        numbered = self._keys.with_row_index("history")
        found = impressions.select("key").join(numbered, on="key", maintain_order="left")
        return found["history"].to_numpy()


def _parse_times(text: pl.Series) -> pl.Series:
    """Null where the text is no time."""
    times = text.str.to_datetime(TIME_FORMAT, time_unit="us", strict=False)
    if times.has_nulls():
        for time_format in _SPREADSHEET_TIME_FORMATS:
            times = times.fill_null(text.str.to_datetime(time_format, time_unit="us", strict=False))
    has_short_year = times.dt.year() < _EARLIEST_YEAR  # %Y also takes a two-digit year
    return times.set(has_short_year, None)


def _split_on_spaces(text: pl.Series) -> pl.Series:
    if text.str.contains("  ", literal=True).any():  # the check is quicker than the cure
        text = text.str.replace_all(" +", " ")
    return text.replace("", None).str.split(" ")
