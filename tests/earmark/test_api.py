import importlib.metadata
import io
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr

import earmark
from earmark.demo.room_simulation import mix_sources, simulate_source
from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from tests.support.audio_files import get_excerpt, write_audio, write_song
from tests.support.mixtures import compute_sdr_db, simulate_music, simulate_talker


def test_api_imports_no_daemon_module():
    script = "import sys, earmark; earmark.listen; print([name for name in sys.modules if 'earmark.daemon' in name])"

    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_identify_accepts_file_floats_and_integers(library, tmp_path):
    clip = get_excerpt("First", 8, 5)
    integer_clip = (clip * 32767).astype(np.int16)

    assert earmark.identify(library, write_audio(tmp_path / "clip.wav", clip)).match.track.title == "First"
    assert earmark.identify(library, clip, SAMPLE_RATE_HZ).match.position == pytest.approx(8, abs=0.1)
    assert earmark.identify(library, integer_clip, SAMPLE_RATE_HZ).match.track.title == "First"


def test_identify_accepts_file_object_and_leaves_it_open(library, tmp_path):
    file = io.BytesIO(b"prefix" + write_audio(tmp_path / "clip.flac", get_excerpt("First", 8, 5)).read_bytes())
    file.seek(len(b"prefix"))

    assert earmark.identify(library, file).match.track.title == "First"
    assert not file.closed


