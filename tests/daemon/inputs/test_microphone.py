"""The microphone input with the real capture process, which imports a fake `sounddevice`."""

import asyncio
import os
from contextlib import asynccontextmanager

import pytest

from earmark.daemon.inputs.capture_process import CaptureRequest
from earmark.daemon.inputs.device_selection import ArrayProfile
from earmark.daemon.inputs.live_input import LiveInput
from earmark.daemon.inputs.process_source import SourceTimeouts, create_microphone_source
from earmark.daemon.state.device import DeviceErrorCode
from earmark.daemon.state.messages import HealthChanged
from earmark.daemon.state.room import Room
from tests.support.servers import wait_until

FAKE_SOUNDDEVICE = """
import array, time, types

NAMES = ["working", "busy", "frozen", "unplugged", "old firmware"]
default = types.SimpleNamespace(device=[0, 0])

class PortAudioError(Exception):
    pass

def query_devices():
    entry = {"max_input_channels": 3, "default_samplerate": 8000.0}
    return [entry | {"index": index, "name": name} for index, name in enumerate(NAMES)]

class RawInputStream:
    def __init__(self, samplerate, blocksize, device, channels, dtype, latency):
        self.samplerate, self.blocksize, self.channel_count = samplerate, blocksize, channels
        self.name = NAMES[device]
        self.read_count = 0

    def start(self):
        if self.name == "busy":
            raise PortAudioError("Error opening RawInputStream: Device unavailable", -9985)

    def close(self):
        pass

    def read(self, sample_count):
        if self.name == "old firmware":
            time.sleep(0.01)
            return array.array("f", [7, 0, 0][: self.channel_count] * sample_count).tobytes(), False
        if self.name == "unplugged":
            raise PortAudioError("Unanticipated host error", -9999)
        time.sleep(3600 if self.name == "frozen" else sample_count / self.samplerate)
        self.read_count += 1
        return array.array("f", list(range(self.channel_count)) * sample_count).tobytes(), self.read_count == 2
"""


@pytest.fixture(autouse=True)
def _install_fake_sounddevice(tmp_path, monkeypatch):
    (tmp_path / "sounddevice.py").write_text(FAKE_SOUNDDEVICE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


@asynccontextmanager
async def run_input(microphone, consumer):
    task = asyncio.create_task(microphone.run(consumer))
    try:
        yield
    finally:
        assert task.cancel()
        await asyncio.wait([task])


async def test_microphone_delivers_the_selected_channels_and_counts_overruns(consumer):
    room = Room("kitchen")
    array = ArrayProfile("Test array", "working", raw_channels=(2, 1), geometry=((1, 0, 0), (0, 1, 0)))
    tapped_rates_hz = []
    request = CaptureRequest(arrays=(array,), block_duration_s=0.01)
    microphone = LiveInput(
        room, create_microphone_source(request), tap=lambda block, rate_hz: tapped_rates_hz.append(rate_hz)
    )

    async with run_input(microphone, consumer):
        await wait_until(lambda: len(consumer.blocks) >= 3)

    assert consumer.blocks[0][0].tolist() == [2, 1]
    assert consumer.geometry == array.geometry
    assert tapped_rates_hz[0] == 8000
    assert (room.health.current.microphone_state, room.health.current.overrun_count) == ("listening", 1)
    assert (room.state.device.name, room.state.device.array_name) == ("working", "Test array")


async def test_privacy_switch_ends_and_restarts_the_capture_process(consumer):
    room = Room("kitchen")

    async with run_input(LiveInput(room, create_microphone_source(CaptureRequest(block_duration_s=0.01))), consumer):
        await wait_until(lambda: consumer.blocks)
        room.privacy_switch.set_state(is_on=False)
        await wait_until(lambda: room.health.current.microphone_state == "off")
        assert consumer.flush_count == 1
        with pytest.raises(ProcessLookupError):
            os.kill(room.state.device.capture_pid, 0)

        room.privacy_switch.set_state(is_on=True)
        await wait_until(lambda: room.health.current.microphone_state == "listening")


@pytest.mark.parametrize(
    ("device_name", "read_timeout_s", "expected_code"),
    [
        ("busy", 60.0, DeviceErrorCode.BUSY),
        ("frozen", 0.05, DeviceErrorCode.TIMEOUT),
        ("unplugged", 60.0, DeviceErrorCode.DISCONNECTED),
        ("missing", 60.0, DeviceErrorCode.NOT_FOUND),
    ],
)
async def test_device_error_is_reported_by_code_and_retried(consumer, device_name, read_timeout_s, expected_code):
    room = Room("kitchen")
    codes = set()
    room.bus.subscribe(HealthChanged, lambda message: codes.add(message.health.microphone_error_code))
    source = create_microphone_source(CaptureRequest(device_name), SourceTimeouts(read_timeout_s=read_timeout_s))

    async with run_input(LiveInput(room, source, retry_delay_s=0.001), consumer):
        await wait_until(lambda: consumer.flush_count >= 2)

    assert codes == {expected_code}
    assert room.health.current.microphone_state == "unavailable"
    assert room.state.device.input_names == ("working", "busy", "frozen", "unplugged", "old firmware")


@pytest.mark.parametrize(("device_name", "expected_samples"), [("old firmware", [7]), ("working", [1, 2])])
async def test_array_uses_its_processed_channel_only_if_the_raw_ones_are_zeros(consumer, device_name, expected_samples):
    room = Room("kitchen")
    array = ArrayProfile("array", device_name, (1, 2), required_firmware="2.1.1")

    async with run_input(
        LiveInput(room, create_microphone_source(CaptureRequest(device_name, arrays=(array,)))), consumer
    ):
        await wait_until(lambda: consumer.blocks)

    assert consumer.blocks[0][0].tolist() == expected_samples
    assert room.state.device.lacks_raw_channels == (device_name == "old firmware")
