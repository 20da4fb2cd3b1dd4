import csv
import io

import numpy as np
import pytest
import soxr
from PIL import Image, ImageColor
from scipy.signal import lfilter

from earmark.cli.match_plot import MATCHED_COLOR
from earmark.demo.signal_generators import add_noise, generate_music, generate_speech
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.index.media.cue_sheet import parse_cue_sheet
from tests.support.audio_files import change_tempo_and_pitch, generate_silence, get_excerpt, write_audio

UNKNOWN_SEED = 99  # of music that is not in the shared library


@pytest.fixture
def identify_clip(earmark, library_directory, tmp_path):
    def run_identify(samples, *options):
        clip_path = write_audio(tmp_path / "clip.wav", samples)
        return earmark("identify", clip_path, "--json", "--library", library_directory, *options)

    return run_identify


def test_identify_prints_one_result_per_file(earmark, library_directory, tmp_path):
    known_path = write_audio(tmp_path / "known.mp3", add_noise(get_excerpt("Third", 12, 5), snr_db=15), 44_100, 2)
    unknown_path = write_audio(tmp_path / "unknown.wav", generate_music(UNKNOWN_SEED, 5))
    input_paths = (known_path, tmp_path / "missing.wav", unknown_path)

    result = earmark("identify", *input_paths, "--json", "--library", library_directory)

    known, missing, unknown = result.json_objects
    assert result.exit_status == 1
    assert (known["file"], known["match"]["track"]["title"]) == (str(known_path), "Third")
    assert known["match"]["position"] == pytest.approx(12, abs=0.1)
    assert missing["error"] == "no such file or directory"
    assert unknown["match"] is None
    assert "Tester - Third (Fixtures)" in earmark("identify", known_path, "--library", library_directory).stdout


@pytest.mark.parametrize("speed", [0.9, 0.993, 1.014, 1.1])
def test_identify_estimates_speed_of_resampled_clip(identify_clip, speed):
    clip = soxr.resample(get_excerpt("Second", 7, 5), SAMPLE_RATE_HZ * speed, SAMPLE_RATE_HZ)

    match = identify_clip(add_noise(clip, snr_db=5)).json_objects[0]["match"]

    assert match["track"]["title"] == "Second"
    assert match["position"] == pytest.approx(7, abs=0.05)
    assert (match["speed"], match["pitch"]) == pytest.approx((speed, speed), abs=0.002)


@pytest.mark.parametrize(("tempo", "pitch"), [(1.08, 1), (0.92, 1), (1, 1.06), (1, 0.91)])
def test_identify_estimates_tempo_and_pitch_independently(identify_clip, tempo, pitch):
    clip = change_tempo_and_pitch(get_excerpt("Third", 11, 6), tempo, pitch)

    match = identify_clip(add_noise(clip, snr_db=10)).json_objects[0]["match"]

    assert match["track"]["title"] == "Third"
    assert (match["speed"], match["pitch"]) == pytest.approx((tempo, pitch), abs=0.01)


def test_identify_matches_music_in_part_of_clip(identify_clip):
    clip = np.concatenate([generate_silence(9), get_excerpt("First", 15, 3)])

    match = identify_clip(add_noise(clip, snr_db=0)).json_objects[0]["match"]

    assert match["track"]["title"] == "First"
    assert match["position"] == pytest.approx(6, abs=0.05)


def test_identify_rejects_hum_tones_and_silence(identify_clip):
    time_s = np.arange(5 * SAMPLE_RATE_HZ) / SAMPLE_RATE_HZ
    signals = {
        "mains hum": sum(np.sin(2 * np.pi * 50 * harmonic * time_s) / harmonic for harmonic in range(1, 30)),
        "tone": np.sin(2 * np.pi * 440 * time_s),
        "beeps": np.sin(2 * np.pi * 880 * time_s) * (time_s % 0.5 < 0.25),
        "silence": np.zeros_like(time_s),
    }

    for name, signal in signals.items():
        assert identify_clip(0.3 * signal).json_objects[0]["match"] is None, name


