"""The content hash behind track ids, attachment keys, file identities and partitioning."""

import hashlib

DIGEST_BYTES = 8  # part of the library format


def compute_digest(content: bytes | memoryview) -> str:
    """Return the 64-bit BLAKE2b digest of `content` as 16 hexadecimal digits."""
    return hashlib.blake2b(content, digest_size=DIGEST_BYTES).hexdigest()
