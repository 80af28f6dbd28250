"""The site's key and the admin key."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path

from newsrank.core.errors import UserError

SITE, ADMIN = "NEWSRANK_API_KEY", "NEWSRANK_ADMIN_KEY"


@dataclass(frozen=True, repr=False)
class Keys:
    site: str
    admin: str

    def role(self, key: bytes) -> str | None:
        is_admin, is_site = (
            secrets.compare_digest(key, own.encode()) for own in (self.admin, self.site)
        )
        return "admin" if is_admin else "site" if is_site else None


def find_keys(path: Path, create: bool) -> Keys:
    """From the environment, else from a file that only its owner can read."""
    keys = {name: key for name in (SITE, ADMIN) if (key := os.environ.get(name, "").strip())}
    if len(keys) < 2 and (create or ADMIN not in keys):
        if create and not path.exists():
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                file.writelines(f"{name}={secrets.token_urlsafe(32)}\n" for name in (SITE, ADMIN))
        lines = path.read_text().splitlines() if path.exists() else []
        keys = {
            name.strip(): key.strip()
            for name, _, key in (line.partition("=") for line in lines)
            if key.strip()
        } | keys
        if lacking := {SITE, ADMIN} - keys.keys():
            raise UserError(f"{min(lacking)} is neither in the environment nor in {path}. Set it.")
    if keys.get(SITE) == keys[ADMIN]:
        raise UserError(
            f"{SITE} and {ADMIN} are the same, so the site could do admin work. Change one."
        )
    return Keys(keys.get(SITE, ""), keys[ADMIN])
