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

TIMEOUT_SECONDS = 60
CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class PublicDataset:
    licence: str  # follows "is under" in a sentence
    address: str  # of the folder that holds the files
    files: tuple[str, ...]


def _mind(*files: str) -> PublicDataset:
    licence = "the Microsoft Research License Terms (non-commercial; see https://msnews.github.io)"
    address = "https://huggingface.co/datasets/Recommenders/MIND/resolve/main"
    return PublicDataset(licence, address, files)


def _ebnerd(*files: str) -> PublicDataset:
    licence = "Ekstra Bladet's General License Terms (non-commercial; see https://recsys.eb.dk)"
    address = "https://ebnerd-dataset.s3.eu-west-1.amazonaws.com"
    return PublicDataset(licence, address, files)


PUBLIC = {
    "mind-demo": _mind("MINDdemo_train.zip", "MINDdemo_dev.zip"),
    "mind-small": _mind("MINDsmall_train.zip", "MINDsmall_dev.zip"),
    "mind-large": _mind("MINDlarge_train.zip", "MINDlarge_dev.zip", "MINDlarge_test.zip"),
    "ebnerd-demo": _ebnerd("ebnerd_demo.zip"),
    "ebnerd-small": _ebnerd("ebnerd_small.zip"),
    "ebnerd-large": _ebnerd("ebnerd_large.zip", "ebnerd_testset.zip"),
}
_CAUSE_BY_STATUS = {
    401: "it needs a login",
    403: "access is refused",
    404: "it is not there",
    409: "public access is closed",
}


def download(name: str, accept_licence: bool = False, mirror: str | None = None) -> list[Path]:
    """The zips of a public dataset, from the cache if they were fetched before."""
    dataset = PUBLIC[name]
    paths = [cache_folder() / "downloads" / file for file in dataset.files]
    to_fetch = [path for path in paths if not path.exists()]
    if to_fetch and not accept_licence:
        raise UserError(
            f"{name} is under {dataset.licence}. Pass --accept-licence if you accept them."
        )
    address = mirror or os.environ.get("NEWSRANK_MIRROR") or dataset.address
    for path in to_fetch:
        url = f"{address.rstrip('/')}/{path.name}"
        fetch(url, path, cure="Download it yourself and give its path, or try a --mirror.")
    return paths


def fetch(url: str, path: Path, cure: str) -> None:
    """Downloads a file, whole or not at all. `cure` ends the message if that fails."""
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=TIMEOUT_SECONDS) as response:
            status = response.status_code
            if status != httpx.codes.OK:
                cause = _CAUSE_BY_STATUS.get(status, response.reason_phrase)
                raise UserError(f"{url} answered {status}: {cause}. {cure}")
            with atomic_write(path) as scratch:
                _write_body(response, scratch, label=path.name)
                if path.suffix == ".zip":
                    open_zip(scratch, url).close()  # an error page must not enter the cache
    except httpx.HTTPError as error:
        raise UserError(f"{url} can't be fetched: {error}. {cure}") from error


def _write_body(response: httpx.Response, path: Path, label: str) -> None:
    size = int(response.headers.get("content-length", 0))
    with path.open("wb") as file, progress(label, size, "bytes") as advance:
        for chunk in response.iter_bytes(CHUNK_BYTES):
            file.write(chunk)
            advance(len(chunk))
