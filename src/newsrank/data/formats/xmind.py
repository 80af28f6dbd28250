"""xMIND: translations of MIND's titles and abstracts."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from newsrank.core.errors import UserError
from newsrank.data.dataset import Dataset
from newsrank.data.info import Tally
from newsrank.data.markets import only_articles


def translate(data: Dataset, files: list[Path]) -> Dataset:
    """A MIND log with xMIND's text.

    Untranslated articles are left out, so that no impression mixes languages.
    """
    translations = pl.concat(_read_translations(path) for path in files)
    translations = translations.drop_nulls("title").unique("id", maintain_order=True)
    without_text = data.articles.drop("title", "abstract")
    articles = without_text.join(translations, on="id", how="left", maintain_order="left")
    is_translated = articles["title"].is_not_null()
    if not is_translated.any():
        raise UserError(
            f"{files[0]} translates none of these articles. "
            "Use the xMIND files of the same MIND size."
        )
    articles = articles.with_columns(
        pl.col("title", "abstract").fill_null(""), missing=~is_translated
    )
    untranslated = Tally(count=len(articles) - int(is_translated.sum()), examples=[])
    return replace(
        only_articles(data, is_translated.to_numpy()),
        articles=articles.select(data.articles.columns),
        markets=dict.fromkeys(data.markets, ""),  # the files don't name their language
        report={"dropped": {"articles with no translation": untranslated}},
    )


def _read_translations(path: Path) -> pl.DataFrame:
    try:
        if ".parquet" in path.suffixes:
            table = pl.read_parquet(path, glob=False)
        else:  # unlike MIND's, these files have a header and CSV quoting
            table = pl.read_csv(path, separator="\t", infer_schema=False, glob=False)
        table = table.rename(lambda name: name.strip().lower())
        return table.select(pl.col("nid").alias("id"), "title", "abstract")
    except pl.exceptions.PolarsError as error:
        first_line = str(error).partition("\n")[0]
        raise UserError(
            f"{path} is not an xMIND file of nid, title and abstract ({first_line}). "
            "Get a fresh copy."
        ) from None