@pytest.mark.parametrize(("dtype", "expected_message"), [(np.float32, "magnitude 20000"), (np.int64, "dtype=int64")])
def test_identify_rejects_samples_of_unknown_scale(library, dtype, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        earmark.identify(library, np.full(SAMPLE_RATE_HZ, 20_000, dtype), SAMPLE_RATE_HZ)


def test_inverted_channel_is_recognized(library):
    samples = np.outer(get_excerpt("First", 8, 6), [1, -1])

    events = earmark.listen(library, samples, SAMPLE_RATE_HZ)

    assert [event.track.title for event in events if isinstance(event, earmark.Started)] == ["First"]
    assert earmark.identify(library, samples, SAMPLE_RATE_HZ).match.position == pytest.approx(8, abs=0.1)


def test_package_lists_api_and_version():
    assert {"Library", "add", "identify", "listen", "__version__"} <= set(dir(earmark))
    assert earmark.__version__ == importlib.metadata.version("earmark")


def test_add_accepts_list_and_paths_start_at_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    paths = [write_song(tmp_path / f"{seed}.flac", seed) for seed in range(3)]

    with earmark.Library("~/home-library") as library:
        outcomes = earmark.add(library, paths[:2], "~/2.flac")

    assert sorted(outcome.track.title for outcome in outcomes) == ["0", "1", "2"]
    assert (tmp_path / "home-library").is_dir()


def test_identify_does_not_match_removed_track(library):
    earmark.remove(library, library.tracks()[1].id)

    assert earmark.identify(library, get_excerpt("First", 8, 5), SAMPLE_RATE_HZ).match is None


@pytest.mark.parametrize(
    ("shape", "sample_rate_hz", "expected_message"),
    [
        ((SAMPLE_RATE_HZ,), None, "rate=None"),
        ((SAMPLE_RATE_HZ,), 44, "rate=44"),
        ((2, SAMPLE_RATE_HZ), SAMPLE_RATE_HZ, r"samples must have the shape .* not \(2, 16000\)"),
    ],
)
def test_identify_rejects_invalid_rate_or_swapped_axes(library, shape, sample_rate_hz, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        earmark.identify(library, np.zeros(shape), sample_rate_hz)


def test_listen_recognizes_track_added_meanwhile(empty_library, tmp_path):
    def generate_blocks():
        yield get_excerpt("First", 0, 6)
        earmark.add(empty_library, write_song(tmp_path / "Late.flac", duration_s=30))
        yield from np.split(get_excerpt("First", 6, 8), 8)

    started, stopped = earmark.listen(empty_library, generate_blocks(), SAMPLE_RATE_HZ)

    assert (type(started), type(stopped)) == (earmark.Started, earmark.Stopped)
    assert started.track.title == "Late"
    assert started.at >= 6


def test_listen_reports_no_event_for_drift(library):
    track = get_excerpt("First", 0, 28)
    speeds = np.linspace(1, 1.03, 27 * SAMPLE_RATE_HZ)
    accelerating_track = np.interp(np.cumsum(speeds), np.arange(len(track)), track)

    events = list(earmark.listen(library, accelerating_track, SAMPLE_RATE_HZ))

    assert [type(event) for event in events] == [earmark.Started, earmark.Stopped]


def test_empty_input_gives_no_events_or_streams(library):
    assert list(earmark.listen(library, [], SAMPLE_RATE_HZ)) == []
    assert earmark.separate(np.zeros((0, 2)), SAMPLE_RATE_HZ) == {}


@pytest.mark.parametrize("microphone_count", [1, 4])
def test_separate_subtracts_known_track(library, microphone_count):
    mixture = mix_sources(simulate_music(), simulate_talker())[:, :microphone_count]

    speech = earmark.separate(mixture, SAMPLE_RATE_HZ, library)["speech"]

    assert compute_sdr_db(speech, simulate_talker()[:, 0], start_s=8) > 15


def test_separate_subtracts_stereo_track_under_clock_drift(empty_library, tmp_path):
    panning_matrix = np.float32([[0.8, 0.3], [0.2, 0.7]])
    stereo_track = np.stack([generate_music(7, 26), generate_music(8, 26)], axis=1) @ panning_matrix
    soundfile.write(tmp_path / "stereo.flac", soxr.resample(stereo_track, SAMPLE_RATE_HZ, 44_100), 44_100)
    earmark.add(empty_library, tmp_path / "stereo.flac")
    drifted_track = soxr.resample(stereo_track, SAMPLE_RATE_HZ, SAMPLE_RATE_HZ * (1 + 100e-6))
    left, right = drifted_track[SAMPLE_RATE_HZ : 25 * SAMPLE_RATE_HZ].T
    talker = simulate_talker(duration_s=24)
    mixture = mix_sources(0.7 * simulate_source(left, 10), 0.7 * simulate_source(right, 80), talker)

    speech = earmark.separate(mixture[:, 0], SAMPLE_RATE_HZ, empty_library)["speech"]

    assert compute_sdr_db(speech, talker[:, 0], start_s=16) > 14


def test_separate_is_not_degraded_by_known_track_with_wow(library):
    sample_indices = np.arange(14 * SAMPLE_RATE_HZ)
    wow_samples = 10 * np.sin(2 * np.pi * 0.55 * sample_indices / SAMPLE_RATE_HZ)  # once per turn at 33 rpm
    music = np.interp(sample_indices + wow_samples, sample_indices, get_excerpt("First", 2, 14))
    talker = simulate_talker()
    mixture = mix_sources(simulate_source(music, 40), talker)

    blind_sdr_db = compute_sdr_db(earmark.separate(mixture, SAMPLE_RATE_HZ)["speech"], talker[:, 0])
    informed_sdr_db = compute_sdr_db(earmark.separate(mixture, SAMPLE_RATE_HZ, library)["speech"], talker[:, 0])

    assert informed_sdr_db > blind_sdr_db - 1


def test_separate_is_blind_if_track_file_is_missing(empty_library, tmp_path):
    track_path = write_audio(tmp_path / "First.flac", get_excerpt("First", 0, 20))
    earmark.add(empty_library, track_path)
    track_path.unlink()
    mixture = mix_sources(simulate_music(), simulate_talker())[: 7 * SAMPLE_RATE_HZ]

    speech = earmark.separate(mixture, SAMPLE_RATE_HZ, empty_library)["speech"]

    np.testing.assert_array_equal(speech, earmark.separate(mixture, SAMPLE_RATE_HZ)["speech"])
