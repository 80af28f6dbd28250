"""A cursor holds the hashes of the ids listed so far, so that any worker can go on from it."""

import base64
import struct

from newsrank.core.errors import UserError
from newsrank.core.hashing import hash_id
from newsrank.data.limits import MAX_PAGED

_HASH = struct.Struct("<I")


def read_cursor(cursor: str | None) -> list[int]:
    """The hash of the article at each place of the pages before."""
    if not cursor:
        return []
    try:
        packed = base64.b64decode(cursor, altchars=b"-_", validate=True)
        return [id_hash for (id_hash,) in _HASH.iter_unpack(packed)]
    except (ValueError, struct.error):
        raise UserError("The cursor is not one that this server gave out.") from None


def next_cursor(earlier: list[int], page_ids: list[str], page_size: int) -> str | None:
    """The cursor for the page after this one, or None if this is the last."""
    if len(page_ids) != page_size or len(earlier) + page_size >= MAX_PAGED:
        return None
    hashes = earlier + [hash_id(id) for id in page_ids]
    packed = b"".join(map(_HASH.pack, hashes))
    return base64.urlsafe_b64encode(packed).decode()
