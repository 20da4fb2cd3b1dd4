"""Limiting the size of cover images."""

import io
from functools import lru_cache

from PIL import Image

MAX_COVER_BYTES = 256 << 10  # covers are stored on an SD card, and retained by an MQTT broker
MAX_SOURCE_PIXEL_COUNT = 40_000_000  # about 150 MB once decoded
THUMBNAIL_SIZE_PIXELS = 800  # the longer side
THUMBNAIL_JPEG_QUALITY = 85


def limit_cover_size(image_data: bytes) -> bytes | None:
    """Return `image_data` if it is within `MAX_COVER_BYTES`, and otherwise a JPEG thumbnail.

    The result is None if the thumbnail cannot be made, since a corrupt cover must not fail its track.
    """
    return image_data if len(image_data) <= MAX_COVER_BYTES else _create_thumbnail(image_data)


def get_cover_media_type(image_data: bytes) -> str | None:
    """Return the media type that the image's header declares, or None if it is not an image."""
    try:
        with Image.open(io.BytesIO(image_data)) as image:
            # A JPEG with several frames, as cameras write it, is reported as MPO.
            return "image/jpeg" if image.format == "MPO" else image.get_format_mimetype()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None


@lru_cache(maxsize=2)  # consecutive tracks usually share their album's cover
def _create_thumbnail(image_data: bytes) -> bytes | None:
    jpeg = io.BytesIO()
    try:
        with Image.open(io.BytesIO(image_data)) as image:
            if image.width * image.height > MAX_SOURCE_PIXEL_COUNT:
                return None
            image.thumbnail((THUMBNAIL_SIZE_PIXELS, THUMBNAIL_SIZE_PIXELS))
            image.convert("RGB").save(jpeg, "JPEG", quality=THUMBNAIL_JPEG_QUALITY)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    return jpeg.getvalue()
