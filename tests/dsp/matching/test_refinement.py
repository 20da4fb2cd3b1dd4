import pytest
import soxr

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import HOP_LENGTH
from earmark.dsp.fingerprint.peak_picking import extract_peaks
from earmark.dsp.matching.alignment import Alignment
from earmark.dsp.matching.refinement import AlignmentRefiner, compute_warp_cost
from earmark.dsp.parameters import RefinementParameters

MUSIC = generate_music(0, 8)
PEAKS = extract_peaks([MUSIC])

# Without reverberation, which the network was trained with, the score peaks this far beyond the true offset.
DRY_BIAS_FRAMES = 0.5


@pytest.mark.parametrize(
    ("speed", "pitch", "complexity"), [(1, 1, 0), (1.02, 1.02, 1), (1.02, 1, 2), (1, 1.02, 2), (1.02, 0.99, 3)]
)
def test_warp_cost_grows_with_complexity(speed, pitch, complexity):
    assert compute_warp_cost(Alignment(0, speed, pitch), RefinementParameters(warp_cost=5.0)) == 5 * complexity


@pytest.mark.parametrize("error_frames", [-1, 2])
def test_refine_offset_finds_the_true_frame(clip, error_frames):
    refiner = AlignmentRefiner(clip.likelihood, 0, clip.peaks)
    alignment = refiner.refine_offset(Alignment(clip.offset_frames + error_frames))
    assert alignment == (pytest.approx(clip.offset_frames + DRY_BIAS_FRAMES, abs=0.5), 1, 1)


def test_refine_alignment_removes_a_spurious_warp(compute_likelihood):
    refiner = AlignmentRefiner(compute_likelihood(MUSIC[20 * HOP_LENGTH : 100 * HOP_LENGTH]), 0, PEAKS)
    alignment = refiner.refine_alignment(Alignment(20, 1.002, 1.002))
    assert alignment == (pytest.approx(20 + DRY_BIAS_FRAMES, abs=1), 1, 1)


def test_refine_alignment_recovers_a_resampling(compute_likelihood):
    likelihood = compute_likelihood(soxr.resample(MUSIC[20 * HOP_LENGTH : 100 * HOP_LENGTH], 1.03, 1))

    alignment = AlignmentRefiner(likelihood, 0, PEAKS).refine_alignment(Alignment(20, 1.028, 1.028))

    assert alignment.speed == alignment.pitch == pytest.approx(1.03, abs=0.0006)
    assert alignment.offset_frames == pytest.approx(20 + DRY_BIAS_FRAMES, abs=0.5)


@pytest.mark.parametrize("fraction", [-0.3, 0.3])
def test_subframe_offset_recovers_a_fractional_shift(compute_likelihood, fraction):
    likelihood = compute_likelihood(MUSIC[round((20 + fraction - DRY_BIAS_FRAMES) * HOP_LENGTH) : 100 * HOP_LENGTH])
    offset_frames = AlignmentRefiner(likelihood, 0, PEAKS).estimate_subframe_offset(Alignment(20))
    assert offset_frames == pytest.approx(fraction, abs=0.2)
