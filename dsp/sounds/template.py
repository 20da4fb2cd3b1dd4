"""The template of a learned sound, and its stored form. Importing this module does not load numba.

A template is a sequence of segments of at most 4.4 s, each of which is detected on its own. A segment holds the level
envelopes of a few partials. It has no phase and no other frequencies, so the audio cannot be recovered from it.
"""

import zlib
from typing import NamedTuple

import msgspec
import numpy as np

from earmark.dsp.types import FloatArray, IndexArray

MAX_PARTIAL_COUNT = 12
MAX_SEGMENT_FRAMES = 68
LEADING_FRAMES = 5  # of silence before a sound, without which its onset would be no evidence
TRAILING_FRAMES = 5  # likewise, after it

LEVEL_RANGE = 6.0  # nepers below a segment's strongest partial, to which its levels are clipped
PARTIAL_RANGE = 3.5  # nepers below the maximum; a weaker partial is seldom heard in a room
# The multiples of a partial's frequency at which a musical note with that partial usually has others.
HARMONIC_RATIOS = (1 / 2, 2 / 3, 3 / 2, 2, 3)


class SoundSegment(NamedTuple):
    """Levels are in nepers, relative to the maximum of `levels`."""

    start_frame: int  # from the start of the sound; negative for the first segment
    bands: IndexArray  # (partials,)
    levels: FloatArray  # (partials, frames)
    total_levels: FloatArray  # (frames,): of all bands together
    prominences: FloatArray  # (partials,): of each partial's maximum, over the neighboring bands
    absent_bands: IndexArray  # (partials, HARMONIC_RATIOS): the harmonics that the sound lacks, and 0 for the others

    @property
    def frame_count(self) -> int:
        return int(self.levels.shape[1])

    def find_audible_frames(self) -> tuple[int, int]:
        """Return the first and the last frame in which a partial is within `PARTIAL_RANGE` of the maximum."""
        (frames,) = np.nonzero(self.levels.max(axis=0) > -PARTIAL_RANGE)
        return int(frames[0]), int(frames[-1])


SoundTemplate = tuple[SoundSegment, ...]

_CHECKSUM_BYTES = 4
_STEPS_PER_NEPER = 20  # a level then fits in one byte


class _SegmentRecord(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    start_frame: int
    bands: list[int]
    levels: list[list[int]]
    total_levels: list[int]
    prominences: list[int]
    absent_bands: list[list[int]]


def encode_template(template: SoundTemplate) -> bytes:
    """Encode `template` as MessagePack, with its levels quantized, and append the CRC-32 of that."""
    records = [
        _SegmentRecord(
            start_frame=segment.start_frame,
            bands=segment.bands.tolist(),
            levels=_quantize_levels(segment.levels).tolist(),
            total_levels=_quantize_levels(segment.total_levels).tolist(),
            prominences=_quantize_levels(segment.prominences).tolist(),
            absent_bands=segment.absent_bands.tolist(),
        )
        for segment in template
    ]
    payload = msgspec.msgpack.encode(records)
    return payload + _compute_checksum(payload)


def decode_template(encoded: bytes) -> SoundTemplate:
    """Invert `encode_template`, or raise ValueError."""
    payload = encoded[:-_CHECKSUM_BYTES]
    if encoded != payload + _compute_checksum(payload):  # a corrupt band would be read out of bounds
        raise ValueError("the template does not match its checksum")
    return tuple(
        SoundSegment(
            start_frame=record.start_frame,
            bands=np.array(record.bands, np.int64),
            levels=_dequantize_levels(record.levels),
            total_levels=_dequantize_levels(record.total_levels),
            prominences=_dequantize_levels(record.prominences),
            absent_bands=np.array(record.absent_bands, np.int64),
        )
        for record in msgspec.msgpack.decode(payload, type=list[_SegmentRecord])
    )


def _compute_checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(_CHECKSUM_BYTES, "big")


def _quantize_levels(levels: FloatArray) -> IndexArray:
    return np.asarray(np.rint(-_STEPS_PER_NEPER * levels), np.int64)


def _dequantize_levels(steps: list[int] | list[list[int]]) -> FloatArray:
    return np.array(steps, np.float32) / np.float32(-_STEPS_PER_NEPER)
