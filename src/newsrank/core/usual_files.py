"""The files in each kind of folder, by which one is known when its manifest is damaged."""

import re
from collections.abc import Collection
from typing import NamedTuple


class _Layout(NamedTuple):
    always: set[str]
    possible: str  # a pattern for every name


_SPLIT = "(train|dev|test)"
_FITTED_VALUES = (
    "appeal|category|clicks|config|content|documents|entities|languages|plm|rankers|readers"
    "|shapes|subcategory|tokenizer|tokenizers"
)
_LAYOUTS = (
    _Layout(
        {"articles.parquet", "users.parquet", "events.parquet"},
        rf"(articles|users|events|entities|{_SPLIT}(\.candidates|\.timeline)?)\.parquet",
    ),
    _Layout(
        {"weights.safetensors"},
        rf"weights\.safetensors|({_FITTED_VALUES})\.json|(shown|pool)-\w+\.txt",
    ),
    _Layout({"results.json", "report.html"}, r"results\.(json|md|tex|csv)|report\.html"),
    _Layout(
        {"train/news.tsv", "train/behaviors.tsv", "train/entity_embedding.vec"},
        rf"{_SPLIT}(/(news\.tsv|behaviors\.tsv|entity_embedding\.vec))?",
    ),
    _Layout({"articles.csv", "events.csv"}, r"(articles|events)\.csv"),
)


def unusual_files(names: Collection[str]) -> list[str]:
    """Those of a folder's names that newsrank may not have written: all, if it is of no kind."""
    for layout in _LAYOUTS:
        if layout.always.issubset(names):
            return [name for name in names if not re.fullmatch(layout.possible, name)]
    return list(names)
