from dataclasses import replace

import pytest

from earmark.index.ingest.add import IngestOptions, add
from earmark.index.ingest.remove import remove
from earmark.index.media.lyrics import Lyrics
from earmark.index.servers.registry import create_client
from earmark.index.servers.synchronization import synchronize_server
from earmark.index.storage.integrity import find_integrity_errors
from tests.support.audio_files import generate_png, write_song
from tests.support.music_servers import PASSWORD, USERNAME, Reply, Song, build_subsonic_reply, run_music_server

subsonic_only = pytest.mark.parametrize("client", ["subsonic"], indirect=True)


@pytest.fixture(scope="module")
def audio_paths(tmp_path_factory):
    """Return four files. The MP4 file has its index at the end."""
    directory = tmp_path_factory.mktemp("audio")
    names = ["a.flac", "b.mp3", "c.m4a", "d.flac"]
    return [
        write_song(directory / name, seed, codec="alac" if name == "c.m4a" else None) for seed, name in enumerate(names)
    ]


@pytest.fixture(autouse=True)
def songs(server, audio_paths):
    server.songs = [Song(path.stem, path.read_bytes(), number=index + 1) for index, path in enumerate(audio_paths[:3])]
    return server.songs


@pytest.fixture
def synchronize(empty_library, server, client):
    """Return a function that synchronizes with pruning, for the outcomes that are not "unchanged"."""

    def run_synchronization(*, prune=True, progress=None, part=None, **options):
        server.requests.clear()
        outcomes = synchronize_server(
            empty_library, client, prune=prune, progress=progress, part=part, options=IngestOptions(1, **options)
        )
        return [outcome for outcome in outcomes if outcome.result != "unchanged"]

    return run_synchronization


def get_tracks(library):
    return {track.title: track for track in library.tracks().values()}


def get_results(outcomes):
    return [(outcome.result, outcome.track and outcome.track.title) for outcome in outcomes]


def test_synchronization_streams_once_and_stores_what_a_file_would_give(
    synchronize, empty_library, server, songs, audio_paths
):
    songs[0].cover = generate_png()
    songs[0].lyrics = ((1.5, "one"), (3.0, "two"))
    songs[1].lyrics = ((None, "plain"),)

    assert get_results(synchronize()) == [("added", "a"), ("added", "b"), ("added", "c")]
    assert server.get_streamed_titles() == ["a", "b", "c"]
    tracks = get_tracks(empty_library)
    assert (tracks["a"].path, tracks["a"].artist, tracks["a"].album, tracks["a"].number) == (None, "Artist", "Album", 1)
    assert empty_library.cover(tracks["a"]) == songs[0].cover
    assert [empty_library.get_lyrics(track) for track in tracks.values()] == [
        Lyrics(("one", "two"), (1.5, 3.0)),
        Lyrics(("plain",)),
        Lyrics(),
    ]
    assert empty_library.is_hashed
    assert not list(find_integrity_errors(empty_library))
    assert not empty_library.find_learned_tracks("a")
    assert all("anna" not in request.target and "cret" not in request.target for request in server.requests)
    assert b"cret" not in (empty_library.directory / "data.mdb").read_bytes()

    revision = empty_library.revision
    assert synchronize() == []
    assert {request.action for request in server.requests} <= {"list", "other"}
    assert empty_library.revision == revision

    add(empty_library, *audio_paths[:3], prune=True)
    file_hashes = [identity.audio_hash for identity in empty_library.get_file_identities().values()]
    assert [origin.audio_hash for origin in empty_library.get_server_origins().values()] == file_hashes


def test_synchronization_follows_retagging_and_moves_without_streaming(synchronize, empty_library, server, songs):
    synchronize()
    expected_ids = [track.id for track in empty_library.tracks().values()]
    songs[0].title = "renamed"
    songs[1].cover = generate_png()
    songs[2].id = "1" * 32

    assert get_results(synchronize()) == [("updated", "renamed"), ("updated", "b"), ("moved", "c")]
    assert server.get_streamed_titles() == []
    assert [track.id for track in empty_library.tracks().values()] == expected_ids
    assert empty_library.cover(get_tracks(empty_library)["b"]) == songs[1].cover


@subsonic_only
def test_synchronization_keeps_the_id_only_for_the_same_audio(synchronize, empty_library, songs, audio_paths):
    synchronize()
    former_tracks = get_tracks(empty_library)
    songs[0].audio = audio_paths[3].read_bytes()
    songs[1].audio += b"TAG" + bytes(125)

    assert get_results(synchronize(prune=False)) == [("added", "a"), ("updated", "b"), ("removed", "a")]
    tracks = get_tracks(empty_library)
    assert tracks["a"].id != former_tracks["a"].id
    assert tracks["b"].id == former_tracks["b"].id


@subsonic_only
def test_synchronization_notices_a_reused_id_with_an_equal_size(synchronize, empty_library, songs, tmp_path):
    songs[:] = [Song("first", write_song(tmp_path / "first.wav", 0).read_bytes())]
    synchronize()
    songs[0] = replace(songs[0], title="second", audio=write_song(tmp_path / "second.wav", 1).read_bytes())

    assert get_results(synchronize()) == [("added", "second"), ("removed", "first")]


