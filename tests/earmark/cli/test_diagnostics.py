import os
import ssl

import pytest
import trustme

from earmark.cli.diagnostics import check_broker, check_channels, check_microphone, check_storage, find_busy_devices
from earmark.config.settings import Settings
from earmark.daemon.control.protocol import LevelsReply, StatusReply
from earmark.daemon.outputs.mqtt.connection import Broker
from earmark.daemon.state.device import DeviceErrorCode
from earmark.daemon.state.health import Health


@pytest.mark.parametrize(
    ("levels_db", "clipped_fractions", "expected_faults"),
    [
        ([-85, -88, -86], [0, 0, 0], {}),
        ([-40, -95, -42], [0, 0, 0], {"channel 2": "It is dead"}),
        ([-3, -200, -50], [0.2, 0, 0], {"channel 1": "It clips", "channel 2": "It is dead"}),
        ([-200, -200, -200], [0, 0, 0], dict.fromkeys(["channel 1", "channel 2", "channel 3"], "It is dead")),
    ],
)
def test_check_channels_reports_dead_and_clipping_channels(levels_db, clipped_fractions, expected_faults):
    diagnostics = check_channels([1, 2, 3], [LevelsReply(levels_db, clipped_fractions)])

    faults = {result.component: result.message.partition(":")[0] for result in diagnostics if result.advice}
    assert faults == expected_faults


@pytest.mark.parametrize(
    ("error_code", "expected_advice"),
    [
        (DeviceErrorCode.INVALID_CHANNELS, "channels setting"),
        (DeviceErrorCode.BUSY, "It is busy"),
        (DeviceErrorCode.PORTAUDIO_MISSING, "libportaudio2"),
        (DeviceErrorCode.NOT_FOUND, "Plug it in"),
    ],
)
def test_check_microphone_selects_advice_by_error_code(tmp_path, error_code, expected_advice):
    health = Health(microphone_state="unavailable", microphone_error="any text", microphone_error_code=error_code)
    status = StatusReply(room="den", is_switch_on=True, health=health, device=None)

    (diagnostic,) = check_microphone(status, alsa_directory=tmp_path)

    assert diagnostic.message == "any text"
    assert expected_advice in diagnostic.advice


def test_find_busy_devices_names_process_other_than_capture(tmp_path):
    substream_directory = tmp_path / "card1/pcm0c/sub0"
    substream_directory.mkdir(parents=True)
    (substream_directory / "status").write_text(f"state: RUNNING\nowner_pid   : {os.getpid()}\n")
    (tmp_path / "card1/id").write_text("ArrayUAC10\n")

    (diagnostic,) = find_busy_devices(capture_pid=0, alsa_directory=tmp_path)

    assert diagnostic.message.startswith("ArrayUAC10 is busy: py")
    assert list(find_busy_devices(capture_pid=os.getpid(), alsa_directory=tmp_path)) == []


def test_check_channels_names_the_firmware_if_all_raw_channels_are_silent():
    diagnostics = check_channels([2, 3], [LevelsReply([-200, -200], [0, 0])], required_firmware="2.1.1")

    assert ["firmware 2.1.1" in diagnostic.advice for diagnostic in diagnostics] == [True, True]


async def test_check_broker_distinguishes_unreachable_from_refused(mosquitto):
    def create_broker(password):
        return Broker("127.0.0.1", mosquitto.port, "me", password)

    assert "cannot be reached" in (await check_broker(create_broker("right"), "kitchen")).message
    mosquitto.start(mosquitto.create_password_file("me", "right"))
    assert "refuses the login" in (await check_broker(create_broker("wrong"), "kitchen")).message
    assert (await check_broker(create_broker("right"), "kitchen")).advice is None


async def test_check_broker_advises_ca_file_for_untrusted_certificate(mosquitto, tmp_path):
    pem_path = tmp_path / "server.pem"
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem_path)
    mosquitto.start("allow_anonymous true", f"certfile {pem_path}", f"keyfile {pem_path}")

    diagnostic = await check_broker(
        Broker("127.0.0.1", mosquitto.port, tls_context=ssl.create_default_context()), "kitchen"
    )

    assert "ca_file" in diagnostic.advice


def test_check_storage_accepts_empty_library_only_with_shards(tmp_path):
    def list_faulty_components(**values):
        return [diagnostic.component for diagnostic in check_storage(Settings(**values)) if diagnostic.advice]

    assert list_faulty_components(music=(tmp_path / "unmounted",)) == ["library", "music"]
    assert list_faulty_components(shards=True) == []
