import stat

import pytest

from earmark.config.loader import SettingsError
from earmark.config.writer import write_settings


def test_new_value_replaces_its_commented_example(tmp_path):
    path = tmp_path / "new/earmark.toml"

    write_settings(path, {"room": "den"})

    assert 'name.\nroom = "den"\n' in path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_update_preserves_key_spelling_comments_mode_and_symlink(tmp_path):
    target_path = tmp_path / "target.toml"
    target_path.write_text('# Mine\nShard-Name = "attic"\n')
    target_path.chmod(0o640)
    link_path = tmp_path / "link.toml"
    link_path.symlink_to(target_path)

    write_settings(link_path, {"shard_name": "cellar"})

    assert target_path.read_text() == '# Mine\nShard-Name = "cellar"\n'
    assert stat.S_IMODE(target_path.stat().st_mode) == 0o640
    assert link_path.is_symlink()


def test_unwritable_path_raises_settings_error(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(SettingsError, match=r"file/earmark\.toml"):
        write_settings(tmp_path / "file/earmark.toml", {})


@pytest.mark.parametrize(
    ("values", "mode", "expected_mode"),
    [
        ({"password": "secret"}, 0o644, 0o600),
        ({"web_token": "secret"}, 0o666, 0o600),
        ({"broker": "mqtt://user:secret@hub"}, 0o664, 0o600),
        ({"password": "secret"}, 0o640, 0o640),
        ({"room": "den"}, 0o644, 0o644),
    ],
)
def test_file_with_secret_is_made_private(tmp_path, values, mode, expected_mode):
    path = tmp_path / "earmark.toml"
    path.touch()
    path.chmod(mode)

    write_settings(path, values)

    assert stat.S_IMODE(path.stat().st_mode) == expected_mode
    assert list(tmp_path.iterdir()) == [path]
