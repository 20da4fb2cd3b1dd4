"""The figures of docs/separation.md that `benchmarks.accuracy` does not give.

    python -m benchmarks.separation EXPERIMENT...

The mixtures of `python -m benchmarks.accuracy build` must exist.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyroomacoustics as pra
import soundfile
import soxr
from numpy.random import Generator
from numpy.typing import ArrayLike
from sklearn.decomposition import FastICA

from benchmarks.accuracy.acoustics import (
    LOUDSPEAKER_POSITION,
    MICROPHONE_COUNT,
    RT60_VALUES_S,
    Room,
    compute_rms,
    db_to_amplitude,
    draw_speech,
    generate_room,
    normalize_rms,
    simulate_loudspeaker,
)
from benchmarks.accuracy.build import (
    MIXTURE_DURATION_S,
    MIXTURE_SENSOR_NOISE_DB,
    MIXTURE_SOURCE_RMS,
    SOURCE_IMAGES_SUFFIX,
    draw_passage,
)
from benchmarks.accuracy.corpus import DEFAULT_DATA_DIRECTORY, SCORING_CORPUS_PATH, Corpus, load_corpus, load_speech
from benchmarks.bss_metrics import CONVERGED_SPAN, compute_improvements, separate_mixture
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.separation.base import MAX_SOURCE_COUNT
from earmark.dsp.separation.ica.fastica import (
    CONVERGENCE_TOLERANCE,
    SymmetricFastIca,
    evaluate_kurtosis,
    evaluate_log_cosh,
)
from earmark.dsp.separation.registry import SEPARATOR_FACTORIES
from earmark.dsp.spectral.stft import Stft
from earmark.dsp.types import Samples
from earmark.engine.offline_separation import OfflineSeparation
from earmark.engine.protocols import EmptyIndex

MIXTURE_SET_NAME = "4mic-1talker"
MIXTURE_SAMPLE_COUNT = MIXTURE_DURATION_S * SAMPLE_RATE_HZ
TALKER_POSITION = 1

AUXIVA_ITERATION_COUNT = 20
ICA_WINDOW_LENGTH = 4 * SAMPLE_RATE_HZ
ICA_HOP_LENGTH = SAMPLE_RATE_HZ // 2

CLOCK_DRIFT = 50e-6
STEREO_POSITIONS = (0, 5)  # 40 degrees apart

MOVE_TIME_S = 15
MOVEMENT_DURATION_S = 22
PRE_MOVE_SPAN_S = 5
POST_MOVE_SPAN_S = 2

UNSEEN_SPEECH_PACKAGE = "asterisk-core-sounds-ru-g722"
VOCAL_GAIN = 0.7  # relative to the accompaniment

STABILITY_DURATION_HOURS = 6


class Mixture(NamedTuple):
    samples: Samples  # (samples, microphones)
    sources: Samples  # the source images at microphone 0: (sources, samples)


class Scene(NamedTuple):
    """A room and its dry source signals."""

    rng: Generator
    room: Room
    music: Samples
    speech: list[Samples]  # two talkers


class Movement(NamedTuple):
    """A jump of one source by 160 degrees."""

    name: str
    source_index: int  # 0 for the music and 1 for the speech; it is also the initial position
    final_position: int
    recovery_time_s: int  # from the jump to the end of the scored span


MOVEMENTS = (
    Movement("talker", TALKER_POSITION, final_position=3, recovery_time_s=3),
    Movement("loudspeaker", LOUDSPEAKER_POSITION, final_position=7, recovery_time_s=6),
)


def compare_methods(data_directory: Path) -> None:
    """Print each separation method's SDR improvements and CPU time."""
    _warm_up_separator(data_directory)
    rows: dict[str, list[list[float]]] = defaultdict(list)
    for mixture in _read_mixtures(data_directory):
        for method in SEPARATOR_FACTORIES:
            result = separate_mixture(mixture.samples, method=method)
            sdr_db = _score_streams(mixture, result.streams)
            rows[method].append([*sdr_db, 1e3 * result.cpu_time_s / MIXTURE_DURATION_S])
    for method, method_rows in rows.items():
        print(method, "music SDR, speech SDR, CPU ms per second:", _average_rows(method_rows))


