"""The entry point of the Home Assistant add-on: `earmark listen`, with settings from the options and the Supervisor.

This process stays root, because only root may connect to the Supervisor's socket. The daemon is its unprivileged child.
The manifest, config.yaml, sets the addresses of the Supervisor in the environment.
"""

import asyncio
import logging
import os
import pwd
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import msgspec

from earmark.cli.context import EXIT_SUCCESS, EXIT_USAGE_ERROR
from earmark.cli.output import configure_console
from earmark.config.loader import (
    CONFIG_PATH_VARIABLE,
    LIST_SEPARATORS,
    VARIABLE_PREFIX,
    SettingsError,
    load_settings,
)
from earmark.daemon.runtime.signals import TERMINATION_SIGNALS
from earmark.daemon.runtime.tasks import wait_first

POLL_INTERVAL_S = 30.0
REQUEST_TIMEOUT_S = 5.0
# The daemon gets none of the Supervisor's credentials. The second prefix is that of the token's former name.
SUPERVISOR_VARIABLE_PREFIXES = ("SUPERVISOR_", "HASSIO_")

Environment = dict[str, str]
Options = dict[str, str | int | list[str]]

logger = logging.getLogger("earmark.cli.addon")  # `__name__` is `__main__`


@dataclass(frozen=True)
class AddonLayout:
    """The add-on's mounts, and how its daemon is started."""

    options_path: Path = Path("/data/options.json")
    config_path: Path = Path("/config/earmark.toml")  # optional, for the settings that are not options
    data_directory: Path = Path("/data/earmark")
    shared_directories: Sequence[str] = ("/media", "/share")
    user_name: str = "earmark"
    command: Sequence[str] = ("earmark", "listen")


class MqttService(msgspec.Struct, frozen=True):
    """The broker that another add-on has registered with the Supervisor."""

    host: str
    port: int
    ssl: bool = False
    username: str = ""
    password: str = ""


class _ServiceResponse(msgspec.Struct):
    data: MqttService


class EnvironmentBuilder:
    """Builds the daemon's environment. It changes when a broker is registered, or a shared directory gets files."""

    def __init__(self, layout: AddonLayout, environment: Mapping[str, str]) -> None:
        """Read the options, each of which has the name of a setting.

        Raises:
            SettingsError: The options cannot be read, or they or the settings file are invalid.
        """
        self._layout = layout
        self._environment = environment
        self._options = _read_options(layout.options_path)
        self._mqtt_service: MqttService | None = None
        self._has_own_broker = load_settings(None, self._merge_environment(self._options), {}).broker is not None

    async def build_environment(self) -> Environment:
        values = dict(self._options)
        if isinstance(directories := values.get("music"), list):
            # The daemon would report an empty directory as an unmounted disk.
            values["music"] = [path for path in directories if not self._is_empty_shared_directory(path)]
        if not self._has_own_broker:
            # A broker's add-on unregisters it while restarting. The daemon reconnects to the last one by itself.
            self._mqtt_service = await fetch_mqtt_service(self._environment) or self._mqtt_service
        if service := self._mqtt_service:
            scheme = "mqtts" if service.ssl else "mqtt"
            values["broker"] = f"{scheme}://{service.host}:{service.port}"
            values["username"] = service.username
            values["password"] = service.password
        return self._merge_environment(values)

    @property
    def has_broker(self) -> bool:
        return self._has_own_broker or self._mqtt_service is not None

    def _merge_environment(self, values: Options) -> Environment:
        environment = {
            name: text for name, text in self._environment.items() if not name.startswith(SUPERVISOR_VARIABLE_PREFIXES)
        }
        environment["HOME"] = str(self._layout.data_directory)
        if self._layout.config_path.exists():
            environment[CONFIG_PATH_VARIABLE] = str(self._layout.config_path)
        for name, value in values.items():
            text = LIST_SEPARATORS[name].join(value) if isinstance(value, list) else str(value)
            environment[VARIABLE_PREFIX + name.upper()] = text
        return environment

    def _is_empty_shared_directory(self, path: str) -> bool:
        return os.path.normpath(path) in self._layout.shared_directories and not os.listdir(path)


