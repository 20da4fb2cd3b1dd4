"""Generated music, and audio files of it written by real encoders and taggers."""

import io
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import mediafile
import numpy as np
import soundfile
import soxr
from PIL import Image

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ

TRACK_DURATION_S = 30
TITLES = ["First", "Second", "Third", "Fourth"]  # of the shared library; a title's index is the seed of its music


def get_excerpt(title, start_s, duration_s):
    """Return mono samples of a track of the shared library."""
    samples = generate_music(TITLES.index(title), TRACK_DURATION_S)
    return samples[round(start_s * SAMPLE_RATE_HZ) : round((start_s + duration_s) * SAMPLE_RATE_HZ)]


def generate_silence(duration_s):
    return np.zeros(round(duration_s * SAMPLE_RATE_HZ), np.float32)


def change_tempo_and_pitch(samples, tempo, pitch):
    """Resample, which scales both by `pitch`, and then correct the tempo with FFmpeg's `atempo`."""
    resampled = soxr.resample(samples, SAMPLE_RATE_HZ * pitch, SAMPLE_RATE_HZ)
    frame = av.AudioFrame.from_ndarray(resampled[None], "flt", "mono")
    frame.rate = SAMPLE_RATE_HZ
    graph = av.filter.Graph()
    source = graph.add_abuffer(format="flt", sample_rate=frame.rate, layout="mono", time_base=Fraction(1, frame.rate))
    graph.link_nodes(source, graph.add("atempo", str(tempo / pitch)), graph.add("abuffersink")).configure()
    graph.push(frame)
    graph.push(None)
    blocks = []
    with suppress(EOFError):
        while True:
            blocks.append(graph.pull().to_ndarray()[0])
    return np.concatenate(blocks)


def generate_png(seed=0, size_pixels=16) -> bytes:
    """Return a square image of noise."""
    pixels = np.random.default_rng(seed).integers(256, size=(size_pixels, size_pixels, 3), dtype=np.uint8)
    png_file = io.BytesIO()
    Image.fromarray(pixels).save(png_file, "PNG")
    return png_file.getvalue()


def write_audio(
    path: Path, samples, sample_rate_hz=SAMPLE_RATE_HZ, channel_count=1, codec=None, cover=None, **tags
) -> Path:
    """Write an audio file, and return `path`.

    Args:
        path: Its suffix selects the container. Missing parent directories are created.
        samples: Mono at `SAMPLE_RATE_HZ`, shape `(samples,)`.
        sample_rate_hz: Of the file.
        channel_count: Each channel gets the same signal.
        codec: An FFmpeg codec for .m4a, otherwise a libsndfile subtype.
        cover: An image file's bytes, embedded as the front cover.
        **tags: Fields of `mediafile.MediaFile`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    resampled = soxr.resample(samples, SAMPLE_RATE_HZ, sample_rate_hz)
    frames = np.tile(resampled[:, None], channel_count)
    if path.suffix == ".m4a":
        _write_mp4(path, frames, sample_rate_hz, codec)
    else:
        soundfile.write(path, frames, sample_rate_hz, codec, format="OGG" if path.suffix == ".opus" else None)
    if cover:
        tags["images"] = [mediafile.Image(cover, type=mediafile.ImageType.front)]
    if tags:
        write_tags(path, **tags)
    return path


def write_song(path: Path, seed=0, duration_s=6, **options) -> Path:
    """Write generated music with the `options` of `write_audio`, and return `path`."""
    return write_audio(path, generate_music(seed, duration_s), **options)


def write_tags(path, **tags):
    media_file = mediafile.MediaFile(path)
    media_file.update(tags)
    media_file.save()


def _write_mp4(path, frames, sample_rate_hz, codec):
    layout = {1: "mono", 2: "stereo"}[frames.shape[1]]
    audio_frame = av.AudioFrame.from_ndarray(frames.reshape(1, -1), "flt", layout)
    audio_frame.rate = sample_rate_hz
    audio_frame.pts = 0
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, sample_rate_hz, layout=layout)
        container.mux(stream.encode(audio_frame))
        container.mux(stream.encode(None))  # flushes the encoder
