"""Compare the best match scores of audio that is not in the library with the predictions of `FalseAlarmModel`.

    python -m benchmarks.false_alarms CORPUS UNKNOWN LIBRARY... [--clips N] [--hours H] [--plot FILE.png]

CORPUS, from `training.data.download`, supplies speech and sound effects. UNKNOWN is music that no LIBRARY holds.
"""

import argparse
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.random import Generator

from benchmarks.distractors import decode_directory
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import Samples
from earmark.engine.events import Started
from earmark.engine.identification import compute_clip_likelihood, compute_clip_spectra, search_clip
from earmark.engine.parameters import DEFAULT_PARAMETERS
from earmark.engine.pipeline import Controls, Pipeline
from earmark.engine.protocols import FingerprintIndex
from earmark.index.library import Library
from training.data.clip_simulation import draw_passage
from training.data.corpus import Corpus, load_corpus, normalize_power
from training.data.noise_generators import (
    NoiseGenerator,
    generate_colored_noise,
    generate_effect,
    generate_impacts,
    generate_talker,
    generate_tone,
)
from training.data.room_simulation import add_reverberation, simulate_loudspeaker

CLIP_MODEL = DEFAULT_PARAMETERS.decision.clip_model
CLIP_DURATIONS_S = (1, 3, 5, 10)
LIVE_SCENE_DURATION_S = 40
PRE_ROLL_S = 1  # simulated before each scene, so that the reverberation has built up
SOURCE_GAIN_RANGE = (0.3, 1)
RT60_RANGE_S = (0.2, 0.7)
LOG10_HISS_GAIN_RANGE = (-2, -0.5)
SCENE_RMS = 0.05
MIN_PLOTTED_PROBABILITY = 1e-4


class Scene(NamedTuple):
    scene_type: str
    samples: Samples  # (samples, 1)


def generate_unknown_music(corpus: Corpus, rng: Generator, sample_count: int) -> Samples:
    return simulate_loudspeaker(draw_passage(corpus, rng, sample_count).samples, rng)


def generate_silence(corpus: Corpus, rng: Generator, sample_count: int) -> Samples:
    return np.zeros(sample_count, np.float32)


SCENE_SOURCES: dict[str, list[NoiseGenerator]] = {
    "music": [generate_unknown_music],
    "music and speech": [generate_unknown_music, generate_talker],
    "speech": [generate_talker, generate_talker],
    "household": [generate_effect, generate_impacts],
    "hum, tones and alarms": [generate_tone],
    "silence": [generate_silence],
}
SCENE_SCHEDULE = [*SCENE_SOURCES, "music", "music", "speech", "household"]  # repeated types get more weight


def generate_scene(corpus: Corpus, scene_index: int, duration_s: int) -> Scene:
    """Simulate the sources of the scheduled scene type in a reverberant room, with low-level hiss."""
    rng = np.random.default_rng([7, scene_index])
    scene_type = SCENE_SCHEDULE[scene_index % len(SCENE_SCHEDULE)]
    sample_count = (PRE_ROLL_S + duration_s) * SAMPLE_RATE_HZ
    sources = [
        rng.uniform(*SOURCE_GAIN_RANGE) * generate_source(corpus, rng, sample_count)
        for generate_source in SCENE_SOURCES[scene_type]
    ]
    samples = add_reverberation(np.sum(sources, axis=0), rng, rng.uniform(*RT60_RANGE_S))
    samples += generate_colored_noise(corpus, rng, sample_count) * 10 ** rng.uniform(*LOG10_HISS_GAIN_RANGE)
    return Scene(scene_type, SCENE_RMS * normalize_power(samples)[PRE_ROLL_S * SAMPLE_RATE_HZ :, None])


