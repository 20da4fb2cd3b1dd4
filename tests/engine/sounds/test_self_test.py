import numpy as np
import pytest

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.engine.sounds.self_test import find_sound_problem
from tests.support.sounds import create_template, generate_beeps, generate_ding_dong


@pytest.mark.parametrize(
    "sound",
    [generate_ding_dong(duration_s=1.5), generate_beeps(period_s=0.33), generate_music(0, 4)],
    ids=["ding-dong", "beeps", "tune"],
)
def test_tonal_sound_passes(sound):
    assert find_sound_problem(create_template(sound), sound) is None


@pytest.mark.parametrize("duty_cycle", [0.3, 1])
def test_noise_is_refused(duty_cycle):
    times_s = np.arange(2 * SAMPLE_RATE_HZ) / SAMPLE_RATE_HZ
    noise = np.float32(0.1 * np.random.default_rng(0).standard_normal(len(times_s)) * (2 * times_s % 1 < duty_cycle))
    assert "clear" in find_sound_problem(create_template(noise), noise)


def test_template_that_misses_its_sound_is_refused_with_the_count():
    assert "only 0 of 8" in find_sound_problem(create_template(generate_beeps()), generate_ding_dong())