def compare_cpu_time(data_directory: Path) -> None:
    """Time the default method from samples to samples, and pyroomacoustics' AuxIVA from spectra to spectra.

    The two alternate, so that other load on the machine affects both equally.
    """
    _warm_up_separator(data_directory)
    earmark_time_s = 0.0
    auxiva_time_s = 0.0
    duration_s = 0.0
    for mixture in _read_mixtures(data_directory):
        duration_s += len(mixture.samples) / SAMPLE_RATE_HZ
        earmark_time_s += separate_mixture(mixture.samples).cpu_time_s
        spectra = Stft(MICROPHONE_COUNT).push(mixture.samples.T).transpose(1, 2, 0).astype(complex, order="C")
        start_time_s = time.process_time()
        pra.bss.auxiva(spectra, n_iter=AUXIVA_ITERATION_COUNT)
        auxiva_time_s += time.process_time() - start_time_s
    print(
        f"CPU ms per second: Earmark {1e3 * earmark_time_s / duration_s:.1f},",
        f"AuxIVA {1e3 * auxiva_time_s / duration_s:.1f}; ratio {auxiva_time_s / earmark_time_s:.1f}",
    )


def compare_fastica(data_directory: Path) -> None:
    """Compare FastICA with scikit-learn's on sliding windows of instantaneous mixtures of music and two talkers."""
    corpus = load_corpus(SCORING_CORPUS_PATH, data_directory)
    for contrast_name, contrast in ("logcosh", evaluate_log_cosh), ("cube", evaluate_kurtosis):
        sir_rows_db = []
        earmark_time_s = 0.0
        sklearn_time_s = 0.0
        for scene in _generate_scenes(corpus):
            sources = np.stack([normalize_rms(scene.music), *scene.speech])
            source_count = len(sources)
            mixing_matrix = scene.rng.standard_normal((source_count, source_count), np.float32)
            mixture = mixing_matrix @ sources
            earmark_ica = SymmetricFastIca(source_count, source_count, contrast)
            sklearn_ica = FastICA(fun=contrast_name, whiten_solver="eigh", tol=CONVERGENCE_TOLERANCE, random_state=0)
            for end_sample in range(ICA_WINDOW_LENGTH, MIXTURE_SAMPLE_COUNT, ICA_HOP_LENGTH):
                window = mixture[:, end_sample - ICA_WINDOW_LENGTH : end_sample]
                start_time_s = time.process_time()
                earmark_ica.fit_window(window)
                split_time_s = time.process_time()
                sklearn_ica.fit(window.T)
                sklearn_time_s += time.process_time() - split_time_s
                earmark_time_s += split_time_s - start_time_s
                demixing_matrices = (earmark_ica.demixing_matrix, sklearn_ica.components_)
                sir_rows_db.append([_compute_sir_db(matrix @ mixing_matrix) for matrix in demixing_matrices])
        speedup = sklearn_time_s / earmark_time_s
        print(contrast_name, "SIR of Earmark, scikit-learn:", _average_rows(sir_rows_db), f"speedup {speedup:.1f}")


def measure_clock_drift(data_directory: Path) -> None:
    """Cancel a known stereo track from two loudspeakers at one microphone, with a sample clock offset."""
    corpus = load_corpus(SCORING_CORPUS_PATH, data_directory)
    stereo_tracks = [path for path in corpus.known_tracks if soundfile.info(path).channels == 2]
    speech_sdrs_db = []
    for scene in _generate_scenes(corpus):
        passage = draw_passage(stereo_tracks, scene.rng, MIXTURE_SAMPLE_COUNT)
        track_samples, track_rate_hz = soundfile.read(passage.path, dtype="float32")
        start_sample = round(passage.start_s * track_rate_hz)
        excerpt = track_samples[start_sample : start_sample + (MIXTURE_DURATION_S + 1) * track_rate_hz]
        channels = soxr.resample(excerpt, track_rate_hz, SAMPLE_RATE_HZ * (1 + CLOCK_DRIFT))[:MIXTURE_SAMPLE_COUNT].T
        loudspeaker_images = [
            scene.room.render_source(simulate_loudspeaker(channel), position_index, 1)
            for channel, position_index in zip(channels, STEREO_POSITIONS, strict=True)
        ]
        speech_image = scene.room.render_source(scene.speech[0], TALKER_POSITION, 1)
        mixture = _mix_images(scene.rng, np.sum(loudspeaker_images, axis=0), speech_image)
        streams = separate_mixture(mixture.samples, known_track=passage.path).streams
        speech_sdrs_db.append(_score_streams(mixture, streams)[1])
    print("speech SDR:", np.round(speech_sdrs_db, 1), f"mean {np.mean(speech_sdrs_db):.1f}")


