import os
import shutil

import pytest

from earmark.config.settings import Settings
from earmark.daemon.outputs.history.store import HistoryStore, PlayRecord
from earmark.index.library import DATA_FILE_NAME

PLAY = PlayRecord(1, 1, 1e9, 30.0, "kitchen", "1a", "music", "First", None, None, 60.0)


@pytest.fixture
def settings(library_directory):
    """Return the default settings, after storing a library and a history at their paths."""
    settings = Settings()
    shutil.copytree(library_directory, settings.library)
    HistoryStore(settings.history_path).write_play(PLAY)
    return settings


@pytest.mark.usefixtures("settings")
def test_backup_is_accessible_only_to_its_owner(earmark, tmp_path):
    directory = tmp_path / "backup"
    assert earmark("backup", directory).exit_status == 0

    assert (directory / "history.db").stat().st_mode & 0o777 == 0o600
    assert {path.stat().st_mode & 0o077 for path in (directory, *directory.rglob("*"))} == {0}


def test_backup_saves_history_despite_damaged_library(earmark, settings, tmp_path):
    os.truncate(settings.library / DATA_FILE_NAME, 20_000)

    result = earmark("backup", tmp_path / "backup")

    assert result.exit_status == 1
    assert "damaged" in result.stderr
    assert os.listdir(tmp_path / "backup") == ["history.db"]
    assert list(HistoryStore(tmp_path / "backup/history.db").search_plays()) == [PLAY]


def test_backup_saves_library_despite_damaged_history(earmark, settings, tmp_path):
    settings.history_path.write_bytes(b"not a database" * 100)

    assert earmark("backup", tmp_path / "backup").exit_status == 1

    assert os.listdir(tmp_path / "backup") == ["library"]
    assert "intact" in earmark("check", "--library", tmp_path / "backup/library").stdout


def test_check_reports_both_and_backup_writes_nothing_if_both_are_damaged(earmark, settings, tmp_path):
    os.truncate(settings.library / DATA_FILE_NAME, 20_000)
    settings.history_path.write_bytes(b"not a database" * 100)

    result = earmark("check")

    assert "Cannot read the history" in result.stderr
    assert "is damaged" in result.stderr
    assert earmark("backup", tmp_path / "backup").exit_status == 1
    assert not (tmp_path / "backup").exists()
