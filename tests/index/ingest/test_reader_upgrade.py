"""The next `add` corrects what an earlier reader stored."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.index.ingest.add import add
from earmark.index.media.sidecar_files import SidecarFinder
from earmark.index.storage.integrity import find_integrity_errors
from earmark.index.storage.schema import AnnotationKind
from tests.support.audio_files import write_audio, write_song


def fail_decoding(path):
    raise AssertionError(f"{path} must not be decoded")


def mark_as_outdated(library, **track_fields):
    """Make the tracks look as if release 0.1.0 had read them from their files as those are now."""
    tracks = library.tracks()
    identities = library.get_file_identities()
    with library.begin_write() as transaction:
        for track_key, track in tracks.items():
            signature = SidecarFinder().compute_stat_signature(track.path)
            identity = replace(identities[track_key], stat_signature=signature)
            transaction.put_metadata(track_key, replace(track, **track_fields), identity=identity)
            transaction.put_annotation(AnnotationKind.READER_VERSION, track_key, None)


def test_tags_are_corrected_once_without_decoding(add_files, empty_library, tmp_path):
    write_song(tmp_path / "music/a.flac", artist="Duo")
    write_song(tmp_path / "music/b.mp3", seed=1, channel_count=2)
    original = add_files(tmp_path / "music")
    mark_as_outdated(empty_library, artist=None)

    outcomes = add_files(tmp_path / "music", open_decoder=fail_decoding)

    assert [(name, outcome.result) for name, outcome in outcomes.items()] == [
        ("a.flac", "updated"),
        ("b.mp3", "unchanged"),
    ]
    assert outcomes["a.flac"].track == original["a.flac"].track
    revision = empty_library.revision
    add_files(tmp_path / "music")
    assert empty_library.revision == revision


@pytest.mark.parametrize(("name", "gains", "duration_s"), [("inverted.flac", [1, -1], 4), ("truncated.flac", [1], 8)])
def test_wrong_fingerprint_is_replaced_and_keeps_id(add_files, empty_library, tmp_path, name, gains, duration_s):
    track_id = add_files(write_song(tmp_path / name, duration_s=4))[name].track.id
    soundfile.write(tmp_path / name, np.outer(generate_music(1, duration_s), gains), SAMPLE_RATE_HZ)
    mark_as_outdated(empty_library)

    outcome = add_files(tmp_path / name)[name]

    assert (outcome.result, outcome.track.id, outcome.track.duration) == ("updated", track_id, duration_s)
    assert not list(find_integrity_errors(empty_library))


@pytest.mark.parametrize(
    ("sheet", "expected_results"),
    [
        ("TRACK 01 AUDIO\nINDEX 01 00:05:00", ["added", "updated"]),
        ("TRACK 01 AUDIO\nINDEX 01 00:00:00\nTRACK 02 AUDIO\nINDEX 01 00:05:00", ["added", "added", "removed"]),
    ],
    ids=["hidden track", "album"],
)
def test_ignored_cue_sheet_is_applied(empty_library, tmp_path, sheet, expected_results):
    path = write_audio(tmp_path / "a.flac", generate_music(0, 10))
    add(empty_library, path)
    path.with_suffix(".cue").write_text(sheet)
    mark_as_outdated(empty_library)

    assert [outcome.result for outcome in add(empty_library, path)] == expected_results
    assert sorted(track.start for track in empty_library.tracks().values()) == [0, 5]
