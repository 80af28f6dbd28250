"""Opens whatever stands for a dataset."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from newsrank.core.errors import UserError
from newsrank.core.output import StrPath, kind_of
from newsrank.core.progress import log
from newsrank.data.dataset import Dataset, read_saved
from newsrank.data.download import PUBLIC, download
from newsrank.data.files import Sources
from newsrank.data.formats import ebnerd, mind
from newsrank.data.markets import join_markets, translate


def split_market(source: StrPath) -> tuple[str, str]:
    """The market, if any, and the path or name in `en=PATH`."""
    named = re.fullmatch(r"([\w-]+)=(.+)", str(source))
    return (named[1], named[2]) if named and not Path(source).exists() else ("", str(source))


def is_public(name: str) -> bool:
    return name in PUBLIC and not (Path(name).is_dir() and any(Path(name).iterdir()))


def load(
    *sources: StrPath,
    language: str | None = None,
    xmind: Sequence[StrPath] | None = None,
    accept_licence: bool = False,
    mirror: str | None = None,
) -> Dataset:
    """Reads a saved dataset, MIND or EB-NeRD folders or zips, or a public dataset by name, such as "mind-small".

    Sources written `en=PATH` are joined as markets. `xmind` files replace a MIND log's text.
    """
    groups: dict[str, list[Path]] = {}
    for market, name in map(split_market, sources):
        paths = (
            download(name, accept_licence, mirror) if is_public(name) else [Path(name).expanduser()]
        )
        groups.setdefault(market, []).extend(paths)
    if not groups or ("" in groups and len(groups) > 1):
        raise UserError(
            "Give a folder or zip, or name a market for every source, as in: en=MIND_DIR da=EBNERD_DIR."
        )
    data = (
        _read(groups[""])
        if "" in groups
        else join_markets({name: _read(paths) for name, paths in groups.items()})
    )
    if xmind:
        data = translate(data, [Path(path) for path in xmind])
    return replace(data, markets=dict.fromkeys(data.markets, language)) if language else data


def as_dataset(data: Dataset | StrPath) -> Dataset:
    return data if isinstance(data, Dataset) else load(data)


def _read(paths: list[Path]) -> Dataset:
    if len(paths) == 1 and kind_of(paths[0]) in ("dataset", "model"):
        return read_saved(paths[0])
    with tempfile.TemporaryDirectory() as scratch:
        sources = Sources(paths, mind.FILES + ebnerd.FILES, Path(scratch))
        match bool(sources.named("behaviors.tsv")), bool(sources.named("behaviors.parquet")):
            case True, False:
                data = mind.read_mind(sources)
            case False, True:
                data = ebnerd.read_ebnerd(sources)
            case True, True:
                raise UserError(
                    f"{paths[0]} has both MIND and EB-NeRD logs. Give one, or join them: en=PATH da=PATH."
                )
            case _:
                raise UserError(
                    f"{paths[0]} holds no dataset: there is no behaviors.tsv (MIND) or behaviors.parquet (EB-NeRD). "
                    "For your own exports, run: newsrank import --articles FILE --events FILE -o DATASET"
                )
    if len(missing := data.articles.filter("missing")["id"]):
        examples = ", ".join(missing.head(3))
        log.warning(
            "%s ids in the log have no article row, and count as blank: %s",
            f"{len(missing):,}",
            examples,
        )
    return data
