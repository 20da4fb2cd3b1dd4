"""The child process that receives and decodes one network stream. Killing it closes the connection, even in a stall.

It reads a `StreamRequest` from stdin as one line of JSON, and writes the capture protocol. It does not import NumPy,
because there is one such process per room.
"""

import ipaddress
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

import av
import msgspec
from av.container import InputContainer

from earmark.daemon.inputs.capture_protocol import (
    SAMPLE_BYTES,
    CaptureHeader,
    exit_with_parent,
    write_block,
    write_header,
)
from earmark.daemon.inputs.pacing import Pacer
from earmark.daemon.inputs.stream_request import StreamRequest
from earmark.daemon.state.device import DeviceError, DeviceErrorCode, DeviceInfo

# What FFmpeg may open for each scheme, including through a redirect or a playlist. None of them reads a local file.
PROTOCOL_WHITELISTS = {
    "http": "http,https,tcp,tls",
    "https": "https,tcp,tls",
    "rtsp": "rtp,tcp,tls,udp",
    "rtsps": "rtp,tcp,tls,udp",
    "rtp": "rtp,udp",
    "udp": "udp",
}
DATAGRAM_SCHEMES = ("rtp", "udp")
PROBE_DURATION_US = 500_000  # FFmpeg's default delays the first block of MPEG-TS by 5 s
PROBE_BYTES = 1 << 20
UDP_FIFO_PACKET_COUNT = 4096  # of 188 bytes; FFmpeg's default takes 5 MB
SAMPLE_RATE_RANGE_HZ = range(4_000, 192_001)  # these two bound the size of the ring buffer
MAX_CHANNEL_COUNT = 16
MAX_CONCEALED_GAP_S = 2.0  # a longer jump of the timestamps is a restart of the sender, not packet loss


def main() -> None:
    request = msgspec.json.decode(sys.stdin.buffer.readline(), type=StreamRequest)
    exit_with_parent()
    info = DeviceInfo(capture_pid=os.getpid(), kind="stream", name=request.display_name)
    try:
        frames = decode_frames(_open_container(request))
        first_frame = next(frames, None)
        if first_frame is None:
            raise DeviceError(DeviceErrorCode.NO_AUDIO, "it ended before any audio")
        info = _describe_stream(info, first_frame, request)
    except av.FFmpegError as error:
        code, reason = _classify_error(error, urlsplit(request.url).scheme)
        write_header(CaptureHeader(info, code, f"{request.display_name}: {reason}"))
        return
    except DeviceError as error:
        write_header(CaptureHeader(info, error.code, f"{request.display_name}: {error}"))
        return

    write_header(CaptureHeader(info))
    conceal_loss = urlsplit(request.url).scheme in DATAGRAM_SCHEMES
    chunks = convert_frames(itertools.chain([first_frame], frames), conceal_loss=conceal_loss)
    block_bytes = SAMPLE_BYTES * info.block_length * info.captured_channel_count
    pending_bytes = bytearray()
    pacer = Pacer()
    for chunk in chunks:
        pending_bytes += chunk
        while len(pending_bytes) >= block_bytes:
            pacer.wait_for_block(info.block_duration_s)
            write_block(bytes(pending_bytes[:block_bytes]))
            del pending_bytes[:block_bytes]


def decode_frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    """Yield the frames of the first audio stream, skipping invalid packets. Raise `DeviceError` if there is none."""
    if not container.streams.audio or container.streams.audio[0].codec_context is None:
        raise DeviceError(DeviceErrorCode.NO_AUDIO, "it has no audio track in a known codec")
    stream = container.streams.audio[0]
    stream.codec_context.thread_count = 1
    for packet in container.demux(stream):
        try:
            yield from packet.decode()
        except av.FFmpegError:
            continue  # the parent's read timeout ends a stream that has only such packets


