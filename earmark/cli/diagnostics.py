"""The checks of `earmark doctor`, and the advice for each fault."""

import os
import re
import ssl
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import aiomqtt

from earmark.config.settings import MusicServer, Settings
from earmark.daemon.control.protocol import LevelsReply, StatusReply
from earmark.daemon.outputs.history.store import HistoryError, HistoryStore
from earmark.daemon.outputs.mqtt.connection import AccessDeniedError, Broker, check_round_trip
from earmark.daemon.outputs.mqtt.topics import RoomTopics
from earmark.daemon.state.device import DeviceErrorCode, DeviceInfo, InputKind
from earmark.index.errors import LibraryError
from earmark.index.library import Library, has_library
from earmark.index.servers.client import EMPTY_LISTING_MESSAGE
from earmark.index.servers.registry import create_client
from earmark.index.servers.transport import ServerError

# Only a constant signal is below this level: some arrays idle at -85 dBFS, and 16-bit quantization noise is at -101.
DEAD_CHANNEL_LEVEL_DBFS = -130
DEAD_CHANNEL_MARGIN_DB = 30  # below the loudest channel that does not clip
MAX_CLIPPED_FRACTION = 0.001

ALSA_PROC_DIRECTORY = Path("/proc/asound")
SOUND_SERVER_THREAD_PREFIXES = ("pipewire", "pulseaudio", "data-loop", "alsa-source")

DEVICE_ERROR_ADVICE: dict[DeviceErrorCode | None, str] = {
    DeviceErrorCode.INVALID_CHANNELS: "Correct the channels setting.",
    DeviceErrorCode.BUSY: "It is busy. Stop the program that holds it, or share it through PipeWire or PulseAudio.",
    DeviceErrorCode.PORTAUDIO_MISSING: "Install the package libportaudio2.",
    DeviceErrorCode.UNAUTHORIZED: "Correct input_username and input_password, and reload the daemon.",
    DeviceErrorCode.NO_AUDIO: "Enable audio in the sender's settings, as AAC, G.711, Opus or PCM.",
}
DEFAULT_INPUT_ADVICE: dict[InputKind, str] = {
    "microphone": (
        "Plug it in, set device to a part of an input's name, and check that this user is in the group audio."
    ),
    "stream": "Check that the sender is on, and the input setting. Raw PCM also needs input_format.",
    "pipe": "Start the program that writes to it, and check the input setting. Raw PCM also needs input_format.",
}


@dataclass(frozen=True)
class Diagnostic:
    """The result of one check."""

    component: str
    message: str
    advice: str | None = None  # None if the check passed


def check_daemon(status: StatusReply) -> Iterator[Diagnostic]:
    yield Diagnostic("daemon", f"It is running in {status.room}")
    if overrun_count := status.health.overrun_count:
        message = f'It has dropped audio {overrun_count} times; separation = "off" would reduce its load'
        yield Diagnostic("daemon", message)
    for warning in status.health.warnings:
        yield Diagnostic("daemon", warning, "It keeps retrying. For details, see its log: journalctl -u earmark")


def check_microphone(status: StatusReply, *, alsa_directory: Path = ALSA_PROC_DIRECTORY) -> Iterator[Diagnostic]:
    """Describe the input devices, and the selected one or why it is not open."""
    device = status.device or DeviceInfo()
    is_listening = status.health.microphone_state == "listening"
    if device.input_names:
        yield Diagnostic("inputs", "; ".join(device.input_names))
    if not status.is_switch_on:
        advice = "Turn it on, on the page or with ON on listening/set."
        yield Diagnostic("microphone", "The privacy switch is off", advice)
    elif is_listening:
        yield from _describe_open_device(device)
    else:
        message = status.health.microphone_error or "It is not open"
        advice = DEVICE_ERROR_ADVICE.get(status.health.microphone_error_code, DEFAULT_INPUT_ADVICE[device.kind])
        yield Diagnostic("microphone", message, advice)
    if device.kind == "microphone" and not (is_listening and device.array_name):
        yield from find_busy_devices(device.capture_pid, alsa_directory=alsa_directory)


def find_busy_devices(capture_pid: int, *, alsa_directory: Path = ALSA_PROC_DIRECTORY) -> Iterator[Diagnostic]:
    """Name the capture devices that a process other than `capture_pid` holds.

    PortAudio omits a busy device from its list, so this reads ALSA's files in /proc.
    """
    for status_path in sorted(alsa_directory.glob("card[0-9]*/pcm*c/sub*/status")):
        try:
            owner_match = re.search(r"owner_pid *: (\d+)", status_path.read_text())
            if not owner_match or (owner_pid := int(owner_match[1])) == capture_pid:
                continue
            card_name = (status_path.parents[2] / "id").read_text().strip()
            program_name = Path(f"/proc/{owner_pid}/comm").read_text().strip()
        except OSError:  # the device or the process is gone
            continue
        if program_name.startswith(SOUND_SERVER_THREAD_PREFIXES):
            yield Diagnostic("device", f"The sound server holds {card_name}; it is the input named pulse or pipewire")
        else:
            advice = "To use that device, stop the program, or share it through PipeWire or PulseAudio."
            yield Diagnostic("device", f"{card_name} is busy: {program_name} (process {owner_pid}) holds it", advice)


