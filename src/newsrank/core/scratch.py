"""Hidden folders for work in progress. What a killed process leaves, the next run clears up.

A folder's process holds a lock on a file in it, which the system drops however the process ends.
So a folder whose lock can be taken is abandoned.
"""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from newsrank.core.progress import log

# All that a hidden folder ever holds.
_LOCK = "newsrank.lock"
_NEW = "new"  # the work
_OLD = "old"  # the earlier output, while the work takes its place
_REPLACED = "replaced"  # the same, once it is no longer needed

_HIDDEN_NAME = re.compile(r"\.(?P<output>.+)\.[a-z0-9_]{8}")  # as `tempfile` ends it


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a free path in a hidden folder beside `path`, which `swap_in` can move there."""
    recover(path)
    folder, lock = _new_locked_folder(path)
    with lock:
        try:
            yield folder / _NEW
        finally:
            _clear(folder, path)


def swap_in(new: Path, path: Path) -> None:
    """Puts what was written at `staged(path)` in the place of `path`."""
    # Only a file can replace a file in one step. Otherwise the old one moves aside first.
    if not path.exists() or not (path.is_dir() or new.is_dir()):
        new.replace(path)
        return
    old = path.rename(new.with_name(_OLD))
    new.replace(path)
    old.rename(new.with_name(_REPLACED))  # so that a half-deleted output is never restored


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder for readers' data, such as an unpacked log."""
    with staged(Path(tempfile.gettempdir(), "newsrank")) as folder:
        folder.mkdir()
        yield folder


def recover(path: Path) -> None:
    """Clears up after the killed runs that wrote to `path`, or to any path beside it."""
    for folder in path.parent.glob(".*"):
        named = _HIDDEN_NAME.fullmatch(folder.name)
        if not named:
            continue
        output = path.parent / named["output"]
        with suppress(OSError):  # it is in use, or gone already, or may not be changed
            if _is_ours(folder, needs_lock=output != path):
                with (folder / _LOCK).open("ab") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _clear(folder, output)


def _is_ours(folder: Path, needs_lock: bool) -> bool:
    """Version 0.1 kept no lock, so its folders are known only by the output in their name."""
    if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
        return False
    names = set(os.listdir(folder))
    if needs_lock and _LOCK not in names:
        return False
    return names <= {_LOCK, _NEW, _OLD, _REPLACED}


def _new_locked_folder(path: Path) -> tuple[Path, BinaryIO]:
    while True:  # until it is locked, another run may take the folder for an abandoned one
        folder = Path(tempfile.mkdtemp(dir=path.parent, prefix=f".{path.name}."))
        try:
            lock = (folder / _LOCK).open("ab")
        except FileNotFoundError:
            continue
        with suppress(OSError):  # where a file system has no locks, `recover` gets none either
            fcntl.flock(lock, fcntl.LOCK_EX)
        if (folder / _LOCK).exists():
            return folder, lock
        lock.close()


def _clear(folder: Path, output: Path) -> None:
    """Deletes a hidden folder. An output that was moved aside, and not replaced, goes back."""
    old = folder / _OLD
    if old.exists():
        is_vacant = not output.exists() or (output.is_dir() and not any(output.iterdir()))
        if is_vacant:
            old.rename(output)
            log.warning("Replacing %s was cut short, so the earlier one is back.", output)
        else:
            old.rename(folder / _REPLACED)

    for part in folder / _NEW, folder / _REPLACED:
        if part.is_dir() and not part.is_symlink():
            shutil.rmtree(part)
        else:
            part.unlink(missing_ok=True)
    (folder / _LOCK).unlink(missing_ok=True)  # last, since it marks the folder as ours
    with suppress(OSError):  # NFS keeps a file for as long as it is open
        folder.rmdir()
