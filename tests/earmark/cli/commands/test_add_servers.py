"""The settings of music servers, through `add`, `config` and the diagnostics."""

import tomllib
from pathlib import Path

import pytest

from earmark.cli.diagnostics import check_storage
from earmark.config.settings import Settings
from tests.support.audio_files import write_song
from tests.support.music_servers import PASSWORD, USERNAME, Song, run_music_server


@pytest.fixture
def server(tmp_path, monkeypatch):
    with run_music_server() as mock:
        mock.songs = [Song("remote", write_song(tmp_path / "remote.flac", 1).read_bytes()), Song("talk", b"")]
        write_song(tmp_path / "music/local.flac")
        monkeypatch.setenv("EARMARK_MUSIC", str(tmp_path / "music"))
        monkeypatch.setenv("EARMARK_EXCLUDE", "talk:*.m4b")
        monkeypatch.setenv("EARMARK_JELLYFIN_URL", mock.url + "/")
        monkeypatch.setenv("EARMARK_JELLYFIN_USERNAME", USERNAME)
        monkeypatch.setenv("EARMARK_JELLYFIN_PASSWORD", PASSWORD)
        yield mock


def test_add_takes_the_named_sources_or_else_all(earmark, server, tmp_path):
    assert earmark("add", tmp_path / "music").stdout == "1 added.\n"
    assert server.requests == []
    [outcome] = earmark("add", "--server", "jellyfin", "--json").json_objects
    assert (outcome["result"], outcome["track"]["title"], outcome["track"]["path"]) == ("added", "remote", None)
    assert earmark("add").stdout == "2 unchanged.\n"
    assert earmark("add", "--prune", "--exclude", "talk", "--exclude", "local.*").stdout == "1 removed, 1 unchanged.\n"
    assert earmark("remove", server.url).stdout == "1 removed.\n"


def test_add_reports_a_refused_login_without_the_password(earmark, server, monkeypatch):
    monkeypatch.setenv("EARMARK_JELLYFIN_PASSWORD", "hunter2")

    result = earmark("add", "--server=jellyfin")

    assert result.exit_status == 1
    assert result.stderr == f"error: {server.url}: the server refused the credentials (HTTP status 401)\n"


@pytest.mark.parametrize(
    ("arguments", "variables", "expected_message"),
    [
        (["http://anna:hunter2@nas.test"], {}, "name a server in subsonic_url"),
        ([], {"SUBSONIC_URL": "http://anna:hunter2@nas.test"}, "EARMARK_SUBSONIC_URL"),
        ([], {"SUBSONIC_URL": "http://nas.test", "SUBSONIC_PASSWORD": "hunter2"}, "needs subsonic_username"),
        (["--server=jellyfin"], {}, "needs the setting jellyfin_url"),
    ],
)
def test_add_rejects_an_incomplete_server(earmark, monkeypatch, arguments, variables, expected_message):
    for name, value in variables.items():
        monkeypatch.setenv(f"EARMARK_{name}", value)

    result = earmark("add", *arguments)

    assert result.exit_status == 2
    assert expected_message in result.stderr
    assert "hunter2" not in result.stderr


def test_config_saves_each_exclusion_pattern(earmark, server):
    path = Path(earmark("config", "--save").stdout.strip())

    assert tomllib.loads(path.read_text())["exclude"] == ["talk", "*.m4b"]


@pytest.mark.parametrize(("password", "expected_message"), [(PASSWORD, "accepts the login"), ("hunter2", "refused")])
def test_diagnostics_check_the_login(server, password, expected_message):
    settings = Settings(subsonic_url=server.url, subsonic_username=USERNAME, subsonic_password=password)

    [diagnostic] = [diagnostic for diagnostic in check_storage(settings) if diagnostic.component == "subsonic"]

    assert expected_message in diagnostic.message
    assert password not in repr([diagnostic, settings, settings.music_servers])
