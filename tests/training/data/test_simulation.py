import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from scipy import signal

from earmark.demo.signal_generators import generate_music, generate_speech
from earmark.dsp.constants import BIN_COUNT, SAMPLE_RATE_HZ
from training.data import noise_generators
from training.data.array_mixtures import simulate_array_mixture
from training.data.clip_simulation import NO_TRACK, simulate_clip
from training.data.corpus import Corpus, load_corpus
from training.data.mono_mixtures import MIXTURE_FRAMES, MonoMixtureGenerator
from training.data.note_generator import generate_keyboard_music
from training.data.room_simulation import add_reverberation, build_circular_array, simulate_array_room

CORPUS = Corpus(
    music=[generate_music(0, 6), generate_keyboard_music(0, 6)],
    voices=[generate_speech(0, 6)],
    effects=[np.random.default_rng(0).standard_normal(SAMPLE_RATE_HZ, np.float32)],
)


def test_load_corpus_groups_files_by_prefix(tmp_path):
    for name, sample_count in [("music-b", 2000), ("music-a", 1000), ("voice-a", 3000)]:
        soundfile.write(tmp_path / f"{name}.ogg", np.zeros(sample_count), SAMPLE_RATE_HZ)

    corpus = load_corpus(tmp_path)

    assert [len(recording) for recording in corpus.music] == [1000, 2000]
    assert [len(recording) for recording in corpus.voices] == [3000]
    assert corpus.effects == []


@pytest.mark.parametrize("kind", ["talker", "effect", "colored_noise", "impacts", "tone"])
def test_noise_generator_returns_unit_power(kind):
    noise = getattr(noise_generators, f"generate_{kind}")(CORPUS, np.random.default_rng(0), 40_000)
    assert noise.shape == (40_000,)
    assert noise.std() == pytest.approx(1, abs=1e-3)


def test_reverberation_decays_by_60_db_in_rt60():
    impulse = np.float32(signal.unit_impulse(SAMPLE_RATE_HZ))
    response = add_reverberation(impulse, np.random.default_rng(0), rt60_s=0.5)
    assert 20 * np.log10(response[1000:2000].std() / response[5000:6000].std()) == pytest.approx(30, abs=1.5)


def test_clip_label_gives_its_position_in_the_track():
    clips = [simulate_clip(CORPUS, np.random.default_rng(seed), 2 * SAMPLE_RATE_HZ) for seed in range(12)]
    clip = max((clip for clip in clips if clip.track_index != NO_TRACK), key=lambda clip: clip.snr_db)
    excerpt = CORPUS.music[clip.track_index][clip.start_sample :][: len(clip.samples)]

    spectrograms = [np.abs(signal.stft(samples, nperseg=2048)[2][40:]).ravel() for samples in (clip.samples, excerpt)]

    assert np.corrcoef(spectrograms)[0, 1] > 0.5


def test_mono_mixture_target_is_normalized():
    spectra, weighted_masks = MonoMixtureGenerator(CORPUS, np.random.default_rng(0), pool_size=1).generate_mixture()
    assert spectra.shape == (MIXTURE_FRAMES, BIN_COUNT)
    assert weighted_masks.sum() == pytest.approx(1, abs=1e-3)


def test_array_room_tdoas_match_its_impulse_responses():
    pytest.importorskip("pyroomacoustics")
    rng = np.random.default_rng(0)
    room = simulate_array_room(rng, build_circular_array(4, 0.1), rt60_s=0.2)

    arrivals = np.abs(room.impulse_responses).argmax(axis=1)
    images = simulate_array_mixture(CORPUS, room, rng, SAMPLE_RATE_HZ)

    assert_allclose(arrivals - arrivals[:, :1], room.tdoas, atol=1)
    assert {image.samples.shape for image in images} == {(SAMPLE_RATE_HZ, 4)}
    assert images[-1].kind == "other"
