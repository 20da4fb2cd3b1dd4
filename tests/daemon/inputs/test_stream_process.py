"""Network inputs through the real stream process, from senders on loopback."""

import asyncio
import socket
import ssl
import struct
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import numpy as np
import pytest
import trustme
from aiohttp import test_utils, web

from earmark.config.input_address import InputAddress
from earmark.daemon.inputs.process_source import SourceTimeouts, create_stream_source
from earmark.daemon.inputs.stream_request import StreamRequest
from earmark.daemon.state.device import DeviceErrorCode
from earmark.index.media.pcm_format import PcmFormat
from tests.support.audio_files import write_audio
from tests.support.servers import find_free_port, wait_until

PASSWORD = "p@ss/w:rd+ü %41"
STEREO_FORMAT = PcmFormat("s16le", 8000, 2)
STEREO_SAMPLES = np.tile(np.array([[8192, -16384]], "<i2"), (8000, 1))
RTP_PACKET_LENGTH = 160  # samples
MULAW_MAX_CODE = b"\x80"


def create_source(url, *, password=None, read_timeout_s=60.0, **options):
    address = InputAddress(url)
    request = StreamRequest(address.build_url(password and "viewer", password), str(address), **options)
    return create_stream_source(request, SourceTimeouts(60.0, read_timeout_s))


class PcmServer:
    """Sends one second of raw PCM to each client, and then stalls until the client disconnects."""

    def __init__(self):
        self.connection_count = 0
        self.open_connection_count = 0

    async def handle_request(self, request):
        if "login" in request.query:
            header = request.headers.get("Authorization")
            if not header or aiohttp.BasicAuth.decode(header, "utf-8").password != PASSWORD:
                raise web.HTTPUnauthorized(headers={"WWW-Authenticate": 'Basic realm="camera"'})
        self.connection_count += 1
        self.open_connection_count += 1
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(STEREO_SAMPLES.tobytes())
        try:
            await asyncio.Event().wait()
        finally:
            self.open_connection_count -= 1


@asynccontextmanager
async def serve_http(handler, **options):
    application = web.Application()
    application.router.add_get("/{name:.*}", handler)
    server = test_utils.TestServer(application)
    await server.start_server(**options)
    try:
        yield str(server.make_url("/"))
    finally:
        await server.close()


async def wait_for_error(room):
    await wait_until(lambda: room.health.current.microphone_state == "unavailable")
    return room.health.current


async def test_stream_logs_in_outside_argv_and_is_closed_by_the_privacy_switch(run_source, consumer):
    server = PcmServer()
    async with serve_http(server.handle_request) as url:
        source = create_source(f"{url}?login", password=PASSWORD, pcm_format=STEREO_FORMAT, channels=(1,))
        async with run_source(source) as room:
            await wait_until(lambda: consumer.blocks)
            process_path = Path(f"/proc/{room.state.device.capture_pid}")
            assert process_path.joinpath("cmdline").read_bytes().endswith(b".stream_process\0")

            room.privacy_switch.set_state(is_on=False)
            await wait_until(lambda: server.open_connection_count == 0)

    assert consumer.blocks[0][0].tolist() == [-0.5]


async def test_stalled_stream_is_reported_and_reconnected(run_source, consumer):
    server = PcmServer()
    async with serve_http(server.handle_request) as url:
        source = create_source(url, pcm_format=STEREO_FORMAT, read_timeout_s=0.2)
        async with run_source(source, retry_delay_s=0.001) as room:
            assert (await wait_for_error(room)).microphone_error_code == DeviceErrorCode.TIMEOUT
            await wait_until(lambda: server.connection_count >= 2 and consumer.sample_count > len(STEREO_SAMPLES))


async def test_refused_login_is_reported_without_any_secret(run_source):
    async with (
        serve_http(PcmServer().handle_request) as url,
        run_source(create_source(f"{url}path-token?login", password="wrong-password")) as room,
    ):
        health = await wait_for_error(room)

    assert health.microphone_error_code == DeviceErrorCode.UNAUTHORIZED
    assert health.microphone_error == f"{url.rstrip('/')}: Server returned 401 Unauthorized (authorization failed)"


@pytest.mark.parametrize("name", ["list.m3u8", "list.ffconcat", "redirect"])
async def test_stream_cannot_open_a_local_file(run_source, consumer, tmp_path, name):
    file_url = f"file://{write_audio(tmp_path / 'private.mp3', np.zeros(32_000, np.float32))}"
    playlists = {
        "list.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{file_url}\n#EXT-X-ENDLIST\n",
        "list.ffconcat": f"ffconcat version 1.0\nfile '{file_url}'\n",
    }

    async def handle_request(request):
        if name not in playlists:
            return web.Response(status=302, headers={"Location": file_url})
        return web.Response(text=playlists[name])

    async with serve_http(handle_request) as url, run_source(create_source(url + name)) as room:
        assert (await wait_for_error(room)).microphone_error_code == DeviceErrorCode.OPEN_FAILED

    assert consumer.blocks == []


@pytest.mark.parametrize(("is_trusted", "expected_state"), [(True, "listening"), (False, "unavailable")])
async def test_https_certificate_is_verified(run_source, tmp_path, is_trusted, expected_state):
    authority = trustme.CA()
    server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(server_context)
    (authority if is_trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")

    async with (
        serve_http(PcmServer().handle_request, ssl=server_context) as url,
        run_source(create_source(url, pcm_format=STEREO_FORMAT, ca_file=str(tmp_path / "ca.pem"))) as room,
    ):
        await wait_until(lambda: room.health.current.microphone_state != "starting")
        assert room.health.current.microphone_state == expected_state


async def test_lost_rtp_packets_become_silence_of_the_same_duration(run_source, consumer):
    port = find_free_port()
    loss_period = 25  # packets

    async def send_packets():
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for index in range(1 << 16):
                header = struct.pack(">BBHII", 0x80, 0, index, index * RTP_PACKET_LENGTH, 1)
                if index % loss_period:
                    sender.sendto(header + MULAW_MAX_CODE * RTP_PACKET_LENGTH, ("127.0.0.1", port))
                await asyncio.sleep(0.005)

    sender_task = asyncio.create_task(send_packets())
    try:
        async with run_source(create_source(f"rtp://127.0.0.1:{port}")):
            await wait_until(lambda: consumer.sample_count > 3 * loss_period * RTP_PACKET_LENGTH)
    finally:
        sender_task.cancel()

    is_silent = np.concatenate(consumer.blocks)[:, 0] == 0
    gap_starts = np.flatnonzero(is_silent[1:] & ~is_silent[:-1])
    assert np.diff(gap_starts)[-1] == loss_period * RTP_PACKET_LENGTH
