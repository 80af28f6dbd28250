"""Opens whatever stands for a dataset."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from newsrank.core.errors import UserError
from newsrank.core.output import StrPath, kind_of
from newsrank.core.progress import log
from newsrank.core.scratch import scratch_folder
from newsrank.data.dataset import Dataset, read_saved
from newsrank.data.download import PUBLIC, download
from newsrank.data.formats import ebnerd, mind
from newsrank.data.formats.source_files import SourceFiles
from newsrank.data.formats.xmind import translate
from newsrank.data.markets import join_markets

NO_MARKET = ""
MISSING_EXAMPLES = 3
_MARKET_AND_NAME = re.compile(r"(?P<market>[\w-]+)=(?P<name>.+)")


def load(
    *sources: StrPath,
    language: str | None = None,
    xmind: StrPath | Sequence[StrPath] | None = None,
    accept_licence: bool = False,
    mirror: str | None = None,
) -> Dataset:
    """Reads a saved dataset, or MIND's or EB-NeRD's files.

    For a publisher's own exports there is `load_tables`, and for a server's store `load_store`.

    Args:
        *sources: A folder that `Dataset.save` wrote; the folders or zips of one MIND or EB-NeRD
            log; or the name of a public dataset, which is downloaded once: "mind-demo",
            "mind-small", "mind-large", "ebnerd-demo", "ebnerd-small" or "ebnerd-large". Sources
            written `en=PATH` are joined as markets, and their ids gain the prefix `en:`.
        language: The language code of every market, in place of what the source says.
        xmind: xMIND's zips, folders or files, in one language, whose text replaces a MIND log's.
            Articles that they don't translate are left out.
        accept_licence: Whether you accept the licence of a public dataset. A download needs it.
        mirror: An address that serves a public dataset's files under their usual names. By default
            `NEWSRANK_MIRROR`, or else the dataset's own address.

    Returns:
        The dataset. An article that only the log names gets a blank row, with a warning.

    Raises:
        UserError: If a source is missing, damaged or of no known format, if its files give one id
            to two articles, if only some sources name a market, or if a download fails or its
            licence isn't accepted.

    Example:
        >>> data = newsrank.load("mind-small", accept_licence=True)
        >>> both = newsrank.load("en=logs/mind", "da=logs/ebnerd_demo.zip")
        >>> both.markets
        {'en': 'en', 'da': 'da'}
    """
    paths_by_market: dict[str, list[Path]] = {}
    for source in sources:
        market, name = split_market(source)
        paths = paths_by_market.setdefault(market, [])
        if is_public(name):
            paths.extend(download(name, accept_licence, mirror))
        else:
            paths.append(Path(name).expanduser())

    data = _read_markets(paths_by_market)
    if xmind:
        files = [xmind] if isinstance(xmind, str | os.PathLike) else xmind
        log_paths = chain.from_iterable(paths_by_market.values())
        data = translate(data, [Path(file).expanduser() for file in files], log_paths)
    if language:
        data = replace(data, markets=dict.fromkeys(data.markets, language))
    return data


def as_dataset(data: Dataset | StrPath) -> Dataset:
    return data if isinstance(data, Dataset) else load(data)


def split_market(source: StrPath) -> tuple[str, str]:
    """The market, if any, and the path or name in `en=PATH`."""
    named = _MARKET_AND_NAME.fullmatch(str(source))
    if named and not Path(source).exists():
        return named["market"], named["name"]
    return NO_MARKET, str(source)


def is_public(name: str) -> bool:
    """Whether it names a public dataset. A folder of that name comes first, unless it is empty."""
    if name not in PUBLIC:
        return False
    folder = Path(name)
    return not (folder.is_dir() and any(folder.iterdir()))


def _read_markets(paths_by_market: dict[str, list[Path]]) -> Dataset:
    if list(paths_by_market) == [NO_MARKET]:
        return _read(paths_by_market[NO_MARKET])
    if not paths_by_market or NO_MARKET in paths_by_market:
        raise UserError(
            "Give a folder or zip, or name a market for every source, as in: "
            "en=MIND_DIR da=EBNERD_DIR."
        )
    return join_markets({market: _read(paths) for market, paths in paths_by_market.items()})


def _read(paths: list[Path]) -> Dataset:
    # A model's folder goes this way too, to be refused as what it is.
    if len(paths) == 1 and kind_of(paths[0]) in ("dataset", "model"):
        return read_saved(paths[0])
    with scratch_folder() as scratch:
        sources = SourceFiles(paths, mind.FILES + ebnerd.FILES, scratch)
        data = _parse(sources, label=paths[0])
    _warn_of_missing_articles(data)
    return data


def _parse(sources: SourceFiles, label: Path) -> Dataset:
    has_mind = bool(sources.named(mind.BEHAVIORS_FILE))
    has_ebnerd = bool(sources.named(ebnerd.BEHAVIORS_FILE))
    if has_mind and has_ebnerd:
        raise UserError(
            f"{label} has both MIND and EB-NeRD logs. Give one, or join them: en=PATH da=PATH."
        )
    if has_mind:
        return mind.read_mind(sources)
    if has_ebnerd:
        return ebnerd.read_ebnerd(sources)
    raise UserError(
        f"{label} holds no dataset: there is no behaviors.tsv (MIND) or behaviors.parquet "
        "(EB-NeRD). For your own exports, run: "
        "newsrank import --articles FILE --events FILE -o DATASET"
    )


def _warn_of_missing_articles(data: Dataset) -> None:
    missing = data.articles.filter("missing")["id"]
    if len(missing):
        count = f"{len(missing):,}"
        examples = ", ".join(missing.head(MISSING_EXAMPLES))
        log.warning(
            "%s ids in the log have no article row, and count as blank: %s", count, examples
        )
