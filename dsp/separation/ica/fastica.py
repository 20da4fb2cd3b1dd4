"""Symmetric FastICA on sliding windows (Hyvärinen 1999), for instantaneous mixtures such as a mixer's outputs."""

from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.constants import BIN_COUNT, EPSILON
from earmark.dsp.separation.band_pooling import sum_into_bands
from earmark.dsp.separation.base import MAX_SOURCE_COUNT, SOURCE_KINDS, Source, SourceKind
from earmark.dsp.separation.classifier import SourceClassifier, compute_kind_probabilities
from earmark.dsp.separation.classifier_features import ClassifierFeatureExtractor
from earmark.dsp.separation.ica.linear_algebra import orthogonalize_symmetric
from earmark.dsp.types import FloatArray, Spectra

Matrix = NDArray[np.float64]
Contrast = Callable[[FloatArray], tuple[FloatArray, FloatArray]]
"""Maps `(components, samples)` to a contrast function's derivative, and each component's mean second derivative."""

MAX_ITERATION_COUNT = 30
CONVERGENCE_TOLERANCE = 1e-4  # of 1 - |cos| between a row and its previous iterate
MIN_EIGENVALUE_RATIO = 1e-7  # to the largest eigenvalue; below it lies only float32 rounding noise

UPDATE_INTERVAL_FRAMES = 4
WINDOW_STRIDE_FRAMES = 2
WINDOW_FRAMES = 32  # with the stride, 4 s
KIND_FORGETTING_FACTOR = 0.98  # per frame: a time constant of 3 s


def evaluate_log_cosh(components: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Evaluate the `Contrast` G(y) = log cosh y."""
    derivatives = np.tanh(components)
    return derivatives, 1 - np.vecdot(derivatives, derivatives) / components.shape[1]


def evaluate_kurtosis(components: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Evaluate the `Contrast` G(y) = y⁴ / 4, for components of unit variance."""
    return components * components * components, np.full(len(components), 3, np.float32)


class SymmetricFastIca:
    """Fits each window starting from the previous solution, and preserves the components' order and signs.

    Attributes:
        demixing_matrix: Shape `(components, channels)`.
        mixing_matrix: Its pseudoinverse, shape `(channels, components)`.
    """

    def __init__(self, channel_count: int, component_count: int, contrast: Contrast = evaluate_log_cosh) -> None:
        self.demixing_matrix: Matrix = np.eye(component_count, channel_count)
        self.mixing_matrix: Matrix = np.eye(channel_count, component_count)
        self._contrast = contrast

    def fit_window(self, window: FloatArray) -> None:
        """Fit the matrices to `window`, shape `(channels, samples)`. A silent window changes nothing."""
        centered = window - window.mean(axis=1, keepdims=True)
        eigenvalues, eigenvectors = np.linalg.eigh((centered @ centered.T).astype(np.float64) / window.shape[1])
        if eigenvalues[-1] < EPSILON:
            return
        component_count = len(self.demixing_matrix)
        principal_axes = eigenvectors[:, -component_count:]
        scales = np.sqrt(np.maximum(eigenvalues[-component_count:], MIN_EIGENVALUE_RATIO * eigenvalues[-1]))
        whitening = (principal_axes / scales).T
        coloring = principal_axes * scales

        initial_rotation = orthogonalize_symmetric(self.demixing_matrix @ coloring)
        rotation = self._iterate_fixed_point(initial_rotation, whitening.astype(np.float32) @ centered)
        rotation = _match_rows(rotation, initial_rotation)
        self.demixing_matrix = rotation @ whitening
        self.mixing_matrix = coloring @ rotation.T

    def _iterate_fixed_point(self, rotation: Matrix, whitened: FloatArray) -> Matrix:
        for _ in range(MAX_ITERATION_COUNT):
            previous_rotation = rotation
            derivatives, curvatures = self._contrast(rotation.astype(np.float32) @ whitened)
            gradients = derivatives @ whitened.T / whitened.shape[1]
            rotation = orthogonalize_symmetric(gradients - curvatures[:, None] * rotation)
            if np.abs(np.vecdot(rotation, previous_rotation)).min() > 1 - CONVERGENCE_TOLERANCE:
                break
        return rotation


class _ComponentClassifier:
    """Classifies one component by the magnitude-weighted sum of its recent bands' probabilities."""

    def __init__(self) -> None:
        self._feature_extractor = ClassifierFeatureExtractor()
        self._classifier = SourceClassifier()
        self._kind_scores = np.zeros(len(SOURCE_KINDS))

    @property
    def kind(self) -> SourceKind:
        return SOURCE_KINDS[self._kind_scores.argmax()]

    def add_frame(self, spectrum: Spectra) -> None:
        logits = self._classifier.compute_logits(self._feature_extractor.extract_features(spectrum[None]))
        frame_scores = compute_kind_probabilities(logits[0]) @ sum_into_bands(np.abs(spectrum))
        self._kind_scores = KIND_FORGETTING_FACTOR * self._kind_scores + frame_scores


class FastIcaSeparator:
    """A `Separator` with one real demixing matrix for all bins.

    The matrix is fitted to STFT coefficients. They obey the same mixing matrix as the samples, and are sparser.
    """

    def __init__(self, channel_count: int) -> None:
        component_count = min(channel_count, MAX_SOURCE_COUNT)
        self._frame_count = 0
        self._ica = SymmetricFastIca(channel_count, component_count)
        self._window: deque[FloatArray] = deque(maxlen=WINDOW_FRAMES)
        self._classifiers = [_ComponentClassifier() for _ in range(component_count)]

    @property
    def sources(self) -> list[Source]:
        """See `Separator.sources`. None is localized."""
        return [Source(classifier.kind) for classifier in self._classifiers]

    def separate_frames(self, spectra: Spectra, echo: Spectra | None = None, *, levels_only: bool = False) -> Spectra:
        """See `Separator.separate_frames`. `echo` and `levels_only` have no effect.

        Each component has the level of its loudest channel, because a mixer may omit a source from channel 0.
        """
        separated = np.zeros((MAX_SOURCE_COUNT, spectra.shape[1], BIN_COUNT), np.complex64)
        for frame in range(spectra.shape[1]):
            if self._frame_count % WINDOW_STRIDE_FRAMES == 0:
                self._window.append(spectra[:, frame].copy().view(np.float32))
            if self._frame_count % UPDATE_INTERVAL_FRAMES == 0:
                self._ica.fit_window(np.concatenate(self._window, axis=1))
            self._frame_count += 1

            gains = np.abs(self._ica.mixing_matrix).max(axis=0)
            components = (gains[:, None] * self._ica.demixing_matrix).astype(np.float32) @ spectra[:, frame]
            separated[: len(components), frame] = components
            for classifier, component in zip(self._classifiers, components, strict=True):
                classifier.add_frame(component)
        return separated


def _match_rows(rotation: Matrix, reference: Matrix) -> Matrix:
    """Return `rotation` with the row order and signs of `reference`, matched greedily by absolute correlation."""
    correlations = reference @ rotation.T
    unmatched = np.abs(correlations)
    matched = np.empty_like(rotation)
    for _ in range(len(rotation)):
        reference_row, row = divmod(int(unmatched.argmax()), len(rotation))
        matched[reference_row] = np.copysign(1, correlations[reference_row, row]) * rotation[row]
        unmatched[reference_row] = -1
        unmatched[:, row] = -1
    return matched