def compute_clip_probabilities(index: FingerprintIndex, corpus: Corpus, clip_count: int) -> dict[str, list[float]]:
    """Return the predicted false-alarm probability of each clip's best score, by scene type."""
    probabilities: dict[str, list[float]] = {scene_type: [] for scene_type in SCENE_SOURCES}
    for clip_index in range(clip_count):
        duration_s = CLIP_DURATIONS_S[clip_index // len(SCENE_SCHEDULE) % len(CLIP_DURATIONS_S)]
        scene = generate_scene(corpus, clip_index, duration_s)
        result = search_clip(index, compute_clip_likelihood(compute_clip_spectra([scene.samples], SAMPLE_RATE_HZ)))
        probability = CLIP_MODEL.compute_probability(result.decision.score, index.frame_count) if result else np.inf
        probabilities[scene.scene_type].append(probability)
    return probabilities


def count_live_false_alarms(index: FingerprintIndex, corpus: Corpus, duration_hours: float) -> None:
    """Stream consecutive scenes through one pipeline. Print every `started` event, their count and the CPU load."""
    scene_count = max(1, round(duration_hours * 3600 / LIVE_SCENE_DURATION_S))
    cpu_time_s = 0.0
    false_alarm_count = 0
    with closing(Pipeline(SAMPLE_RATE_HZ, 1)) as pipeline:
        for scene_index in range(scene_count):
            scene = generate_scene(corpus, scene_index, LIVE_SCENE_DURATION_S)
            start_time_s = time.process_time()
            result = pipeline.process_block(scene.samples, Controls(index))
            cpu_time_s += time.process_time() - start_time_s
            for event in result.events:
                if isinstance(event, Started):
                    false_alarm_count += 1
                    description = f"{event.track.title}, confidence {event.confidence:.4f}"
                    print(f"  scene {scene_index}, {scene.scene_type}: {description}", flush=True)
    cpu_load = cpu_time_s / (scene_count * LIVE_SCENE_DURATION_S)
    print(f"  {false_alarm_count} false alarms in {duration_hours:g} hours, at {cpu_load:.2%} of a core", flush=True)


def plot_calibration(probabilities_by_label: dict[str, list[float]], output_path: Path) -> None:
    """Plot the empirical distribution of the predicted probabilities. That of a calibrated model is the diagonal."""
    limits = (MIN_PLOTTED_PROBABILITY, 1)
    figure = Figure((6, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.loglog(limits, limits, color="gray", linewidth=1, label="ideal calibration")
    for label, probabilities in probabilities_by_label.items():
        cumulative_fractions = np.arange(1, len(probabilities) + 1) / len(probabilities)
        axes.step(np.sort(probabilities), cumulative_fractions, where="post", label=label)
    axes.axvline(CLIP_MODEL.false_alarm_probability, color="black", linestyle=":", label="threshold")
    axes.set(xlabel="predicted false-alarm probability", ylabel="measured false-alarm rate", xlim=limits, ylim=limits)
    axes.legend()
    figure.savefig(output_path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("unknown", type=Path)
    parser.add_argument("libraries", type=Path, nargs="+")
    parser.add_argument("--clips", type=int, default=0, help="number of clips to identify with each library")
    parser.add_argument("--hours", type=float, default=0, help="duration of the stream to recognize with each library")
    parser.add_argument("--plot", type=Path, help="image file for the clips' calibration curves")
    options = parser.parse_args()

    corpus = replace(load_corpus(options.corpus), music=decode_directory(options.unknown))
    probabilities_by_label = {}
    for library_directory in options.libraries:
        with Library(library_directory) as library, library.open_snapshot() as snapshot:
            label = f"library of {len(snapshot):,} tracks"
            print(label, flush=True)
            if options.clips:
                all_probabilities = []
                for scene_type, probabilities in compute_clip_probabilities(snapshot, corpus, options.clips).items():
                    accepted_count = np.count_nonzero(np.less(probabilities, CLIP_MODEL.false_alarm_probability))
                    print(f"  {scene_type}: {accepted_count} false alarms in {len(probabilities)} clips")
                    all_probabilities += probabilities
                probabilities_by_label[label] = all_probabilities
            if options.hours:
                count_live_false_alarms(snapshot, corpus, options.hours)
    if options.plot:
        plot_calibration(probabilities_by_label, options.plot)


if __name__ == "__main__":
    main()
