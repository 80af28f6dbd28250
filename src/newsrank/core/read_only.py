"""Running with no writable home, as a service's user or in a hardened container.

Caches then last only as long as the program. Their folder has a random name and is closed to other
users, because Numba runs the code that it finds in its cache.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from newsrank.core.errors import UserError


def user_cache_folder() -> Path:
    """It begins with "~" if the user has no home."""
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"))


def can_write(folder: Path) -> bool:
    """Whether files can be made there, once the folder itself is. A relative one doesn't count."""
    if not folder.is_absolute():
        return False
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def private_folder() -> Path:
    """A server's workers share it, and the process that made it removes it when it exits."""
    from multiprocessing.util import get_temp_dir

    try:
        return Path(get_temp_dir())
    except OSError as error:
        raise UserError(
            "Neither the home folder nor a temporary folder can be written. "
            "Set TMPDIR to a folder that can."
        ) from error


def replace_unwritable_caches() -> None:
    """Those of Numba and Hugging Face. Matplotlib does the same for its own."""
    if not can_write(_numba_user_folder()):
        _cache_kernels_privately()
    hub_folder = user_cache_folder() / "huggingface"
    has_hub_folder = "HF_HOME" in os.environ or os.path.isdir(hub_folder)
    if not has_hub_folder and not can_write(hub_folder):
        with suppress(UserError):  # a saved model needs nothing from the Hub
            os.environ["HF_HOME"] = str(private_folder() / "huggingface")


def _numba_user_folder() -> Path:
    if sys.platform == "darwin":
        return Path(os.path.expanduser("~/Library/Caches/numba"))
    return user_cache_folder() / "numba"


def _cache_kernels_privately() -> None:
    """`NUMBA_CACHE_DIR` and the install's own `__pycache__` still come first, if writable."""
    from numba.core.caching import CacheImpl, UserWideCacheLocator

    class PrivateCacheLocator(UserWideCacheLocator):
        def get_cache_path(self) -> str:
            return str(private_folder() / self.get_suitable_cache_subpath(self._py_file))

    locators = CacheImpl._locator_classes
    locators.insert(locators.index(UserWideCacheLocator), PrivateCacheLocator)
