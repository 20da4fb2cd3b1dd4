"""Simulation of the acoustic channel between a loudspeaker and a microphone array.

It shares no code with the room simulations of the demo and of training, so that a modeling error there cannot flatter
the scores. Source signals have the shape (samples,), and signals at the array (samples, microphones).
"""

import io
from dataclasses import dataclass

import numpy as np
import pyroomacoustics as pra
import soundfile
import soxr
from numpy.random import Generator
from scipy import ndimage, signal

from benchmarks.accuracy.corpus import SAMPLE_RATE_HZ, Corpus

MICROPHONE_COUNT = 4
ARRAY_RADIUS_M = 0.0325
ARRAY_HEIGHT_M = 1.0
MAX_ARRAY_OFFSET_M = 0.2  # from the center of the floor, on each axis

MIN_ROOM_SIZE_M = (5.0, 4.6, 2.5)
MAX_ROOM_SIZE_M = (8.0, 6.0, 3.2)
MAX_REFLECTION_ORDER = 45
RT60_VALUES_S = (0.25, 0.3, 0.35, 0.4, 0.5, 0.6)  # one room each

SOURCE_POSITION_COUNT = 9  # in each room; consecutive positions are 80 degrees apart
LOUDSPEAKER_POSITION = 0
SOURCE_DISTANCE_RANGE_M = (1.0, 2.0)
SOURCE_HEIGHT_RANGE_M = (1.0, 1.6)

LOUDSPEAKER_CUTOFF_HZ = 150
LOUDSPEAKER_CLIPPING_LEVEL = 4  # relative to the RMS
TALKER_SPEED_RANGE = (0.75, 1.1)
CROWD_NOISE_GAIN = 0.7  # relative to the talker at the same position

AGC_TARGET_RMS = 0.1
AGC_WINDOW_SAMPLES = SAMPLE_RATE_HZ // 2
AGC_FLOOR_RATIO = 0.1  # of the overall RMS; limits the gain in pauses
OPUS_COMPRESSION_LEVEL = 0.93  # libsndfile's scale; about 24 kbit/s


@dataclass(frozen=True)
class Room:
    impulse_responses: list[np.ndarray]  # (taps, microphones), for each source position

    def render_source(self, samples: np.ndarray, position_index: int, microphone_count: int) -> np.ndarray:
        """Return the source image of `samples` at the first `microphone_count` microphones, with the same length."""
        impulse_response = self.impulse_responses[position_index][:, :microphone_count]
        return signal.oaconvolve(samples[:, None], impulse_response, axes=0)[: len(samples)]


def generate_room(rng: Generator, rt60_s: float) -> Room:
    """Simulate a living room or a small café by the image source method, with sources all around the array."""
    size_m = rng.uniform(MIN_ROOM_SIZE_M, MAX_ROOM_SIZE_M)
    absorption, reflection_order = pra.inverse_sabine(rt60_s, size_m)
    shoebox = pra.ShoeBox(
        size_m,
        fs=SAMPLE_RATE_HZ,
        materials=pra.Material(absorption),
        max_order=min(reflection_order, MAX_REFLECTION_ORDER),
    )
    array_center_m = size_m[:2] / 2 + rng.uniform(-MAX_ARRAY_OFFSET_M, MAX_ARRAY_OFFSET_M, 2)
    microphone_xy_m = pra.circular_2D_array(array_center_m, MICROPHONE_COUNT, 0, ARRAY_RADIUS_M)
    shoebox.add_microphone_array(np.vstack([microphone_xy_m, np.full(MICROPHONE_COUNT, ARRAY_HEIGHT_M)]))

    first_azimuth = rng.uniform(0, 2 * np.pi)
    for position_index in range(SOURCE_POSITION_COUNT):
        azimuth = first_azimuth + position_index * 4 * np.pi / SOURCE_POSITION_COUNT
        distance_m = rng.uniform(*SOURCE_DISTANCE_RANGE_M)
        source_xy_m = array_center_m + distance_m * np.array([np.cos(azimuth), np.sin(azimuth)])
        shoebox.add_source([*source_xy_m, rng.uniform(*SOURCE_HEIGHT_RANGE_M)])
    shoebox.compute_rir()

    # Remove the latency of pyroomacoustics' fractional delay filters, and truncate to a common length.
    start_tap = pra.constants.get("frac_delay_length") // 2
    end_tap = min(len(response) for microphone_responses in shoebox.rir for response in microphone_responses)
    impulse_responses = []
    for position_index in range(SOURCE_POSITION_COUNT):
        columns = [microphone_responses[position_index][start_tap:end_tap] for microphone_responses in shoebox.rir]
        impulse_responses.append(np.stack(columns, axis=1).astype(np.float32))
    return Room(impulse_responses)