def test_identify_rejects_noise_against_library_of_noise(earmark, tmp_path):
    rng = np.random.default_rng(0)

    def write_low_pass_noise(path, duration_s):
        noise = 0.002 * lfilter([1], [1, -0.97], rng.standard_normal(duration_s * SAMPLE_RATE_HZ))
        return write_audio(path, noise.astype(np.float32))

    track_paths = [write_low_pass_noise(tmp_path / f"tracks/{index}.wav", 120) for index in range(12)]
    clip_paths = [write_low_pass_noise(tmp_path / f"clips/{index}.wav", 5) for index in range(30)]
    assert earmark("add", *track_paths).exit_status == 0

    identifications = earmark("identify", *clip_paths, "--json").json_objects

    assert [identification["match"] for identification in identifications] == [None] * 30


def test_identify_lists_plays_of_long_recording(identify_clip):
    segments = [
        generate_silence(4),
        get_excerpt("First", 5, 12),
        generate_music(UNKNOWN_SEED, 8),
        get_excerpt("Third", 0, 20),
        generate_silence(5),
    ]

    (identification,) = identify_clip(add_noise(np.concatenate(segments), snr_db=15)).json_objects

    plays = identification["plays"]
    assert [play["track"]["title"] for play in plays] == ["First", "Third"]
    times_s = [play[key] for play in plays for key in ("from", "to", "position")]
    assert times_s == pytest.approx([4, 16, 5, 24, 44, 0], abs=1)
    assert identification["match"]["track"]["title"] == "Third"


@pytest.mark.parametrize("is_known", [True, False])
def test_plot_marks_peaks_only_for_match(identify_clip, tmp_path, is_known):
    clip = get_excerpt("First", 3, 4) if is_known else generate_music(UNKNOWN_SEED, 4)
    plot_path = tmp_path / "plot.png"

    assert identify_clip(add_noise(clip, snr_db=5), "--plot", plot_path).exit_status == 0

    colors = {color for _, color in Image.open(plot_path).convert("RGB").getcolors(1 << 24)}
    assert (ImageColor.getrgb(MATCHED_COLOR) in colors) == is_known


def test_unwritable_plot_still_prints_result(identify_clip, tmp_path):
    result = identify_clip(get_excerpt("First", 3, 4), "--plot", tmp_path / "missing/plot.png")

    assert result.exit_status == 1
    assert result.json_objects[0]["match"]["track"]["title"] == "First"
    assert "Cannot write" in result.stderr


def test_track_list_has_speeds_and_unknown_music(earmark, library_directory, tmp_path):
    segments = [
        change_tempo_and_pitch(get_excerpt("First", 2, 21.2), 1.06, 1),
        generate_music(UNKNOWN_SEED, 15),
        get_excerpt("Third", 0, 10),
        generate_speech(0, 15),
    ]
    path = write_audio(tmp_path / "mix.wav", add_noise(np.concatenate(segments), snr_db=25))

    rows = list(csv.DictReader(io.StringIO(earmark("identify", path, "--csv", "--library", library_directory).stdout)))
    sheet = parse_cue_sheet(earmark("identify", path, "--cue", "--library", library_directory).stdout)

    tracks = sheet.tracks_by_file["mix.wav"]
    assert [row["title"] for row in rows] == [track.title for track in tracks] == ["First", "Unknown music", "Third"]
    assert [row["kind"] for row in rows] == ["music", "unknown", "music"]
    assert [float(rows[index]["speed"]) for index in (0, 2)] == pytest.approx([1.06, 1], abs=0.01)
    assert [float(row["to"]) for row in rows] == pytest.approx([20, 35, 45], abs=1.5)
    assert [track.start_s for track in tracks] == pytest.approx([0, 20, 35], abs=1.5)


def test_csv_lists_clips_with_cells_as_text(earmark, library_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "=known.wav", get_excerpt("Second", 7, 5))
    write_audio(tmp_path / "unknown.wav", generate_music(UNKNOWN_SEED, 8))

    result = earmark("identify", "=known.wav", "missing.wav", "unknown.wav", "--csv", "--library", library_directory)

    known, unknown = csv.DictReader(io.StringIO(result.stdout))
    assert result.exit_status == 1
    assert (known["file"], known["from"], known["to"], known["title"]) == ("'=known.wav", "0.0", "5.0", "Second")
    assert (unknown["kind"], unknown["id"]) == ("unknown", "")


@pytest.mark.parametrize("arguments", [("--csv", "--cue"), ("--csv", "--json"), ("--cue", "second.wav")])
def test_identify_refuses_conflicting_track_list_options(earmark, arguments):
    assert earmark("identify", "first.wav", *arguments).exit_status == 2
