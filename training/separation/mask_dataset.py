"""Training examples for the mask estimators, recorded while `WienerSeparator` runs on simulated mixtures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from earmark.dsp.constants import HOP_LENGTH, POWER_FLOOR, SAMPLE_RATE_HZ
from earmark.dsp.echo.canceller import EchoCanceller
from earmark.dsp.localization.source_tracker import SourceTracker, compute_tdoa_distance
from earmark.dsp.separation.band_pooling import MASK_BAND_COUNT, MASK_BAND_WIDTHS, compute_band_powers
from earmark.dsp.separation.base import SourceKind
from earmark.dsp.separation.wiener.mask_estimator import MaskEstimator, MlpMaskEstimator
from earmark.dsp.separation.wiener.separator import WienerSeparator
from earmark.dsp.spectral.stft import Stft
from earmark.dsp.types import FloatArray, Samples, Spectra
from earmark.dsp.weights import Weights
from training.data.array_mixtures import SourceImage

# Bands are sampled in proportion to power ** POWER_EXPONENT * width ** WIDTH_EXPONENT.
MEAN_EXAMPLES_PER_FRAME = 32
POWER_EXPONENT = 0.4
WIDTH_EXPONENT = 0.2

# Augmentation.
GAIN_ERROR_DEVIATIONS = (0, 0.04)  # of the microphones' log10 gains; one is drawn per mixture
ECHO_CANCELLATION_PROBABILITY = 0.22  # for a mixture with music
ECHO_START_FRAME_RANGE = (20, 60)
SINGLE_CHANNEL_PROBABILITY = 0.03
SINGLE_CHANNEL_PROBABILITY_WITH_ECHO = 0.25

# The TDOA distance that stands for a source index without a location.
UNLOCALIZED_DISTANCE_SAMPLES = 9


class MaskExamples(NamedTuple):
    """Single bands, with their features and ideal ratio masks."""

    kinds: tuple[SourceKind, ...]
    features: NDArray[np.float16]  # (examples, sources, MASK_FEATURE_COUNT)
    target_masks: FloatArray  # (examples, sources)


class RecordingMaskEstimator:
    """A `MaskEstimator` that samples examples from each frame, and delegates the estimate.

    Attributes:
        examples: One entry for each frame so far.
    """

    def __init__(
        self,
        estimator: MaskEstimator,
        source_tracker: SourceTracker,
        images: Sequence[SourceImage],
        image_spectra: Spectra,
        rng: Generator,
    ) -> None:
        """Create a recorder for one mixture.

        Args:
            estimator: Supplies the masks.
            source_tracker: The separator's tracker, by which each image is attributed to a source index.
            images: The true components of the mixture.
            image_spectra: Their spectra at channel 0, shape `(images, frames, BIN_COUNT)`.
            rng: Selects the bands.
        """
        self.examples: list[MaskExamples] = []
        self._estimator = estimator
        self._source_tracker = source_tracker
        self._images = images
        self._rng = rng
        self._image_powers = compute_band_powers(image_spectra) + POWER_FLOOR
        densities = self._image_powers.sum(axis=0) ** POWER_EXPONENT * MASK_BAND_WIDTHS**WIDTH_EXPONENT
        self._cumulative_counts = np.cumsum(densities, axis=1) * MEAN_EXAMPLES_PER_FRAME / densities.sum(axis=1).mean()

    def estimate_masks(self, features: FloatArray, kinds: Sequence[SourceKind]) -> FloatArray:
        """See `MaskEstimator.estimate_masks`."""
        frame = len(self.examples)
        # Systematic sampling: one band at each unit step of the cumulative expected count.
        cumulative_counts = self._cumulative_counts[frame]
        bands = np.searchsorted(cumulative_counts, np.arange(self._rng.random(), cumulative_counts[-1]))
        band_features = features[..., bands].transpose(2, 0, 1).astype(np.float16)
        self.examples.append(MaskExamples(tuple(kinds), band_features, self._compute_ideal_masks(frame)[:, bands].T))
        return self._estimator.estimate_masks(features, kinds)

    def _compute_ideal_masks(self, frame: int) -> FloatArray:
        powers = np.zeros((len(self._source_tracker.kinds), MASK_BAND_COUNT), np.float32)
        for image, band_powers in zip(self._images, self._image_powers[:, frame], strict=True):
            powers[self._find_source_index(image)] += band_powers
        return powers / powers.sum(axis=0)

    def _find_source_index(self, image: SourceImage) -> int:
        """Return the source index of the image's kind whose tracked location is nearest."""
        distances = {}
        for source_index, cluster in enumerate(self._source_tracker.assignments):
            if self._source_tracker.kinds[source_index] != image.kind:
                continue
            if cluster is None:
                distances[source_index] = UNLOCALIZED_DISTANCE_SAMPLES
            else:
                distances[source_index] = compute_tdoa_distance(cluster.tdoas, image.tdoas.astype(np.float32))
        return min(distances, key=distances.get)