def simulate_loudspeaker(samples: np.ndarray) -> np.ndarray:
    """Apply the high-pass response and the soft clipping of a small loudspeaker."""
    high_pass = signal.butter(2, LOUDSPEAKER_CUTOFF_HZ, "highpass", fs=SAMPLE_RATE_HZ, output="sos")
    filtered = signal.sosfilt(high_pass, samples)
    return np.tanh(normalize_rms(filtered) / LOUDSPEAKER_CLIPPING_LEVEL).astype(np.float32)


def draw_speech(corpus: Corpus, rng: Generator, sample_count: int) -> np.ndarray:
    """Return one talker's speech at unit RMS. Random resampling derives many talkers from each recorded one."""
    recording = corpus.speech_recordings[rng.integers(len(corpus.speech_recordings))]
    speech = draw_excerpt(recording, rng, 2 * sample_count)
    speed = rng.uniform(*TALKER_SPEED_RANGE)
    return normalize_rms(soxr.resample(speech, SAMPLE_RATE_HZ * speed, SAMPLE_RATE_HZ)[:sample_count])


def simulate_cafe(corpus: Corpus, room: Room, rng: Generator, sample_count: int, microphone_count: int) -> np.ndarray:
    """Render a talker and an excerpt of crowd noise at each of the eight positions other than the loudspeaker's."""
    mixture = np.zeros((sample_count, microphone_count), np.float32)
    for position_index in range(LOUDSPEAKER_POSITION + 1, SOURCE_POSITION_COUNT):
        speech = draw_speech(corpus, rng, sample_count)
        crowd_noise = normalize_rms(draw_excerpt(corpus.crowd_noise, rng, sample_count))
        mixture += room.render_source(speech + CROWD_NOISE_GAIN * crowd_noise, position_index, microphone_count)
    return mixture


def simulate_phone_channel(samples: np.ndarray) -> np.ndarray:
    """Apply automatic gain control (AGC), then encode and decode as Opus."""
    short_term_power = ndimage.uniform_filter1d(samples.astype(np.float64) ** 2, AGC_WINDOW_SAMPLES)
    envelope = np.sqrt(np.abs(short_term_power)) + AGC_FLOOR_RATIO * compute_rms(samples)
    compressed = np.clip(AGC_TARGET_RMS * samples / envelope, -1, 1)
    encoded = io.BytesIO()
    soundfile.write(
        encoded, compressed, SAMPLE_RATE_HZ, format="OGG", subtype="OPUS", compression_level=OPUS_COMPRESSION_LEVEL
    )
    encoded.seek(0)
    return soundfile.read(encoded, dtype="float32")[0]


def draw_excerpt(samples: np.ndarray, rng: Generator, sample_count: int) -> np.ndarray:
    """Return `sample_count` samples from a random offset, wrapping around at the end."""
    return np.take(samples, rng.integers(len(samples)) + np.arange(sample_count), mode="wrap")


def normalize_rms(samples: np.ndarray) -> np.ndarray:
    return samples / compute_rms(samples)


def compute_rms(samples: np.ndarray) -> np.float32:
    """Return the RMS over all axes. It is never zero, so it is safe as a divisor."""
    return np.float32(np.sqrt(np.mean(np.square(samples, dtype=np.float64))) + 1e-9)


def db_to_amplitude(level_db: float) -> np.float32:
    return np.float32(10 ** (level_db / 20))
