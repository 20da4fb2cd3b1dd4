import io
import stat

import pytest

from earmark.config.loader import load_settings
from earmark.config.validation import validate_settings
from tests.support.lastfm import API_KEY, API_SECRET, SESSION_KEY, TOKEN, USER_NAME, serve_lastfm


@pytest.fixture(autouse=True)
def config_path(tmp_path, monkeypatch):
    """Return a world-readable settings file that selects the mock."""
    path = tmp_path / "earmark.toml"
    with serve_lastfm() as mock:
        path.write_text(f'lastfm_url = "{mock.url}"\n')
        path.chmod(0o644)
        monkeypatch.setenv("EARMARK_CONFIG", str(path))
        monkeypatch.setenv("EARMARK_LASTFM_API_SECRET", API_SECRET)  # its prompt would read the terminal
        yield path


def test_lastfm_saves_session_key_privately_without_printing_it(earmark, config_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(f" {API_KEY} \n"))

    result = earmark("lastfm")

    assert result.exit_status == 0
    assert f"https://www.last.fm/api/auth/?api_key={API_KEY}&token={TOKEN}" in result.stderr
    assert USER_NAME in result.stdout
    assert not any(secret in result.stdout + result.stderr for secret in (SESSION_KEY, API_SECRET))
    settings = load_settings(config_path, {}, {})
    validate_settings(settings)
    assert settings.lastfm_session_key == SESSION_KEY
    assert SESSION_KEY not in repr(settings)
    assert not config_path.stat().st_mode & stat.S_IRWXO


@pytest.mark.parametrize(("typed_text", "expected_status"), [("wrong\n", 1), ("two words\n", 2), ("", 2)])
def test_lastfm_saves_nothing_for_invalid_api_key(earmark, config_path, monkeypatch, typed_text, expected_status):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed_text))
    original_text = config_path.read_text()

    result = earmark("lastfm")

    assert result.exit_status == expected_status
    assert "lastfm_api_key" in result.stderr
    assert config_path.read_text() == original_text
