import numpy as np
import pytest

from earmark.demo.signal_generators import add_noise
from earmark.dsp.constants import HOP_S, SAMPLE_RATE_HZ
from earmark.dsp.sounds.matcher import SoundMatcher
from earmark.dsp.spectral.stft import Stft
from tests.support.sounds import create_template, generate_beeps


@pytest.mark.parametrize("frames_per_push", [1, 4, 7])
def test_matches_have_the_true_position_however_frames_are_grouped(frames_per_push):
    (segment,) = template = create_template(generate_beeps())
    spectra = Stft().push(add_noise(np.pad(generate_beeps(), 6 * SAMPLE_RATE_HZ), snr_db=0))
    matcher = SoundMatcher(template)

    starts = range(0, len(spectra), frames_per_push)
    matches = [match for start in starts for match in matcher.push(spectra[start : start + frames_per_push])]

    np.testing.assert_allclose(matches, SoundMatcher(template).push(spectra), atol=1e-3)
    best = max(matches, key=lambda match: match.score)
    assert (best.end_frame - segment.frame_count - segment.start_frame) * HOP_S == pytest.approx(6, abs=0.15)
