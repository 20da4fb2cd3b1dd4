import os
import subprocess
import sys

import pytest

from tests.support.audio_files import write_song


def list_imported_modules(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "earmark", *arguments]
    stderr = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in stderr.splitlines()}


@pytest.mark.parametrize("arguments", [["--help"], ["listen", "--help"]], ids=" ".join)
def test_help_imports_only_parser(arguments):
    modules = list_imported_modules(arguments)

    assert "earmark.cli.parser" in modules
    assert not modules & {"earmark.cli.runner", "earmark.cli.commands", "msgspec", "numpy"}


@pytest.mark.parametrize("command_name", ["config", "history", "info", "list"])
def test_light_command_does_not_import_numpy(command_name):
    modules = list_imported_modules([command_name])

    assert "earmark.cli.runner" in modules
    assert "numpy" not in modules


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_message"),
    [
        (["add"], 2, "name the music"),
        (["add", "missing"], 1, "missing: no such file"),
        (["history", "--csv", "--json"], 2, "choose one of"),
        (["identify", "-", "--plot", "plot.png"], 2, "regular file"),
        (["identify", "song.wav", "--plot", "plot.gif"], 2, "not plot.gif"),
        (["learn", " "], 2, "NAME must not be blank"),
        (["learn", "Bell", "--seconds", "0"], 2, "--seconds must be above 0"),
        (["listen", "--broker", "host"], 2, "--broker: Expected mqtt://"),
        (["listen", "--input", "missing.wav"], 1, "missing.wav: no such file"),
        (["listen", "--input", "song.wav", "--channels", "4"], 1, "only channels 0 to 3"),
        (["list", "--config", "missing.toml"], 2, "missing.toml: No such file"),
        (["add", "song.wav", "--library", "song.wav"], 1, "Cannot open the library"),
        (["list", "--library", "song.wav"], 1, "There is no library in song.wav"),
        (["separate", "song.wav", "--out", "out", "--channels", "0,4"], 1, "only channels 0 to 3"),
        (["serve"], 2, "--broker"),
    ],
)
def test_error_gives_message_and_exit_status(
    earmark, tmp_path, monkeypatch, arguments, expected_status, expected_message
):
    write_song(tmp_path / "song.wav", duration_s=1, channel_count=4)
    monkeypatch.chdir(tmp_path)

    result = earmark(*arguments)

    assert result.exit_status == expected_status
    assert expected_message in result.stderr


def test_closed_stdout_gives_sigpipe_status_without_traceback():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)

    with open(write_descriptor, "wb") as pipe:
        result = subprocess.run([sys.executable, "-m", "earmark", "info"], stdout=pipe, stderr=subprocess.PIPE)

    assert (result.returncode, result.stderr) == (141, b"")
