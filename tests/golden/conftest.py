import pytest

from tests.golden.scenarios import create_workspace


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """Return a directory with copies of the stored library and history, which commands use by default."""
    directory = tmp_path / "workspace"
    for name, value in create_workspace(directory).items():
        monkeypatch.setenv(name, value)
    return directory
