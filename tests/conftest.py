"""Fixtures shared by all tests.

Each fixture imports the product itself, so that a test depends only on the packages that it uses.
"""

import json
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import pytest

from tests.support.servers import WAIT_TIMEOUT_S, Mosquitto, PulseAudio

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
hypothesis.settings.load_profile("seeded")


@dataclass(frozen=True)
class CommandResult:
    exit_status: int
    stdout: str
    stderr: str
    json_objects: list | None  # the parsed lines of stdout; None without --json


@pytest.fixture(autouse=True)
def _isolate_user_environment(tmp_path, monkeypatch):
    """Keep each test away from the user's settings, library, history and web port."""
    for name in list(os.environ):
        if name.startswith("EARMARK_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("EARMARK_WEB", "off")
    for kind in ("CONFIG", "DATA", "STATE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path / "xdg" / kind.lower()))


@pytest.fixture(scope="session")
def library_directory(tmp_path_factory):
    """Return the directory of a library of `TITLES`. All tests share it, so none may modify it."""
    from earmark.index.ingest.add import add
    from earmark.index.library import Library
    from tests.support.audio_files import TITLES, TRACK_DURATION_S, generate_png, write_song

    directory = tmp_path_factory.mktemp("shared")
    for seed, title in enumerate(TITLES):
        track_number = seed + 1
        path = directory / "music" / f"{track_number} {title}.flac"
        tags = {"title": title, "artist": "Tester", "album": "Fixtures", "track": track_number}
        write_song(path, seed, TRACK_DURATION_S, cover=generate_png(), **tags)
    with Library(directory / "library") as library:
        add(library, directory / "music")
    return directory / "library"


@pytest.fixture
def library(library_directory, tmp_path):
    """Open a private copy of the shared library."""
    from earmark.index.library import Library

    with Library(shutil.copytree(library_directory, tmp_path / "copy")) as library:
        yield library


@pytest.fixture
def empty_library(tmp_path):
    from earmark.index.library import Library

    with Library(tmp_path / "library") as library:
        yield library


@pytest.fixture
def earmark(capsys):
    """Return a function that runs an `earmark` command in this process and returns its `CommandResult`."""
    from earmark.cli.main import run_cli

    def run_command(*arguments):
        exit_status = run_cli([str(argument) for argument in arguments])
        stdout, stderr = capsys.readouterr()
        json_objects = None
        if "--json" in arguments:
            json_objects = [json.loads(line) for line in stdout.splitlines()]
        return CommandResult(exit_status, stdout, stderr, json_objects)

    return run_command


@pytest.fixture
def mosquitto(tmp_path):
    """Return an MQTT broker that is not started yet."""
    server = Mosquitto(tmp_path)
    yield server
    server.stop()


@pytest.fixture
def pulseaudio(monkeypatch):
    """Return a sound server that is not started yet, but is already the only one that this test's processes use."""
    with tempfile.TemporaryDirectory() as directory:  # tmp_path can exceed the length limit of a socket path
        server = PulseAudio(Path(directory))
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server
        server.stop()


@pytest.fixture
async def page():
    """Open a Chromium page. An uncaught JavaScript error fails the test."""
    from playwright.async_api import async_playwright, expect

    script_errors = []
    expect.set_options(timeout=1000 * WAIT_TIMEOUT_S)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page()
        page.on("pageerror", script_errors.append)
        yield page
        await browser.close()
    assert not script_errors