def check_channels(
    channels: Sequence[int],
    readings: Sequence[LevelsReply],
    required_firmware: str | None = None,
    *,
    input_kind: InputKind = "microphone",
) -> Iterator[Diagnostic]:
    """Report each of `channels` as clipping, dead or working, from its maxima over `readings`.

    Args:
        required_firmware: The version below which the array's raw channels may be silent.
    """
    levels_db: dict[int, float] = {}
    clipped_fractions: dict[int, float] = {}
    for index, channel in enumerate(channels):
        levels_db[channel] = max(reading.levels_db[index] for reading in readings)
        clipped_fractions[channel] = max(reading.clipped_fractions[index] for reading in readings)

    unclipped_levels_db = [
        levels_db[channel] for channel in channels if clipped_fractions[channel] <= MAX_CLIPPED_FRACTION
    ]
    threshold_db = max(DEAD_CHANNEL_LEVEL_DBFS, max(unclipped_levels_db, default=0) - DEAD_CHANNEL_MARGIN_DB)
    live_channels = [channel for channel in channels if levels_db[channel] > threshold_db]

    mixer = "alsamixer (F4)" if input_kind == "microphone" else "the sender's settings"
    for channel in channels:
        component = f"channel {channel}"
        if clipped_fractions[channel] > MAX_CLIPPED_FRACTION:
            message = f"It clips: {clipped_fractions[channel]:.1%} of its samples are at full scale"
            advice = f"Lower the capture gain in {mixer}, or move it away from the loudspeaker."
            yield Diagnostic(component, message, advice)
        elif channel in live_channels:
            yield Diagnostic(component, f"{levels_db[channel]:.0f} dBFS")
        elif live_channels:
            advice = f"Unmute it in {mixer}, or leave it out with channels = {live_channels}."
            yield Diagnostic(component, "It is dead", advice)
        elif required_firmware:
            advice = (
                f"Load firmware {required_firmware} or later, unmute it in alsamixer (F4), and check its mute button."
            )
            yield Diagnostic(component, "It is dead", advice)
        else:
            yield Diagnostic(component, "It is dead", f"Unmute it in {mixer}, and look for a mute button.")


async def check_broker(broker: Broker | None, room_name: str) -> Diagnostic:
    """Send one message through `broker` and back, under the room's topic prefix."""
    if broker is None:
        return Diagnostic("broker", "None is set, so no events are published")
    address = f"{broker.host}:{broker.port}"
    topics = RoomTopics(room_name)
    try:
        await check_round_trip(broker, topics.probe)
    except AccessDeniedError as error:
        advice = f"Allow this user to read and write {topics.prefix}/#. Mosquitto may deny a username with /, + or #."
        return Diagnostic("broker", f"{address} accepts the login, but {error}", advice)
    except aiomqtt.MqttCodeError as error:
        advice = "Set username and password. Home Assistant's Mosquitto accepts the login of any of its users."
        return Diagnostic("broker", f"{address} refuses the login: {error}", advice)
    except aiomqtt.MqttError as error:
        # aiomqtt suppresses the cause, which remains as the context.
        if isinstance(error.__context__, ssl.SSLCertVerificationError):
            advice = "Set ca_file to its authority's certificate."
            return Diagnostic("broker", f"{address} is not trusted: {error}", advice)
        return Diagnostic("broker", f"{address} cannot be reached: {error}", "Start it, or correct the broker setting.")
    return Diagnostic("broker", f"{address} accepts the login and delivers messages")


def check_storage(settings: Settings) -> Iterator[Diagnostic]:
    """Check the library, the music directories and servers, and the history."""
    yield _check_library(settings)
    for directory in settings.music:
        if not os.access(directory, os.R_OK):
            yield Diagnostic("music", f"{directory} cannot be read", "Mount its disk, or correct the music setting.")
    yield from map(_check_music_server, settings.music_servers)
    try:
        next(HistoryStore(settings.history_path).search_plays(), None)
    except HistoryError as error:
        yield Diagnostic("history", str(error), "Plays are not recorded until that is fixed.")


def _check_music_server(server: MusicServer) -> Diagnostic:
    client = create_client(*server, session_name="doctor")
    try:
        client.log_in()
        if next(client.iter_items(), None) is None:
            raise ServerError(EMPTY_LISTING_MESSAGE)
    except ServerError as error:
        advice = f"Check that the server runs, and the settings that begin with {server.kind}_."
        return Diagnostic(server.kind, f"{client.url}: {error}", advice)
    return Diagnostic(server.kind, f"{client.url} accepts the login and lists music")


def _check_library(settings: Settings) -> Diagnostic:
    track_count = 0
    try:
        if has_library(settings.library):
            with Library(settings.library, read_only=True) as library:
                track_count = len(library)
    except LibraryError as error:
        advice = "Check that this user may write there, or set library to another directory."
        return Diagnostic("library", str(error), advice)
    if track_count:
        return Diagnostic("library", f"{settings.library} has {track_count} tracks")
    empty_advice = None if settings.shards else "Fill it with: earmark add ~/Music"
    return Diagnostic("library", f"{settings.library} is empty", empty_advice)


def _describe_open_device(device: DeviceInfo) -> Iterator[Diagnostic]:
    name = f"{device.name}, a {device.array_name}" if device.array_name else device.name
    channel_list = ", ".join(map(str, device.channels))
    yield Diagnostic("microphone", f"{name}, at {device.sample_rate_hz} Hz; channels {channel_list}")
    if device.lacks_raw_channels:
        advice = "To separate sources, load the manufacturer's current firmware that exposes all channels."
        yield Diagnostic("microphone", "The array does not expose its raw microphones", advice)
