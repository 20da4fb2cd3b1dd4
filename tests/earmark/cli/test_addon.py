"""Tests of the add-on's entry point against a mock Supervisor. A shell script stands in for the daemon."""

import asyncio
import json
import os
import pwd
import tempfile
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from earmark.cli.addon import AddonLayout, EnvironmentBuilder, run_addon
from earmark.config.loader import SettingsError, load_settings
from tests.support.servers import wait_until
from tests.support.supervisor import SUPERVISOR_TOKEN, MockServicesApi

MQTT_SERVICE = {"host": "127.0.0.1", "port": 1884, "username": "addons", "password": "p@ss/w:rd $HOME"}
LOGGING_DAEMON = (
    "/bin/sh",
    "-c",
    'echo "$(id -u) $EARMARK_BROKER $EARMARK_MUSIC" >> "$HOME/starts"; exec sleep 600',
)


@pytest.fixture
def layout():
    """The add-on's mounts, with music in the first shared directory, and the default options."""
    with tempfile.TemporaryDirectory() as directory_name:  # other users cannot enter tmp_path
        root = Path(directory_name)
        root.chmod(0o755)
        (root / "media/album").mkdir(parents=True)
        (root / "share").mkdir()
        layout = AddonLayout(
            options_path=root / "options.json",
            config_path=root / "earmark.toml",
            data_directory=root / "earmark",
            shared_directories=(str(root / "media"), str(root / "share")),
            user_name=pwd.getpwuid(os.geteuid()).pw_name,
            command=LOGGING_DAEMON,
        )
        write_options(layout)
        yield layout


@pytest.fixture
def api():
    return MockServicesApi()


def write_options(layout, **options):
    layout.options_path.write_text(json.dumps({"room": "Küche 1", "music": layout.shared_directories, **options}))


def read_starts(layout):
    """Return the words that each start of LOGGING_DAEMON has logged."""
    log_path = layout.data_directory / "starts"
    return [line.split() for line in log_path.read_text().splitlines()] if log_path.exists() else []


@asynccontextmanager
async def run_addon_in_background(layout, api):
    terminated = asyncio.Event()
    async with api.serve() as variables:
        environment = {"PATH": os.defpath, **variables}
        task = asyncio.create_task(run_addon(layout, environment, terminated, poll_interval_s=0.01))
        try:
            await wait_until(lambda: read_starts(layout) or task.done())
            yield
        finally:
            terminated.set()
            assert await task == 0


@pytest.mark.parametrize("uses_socket", [True, False])
async def test_environment_has_the_options_and_the_supervisors_broker_but_not_its_token(layout, api, uses_socket):
    api.mqtt_service = MQTT_SERVICE
    write_options(layout, channels="1,2", input="udp://127.0.0.1:5004", input_rate=16000)

    async with api.serve(layout.options_path.with_name("api.sock") if uses_socket else None) as variables:
        environment = await EnvironmentBuilder(layout, variables).build_environment()

    settings = load_settings(None, environment, {})
    assert (settings.room, settings.channels, settings.input_rate) == ("Küche 1", (1, 2), 16000)
    assert settings.music == (Path(layout.shared_directories[0]),)
    assert (settings.broker.host, settings.broker.port, settings.broker.uses_tls) == ("127.0.0.1", 1884, False)
    assert (settings.username, settings.password) == ("addons", MQTT_SERVICE["password"])
    assert SUPERVISOR_TOKEN not in environment.values()


@pytest.mark.parametrize("source", ["options", "file"])
async def test_own_broker_gets_no_credentials_from_the_supervisor(layout, api, source):
    api.mqtt_service = MQTT_SERVICE
    if source == "options":
        write_options(layout, broker="mqtt://own.test")
    else:
        layout.config_path.write_text('broker = "mqtt://own.test"')

    async with api.serve() as variables:
        settings = load_settings(None, await EnvironmentBuilder(layout, variables).build_environment(), {})

    assert (settings.broker.host, settings.username, settings.password) == ("own.test", None, None)
    assert api.request_count == 0


async def test_refused_request_is_logged_and_leaves_no_broker(layout, api, caplog):
    api.mqtt_service = MQTT_SERVICE

    async with api.serve() as variables:
        environment = await EnvironmentBuilder(layout, variables | {"SUPERVISOR_TOKEN": "stale"}).build_environment()

    assert "EARMARK_BROKER" not in environment
    assert "403" in caplog.text


def test_invalid_option_is_refused_without_quoting_it(layout):
    write_options(layout, broker="ftp://user:secret@own.test")

    with pytest.raises(SettingsError, match="BROKER: Expected mqtt://") as error:
        EnvironmentBuilder(layout, {})

    assert "secret" not in str(error.value)


async def test_daemon_restarts_for_a_new_broker_or_new_music_but_not_while_the_broker_restarts(layout, api):
    media_directory, share_directory = layout.shared_directories
    broker_url = "mqtt://127.0.0.1:1884"

    async with run_addon_in_background(layout, api):
        api.mqtt_service = MQTT_SERVICE
        await wait_until(lambda: len(read_starts(layout)) == 2)
        api.mqtt_service = None
        expected_request_count = api.request_count + 3
        await wait_until(lambda: api.request_count >= expected_request_count)
        Path(share_directory, "album").mkdir()  # noqa: ASYNC240
        await wait_until(lambda: len(read_starts(layout)) >= 3)

    assert [words[1:] for words in read_starts(layout)] == [
        [media_directory],
        [broker_url, media_directory],
        [broker_url, f"{media_directory}:{share_directory}"],
    ]


@pytest.mark.parametrize(("script", "expected_status"), [("exit 2", 2), ("kill -KILL $$", 137)])
async def test_addon_exits_with_the_status_of_the_daemon(layout, api, script, expected_status):
    async with api.serve() as variables:
        exit_status = await run_addon(replace(layout, command=("/bin/sh", "-c", script)), variables, asyncio.Event())

    assert exit_status == expected_status


@pytest.mark.skipif(os.geteuid() != 0, reason="changing the user needs root")
async def test_daemon_runs_unprivileged_and_owns_restored_data_but_no_link_target(layout, api):
    user_id = pwd.getpwnam("nobody").pw_uid
    restored_path = layout.data_directory / "library/data.mdb"
    restored_path.parent.mkdir(parents=True)
    restored_path.touch()
    (layout.data_directory / "link").symlink_to(layout.options_path)

    async with run_addon_in_background(replace(layout, user_name="nobody"), api):
        assert read_starts(layout)[0][0] == str(user_id)

    assert restored_path.stat().st_uid == user_id
    assert layout.options_path.stat().st_uid == 0
