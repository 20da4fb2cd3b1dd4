import numpy as np
import pytest

from earmark.dsp.constants import PEAKS_PER_GROUP
from earmark.dsp.fingerprint.peaks import BAND_SHIFT, CLASS_SHIFT
from earmark.index.ingest.file_identity import compute_partial_hash, compute_peak_overlap


def build_peaks(*peaks):
    """Return a fingerprint of one frame group from `(frame, band, peak_class)` triples."""
    fingerprint = np.zeros((1, PEAKS_PER_GROUP + 1), np.uint16)
    for rank, (frame, band, peak_class) in enumerate(peaks):
        fingerprint[0, rank] = peak_class << CLASS_SHIFT | band << BAND_SHIFT | frame
    return fingerprint


@pytest.mark.parametrize(
    ("other_peaks", "expected_overlap"),
    [
        ([(1, 200, 5), (0, 100, 7)], 1.0),
        ([(4, 100, 0), (1, 200, 0)], 1.0),
        ([(5, 100, 0), (1, 200, 0)], 0.5),
        ([(0, 101, 0), (1, 200, 0)], 0.5),
        ([(0, 100, 0)], 0.5),
        ([], 0.0),
    ],
    ids=["other rank and class", "frame within tolerance", "frame beyond tolerance", "other band", "subset", "empty"],
)
def test_compute_peak_overlap_is_symmetric_fraction_of_shared_peaks(other_peaks, expected_overlap):
    first = build_peaks((0, 100, 0), (1, 200, 0))
    second = build_peaks(*other_peaks)

    assert compute_peak_overlap(first, second) == expected_overlap
    assert compute_peak_overlap(second, first) == expected_overlap


def test_compute_partial_hash_matches_format_1(tmp_path):
    (tmp_path / "a.mp3").write_bytes(bytes(range(251)) * 1000)
    assert compute_partial_hash(str(tmp_path / "a.mp3")) == "d21d228f89ed82be"
