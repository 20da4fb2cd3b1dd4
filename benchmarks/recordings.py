"""The recordings on which `benchmarks.scale` measures time and memory."""

from pathlib import Path

import numpy as np
import soundfile

from benchmarks.accuracy.acoustics import (
    LOUDSPEAKER_POSITION,
    MICROPHONE_COUNT,
    generate_room,
    normalize_rms,
    simulate_cafe,
    simulate_loudspeaker,
)
from benchmarks.accuracy.build import draw_passage
from benchmarks.accuracy.corpus import SAMPLE_RATE_HZ, Corpus, decode_file

RT60_S = 0.35
SIGNAL_GAIN = 0.05
SENSOR_NOISE_RMS = 1e-4

CLIP_COUNT = 40
CLIP_DURATION_S = 3
CLIP_PRE_ROLL_S = 1
SILENCE_DURATION_S = 900
SEARCH_DURATION_S = 300
MIXTURE_DURATION_S = 60
MIXTURE_PASSAGE_COUNT = 3
ALBUM_TRACK_COUNT = 12
FADE_OUT_DURATION_S = 20  # cut from the tracked recording, so that it triggers no second search


def write_recordings(corpus: Corpus, directory: Path) -> None:
    """Write these WAV files to `directory`:

    - clip-N: music in café noise at 0 dB, one microphone.
    - startup: 1 s of sensor noise, to measure the start-up alone.
    - silence, searching: sensor noise, and café noise without music, four microphones.
    - mixture: music in café noise at 0 dB, four microphones.
    - album, tracking: several complete tracks, and the longest track, one microphone.
    """
    rng = np.random.default_rng(0)
    room = generate_room(rng, RT60_S)

    def write_recording(name: str, samples: np.ndarray) -> None:
        sensor_noise = SENSOR_NOISE_RMS * rng.standard_normal(samples.shape)
        soundfile.write(directory / f"{name}.wav", SIGNAL_GAIN * samples + sensor_noise, SAMPLE_RATE_HZ)

    def render_music(samples: np.ndarray, microphone_count: int) -> np.ndarray:
        return normalize_rms(room.render_source(samples, LOUDSPEAKER_POSITION, microphone_count))

    def render_cafe(sample_count: int, microphone_count: int) -> np.ndarray:
        return normalize_rms(simulate_cafe(corpus, room, rng, sample_count, microphone_count))

    def render_noisy_passage(min_duration_s: int, microphone_count: int) -> np.ndarray:
        music = simulate_loudspeaker(draw_passage(corpus.known_tracks, rng, min_duration_s * SAMPLE_RATE_HZ).samples)
        return render_music(music, microphone_count) + render_cafe(len(music), microphone_count)

    clip_end_s = CLIP_PRE_ROLL_S + CLIP_DURATION_S
    for clip_index in range(CLIP_COUNT):
        clip = render_noisy_passage(clip_end_s, 1)[CLIP_PRE_ROLL_S * SAMPLE_RATE_HZ : clip_end_s * SAMPLE_RATE_HZ]
        write_recording(f"clip-{clip_index}", clip)
    write_recording("startup", np.zeros((SAMPLE_RATE_HZ, 1)))
    write_recording("silence", np.zeros((SILENCE_DURATION_S * SAMPLE_RATE_HZ, MICROPHONE_COUNT)))
    write_recording("searching", render_cafe(SEARCH_DURATION_S * SAMPLE_RATE_HZ, MICROPHONE_COUNT))

    passage_duration_s = MIXTURE_DURATION_S // MIXTURE_PASSAGE_COUNT
    passages = [render_noisy_passage(passage_duration_s, MICROPHONE_COUNT) for _ in range(MIXTURE_PASSAGE_COUNT)]
    write_recording("mixture", np.concatenate(passages)[: MIXTURE_DURATION_S * SAMPLE_RATE_HZ])

    album_indices = rng.permutation(len(corpus.known_tracks))[:ALBUM_TRACK_COUNT]
    album = [simulate_loudspeaker(decode_file(corpus.known_tracks[index])) for index in album_indices]
    write_recording("album", render_music(np.concatenate(album), 1))

    longest_track = max(map(decode_file, corpus.known_tracks), key=len)
    tracked_music = simulate_loudspeaker(longest_track[: -FADE_OUT_DURATION_S * SAMPLE_RATE_HZ])
    write_recording("tracking", render_music(tracked_music, 1))