def test_pruning_removes_a_deleted_track_which_later_regains_its_id(synchronize, empty_library, songs):
    synchronize()
    expected_id = get_tracks(empty_library)["a"].id
    song = songs.pop(0)

    assert synchronize(prune=False) == []
    assert get_results(synchronize()) == [("removed", "a")]
    assert len(empty_library.get_server_origins()) == 2
    songs.append(song)
    assert [outcome.track.id for outcome in synchronize()] == [expected_id]


@pytest.mark.parametrize("reply", [None, Reply(status=503), Reply(status=401), Reply(b"<html>Log in</html>")])
def test_pruning_removes_nothing_if_the_server_is_empty_or_unavailable(synchronize, empty_library, server, reply):
    synchronize()
    server.songs = []
    server.intercept = lambda request: reply

    assert [(outcome.file, outcome.result) for outcome in synchronize()] == [(server.url, "failed")]
    assert len(empty_library) == 3


@subsonic_only
def test_pruning_removes_nothing_after_a_truncated_listing_or_during_a_scan(synchronize, empty_library, server, songs):
    synchronize()
    empty_pages = [build_subsonic_reply(searchResult3={})]
    server.intercept = lambda request: request.parameters.get("songOffset") == "2" and empty_pages and empty_pages.pop()
    assert "is changing" in synchronize()[0].problem

    songs.pop()
    server.is_scanning = True
    assert "is changing" in synchronize()[0].problem
    assert len(empty_library) == 3


def test_synchronization_stops_at_an_outage_and_resumes(synchronize, empty_library, server):
    server.intercept = lambda request: Reply(status=502) if "b" in server.get_streamed_titles() else None
    assert get_results(synchronize()) == [("added", "a"), ("failed", None)]
    assert empty_library.is_hashed

    server.intercept = lambda request: None
    assert get_results(synchronize()) == [("added", "b"), ("added", "c")]
    assert server.get_streamed_titles() == ["b", "c"]


@subsonic_only
def test_synchronization_resumes_after_an_interruption(synchronize, empty_library, server):
    def interrupt(outcome, track_count):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        synchronize(progress=interrupt)

    assert get_results(synchronize()) == [("added", "b"), ("added", "c")]
    assert "a" not in server.get_streamed_titles()
    assert empty_library.is_hashed


@subsonic_only
def test_synchronization_stores_no_part_of_a_truncated_or_invalid_stream(synchronize, server, songs):
    truncated = Reply(songs[0].audio[:-1000], declared_bytes=len(songs[0].audio))
    server.intercept = lambda request: truncated if request.action == "stream" and request.song.title == "a" else None
    songs[1].audio = b"not audio" * 100

    outcomes = synchronize()

    assert get_results(outcomes) == [("failed", None), ("failed", None), ("added", "c")]
    assert outcomes[0].problem == "the connection closed before the end of the response"


def test_synchronization_retries_a_failed_cover_without_streaming(synchronize, empty_library, server, songs):
    songs[0].cover = generate_png()
    server.intercept = lambda request: Reply(b"x", declared_bytes=1 << 30) if request.action == "cover" else None
    assert synchronize()[0].problem == "its cover could not be fetched: the response exceeds the limit of 16 MiB"

    server.intercept = lambda request: None
    assert get_results(synchronize()) == [("updated", "a")]
    assert server.get_streamed_titles() == []
    assert empty_library.cover(get_tracks(empty_library)["a"]) == songs[0].cover


@subsonic_only
def test_exclusion_skips_and_prunes_tracks_by_their_tags(synchronize, server, songs):
    songs[0].album = "Christmas [Live]"
    assert get_results(synchronize(exclude_patterns=("christmas [live]",))) == [("added", "b"), ("added", "c")]
    assert get_results(synchronize(exclude_patterns=("Christ*", "Artist/Album/b"))) == [("removed", "b")]
    assert server.get_streamed_titles() == []


@subsonic_only
def test_parts_divide_the_tracks_and_keep_those_of_other_parts(synchronize):
    outcomes = synchronize(part=(1, 2)) + synchronize(part=(2, 2))

    assert sorted(get_results(outcomes)) == [("added", "a"), ("added", "b"), ("added", "c")]


@subsonic_only
def test_another_url_takes_over_equal_tracks_and_prunes_no_others(synchronize, empty_library, server, songs):
    synchronize()
    with run_music_server() as other_server:
        other_server.songs = songs[:2]
        other_client = create_client("subsonic", other_server.url, USERNAME, PASSWORD, None, session_name="test")
        outcomes = synchronize_server(empty_library, other_client, prune=True)

    assert get_results(outcomes) == [("moved", "a"), ("moved", "b")]
    assert other_server.get_streamed_titles() == []
    assert get_results(remove(empty_library, server.url + "/")) == [("removed", "c")]
    assert get_results(remove(empty_library, "/", "a")) == [("failed", None), ("failed", None)]
    assert get_results(remove(empty_library, "/", allow_all=True)) == [("removed", "a"), ("removed", "b")]