def convert_frames(frames: Iterable[av.AudioFrame], *, conceal_loss: bool) -> Iterator[bytes]:
    """Yield interleaved float32 samples, at the first frame's sample rate and with its channels.

    Args:
        conceal_loss: Fill a gap in the timestamps with zeros, so that a lost packet does not shift the later audio.
    """
    output_format: tuple[av.AudioLayout, int] | None = None
    next_timestamp_s: float | None = None
    for _, section in itertools.groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.rate)):
        resampler = None
        for frame in section:
            output_format = output_format or (frame.layout, frame.rate)
            layout, sample_rate_hz = output_format
            resampler = resampler or av.AudioResampler("flt", layout, sample_rate_hz)
            sample_bytes = SAMPLE_BYTES * layout.nb_channels
            if conceal_loss and frame.time is not None:
                duration_s = frame.samples / frame.rate
                gap_s = 0.0 if next_timestamp_s is None else frame.time - next_timestamp_s
                if duration_s / 2 < gap_s <= MAX_CONCEALED_GAP_S:
                    yield bytes(sample_bytes * round(gap_s * sample_rate_hz))
                next_timestamp_s = frame.time + duration_s
            frame.pts = None
            for converted_frame in resampler.resample(frame):
                yield bytes(converted_frame.planes[0])[: sample_bytes * converted_frame.samples]  # without padding


def _open_container(request: StreamRequest) -> InputContainer:
    url = urlsplit(request.url)
    options = {
        "protocol_whitelist": PROTOCOL_WHITELISTS[url.scheme],
        "analyzeduration": str(PROBE_DURATION_US),
        "probesize": str(PROBE_BYTES),
        "tls_verify": str(int(request.verify_tls)),
        "user_agent": "Earmark",
    }
    if request.ca_file:
        options["ca_file"] = request.ca_file
    format_name = None
    if url.scheme.startswith("rtsp"):
        options |= {"allowed_media_types": "audio", "rtsp_flags": "prefer_tcp"}
    elif url.scheme in DATAGRAM_SCHEMES:
        options |= {"fifo_size": str(UDP_FIFO_PACKET_COUNT), "overrun_nonfatal": "1"}
        if url.hostname and not _is_multicast_address(url.hostname):
            options["localaddr"] = url.hostname  # by default, FFmpeg binds to all addresses
    if request.pcm_format:
        format_name = request.pcm_format.sample_format
        options |= request.pcm_format.demuxer_options
    return av.open(request.url, "r", format=format_name, container_options=options)


def _classify_error(error: av.FFmpegError, scheme: str) -> tuple[DeviceErrorCode, str]:
    """Return a code and a reason. It uses only `strerror`, because the whole message quotes the URL."""
    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        return DeviceErrorCode.UNAUTHORIZED, str(error.strerror)
    if isinstance(error, av.HTTPOtherClientError) and scheme.startswith("rtsp"):
        # FFmpeg sends PLAY even if it has found no audio track to set up.
        return DeviceErrorCode.NO_AUDIO, "the server refuses to play, as it does if there is no audio track"
    return DeviceErrorCode.OPEN_FAILED, str(error.strerror)


def _is_multicast_address(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_multicast
    except ValueError:
        return False


def _describe_stream(info: DeviceInfo, frame: av.AudioFrame, request: StreamRequest) -> DeviceInfo:
    channel_count = frame.layout.nb_channels
    if frame.rate not in SAMPLE_RATE_RANGE_HZ or channel_count > MAX_CHANNEL_COUNT:
        raise DeviceError(
            DeviceErrorCode.NO_AUDIO,
            f"it has {channel_count} channels at {frame.rate} Hz; the limits are {MAX_CHANNEL_COUNT} channels "
            f"and {SAMPLE_RATE_RANGE_HZ[0]} to {SAMPLE_RATE_RANGE_HZ[-1]} Hz",
        )
    return info.with_format(frame.rate, channel_count, request.channels, round(request.block_duration_s * frame.rate))


if __name__ == "__main__":
    main()
