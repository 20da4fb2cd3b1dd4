"""The request that the stream process reads from stdin. It is not an argument, because it may hold credentials."""

from dataclasses import dataclass, field

from earmark.daemon.inputs.capture_protocol import DEFAULT_BLOCK_DURATION_S
from earmark.index.media.pcm_format import PcmFormat


@dataclass(frozen=True)
class StreamRequest:
    url: str = field(repr=False)
    display_name: str  # for logs and the health; it holds no secret
    channels: tuple[int, ...] = ()  # empty selects all
    pcm_format: PcmFormat | None = None  # if the stream has no header
    verify_tls: bool = True
    ca_file: str | None = None  # FFmpeg's wheel does not know where this system keeps its trusted certificates
    block_duration_s: float = DEFAULT_BLOCK_DURATION_S
