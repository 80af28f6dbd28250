"""Fetches the public datasets, once their licence is accepted."""

import os
from dataclasses import dataclass
from pathlib import Path

import httpx

from newsrank.core.cache import cache_folder
from newsrank.core.errors import UserError
from newsrank.core.output import atomic_write
from newsrank.core.progress import progress
from newsrank.data.files import open_zip


@dataclass(frozen=True)
class Public:
    licence: str
    address: str
    files: tuple[str, ...]


def _mind(size: str, *splits: str) -> Public:
    licence = "the Microsoft Research License Terms (non-commercial; see https://msnews.github.io)"
    address = "https://huggingface.co/datasets/Recommenders/MIND/resolve/main"
    return Public(licence, address, tuple(f"MIND{size}_{split}.zip" for split in splits))


def _ebnerd(*names: str) -> Public:
    licence = "Ekstra Bladet's General License Terms (non-commercial; see https://recsys.eb.dk)"
    address = "https://ebnerd-dataset.s3.eu-west-1.amazonaws.com"
    return Public(licence, address, tuple(f"ebnerd_{name}.zip" for name in names))


PUBLIC = {
    "mind-demo": _mind("demo", "train", "dev"),
    "mind-small": _mind("small", "train", "dev"),
    "mind-large": _mind("large", "train", "dev", "test"),
    "ebnerd-demo": _ebnerd("demo"),
    "ebnerd-small": _ebnerd("small"),
    "ebnerd-large": _ebnerd("large", "testset"),
}
_CAUSES = {
    401: "it needs a login",
    403: "access is refused",
    404: "it is not there",
    409: "public access is closed",
}


def download(name: str, accept_licence: bool = False, mirror: str | None = None) -> list[Path]:
    """The zips of a public dataset, from the cache if they were fetched before."""
    public = PUBLIC[name]
    address = (mirror or os.environ.get("NEWSRANK_MIRROR") or public.address).rstrip("/")
    paths = [cache_folder() / "downloads" / file for file in public.files]
    for path in paths:
        if not path.exists():
            if not accept_licence:
                raise UserError(
                    f"{name} is under {public.licence}. Pass --accept-licence if you accept them."
                )
            fetch(
                f"{address}/{path.name}",
                path,
                "Download it yourself and give its path, or try a --mirror.",
            )
    return paths


def fetch(url: str, path: Path, cure: str) -> None:
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=60) as response:
            if (status := response.status_code) != 200:
                raise UserError(
                    f"{url} answered {status}: {_CAUSES.get(status, response.reason_phrase)}. {cure}"
                )
            size = int(response.headers.get("content-length", 0))
            with atomic_write(path) as scratch, progress(path.name, size, "bytes") as advance:
                with scratch.open("wb") as file:
                    for chunk in response.iter_bytes(1 << 20):
                        advance(file.write(chunk))
                if path.suffix == ".zip":
                    open_zip(scratch, url).close()
    except httpx.HTTPError as error:
        raise UserError(f"{url} can't be fetched: {error}. {cure}") from error
