"""Recognition of audio with invalid samples, distortion, and unusual formats or frame numbers."""

import numpy as np
import pytest
import soundfile
import soxr

import earmark
from earmark.demo.signal_generators import add_noise
from earmark.dsp.constants import HOP_S, SAMPLE_RATE_HZ
from earmark.dsp.fingerprint.peak_picking import extract_peaks
from earmark.dsp.spectral.analyzer import SpectralAnalyzer
from earmark.dsp.spectral.lazy_spectra import LazySpectra
from earmark.engine.decision import DecisionPolicy
from earmark.engine.events import MICROPHONE_STREAM
from earmark.engine.load_shedding import LOAD_LEVELS
from earmark.engine.parameters import EngineParameters
from earmark.engine.stream_input import StreamInput
from earmark.engine.tracking.recognizer import StreamRecognizer
from earmark.engine.tracking.searcher import SearchConditions
from earmark.index.track import Track
from tests.support.audio_files import TRACK_DURATION_S, get_excerpt

TITLE = "Second"
EXCERPT_START_S = 5
NOISE_DURATION_S = 3
NOISE = np.random.default_rng(0).standard_normal((NOISE_DURATION_S * SAMPLE_RATE_HZ, 4), np.float32)
DEGENERATE_SIGNALS = {
    "NaN": np.full_like(NOISE, np.nan),
    "infinity": np.copysign(np.float32(np.inf), NOISE),
    "near float32 maximum": 1e38 * NOISE.clip(-1, 1),
    "just below the sanitizer's limit": 999 * np.sign(NOISE),
    "denormal": 1e-41 * NOISE,
    "DC": np.ones_like(NOISE),
    "digital silence": np.zeros_like(NOISE),
}
DISTORTIONS = {
    "DC offset": lambda samples: samples + 0.5,
    "clipping": lambda samples: (20 * samples).clip(-1, 1),
    "-85 dBFS": lambda samples: samples * 10 ** (-85 / 20) / samples.std(),
    "NaN and dead channels": lambda samples: samples * [1, np.nan, 0, 1],
}


def simulate_recording(channel_count=4, sample_rate_hz=SAMPLE_RATE_HZ, duration_s=6):
    """Return an excerpt of `TITLE`, shape `(samples, channels)`. Channel n has its own noise and n samples' delay."""
    excerpt = get_excerpt(TITLE, EXCERPT_START_S, duration_s)
    channels = [np.roll(add_noise(excerpt, snr_db=30, seed=index), index) for index in range(channel_count)]
    return soxr.resample(np.stack(channels, axis=1), SAMPLE_RATE_HZ, sample_rate_hz)


def assert_recognized(library, blocks, sample_rate_hz=SAMPLE_RATE_HZ, music_start_s=0):
    """Assert one play of `TITLE` at the right position, and finite stream levels."""
    play_events = []
    for event in earmark.listen(library, blocks, sample_rate_hz):
        if isinstance(event, earmark.Streams):
            assert all(np.isfinite(stream.level_db) for stream in event.streams)
        else:
            play_events.append(event)
    assert [type(event) for event in play_events] == [earmark.Started, earmark.Stopped]
    started = play_events[0]
    assert started.track.title == TITLE
    assert started.position == pytest.approx(EXCERPT_START_S + started.at - music_start_s, abs=0.1)


def track_positions_s(index, samples, start_frame):
    """Return the estimated position after each frame block of a stream that begins at `start_frame`, or None."""
    parameters = EngineParameters()
    recognizer = StreamRecognizer(MICROPHONE_STREAM, index, start_frame, parameters)
    policy = DecisionPolicy(index.frame_count, parameters.decision)
    conditions = SearchConditions(policy, LOAD_LEVELS[0].budget, True)
    analyzer = SpectralAnalyzer(SAMPLE_RATE_HZ, channel_count=1)
    positions_s = []
    for frames in analyzer.push(samples):
        stream = StreamInput(LazySpectra.from_spectra(frames.get_spectra()[0]), stationary_frame_count=0)
        estimate = recognizer.process_frames(stream, conditions, (), is_last=False).estimate
        time_s = start_frame * HOP_S + analyzer.consumed_s
        positions_s.append(estimate.get_position_s(time_s) if estimate else None)
    return positions_s


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("signal_name", DEGENERATE_SIGNALS)
def test_listen_recovers_after_degenerate_signal(library, tmp_path, signal_name):
    blocks = [1e-3 * NOISE, DEGENERATE_SIGNALS[signal_name], simulate_recording()]

    soundfile.write(tmp_path / "a.wav", np.concatenate(blocks), SAMPLE_RATE_HZ, "FLOAT")

    assert_recognized(library, tmp_path / "a.wav", music_start_s=2 * NOISE_DURATION_S)


@pytest.mark.parametrize("distortion_name", DISTORTIONS)
def test_listen_recognizes_distorted_music(library, distortion_name):
    assert_recognized(library, DISTORTIONS[distortion_name](simulate_recording()))


@pytest.mark.parametrize(("sample_rate_hz", "channel_count"), [(8000, 1), (11_025, 16), (44_100, 3), (192_000, 2)])
def test_listen_accepts_any_sample_rate_and_channel_count(library, sample_rate_hz, channel_count):
    assert_recognized(library, simulate_recording(channel_count, sample_rate_hz), sample_rate_hz)


def test_recognizer_positions_are_unchanged_after_ten_years_of_frames(library):
    samples = simulate_recording(channel_count=1, duration_s=20)

    with library.open_snapshot() as snapshot:
        expected_positions_s = track_positions_s(snapshot, samples, start_frame=0)
        late_positions_s = track_positions_s(snapshot, samples, start_frame=5_000_000_000)

    assert expected_positions_s[-1] == pytest.approx(EXCERPT_START_S + 20, abs=0.3)
    assert late_positions_s == pytest.approx(expected_positions_s, abs=0.1)


def test_listen_recognizes_unhashed_track_after_initial_digital_silence(empty_library):
    peaks = extract_peaks([get_excerpt(TITLE, 0, TRACK_DURATION_S)])
    with empty_library.begin_write() as transaction:  # the state in the middle of a first `add`
        track_key = transaction.add_peaks(peaks.tobytes())
        transaction.put_metadata(track_key, Track("a", None, TITLE, duration=TRACK_DURATION_S))

    assert_recognized(empty_library, [np.zeros_like(NOISE), simulate_recording()], music_start_s=NOISE_DURATION_S)