async def fetch_mqtt_service(environment: Mapping[str, str]) -> MqttService | None:
    """Return the registered broker, or None if there is none or the request fails.

    A Supervisor that sets SUPERVISOR_SOCKET identifies the add-on by that socket. An older one sets SUPERVISOR_TOKEN.
    """
    socket_path = environment.get("SUPERVISOR_SOCKET")
    connector = aiohttp.UnixConnector(socket_path) if socket_path else None
    headers = {} if socket_path else {"Authorization": f"Bearer {environment.get('SUPERVISOR_TOKEN')}"}
    try:
        async with (
            aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(REQUEST_TIMEOUT_S)) as session,
            session.get(f"{environment['SUPERVISOR_URL']}/services/mqtt", headers=headers) as response,
        ):
            if response.status == 400:  # "Service not enabled"
                return None
            response.raise_for_status()
            return msgspec.json.decode(await response.read(), type=_ServiceResponse).data
    except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
        logger.warning("The Supervisor did not report its MQTT broker: %s", str(error) or "timeout")
        return None


async def run_addon(
    layout: AddonLayout,
    environment: Mapping[str, str],
    terminated: asyncio.Event,
    *,
    poll_interval_s: float = POLL_INTERVAL_S,
) -> int:
    """Run the daemon until it exits or `terminated` is set, and restart it whenever its environment changes.

    Returns:
        The exit status.

    Raises:
        SettingsError: The options cannot be read, or they or the settings file are invalid.
    """
    builder = EnvironmentBuilder(layout, environment)
    user = pwd.getpwnam(layout.user_name)
    _transfer_ownership(layout.data_directory, user)
    daemon_environment = await builder.build_environment()
    if not builder.has_broker:
        logger.warning("There is no MQTT broker yet. For entities, install the Mosquitto add-on, or set broker.")

    async def wait_for_new_environment() -> None:
        nonlocal daemon_environment
        previous_environment = daemon_environment
        while daemon_environment == previous_environment:
            await asyncio.sleep(poll_interval_s)
            daemon_environment = await builder.build_environment()
        logger.info("Restarting, because the MQTT broker or the music directories have changed.")

    while not terminated.is_set():
        process = await _start_process(layout.command, daemon_environment, user)
        try:
            await wait_first(process.wait(), terminated.wait(), wait_for_new_environment())
            if process.returncode is not None:
                return process.returncode if process.returncode >= 0 else 128 - process.returncode
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()
    return EXIT_SUCCESS


def _read_options(path: Path) -> Options:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Options)
    except (OSError, msgspec.DecodeError) as error:
        raise SettingsError(f"the options in {path} cannot be read: {error}") from None


def _transfer_ownership(directory: Path, user: pwd.struct_passwd) -> None:
    """Give `directory` and its contents to `user`. A restored backup, or a command that root ran, leaves root's."""
    directory.mkdir(mode=0o700, exist_ok=True)
    os.lchown(directory, user.pw_uid, user.pw_gid)
    # Relative to descriptors, so that no symbolic link in the daemon's files is followed.
    for _, directory_names, file_names, descriptor in os.fwalk(directory):
        for name in directory_names + file_names:
            os.chown(name, user.pw_uid, user.pw_gid, dir_fd=descriptor, follow_symlinks=False)


async def _start_process(
    command: Sequence[str], environment: Environment, user: pwd.struct_passwd
) -> asyncio.subprocess.Process:
    group_ids = None if user.pw_uid == os.geteuid() else os.getgrouplist(user.pw_name, user.pw_gid)
    return await asyncio.create_subprocess_exec(
        *command, env=environment, user=user.pw_uid, group=user.pw_gid, extra_groups=group_ids
    )


async def _run_until_terminated() -> int:
    terminated = asyncio.Event()
    for signal_number in TERMINATION_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(signal_number, terminated.set)
    return await run_addon(AddonLayout(), os.environ, terminated)


def main() -> int:
    configure_console()
    try:
        return asyncio.run(_run_until_terminated())
    except SettingsError as error:
        logger.error("%s", error)
        return EXIT_USAGE_ERROR


if __name__ == "__main__":
    sys.exit(main())