def record_augmented_mixture(images: Sequence[SourceImage], weights: Weights, rng: Generator) -> list[MaskExamples]:
    """Call `record_mixture` with random microphone gain errors, channel count and echo cancellation."""
    microphone_count = images[0].samples.shape[1]
    gains = 10 ** rng.normal(0, rng.choice(GAIN_ERROR_DEVIATIONS), microphone_count)
    cancels_echo = images[0].kind == "music" and rng.random() < ECHO_CANCELLATION_PROBABILITY
    single_channel_probability = SINGLE_CHANNEL_PROBABILITY_WITH_ECHO if cancels_echo else SINGLE_CHANNEL_PROBABILITY
    channel_count = 1 if rng.random() < single_channel_probability else microphone_count
    images = [image._replace(samples=(image.samples * gains)[:, :channel_count].astype(np.float32)) for image in images]
    echo_start_frame = int(rng.integers(*ECHO_START_FRAME_RANGE)) if cancels_echo else None
    return record_mixture(images, weights, rng, echo_start_frame=echo_start_frame)


def record_mixture(
    images: Sequence[SourceImage], weights: Weights, rng: Generator, *, echo_start_frame: int | None = None
) -> list[MaskExamples]:
    """Separate the sum of `images` with the mask `weights`, and return each frame's examples.

    From `echo_start_frame` on, the first image, which must be music, is canceled as an echo. Its target is then the
    residual echo.
    """
    channel_count = images[0].samples.shape[1]
    spectra = Stft(channel_count).push(sum(image.samples for image in images).T)
    image_spectra = Stft(len(images)).push(np.stack([image.samples[:, 0] for image in images]))
    echo = None
    if echo_start_frame is not None:
        echo = _estimate_echo(images[0].reference, spectra, echo_start_frame)
        image_spectra[0, echo_start_frame:] -= echo[0]

    source_tracker = SourceTracker()
    recorder = RecordingMaskEstimator(MlpMaskEstimator("final", weights), source_tracker, images, image_spectra, rng)
    separator = WienerSeparator(
        channel_count,
        first_pass_estimator=MlpMaskEstimator("first_pass", weights),
        final_estimator=recorder,
        source_tracker=source_tracker,
    )
    separator.separate_frames(spectra[:, :echo_start_frame])
    if echo is not None:
        separator.separate_frames(spectra[:, echo_start_frame:] - echo, echo)
    return recorder.examples


def merge_examples(examples: Sequence[MaskExamples]) -> list[MaskExamples]:
    """Concatenate the entries that have equal `kinds`."""
    groups: dict[tuple[SourceKind, ...], list[MaskExamples]] = {}
    for entry in examples:
        groups.setdefault(entry.kinds, []).append(entry)
    return [
        MaskExamples(
            kinds,
            np.concatenate([entry.features for entry in entries]),
            np.concatenate([entry.target_masks for entry in entries]),
        )
        for kinds, entries in groups.items()
    ]


def _estimate_echo(reference: Samples, spectra: Spectra, start_frame: int) -> Spectra:
    padding = SAMPLE_RATE_HZ  # the canceller reads beyond both ends of the track
    padded_reference = np.pad(reference, padding)[None].astype(np.float32)

    def read_reference(start_sample: int, sample_count: int) -> Samples:
        return padded_reference[:, padding + start_sample :][:, :sample_count]

    canceller = EchoCanceller(read_reference, start_frame * HOP_LENGTH, spectra[:, :start_frame])
    return canceller.estimate_echo(spectra[:, start_frame:])
