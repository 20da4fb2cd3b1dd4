"""Assignment of files to shards by rendezvous hashing, which needs no shared table."""

import os
import unicodedata

from earmark.index.digest import compute_digest


def assign_part(path: str, part_count: int) -> int:
    """Return the part, from 1 to `part_count`, that owns the file at `path`.

    Only the file's name is hashed, so the mount point does not matter. The part with the highest hash wins, so when
    `part_count` grows, files move only to the new parts.
    """
    name = os.fsencode(unicodedata.normalize("NFC", os.path.basename(path)))
    return max(range(1, part_count + 1), key=lambda part: compute_digest(b"%d %b" % (part, name)))
