"""The control server and its client, over a real socket."""

import asyncio
import stat
from contextlib import asynccontextmanager
from functools import partial

import numpy as np
import pytest

from earmark.daemon.control.audio_tap import AudioTap, BlockAccumulator
from earmark.daemon.control.client import ControlClient
from earmark.daemon.control.protocol import ControlError, StatusReply, is_socket_listening, open_socket_address
from earmark.daemon.control.server import ControlServer
from earmark.daemon.state.device import DeviceErrorCode, DeviceInfo
from earmark.daemon.state.room import Room
from earmark.daemon.state.room_group import RoomGroup
from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.fingerprint.peaks import decode_peaks
from earmark.index.ingest.side_splitting import split_side
from tests.support.event_bus import run_in_background
from tests.support.record_sides import generate_side

BLOCK_LENGTH = 1600


@pytest.fixture
def room():
    return Room("kitchen\udcff")


@pytest.fixture
def socket_path(tmp_path):
    return tmp_path / ("longer_than_a_socket_address" * 4) / "control.sock"


@asynccontextmanager
async def run_server(room, socket_path, get_block=None, read_timeout_s=60.0):
    """Run a server, and feed it the results of `get_block` faster than real time."""
    server = ControlServer(RoomGroup([room]), socket_path, create_tap=partial(AudioTap, read_timeout_s=read_timeout_s))

    async def feed_blocks():
        while get_block:
            server.write_block(room, get_block(), SAMPLE_RATE_HZ)
            await asyncio.sleep(0.005)

    async with run_in_background(server):
        await server.wait_until_started()
        feeder = asyncio.create_task(feed_blocks())
        try:
            yield ControlClient(socket_path)
        finally:
            feeder.cancel()


def generate_silence():
    return np.zeros((BLOCK_LENGTH, 1), np.float32)


async def test_get_status_returns_typed_state_once_the_microphone_has_been_tried(room, socket_path):
    room.state.device = DeviceInfo(capture_pid=7, name="array", channels=(0,), geometry=((0.1, 0.0, 0.0),))

    async with run_server(room, socket_path) as client:
        report_error = partial(
            room.health.update_fields, microphone_state="unavailable", microphone_error_code=DeviceErrorCode.BUSY
        )
        asyncio.get_running_loop().call_later(0.05, report_error)
        status = await client.get_status()
        assert stat.S_IMODE(socket_path.stat().st_mode) == 0o660

    assert status == StatusReply(room.name, True, room.health.current, room.state.device, room_names=(room.name,))
    assert status.health.microphone_error_code is DeviceErrorCode.BUSY
    assert not is_socket_listening(socket_path)


async def test_get_status_times_out_while_the_microphone_is_starting(room, socket_path):
    async with run_server(room, socket_path):
        with pytest.raises(ControlError, match=r"within 0\.05 s"):
            await ControlClient(socket_path, status_timeout_s=0.05).get_status()


async def test_client_raises_control_error_without_a_server(socket_path):
    with pytest.raises(ControlError, match="not reachable"):
        await ControlClient(socket_path).get_status()


async def test_stream_levels_yields_measurements_for_the_duration(room, socket_path):
    async with run_server(room, socket_path, generate_silence) as client:
        replies = [reply async for reply in client.stream_levels(0.6)]

    assert [reply.levels_db for reply in replies] == [[-200.0], [-200.0]]


async def test_level_rate_does_not_rise_with_the_short_blocks_of_audio_output(room, socket_path):
    short_block = np.zeros((round(0.016 * SAMPLE_RATE_HZ), 1), np.float32)

    async with run_server(room, socket_path, lambda: short_block) as client:
        replies = [reply async for reply in client.stream_levels(0.6)]

    assert len(replies) == 2


@pytest.mark.parametrize("block_length", [16, 100])
def test_tap_queues_30_seconds_whatever_the_block_length(block_length):
    sample_rate_hz = 1000
    accumulator = BlockAccumulator()
    tap = AudioTap(read_timeout_s=0)
    for _ in range(60 * sample_rate_hz // block_length):
        if (block := accumulator.push_block(np.zeros((block_length, 1)), sample_rate_hz)) is not None:
            tap.write_block(block, sample_rate_hz)

    queued_blocks = []
    with pytest.raises(ControlError):
        queued_blocks.extend(tap)

    assert sum(map(len, queued_blocks)) / sample_rate_hz == pytest.approx(30, abs=0.5)


async def test_bound_address_stays_valid_while_the_server_runs(room, socket_path, caplog):
    """From Python 3.13 on, closing the server resolves the address, and logs an error if it is stale."""
    async with run_server(room, socket_path):
        with open_socket_address(socket_path) as address:
            _, writer = await asyncio.open_unix_connection(address)
        bound_address = writer.get_extra_info("peername")
        writer.close()
        assert socket_path.samefile(bound_address)

    assert not caplog.records


async def test_stream_levels_raises_control_error_without_audio(room, socket_path):
    async with run_server(room, socket_path, read_timeout_s=0.01) as client:
        with pytest.raises(ControlError, match="no audio"):
            await anext(client.stream_levels(1.0))


async def test_enroll_reports_its_stages_and_ends_on_request(room, socket_path):
    music_blocks = list(generate_music(0, 4.0).reshape(-1, BLOCK_LENGTH, 1))
    stages = []
    stop_requested = asyncio.Event()

    def get_block():
        if "waiting" in stages and music_blocks:
            return music_blocks.pop(0)
        if not music_blocks and "recording" in stages:
            asyncio.get_running_loop().call_later(0.5, stop_requested.set)
        return generate_silence()

    async with run_server(room, socket_path, get_block) as client:
        reply = await client.enroll(3600.0, 3600.0, on_stage=stages.append, stop_requested=stop_requested)

    assert stages == ["measuring", "waiting", "recording"]
    assert reply.peaks
    assert 1.0 <= reply.duration_s <= 5.0


async def test_invalid_request_closes_only_its_connection(room, tmp_path):
    room.health.update_fields(microphone_state="listening")
    socket_path = tmp_path / "s"

    async with run_server(room, socket_path) as client:
        reader, writer = await asyncio.open_unix_connection(socket_path)
        writer.write(b'{"type": "audio"}\n')
        assert await reader.read() == b""
        writer.close()
        assert (await client.get_status()).room == room.name


async def test_second_server_leaves_the_socket_to_the_first(room, socket_path):
    room.health.update_fields(microphone_state="listening")

    async with run_server(room, socket_path), run_server(Room("hall"), socket_path) as client:
        assert (await client.get_status()).room == room.name


async def test_enrolled_side_splits_into_its_tracks(room, socket_path):
    side_blocks = list(generate_side().reshape(-1, 5 * BLOCK_LENGTH, 1))
    stages = []

    def get_block():
        return side_blocks.pop(0) if "waiting" in stages and side_blocks else generate_silence()

    async with run_server(room, socket_path, get_block) as client:
        reply = await client.enroll(3600.0, 3.0, is_music=True, on_stage=stages.append)

    durations_s = [segment.duration_s for segment in split_side(decode_peaks(reply.peaks))]
    assert durations_s == pytest.approx([20, 20, 20], abs=1.5)
