"""The format of raw PCM, which has no header that would describe it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PcmFormat:
    sample_format: str  # the name of one of FFmpeg's raw demuxers, such as s16le
    sample_rate_hz: int
    channel_count: int

    @property
    def demuxer_options(self) -> dict[str, str]:
        return {"sample_rate": str(self.sample_rate_hz), "ch_layout": f"{self.channel_count}C"}
