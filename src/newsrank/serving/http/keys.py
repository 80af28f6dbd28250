"""The site's key and the admin key."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from newsrank.core.errors import UserError

SITE_KEY_VARIABLE = "NEWSRANK_API_KEY"
ADMIN_KEY_VARIABLE = "NEWSRANK_ADMIN_KEY"
_VARIABLES = (SITE_KEY_VARIABLE, ADMIN_KEY_VARIABLE)

Role = Literal["admin", "site"]


@dataclass(frozen=True, repr=False)
class Keys:
    site: str
    admin: str

    def role_of(self, key: bytes) -> Role | None:
        # Both are always compared, so that the time taken gives nothing away.
        is_admin = secrets.compare_digest(key, self.admin.encode())
        is_site = secrets.compare_digest(key, self.site.encode())
        if is_admin:
            return "admin"
        return "site" if is_site else None


def find_keys(path: Path, create: bool) -> Keys:
    """The keys from the environment, or else from a file that only its owner can read.

    Args:
        path: The file.
        create: True for a server, which needs both keys, and makes the file if it needs it. A
            client needs only the admin key.

    Raises:
        UserError: A key is nowhere to be found, or the two are the same.
    """
    keys = _keys_in_environment()
    needed = _VARIABLES if create else (ADMIN_KEY_VARIABLE,)
    if not all(name in keys for name in needed):
        if create and not path.exists():
            _write_new_keys(path)
        keys = _keys_in_file(path) | keys
        lacking = set(_VARIABLES) - keys.keys()
        if lacking:
            raise UserError(f"{min(lacking)} is neither in the environment nor in {path}. Set it.")
    if keys.get(SITE_KEY_VARIABLE) == keys[ADMIN_KEY_VARIABLE]:
        raise UserError(
            f"{SITE_KEY_VARIABLE} and {ADMIN_KEY_VARIABLE} are the same, "
            "so the site could do admin work. Change one."
        )
    return Keys(site=keys.get(SITE_KEY_VARIABLE, ""), admin=keys[ADMIN_KEY_VARIABLE])


def _keys_in_environment() -> dict[str, str]:
    values = {name: os.environ.get(name, "").strip() for name in _VARIABLES}
    return {name: key for name, key in values.items() if key}


def _keys_in_file(path: Path) -> dict[str, str]:
    if not path.exists():
        return {}
    keys = {}
    for line in path.read_text().splitlines():
        name, _, key = line.partition("=")
        if key.strip():
            keys[name.strip()] = key.strip()
    return keys


def _write_new_keys(path: Path) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with open(descriptor, "w") as file:
        for name in _VARIABLES:
            file.write(f"{name}={secrets.token_urlsafe(32)}\n")
