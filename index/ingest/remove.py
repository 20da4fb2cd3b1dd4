"""Removal of tracks from a library. Their files are never modified."""

import os

from earmark.index.ingest.outcome import Outcome
from earmark.index.library import Library
from earmark.index.paths import StrPath, canonicalize_path, is_path_within
from earmark.index.track import Track


def remove(library: Library, *targets: StrPath, allow_all: bool = False) -> list[Outcome]:
    """Remove the tracks that `targets` select.

    Args:
        targets: Each is a track's id, its file, or a directory above that. The path need not exist any more.
            A music server's URL selects its tracks, and with `allow_all` so does `/`.
            Failing those, it is the name of a learned sound.
        allow_all: Let directories select every track that has a file. Otherwise nothing is removed then, because an
            unset shell variable turns `"$MUSIC/"` into `/`.

    Returns:
        A "failed" outcome for each target that selects nothing, and then one outcome for each removed track.

    Raises:
        LibraryError: The library cannot be changed.
    """
    failures = []
    tracks_to_remove: dict[int, Track] = {}
    directory_targets = []
    directory_keys: set[int] = set()
    with library.acquire_writer_lock():
        tracks = library.tracks()
        origins = library.get_server_origins()
        for target in targets:
            target_text = os.fspath(target)
            selects_all = allow_all and target_text == os.sep
            server_keys = [
                key for key, origin in origins.items() if selects_all or origin.url == target_text.rstrip("/")
            ]
            tracks_to_remove |= {key: tracks[key] for key in server_keys}
            if selected_tracks := _select_tracks(tracks, target_text):
                tracks_to_remove |= selected_tracks
                names = (target_text, canonicalize_path(target_text))
                if not any(track.id in names or track.path in names for track in selected_tracks.values()):
                    directory_targets.append(target_text)
                    directory_keys.update(selected_tracks)
            elif server_keys:
                continue
            elif problem := _check_name(learned_tracks := library.find_learned_tracks(target_text)):
                failures.append(Outcome(target_text, "failed", problem=problem))
            else:
                tracks_to_remove |= learned_tracks
        if directory_keys and not allow_all and directory_keys >= library.get_file_identities().keys():
            problem = "this would remove every track that has a file; to confirm, pass --all (allow_all in Python)"
            return failures + [Outcome(target, "failed", problem=problem) for target in directory_targets]
        return failures + remove_tracks(library, tracks_to_remove)


def remove_tracks(library: Library, tracks: dict[int, Track]) -> list[Outcome]:
    """Remove `tracks` by their keys, and bring the hash segments up to date even if there are no `tracks`."""
    if not tracks and library.is_hashed:
        return []
    with library.begin_write() as transaction:
        for track_key in tracks:
            transaction.remove_track(track_key)
        transaction.update_segments()
    return [Outcome(track.path or track.id, "removed", track) for track in tracks.values()]


def _check_name(learned_tracks: dict[int, Track]) -> str | None:
    """Return why a name that selects `learned_tracks` cannot be removed. A learned track cannot be added again."""
    if not learned_tracks:
        return "no track has this id or path, and no learned sound has this name"
    if len({(track.artist, track.album) for track in learned_tracks.values()}) > 1:
        track_ids = ", ".join(track.id for track in learned_tracks.values())
        return f"learned tracks of several artists or albums have this name; pass one of their ids: {track_ids}"
    return None


def _select_tracks(tracks: dict[int, Track], target: str) -> dict[int, Track]:
    if not target:  # an unset shell variable must not select the current directory
        return {}
    root = canonicalize_path(target)
    return {key: track for key, track in tracks.items() if track.id == target or is_path_within(track.path or "", root)}
