"""The library, history, settings and privacy switch that release 0.1.0 stored must stay usable."""

import shutil
import sqlite3
import tomllib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import earmark
from earmark.config.loader import load_settings
from earmark.config.settings import Settings
from earmark.daemon.application.inputs import create_switch_storage
from earmark.daemon.outputs.history.store import HistoryStore, ScrobbleStatus
from earmark.daemon.state.room import Room
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.index.media.lyrics import Lyrics
from earmark.index.storage.integrity import find_integrity_errors
from tests.golden import inputs
from tests.support.audio_files import write_song, write_tags

RECORDED_MUSIC_DIRECTORY = "/srv/music"
TRACK_IDS = {
    "Doorbell": "9b6dad8ae3638ea2",
    "Low Tide": "db43d525c6af29de",
    "Été à Kyōto": "6b2ad7a26329c74f",
    "Postcard": "f225557ccbc5fff8",
    "Opening": "3bee3b469752fab7",
    "Encore": "c9b5f4e65e5ffb91",
}


@pytest.fixture
def stored_library(workspace):
    with earmark.Library(workspace / "library") as library:
        yield library


@pytest.fixture
def music_directory(workspace):
    """Return a directory with the library's files, written anew."""
    inputs.write_music(workspace / "music")
    return workspace / "music"


def get_track_ids(library):
    return {track.title: track.id for track in library.tracks().values()}


def relocate_tracks(library, music_directory):
    """Point the tracks at `music_directory`, as if the release had read them there. The file identities stay."""
    tracks = library.tracks()
    identities = library.get_file_identities()
    with library.begin_write() as transaction:
        for track_key, identity in identities.items():
            track = tracks[track_key]
            path = music_directory / Path(track.path).relative_to(RECORDED_MUSIC_DIRECTORY)
            transaction.put_metadata(track_key, replace(track, path=str(path)), identity=identity)


def identify_track_id(library, title):
    return earmark.identify(library, inputs.get_samples(title, 0, 4), SAMPLE_RATE_HZ).match.track.id


def dump_history(path):
    """Return the format version, the columns and the rows of a history file."""
    with closing(sqlite3.connect(path)) as connection:
        queries = ["PRAGMA user_version", "PRAGMA table_info(plays)", "SELECT * FROM plays ORDER BY rowid"]
        return [connection.execute(query).fetchall() for query in queries]


def test_stored_library_is_intact_and_keeps_ids_and_attachments(stored_library):
    tracks = {track.title: track for track in stored_library.tracks().values()}

    assert not list(find_integrity_errors(stored_library))
    assert stored_library.is_hashed
    assert get_track_ids(stored_library) == TRACK_IDS
    assert stored_library.cover(tracks["Low Tide"]).startswith(b"\x89PNG")
    assert stored_library.get_lyrics(tracks["Low Tide"]) == Lyrics(("First line", "Last line"), (0, 3000))
    assert tracks["Encore"].start == 15
    assert tracks["Doorbell"].kind == "sound"


@pytest.mark.parametrize("title", inputs.SIGNALS)
def test_listen_recognizes_stored_track(stored_library, title):
    events = list(earmark.listen(stored_library, inputs.get_samples(title, 0, 4), SAMPLE_RATE_HZ))

    assert [type(event) for event in events] == [earmark.Started, earmark.Stopped]
    assert events[0].track.id == TRACK_IDS[title]


@pytest.mark.parametrize("is_same_path", [True, False], ids=["in place", "moved"])
def test_add_keeps_stored_ids_after_retagging(stored_library, music_directory, is_same_path):
    if is_same_path:
        relocate_tracks(stored_library, music_directory)
    write_tags(music_directory / "01 Low Tide.flac", title="High Tide")
    expected_ids = dict(TRACK_IDS)
    expected_ids["High Tide"] = expected_ids.pop("Low Tide")

    earmark.add(stored_library, music_directory)

    assert len(stored_library) == len(expected_ids)
    assert get_track_ids(stored_library) == expected_ids
    assert not list(find_integrity_errors(stored_library))


def test_add_computes_stored_partial_hash_for_moved_file(stored_library, workspace):
    expected_hashes = {key: identity.partial_hash for key, identity in stored_library.get_file_identities().items()}
    moved_path = shutil.copy(inputs.STORED_DIRECTORY / "Postcard.opus", workspace)

    (outcome,) = earmark.add(stored_library, moved_path)

    assert outcome.result == "moved"
    assert outcome.track.id == TRACK_IDS["Postcard"]
    partial_hashes = {key: identity.partial_hash for key, identity in stored_library.get_file_identities().items()}
    assert partial_hashes == expected_hashes


def test_stored_tracks_stay_recognizable_after_add_and_remove(stored_library, workspace):
    earmark.add(stored_library, write_song(workspace / "New.flac", seed=198))
    earmark.remove(stored_library, TRACK_IDS["Opening"])

    assert not list(find_integrity_errors(stored_library))
    assert get_track_ids(stored_library).keys() == TRACK_IDS.keys() - {"Opening"} | {"New"}
    for title in TRACK_IDS.keys() - {"Opening"}:
        assert identify_track_id(stored_library, title) == TRACK_IDS[title]


def test_stored_history_keeps_scrobble_states_and_accepts_updates(workspace):
    store = HistoryStore(workspace / "state/history.db")

    store.check_integrity()
    assert {play.title: play.scrobble_status for play in store.search_plays()} == {
        "Low Tide": ScrobbleStatus.SENT,
        "Été à Kyōto": ScrobbleStatus.REJECTED,
        "Opening": ScrobbleStatus.PENDING,
        "Doorbell": None,
        "Postcard": None,
    }
    (pending_play,) = store.get_pending_scrobbles(10)
    assert pending_play.track_id == TRACK_IDS["Opening"]

    store.set_scrobble_status([pending_play], ScrobbleStatus.SENT)
    next_play = replace(pending_play, sequence_number=99)
    store.write_play(next_play)
    assert store.get_pending_scrobbles(10) == [next_play]


def test_new_history_has_stored_schema_and_rows(workspace):
    stored_path = workspace / "state/history.db"
    new_store = HistoryStore(workspace / "new.db")

    for play in reversed(list(HistoryStore(stored_path).search_plays())):
        new_store.write_play(play)

    assert dump_history(new_store.path) == dump_history(stored_path)


def test_stored_settings_load_with_every_value():
    config_path = inputs.STORED_DIRECTORY / "earmark.toml"
    expected_values = tomllib.loads(config_path.read_text())

    settings = load_settings(config_path, {}, {})

    for name, expected_value in expected_values.items():
        value = getattr(settings, name)
        if isinstance(expected_value, list):
            assert list(map(str, value)) == list(map(str, expected_value)), name
        elif name not in ("broker", "web"):
            assert str(value) == str(expected_value), name
    assert (settings.broker.host, settings.broker.port, settings.broker.uses_tls) == ("broker.example", 8883, True)
    assert (settings.web.host, settings.web.port) == ("127.0.0.1", 8732)


@pytest.mark.parametrize("room_name", ["kitchen", "renamed"])
def test_stored_privacy_switch_stays_off_under_any_room_name(room_name):
    storage = create_switch_storage(Settings(room=room_name, state=inputs.STORED_DIRECTORY))

    assert not Room(room_name, storage).privacy_switch.is_on
