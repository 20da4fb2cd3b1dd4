from pathlib import Path

import pytest

from earmark.index.ingest.add import IngestOptions, add
from tests.support.audio_files import write_song


@pytest.fixture
def music_directory(tmp_path):
    """Write album/a.flac and album/b.flac."""
    for seed, name in enumerate(["a.flac", "b.flac"]):
        write_song(tmp_path / "music/album" / name, seed)
    return tmp_path / "music"


@pytest.fixture
def add_files(empty_library):
    """Return a function that adds a path to `empty_library` with some `IngestOptions`, for outcomes by file name."""

    def add_path(path, *, prune=False, **options):
        outcomes = add(empty_library, path, prune=prune, options=IngestOptions(**options))
        return {Path(outcome.file).name: outcome for outcome in outcomes}

    return add_path
