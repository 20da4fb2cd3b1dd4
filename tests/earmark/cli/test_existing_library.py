import pytest

COMMANDS = [["list"], ["info"], ["identify", "clip.wav"], ["remove", "1234"], ["check"], ["duplicates"]]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_command_rejects_mistyped_directory_and_creates_nothing(earmark, tmp_path, command):
    result = earmark(*command, "--library", tmp_path / "mistyped")

    assert result.exit_status == 1
    assert "There is no library in" in result.stderr
    assert not (tmp_path / "mistyped").exists()


def test_missing_default_library_reads_as_empty_and_is_not_created(earmark, tmp_path):
    assert earmark("list").exit_status == 0
    (info,) = earmark("info", "--json").json_objects
    assert (info["tracks"], info["bytes"]) == (0, 0)
    assert not (tmp_path / "xdg").exists()
