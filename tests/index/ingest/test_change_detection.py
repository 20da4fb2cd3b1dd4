import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.fingerprint.peaks import BAND_SHIFT
from earmark.index.digest import compute_digest
from earmark.index.storage.integrity import find_integrity_errors
from tests.support.audio_files import write_audio, write_song, write_tags


def fail_decoding(path):
    raise AssertionError(f"{path} must not be decoded")


def read_peaks(library, track_key):
    with library.open_snapshot() as snapshot:
        return snapshot.get_peaks(track_key).copy()


def perturb_stored_peaks(library, track_key):
    """Make a track look as if it had been fingerprinted with another FFT, which changes a few peaks."""
    peaks = read_peaks(library, track_key)
    peaks[::2, 0] ^= 1 << BAND_SHIFT
    peaks[:, [5, 6]] = peaks[:, [6, 5]]
    track = library.tracks()[track_key]
    identity = replace(library.get_file_identities()[track_key], audio_hash=compute_digest(peaks.tobytes()))
    with library.begin_write() as transaction:
        transaction.replace_peaks(track_key, peaks.tobytes())
        transaction.put_metadata(track_key, track, identity=identity)


def test_unchanged_files_are_not_decoded_or_written(add_files, music_directory, empty_library):
    assert [outcome.result for outcome in add_files(music_directory).values()] == ["added", "added"]
    revision = empty_library.revision

    outcomes = add_files(music_directory, open_decoder=fail_decoding)

    assert [outcome.result for outcome in outcomes.values()] == ["unchanged", "unchanged"]
    assert empty_library.revision == revision


def test_moved_file_keeps_id_without_decoding(add_files, music_directory, empty_library):
    original_id = add_files(music_directory)["a.flac"].track.id
    (music_directory / "album/a.flac").rename(music_directory / "New Name.flac")

    outcome = add_files(music_directory, open_decoder=fail_decoding)["New Name.flac"]

    assert (outcome.result, outcome.track.id, outcome.track.title) == ("moved", original_id, "New Name")
    assert outcome.track.duration == 6
    assert len(empty_library) == 2


@pytest.mark.parametrize("has_other_peaks", [False, True], ids=["same peaks", "peaks of another FFT"])
@pytest.mark.parametrize(("name", "expected_result"), [("a.flac", "updated"), ("renamed.flac", "moved")])
def test_retagged_file_keeps_id(add_files, music_directory, empty_library, name, expected_result, has_other_peaks):
    original_id = add_files(music_directory)["a.flac"].track.id
    expected_peaks = read_peaks(empty_library, 1)
    if has_other_peaks:
        perturb_stored_peaks(empty_library, 1)
    path = (music_directory / "album/a.flac").rename(music_directory / "album" / name)
    write_tags(path, title="Corrected", artist="Someone")

    outcome = add_files(music_directory)[name]

    assert (outcome.result, outcome.track.id, outcome.track.title) == (expected_result, original_id, "Corrected")
    assert list(empty_library.tracks()) == [1, 2]
    np.testing.assert_array_equal(read_peaks(empty_library, 1), expected_peaks)
    assert list(find_integrity_errors(empty_library)) == []


def test_touched_file_keeps_id_despite_peaks_of_another_fft(add_files, music_directory, empty_library):
    original_track = add_files(music_directory)["a.flac"].track
    perturb_stored_peaks(empty_library, 1)
    os.utime(original_track.path, (0, 0))

    outcome = add_files(music_directory)["a.flac"]

    assert (outcome.result, outcome.track) == ("updated", original_track)


def test_overlap_at_same_path_wins_over_identical_peaks_of_copy(add_files, music_directory, empty_library):
    shutil.copy(music_directory / "album/a.flac", music_directory / "album/b.flac")
    original_ids = {name: outcome.track.id for name, outcome in add_files(music_directory).items()}
    perturb_stored_peaks(empty_library, 1)
    for name in original_ids:
        write_tags(music_directory / "album" / name, title="Corrected")

    assert {name: outcome.track.id for name, outcome in add_files(music_directory).items()} == original_ids


@pytest.mark.parametrize("has_other_peaks", [False, True], ids=["same peaks", "peaks of another FFT"])
def test_ids_follow_audio_when_files_swap_names(add_files, music_directory, empty_library, has_other_peaks):
    original_outcomes = add_files(music_directory)
    if has_other_peaks:
        perturb_stored_peaks(empty_library, 1)
        perturb_stored_peaks(empty_library, 2)
    for source, target in [("a", "c"), ("b", "a"), ("c", "b")]:
        (music_directory / f"album/{source}.flac").rename(music_directory / f"album/{target}.flac")

    outcomes = add_files(music_directory)

    assert outcomes["a.flac"].track.id == original_outcomes["b.flac"].track.id
    assert outcomes["b.flac"].track.id == original_outcomes["a.flac"].track.id
    assert len(empty_library) == 2


def test_copy_gets_new_id_while_original_is_retagged(add_files, music_directory):
    original_id = add_files(music_directory)["a.flac"].track.id
    shutil.copy2(music_directory / "album/a.flac", music_directory / "0 copy.flac")
    write_tags(music_directory / "album/a.flac", title="Original")

    outcomes = add_files(music_directory)

    assert outcomes["a.flac"].track.id == original_id
    assert outcomes["0 copy.flac"].track.id != original_id


@pytest.mark.parametrize("shared_duration_s", [0, 4])
def test_other_audio_at_same_path_replaces_track(add_files, music_directory, empty_library, shared_duration_s):
    original_id = add_files(music_directory)["b.flac"].track.id
    samples = generate_music(9, 6)
    shared_length = shared_duration_s * SAMPLE_RATE_HZ
    samples[:shared_length] = generate_music(1, 6)[:shared_length]
    write_audio(music_directory / "album/b.flac", samples)

    add_files(music_directory)

    assert list(empty_library.tracks()) == [1, 3]
    assert empty_library.tracks()[3].id != original_id


def test_completed_copy_replaces_track_of_partial_file(add_files, empty_library, tmp_path):
    write_audio(tmp_path / "a.flac", generate_music(0, 30)[: 29 * SAMPLE_RATE_HZ])
    add_files(tmp_path / "a.flac")

    add_files(write_song(tmp_path / "a.flac", duration_s=30))

    assert {key: track.duration for key, track in empty_library.tracks().items()} == {2: 30}