def measure_source_movement(data_directory: Path) -> None:
    """Print a source's SDR improvement before and after a jump, and if it is at the final position throughout."""
    corpus = load_corpus(SCORING_CORPUS_PATH, data_directory)
    for movement in MOVEMENTS:
        rows = [_score_movement(scene, movement) for scene in _generate_scenes(corpus)]
        print(movement.name, "SDR before, after, stationary:", _average_rows(rows))


def measure_unseen_speaker(data_directory: Path) -> None:
    """Separate a speaker who is not in the training data, from music without and with a voice mixed into it."""
    corpus = load_corpus(SCORING_CORPUS_PATH, data_directory)
    corpus = replace(corpus, speech_recordings=[load_speech(UNSEEN_SPEECH_PACKAGE, data_directory)])
    instrumental_rows: list[np.ndarray] = []
    vocal_rows: list[np.ndarray] = []
    for scene in _generate_scenes(corpus):
        vocal_music = normalize_rms(scene.music) + VOCAL_GAIN * scene.speech[1]
        speech_image = scene.room.render_source(scene.speech[0], TALKER_POSITION, MICROPHONE_COUNT)
        for music, rows in (scene.music, instrumental_rows), (vocal_music, vocal_rows):
            music_image = scene.room.render_source(music, LOUDSPEAKER_POSITION, MICROPHONE_COUNT)
            mixture = _mix_images(scene.rng, music_image, speech_image)
            rows.append(_score_streams(mixture, separate_mixture(mixture.samples).streams))
    print("music SDR, speech SDR:", _average_rows(instrumental_rows), "with vocals:", _average_rows(vocal_rows))


def measure_stability(data_directory: Path) -> None:
    """Separate one mixture in a loop. Print the levels and SDR improvements of its second pass, and once an hour."""
    mixture = next(_read_mixtures(data_directory))
    passes_per_hour = 3600 // MIXTURE_DURATION_S
    input_blocks = [mixture.samples] * (STABILITY_DURATION_HOURS * passes_per_hour)
    pending_output = np.empty((0, MAX_SOURCE_COUNT), np.float32)
    pass_count = 0
    for output_block in OfflineSeparation(EmptyIndex(), input_blocks, SAMPLE_RATE_HZ, MICROPHONE_COUNT, "wiener", None):
        pending_output = np.concatenate([pending_output, output_block])
        while len(pending_output) >= MIXTURE_SAMPLE_COUNT:
            streams = pending_output[:MIXTURE_SAMPLE_COUNT].T
            pending_output = pending_output[MIXTURE_SAMPLE_COUNT:]
            pass_count += 1
            if pass_count == 2 or pass_count % passes_per_hour == 0:
                levels_db = 20 * np.log10(streams[:2].std(axis=1))
                sdr_db = _score_streams(mixture, streams)
                elapsed_hours = pass_count / passes_per_hour
                print(f"{elapsed_hours:.2f} h: level", levels_db.round(2), "SDR", sdr_db.round(2), flush=True)


