"""Audio files in the containers that only FFmpeg writes."""

import av
import numpy as np
import soxr

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ


def encode_with_ffmpeg(path, codec, *, layout="stereo", sample_rate_hz=48_000, options=None, **metadata):
    """Write 2 s of music, and return `path`."""
    samples = soxr.resample(generate_music(0, 2), SAMPLE_RATE_HZ, sample_rate_hz)
    frame = av.AudioFrame.from_ndarray(np.tile(samples, (av.AudioLayout(layout).nb_channels, 1)), "fltp", layout)
    frame.rate = sample_rate_hz
    frame.pts = 0
    with av.open(path, "w") as container:
        container.metadata.update(metadata)
        stream = container.add_stream(codec, sample_rate_hz, options, layout=layout, bit_rate=64_000)
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path
