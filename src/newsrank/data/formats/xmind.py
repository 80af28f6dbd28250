"""xMIND (Iana et al., SIGIR 2024): translations of MIND's titles and abstracts.

Each language, size and split has a zip, such as xMINDsmall_dev.zip, which holds a folder of that
name with one news.tsv. Unlike MIND's, it has a header and CSV quoting. The same table is
distributed as Parquet too.
"""

import re
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from newsrank.core.errors import UserError
from newsrank.core.scratch import scratch_folder
from newsrank.data.dataset import Dataset
from newsrank.data.files import read_parquet
from newsrank.data.formats.mind import NEWS_FILE
from newsrank.data.formats.shared_ids import join_articles
from newsrank.data.formats.source_files import SourceFiles
from newsrank.data.formats.tables import files
from newsrank.data.formats.tables.delimited import read_delimited
from newsrank.data.formats.tables.report import Finding
from newsrank.data.markets import only_articles

COLUMNS = ("nid", "title", "abstract")

# A translation keeps a title's numbers, which shows whether it is of that article.
MIN_DISTINCT_NUMBERS = 10
MIN_SHARE_OF_NUMBERS_KEPT = 0.4

_SIZE_IN_NAME = re.compile(r"mind[-_]?(small|large)")
_SAME_SIZE = "Each size of MIND numbers its articles anew. Use the xMIND files of the same size"


def translate(data: Dataset, paths: Sequence[Path], log_paths: Iterable[Path]) -> Dataset:
    """A MIND log, read from `log_paths`, with xMIND's text.

    Untranslated articles are left out, so that no impression mixes languages.
    """
    tables = _read_all(paths)
    log_sizes = {_size_in_name(path) for path in log_paths} - {None}
    for label, table in tables.items():
        _check_size_in_name(label, log_sizes)
        _check_numbers_are_kept(label, table, data.articles)
    # A machine may translate one title in two ways, so only many differences show a mistake.
    translations = join_articles(tables, f"{_SAME_SIZE}, in one language.", pl.lit(True))

    without_text = data.articles.drop("title", "abstract")
    articles = without_text.join(translations, on="id", how="left", maintain_order="left")
    is_translated = articles["title"].is_not_null()
    if not is_translated.any():
        raise UserError(f"{paths[0]} translates none of these articles. {_SAME_SIZE}.")
    articles = articles.with_columns(
        pl.col("title", "abstract").fill_null(""), missing=~is_translated
    )
    untranslated = Finding(count=len(articles) - int(is_translated.sum()), examples=[])
    return replace(
        only_articles(data, is_translated.to_numpy()),
        articles=articles.select(data.articles.columns),
        markets=dict.fromkeys(data.markets, ""),  # the files don't name their language
        report={"dropped": {"articles with no translation": untranslated}},
    )


def _size_in_name(path: Path) -> str | None:
    """By the file or its folder, as they are distributed."""
    for name in path.name, path.parent.name:
        size = _SIZE_IN_NAME.search(name.lower())
        if size:
            return size[1]
    return None


def _check_size_in_name(label: Path, log_sizes: set[str | None]) -> None:
    size = _size_in_name(label)
    if size and log_sizes and size not in log_sizes:
        raise UserError(f"{label} is for MIND-{size}, but the log is not. {_SAME_SIZE}.")


def _check_numbers_are_kept(label: Path, table: pl.DataFrame, articles: pl.DataFrame) -> None:
    numbers = pl.col("title").str.normalize("NFKC").str.extract_all("[0-9]+")
    originals = articles.select("id", original=numbers).filter(pl.col("original").list.len() > 0)
    translated = table.select("id", translated=numbers).filter(pl.col("translated").list.len() > 0)
    pairs = originals.join(translated, on="id")
    if pairs["original"].list.first().n_unique() < MIN_DISTINCT_NUMBERS:
        return
    in_both = pl.col("original").list.set_intersection("translated")
    kept = len(pairs.filter(in_both.list.len() > 0))
    if kept < MIN_SHARE_OF_NUMBERS_KEPT * len(pairs):
        raise UserError(
            f"{label} translates other articles with the same ids: of {len(pairs):,} titles with "
            f"a number in both languages, only {kept:,} have the same one. {_SAME_SIZE}."
        )


def _read_all(paths: Sequence[Path]) -> dict[Path, pl.DataFrame]:
    """The translations in each file, by its label. A path may be a zip or a folder of them."""
    tables = {}
    for path in paths:
        with scratch_folder() as scratch:
            if path.is_file() and not _is_zip(path):
                tables[path] = _read_translations(path, path, scratch)
                continue
            sources = SourceFiles([path], [NEWS_FILE], scratch / "zips")
            found = sources.named(NEWS_FILE)
            if not found:
                raise UserError(f"{path} holds no {NEWS_FILE}. Give xMIND's zip, or that file.")
            for file in found:
                tables[sources.label(file)] = _read_translations(file, sources.label(file), scratch)
    return tables


def _is_zip(path: Path) -> bool:
    """One that is cut short, or an error page, is known by its name."""
    return path.suffix.lower() == ".zip" or zipfile.is_zipfile(path)


def _read_translations(path: Path, label: Path, scratch: Path) -> pl.DataFrame:
    content = files.gunzipped(path, scratch / "unpacked")
    if files.format_of(content, set()) == files.FileFormat.PARQUET:
        table = read_parquet(content, label)
        places = _places_of_columns(table.columns, label)
        cells = [pl.nth(place).cast(pl.String) for place in places]
    else:
        text = scratch / "utf8"
        has_quotes = files.copy_as_utf8(content, text, "utf-8", str(label), limit_lines=True)
        rows = pl.concat(read_delimited(text, str(label), has_quotes, _header_score))
        table = rows.slice(1)
        places = _places_of_columns(rows["cells"][0].to_list(), label)
        cells = [pl.col("cells").list.get(place, null_on_oob=True) for place in places]
    article_id, title, abstract = cells
    table = table.select(id=article_id.str.strip_chars(), title=title, abstract=abstract)
    return table.filter(pl.col("id") != "", pl.col("title") != "")


def _header_score(cells: Sequence[str | None]) -> int:
    return sum((cell or "").strip().lower() in COLUMNS for cell in cells)


def _places_of_columns(header: Sequence[str], label: Path) -> list[int]:
    names = [name.strip().lower() for name in header]
    for column in COLUMNS:
        if column not in names:
            raise UserError(
                f"{label} is not an xMIND file: it has no column {column!r}. "
                "Give a file with the header nid, title and abstract."
            )
    return [names.index(column) for column in COLUMNS]
