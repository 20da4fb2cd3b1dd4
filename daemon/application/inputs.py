"""Creates the rooms, their privacy switches and their audio sources from the settings."""

import os
import ssl
from pathlib import Path

from earmark.config.microphone_arrays import load_microphone_arrays
from earmark.config.settings import Settings
from earmark.daemon.inputs.capture_process import CaptureRequest
from earmark.daemon.inputs.capture_protocol import DEFAULT_BLOCK_DURATION_S, LOW_LATENCY_BLOCK_DURATION_S
from earmark.daemon.inputs.device_selection import ArrayProfile
from earmark.daemon.inputs.live_input import RETRY_DELAY_S, LiveInput
from earmark.daemon.inputs.pipe_source import PipeReader, PipeSource
from earmark.daemon.inputs.process_source import create_microphone_source, create_stream_source
from earmark.daemon.inputs.protocols import AudioSource, AudioTapWriter
from earmark.daemon.inputs.stream_request import StreamRequest
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from earmark.daemon.state.switch_storage import SwitchStorage, build_switch_key
from earmark.index.digest import compute_digest
from earmark.index.media.decoder import STANDARD_INPUT
from earmark.index.media.pcm_format import PcmFormat

PIPE_BLOCK_LENGTH = 4096  # 85 ms at 48 kHz: for a pipe, or a file that is paced by a clock or by shards
LOW_LATENCY_PIPE_BLOCK_LENGTH = 512  # the same while audio output is on
SHARED_MEMORY_DIRECTORY = "/dev/shm"  # the runtime directory, unless systemd provides one


class InputFactory:
    """Creates live inputs. Use one per process, because it keeps the pipes open across reloads."""

    def __init__(self) -> None:
        self._pipe_readers: dict[str, PipeReader] = {}  # by path

    def create_input(self, room: Room, room_settings: Settings, tap: AudioTapWriter) -> LiveInput:
        source = self._create_source(room_settings)
        # A pipe's reader is never closed, so there is nothing to wait for, and a delay would lose audio.
        retry_delay_s = 0.0 if isinstance(source, PipeSource) else RETRY_DELAY_S
        return LiveInput(room, source, tap=tap, retry_delay_s=retry_delay_s)

    def close_unused_pipes(self, settings: Settings) -> None:
        used_paths = {room.input.path for room in settings.split_by_room() if room.input}
        for path in self._pipe_readers.keys() - used_paths - {STANDARD_INPUT}:
            self._pipe_readers.pop(path).close()

    def _create_source(self, settings: Settings) -> AudioSource:
        address = settings.input
        block_duration_s = LOW_LATENCY_BLOCK_DURATION_S if settings.audio_out else DEFAULT_BLOCK_DURATION_S
        if address is None:
            return create_microphone_source(_build_capture_request(settings, block_duration_s))
        pcm_format = get_pcm_format(settings)
        if address.path is None:
            request = StreamRequest(
                address.build_url(settings.input_username, settings.input_password),
                str(address),
                settings.channels,
                pcm_format,
                verify_tls=settings.input_verify_tls,
                ca_file=ssl.get_default_verify_paths().cafile,
                block_duration_s=block_duration_s,
            )
            return create_stream_source(request)
        if address.path not in self._pipe_readers:
            self._pipe_readers[address.path] = PipeReader(address.path, pcm_format, get_pipe_block_length(settings))
        reader = self._pipe_readers[address.path]
        reader.pcm_format = pcm_format
        return PipeSource(reader, settings.channels)


def create_rooms(settings: Settings) -> RoomGroup:
    """Return the rooms of `settings`, in the order of `Settings.split_by_room`."""
    all_room_settings = settings.split_by_room()
    keys = tuple(map(_get_switch_key, all_room_settings))
    return RoomGroup([Room(room.room, create_switch_storage(room, keys)) for room in all_room_settings])


def create_switch_storage(room_settings: Settings, configured_keys: tuple[str, ...] = ()) -> SwitchStorage:
    """Return the files of a room's privacy switch. They depend on the state directory and the input, not on a name."""
    state_directory = room_settings.state
    runtime_root = Path(os.environ.get("RUNTIME_DIRECTORY") or SHARED_MEMORY_DIRECTORY)
    state_digest = compute_digest(os.fsencode(state_directory.absolute()))
    return SwitchStorage(
        state_directory,
        runtime_root / f"earmark-{os.geteuid()}-{state_digest}",
        key=_get_switch_key(room_settings),
        configured_keys=configured_keys,
    )


def get_pcm_format(settings: Settings) -> PcmFormat | None:
    if settings.input_format and settings.input_rate and settings.input_channels:
        return PcmFormat(settings.input_format, settings.input_rate, settings.input_channels)
    return None


def get_pipe_block_length(settings: Settings) -> int:
    return LOW_LATENCY_PIPE_BLOCK_LENGTH if settings.audio_out else PIPE_BLOCK_LENGTH


def _get_switch_key(settings: Settings) -> str:
    """Return the key of a room's input. It includes the channels, since one interface can serve several rooms."""
    channel_suffix = f"\0{sorted(settings.channels)}" if settings.channels else ""
    address = settings.input
    if address is None:
        return build_switch_key("microphone", (settings.device or "").casefold() + channel_suffix)
    if address.path is None:
        return build_switch_key("stream", address.build_identity(settings.input_username) + channel_suffix)
    if address.is_anonymous_pipe:
        return build_switch_key("pipe")
    return build_switch_key("pipe", address.path + channel_suffix)


def _build_capture_request(settings: Settings, block_duration_s: float) -> CaptureRequest:
    arrays = tuple(
        ArrayProfile(array.name, array.device_name_substring, array.channels, array.geometry, array.required_firmware)
        for array in load_microphone_arrays()
    )
    return CaptureRequest(settings.device, settings.channels, arrays, block_duration_s)
