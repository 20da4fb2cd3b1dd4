import numpy as np
import pytest

from earmark.demo.signal_generators import generate_music, generate_speech
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.index.library import Library
from tests.support.audio_files import generate_silence, write_audio
from tests.support.recognition import store_track

ORIGINAL = generate_music(1, 60)
OTHER = generate_music(2, 60)


def slice_seconds(samples, start_s, end_s):
    return samples[start_s * SAMPLE_RATE_HZ : end_s * SAMPLE_RATE_HZ]


@pytest.fixture
def list_groups(earmark, tmp_path):
    def run_duplicates(**samples_by_title):
        with Library(tmp_path / "library") as library:
            for title, samples in samples_by_title.items():
                store_track(library, title, samples)
        result = earmark("duplicates", "--json", "--library", tmp_path / "library")
        assert result.exit_status == 0
        return result.json_objects

    return run_duplicates


def summarize_groups(groups):
    return [(group["relation"], *(track["title"] for track in group["tracks"])) for group in groups]


def test_duplicates_groups_copies_despite_encoding_gain_and_silence(earmark, tmp_path):
    padded = np.concatenate([generate_silence(7.03), 0.2 * ORIGINAL, generate_silence(3)])
    paths = [
        write_audio(tmp_path / "music/a.flac", ORIGINAL),
        write_audio(tmp_path / "music/b.mp3", padded, 44_100),
        write_audio(tmp_path / "music/c.flac", OTHER),
    ]
    earmark("add", *paths)

    (group,) = earmark("duplicates", "--json").json_objects

    assert (group["relation"], group["shared"]) == ("identical", None)
    assert {track["path"] for track in group["tracks"]} == {str(paths[0]), str(paths[1])}
    assert str(paths[1]) in earmark("duplicates").stdout
    assert all(path.exists() for path in paths)


def test_duplicates_reports_edit_as_one_overlap_with_all_of_its_parts(list_groups):
    edit = np.concatenate([slice_seconds(ORIGINAL, 0, 20), slice_seconds(ORIGINAL, 35, 60)])

    groups = list_groups(album=ORIGINAL, copy=0.5 * ORIGINAL, edit=edit, other=OTHER)

    assert summarize_groups(groups) == [("identical", "album", "copy"), ("overlap", "album", "edit")]
    assert groups[1]["shared"] == pytest.approx(45, abs=3)


@pytest.mark.parametrize("is_excerpt_first", [True, False])
def test_duplicates_never_calls_excerpt_identical(list_groups, is_excerpt_first):
    tracks = [ORIGINAL, slice_seconds(ORIGINAL, 8, 60)][:: -1 if is_excerpt_first else 1]

    assert summarize_groups(list_groups(first=tracks[0], second=tracks[1])) == [("overlap", "first", "second")]


def test_duplicates_tells_vocal_mix_from_instrumental(list_groups):
    voice = generate_speech(0, 20)
    vocal_mix = ORIGINAL.copy()
    vocal_mix[: len(voice)] += voice * ORIGINAL.std() / voice.std()

    assert summarize_groups(list_groups(vocal=vocal_mix, backing=ORIGINAL)) == [("overlap", "vocal", "backing")]


def test_duplicates_ignores_shared_sample_and_silence(list_groups):
    sampling = np.concatenate([slice_seconds(OTHER, 0, 26), slice_seconds(ORIGINAL, 26, 34), OTHER[::-1]])

    groups = list_groups(original=ORIGINAL, sampling=sampling, gap=generate_silence(5), pause=generate_silence(5))

    assert groups == []


def test_duplicates_says_when_there_are_none(earmark, library_directory):
    assert earmark("duplicates", "--library", library_directory).stdout == "No duplicates found.\n"