def _score_movement(scene: Scene, movement: Movement) -> list[float]:
    def render_source(samples: Samples, position_index: int) -> Samples:
        return scene.room.render_source(samples, position_index, MICROPHONE_COUNT)

    sample_count = MOVEMENT_DURATION_S * SAMPLE_RATE_HZ
    sources = [scene.music[:sample_count], scene.speech[0][:sample_count]]
    moving_source = sources[movement.source_index]
    other_index = 1 - movement.source_index
    other_image = render_source(sources[other_index], other_index)
    is_after_move = np.arange(sample_count) >= MOVE_TIME_S * SAMPLE_RATE_HZ
    moving_image = render_source(moving_source * ~is_after_move, movement.source_index)
    moving_image += render_source(moving_source * is_after_move, movement.final_position)
    stationary_image = render_source(moving_source, movement.final_position)

    recovered_time_s = MOVE_TIME_S + movement.recovery_time_s
    span_before = slice((MOVE_TIME_S - PRE_MOVE_SPAN_S) * SAMPLE_RATE_HZ, MOVE_TIME_S * SAMPLE_RATE_HZ)
    span_after = slice((recovered_time_s - POST_MOVE_SPAN_S) * SAMPLE_RATE_HZ, recovered_time_s * SAMPLE_RATE_HZ)
    sdrs_db = []
    for image, spans in (moving_image, [span_before, span_after]), (stationary_image, [span_after]):
        mixture = _mix_images(scene.rng, image, other_image)
        streams = separate_mixture(mixture.samples).streams
        sdrs_db += [_score_streams(mixture, streams, span)[0] for span in spans]
    return sdrs_db


def _warm_up_separator(data_directory: Path) -> None:
    separate_mixture(next(_read_mixtures(data_directory)).samples[:SAMPLE_RATE_HZ])


def _read_mixtures(data_directory: Path) -> Iterator[Mixture]:
    for path in sorted((data_directory / "mixtures" / MIXTURE_SET_NAME).glob("?.wav")):
        samples = soundfile.read(path, dtype="float32")[0]
        sources = soundfile.read(path.with_suffix(SOURCE_IMAGES_SUFFIX))[0].T
        yield Mixture(samples, sources)


def _generate_scenes(corpus: Corpus) -> Iterator[Scene]:
    for rt60_s in RT60_VALUES_S:
        rng = np.random.default_rng([corpus.seed, round(100 * rt60_s)])
        room = generate_room(rng, rt60_s)
        passage = draw_passage(corpus.known_tracks, rng, MIXTURE_SAMPLE_COUNT)
        music = simulate_loudspeaker(passage.samples[:MIXTURE_SAMPLE_COUNT])
        speech = [draw_speech(corpus, rng, MIXTURE_SAMPLE_COUNT) for _ in range(2)]
        yield Scene(rng, room, music, speech)


def _mix_images(rng: Generator, *images: Samples) -> Mixture:
    """Mix source images of shape (samples, microphones) at equal levels, and add sensor noise."""
    scaled_images = MIXTURE_SOURCE_RMS * np.stack([normalize_rms(image) for image in images])
    samples = scaled_images.sum(axis=0)
    sensor_noise = rng.standard_normal(samples.shape) * compute_rms(samples) * db_to_amplitude(MIXTURE_SENSOR_NOISE_DB)
    return Mixture(samples + sensor_noise, scaled_images[:, :, 0])


def _score_streams(mixture: Mixture, streams: Samples, span: slice = CONVERGED_SPAN) -> np.ndarray:
    """Return each source's SDR improvement, in dB."""
    return compute_improvements(mixture.sources, mixture.samples, streams, span).sdr_db


def _average_rows(rows: Sequence[ArrayLike]) -> np.ndarray:
    return np.array(rows).mean(axis=0).round(1)


def _compute_sir_db(global_matrix: np.ndarray) -> float:
    """Return the mean SIR of the outputs, from the product of the demixing and mixing matrices."""
    powers = np.sort(global_matrix**2, axis=1)
    return float(np.mean(10 * np.log10(powers[:, -1] / powers[:, :-1].sum(axis=1))))


EXPERIMENTS = {
    "methods": compare_methods,
    "cpu": compare_cpu_time,
    "fastica": compare_fastica,
    "clock-drift": measure_clock_drift,
    "source-movement": measure_source_movement,
    "unseen-speaker": measure_unseen_speaker,
    "stability": measure_stability,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--data-directory", type=Path, default=DEFAULT_DATA_DIRECTORY)
    options = parser.parse_args()
    for name in options.experiments:
        EXPERIMENTS[name](options.data_directory)


if __name__ == "__main__":
    main()
