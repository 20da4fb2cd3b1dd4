"""Network inputs from real servers on loopback. A test is skipped if its Debian packages are missing:

ffmpeg icecast2 python3-gi gir1.2-gst-rtsp-server-1.0 gstreamer1.0-plugins-good
"""

import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import trustme

from earmark.config.input_address import InputAddress
from earmark.daemon.inputs.process_source import create_stream_source
from earmark.daemon.inputs.stream_request import StreamRequest
from earmark.daemon.state.device import DeviceErrorCode
from earmark.index.media.pcm_format import PcmFormat
from tests.support.servers import find_free_port, is_port_open, wait_until, wait_until_blocking

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")]

TONE_FREQUENCY_HZ = 1000
TONE_INPUT = ("-loglevel", "error", "-nostdin", "-f", "lavfi", "-i", f"sine={TONE_FREQUENCY_HZ}:d=60")
CAMERA_SCRIPT_PATH = Path(__file__).parents[2] / "support" / "rtsp_camera.py"
ICECAST_CONFIG = """<icecast>
    <authentication><source-password>secret</source-password></authentication>
    <listen-socket><port>{port}</port><bind-address>127.0.0.1</bind-address></listen-socket>
    <paths><webroot>/usr/share/icecast2/web</webroot></paths>
    <logging><accesslog>-</accesslog><errorlog>-</errorlog></logging>
    {security}
</icecast>"""
ICECAST_ROOT_SECURITY = "<security><changeowner><user>nobody</user><group>nogroup</group></changeowner></security>"


@pytest.fixture
def start_process():
    with ExitStack() as stack:

        def start(*command, **options):
            process = stack.enter_context(subprocess.Popen(list(map(str, command)), **options))
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def start_camera(start_process, tmp_path):
    probe = "import gi; gi.require_version('GstRtspServer', '1.0')"
    if subprocess.run(["/usr/bin/python3", "-c", probe], capture_output=True).returncode:
        pytest.skip("GStreamer's RTSP server is not installed")
    audio_path = tmp_path / "tone.aac"

    def start(codec, *pem_paths):
        path = audio_path if codec == "aac" else audio_path.with_suffix(".wav")
        subprocess.run(["ffmpeg", *TONE_INPUT, "-ar", "16000", path], check=True)
        port = find_free_port()
        command = ("/usr/bin/python3", "-I", CAMERA_SCRIPT_PATH, port, path, *pem_paths)
        process = start_process(*command, stdout=subprocess.PIPE)
        wait_until_blocking(lambda: is_port_open(port))
        return process, port

    return start


def create_source(url, **options):
    address = InputAddress(url)
    return create_stream_source(StreamRequest(address.build_url(), str(address), **options))


async def assert_tone_arrives(room, consumer):
    consumer.blocks.clear()
    await wait_until(lambda: consumer.blocks and consumer.sample_count >= room.state.device.sample_rate_hz)
    one_second = np.concatenate(consumer.blocks)[-room.state.device.sample_rate_hz :, 0]
    assert np.abs(np.fft.rfft(one_second)).argmax() == pytest.approx(TONE_FREQUENCY_HZ, abs=2)


@pytest.mark.parametrize("codec", ["g711", "aac"])
async def test_rtsp_camera_is_asked_only_for_its_audio(start_camera, run_source, consumer, codec):
    camera, port = start_camera(codec)

    async with run_source(create_source(f"rtsp://viewer:p%40ss%2Fword@127.0.0.1:{port}/{codec}")) as room:
        await assert_tone_arrives(room, consumer)

    camera.kill()
    assert camera.stdout.read().split() == [f"/{codec}/stream=1".encode()]


@pytest.mark.parametrize(
    ("password", "path", "expected_code"),
    [("wrong", "g711", DeviceErrorCode.UNAUTHORIZED), ("p%40ss%2Fword", "video-only", DeviceErrorCode.NO_AUDIO)],
)
async def test_rtsp_error_is_reported_by_code(start_camera, run_source, password, path, expected_code):
    _, port = start_camera("g711")

    async with run_source(create_source(f"rtsp://viewer:{password}@127.0.0.1:{port}/{path}")) as room:
        await wait_until(lambda: room.health.current.microphone_error_code)

    assert room.health.current.microphone_error_code == expected_code, room.health.current.microphone_error


@pytest.mark.parametrize(("verify_tls", "expected_state"), [(True, "unavailable"), (False, "listening")])
async def test_rtsps_with_an_untrusted_certificate_needs_verification_off(
    start_camera, run_source, tmp_path, verify_tls, expected_state
):
    trustme.CA().issue_cert("camera.invalid").private_key_and_cert_chain_pem.write_to_path(tmp_path / "camera.pem")
    _, port = start_camera("g711", tmp_path / "camera.pem")
    source = create_source(f"rtsps://viewer:p%40ss%2Fword@127.0.0.1:{port}/g711", verify_tls=verify_tls)

    async with run_source(source) as room:
        await wait_until(lambda: room.health.current.microphone_state != "starting")
        assert room.health.current.microphone_state == expected_state, room.health.current.microphone_error


@pytest.mark.skipif(not shutil.which("icecast2"), reason="icecast2 is not installed")
@pytest.mark.parametrize(("muxer", "content_type"), [("mp3", "audio/mpeg"), ("opus", "audio/ogg")])
async def test_icecast_mount_is_reconnected_after_its_source_returns(
    start_process, run_source, consumer, tmp_path, muxer, content_type
):
    port = find_free_port()
    config_path = tmp_path / "icecast.xml"
    config_path.write_text(ICECAST_CONFIG.format(port=port, security="" if os.geteuid() else ICECAST_ROOT_SECURITY))
    start_process("icecast2", "-c", config_path)
    await wait_until(lambda: is_port_open(port))
    output = ("-f", muxer, "-content_type", content_type, f"icecast://source:secret@127.0.0.1:{port}/room")

    async with run_source(create_source(f"icecast://127.0.0.1:{port}/room"), retry_delay_s=0.5) as room:
        for _ in range(2):
            sender = start_process("ffmpeg", "-re", *TONE_INPUT, *output)
            await assert_tone_arrives(room, consumer)
            sender.kill()
            await wait_until(lambda: room.health.current.microphone_state == "unavailable")


@pytest.mark.parametrize(
    ("scheme", "output_options", "pcm_format"),
    [
        ("rtp", "-ar 8000 -c:a pcm_alaw -f rtp", None),
        ("rtp", "-ar 44100 -c:a pcm_s16be -f rtp", None),
        ("rtp", "-c:a aac -f rtp_mpegts", None),
        ("udp", "-c:a aac -f mpegts", None),
        ("udp", "-ar 16000 -f s16le -flush_packets 1", PcmFormat("s16le", 16000, 1)),
    ],
)
async def test_datagram_stream_from_ffmpeg_arrives_only_on_the_named_address(
    start_process, run_source, consumer, scheme, output_options, pcm_format
):
    port = find_free_port()
    url = f"{scheme}://127.0.0.1:{port}"
    start_process("ffmpeg", "-re", *TONE_INPUT, *output_options.split(), url, stdout=subprocess.DEVNULL)

    async with run_source(create_source(url, pcm_format=pcm_format)) as room:
        await assert_tone_arrives(room, consumer)
        assert f"0100007F:{port:04X} " in read_udp_socket_table()


def read_udp_socket_table():
    return Path("/proc/net/udp").read_text()
