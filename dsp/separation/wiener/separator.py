"""A multichannel Wiener filter under the full-rank spatial covariance model (Duong, Vincent and Gribonval 2010).

Each source has a spatial covariance per bin, which is estimated from the bins that its mask selects. Networks estimate
the masks from the spectrum, the covariances and the sources' TDOAs, so there is no permutation problem between bins.
"""

import numpy as np

from earmark.dsp.constants import BIN_COUNT
from earmark.dsp.kernels.hermitian import USED_BIN_COUNT
from earmark.dsp.kernels.jit import compile_kernel
from earmark.dsp.localization.gcc_phat import GccPhat, compute_steering_vector
from earmark.dsp.localization.source_tracker import EXTRA_SOURCE_INDEX, UPDATE_INTERVAL_FRAMES, SourceTracker
from earmark.dsp.separation.band_pooling import MASK_BAND_COUNT, average_into_bands, expand_to_bins
from earmark.dsp.separation.base import MAX_SOURCE_COUNT, SOURCE_KINDS, Source, SourceKind
from earmark.dsp.separation.classifier import SourceClassifier, compute_kind_probabilities
from earmark.dsp.separation.classifier_features import SPECTRAL_FLUX, ClassifierFeatureExtractor
from earmark.dsp.separation.wiener import mask_features, spatial_covariance
from earmark.dsp.separation.wiener.mask_estimator import MaskEstimator, MlpMaskEstimator
from earmark.dsp.separation.wiener.spatial_covariance import PRIOR_FRAME_COUNT
from earmark.dsp.types import FloatArray, Spectra

# Per update of the source tracker. Speech has no memory, because talkers alternate.
GCC_FORGETTING_FACTORS: dict[SourceKind, float] = {"music": 0.6, "speech": 0.0}

# A steering vector is recomputed once a TDOA has changed by more than this.
STEERING_TOLERANCE_SAMPLES = 0.08

# A bin's weight in localization is its kind's probability to this power, times its offset and clipped spectral flux.
LOCALIZATION_PROBABILITY_EXPONENT = 4
ONSET_WEIGHT_OFFSET = 0.25
MIN_ONSET_WEIGHT = 0.02
MAX_ONSET_WEIGHT = 1.5


class WienerSeparator:
    """The default `Separator`. With one channel, it reduces to a single-channel Wiener filter.

    The steps for each frame are: classify the bands, accumulate GCC-PHAT per kind, estimate first-pass masks, filter,
    estimate the final masks, filter again, and update the covariances.
    """

    def __init__(
        self,
        channel_count: int,
        *,
        first_pass_estimator: MaskEstimator | None = None,
        final_estimator: MaskEstimator | None = None,
        source_tracker: SourceTracker | None = None,
    ) -> None:
        """Create a separator. The estimators default to the shipped networks, and are called once per frame."""
        self._channel_count = channel_count
        self._frame_count = 0
        self._feature_extractor = ClassifierFeatureExtractor()
        self._classifier = SourceClassifier()
        self._first_pass_estimator = first_pass_estimator or MlpMaskEstimator("first_pass")
        self._final_estimator = final_estimator or MlpMaskEstimator("final")
        self._source_tracker = source_tracker or SourceTracker()
        self._tdoa_estimators = {
            kind: GccPhat(channel_count, forgetting_factor)
            for kind, forgetting_factor in GCC_FORGETTING_FACTORS.items()
        }

        # The first axis of these arrays is the source index.
        self._covariances = np.empty((MAX_SOURCE_COUNT, channel_count, channel_count, USED_BIN_COUNT), np.float32)
        self._covariances[:] = np.eye(channel_count)[:, :, None] / channel_count
        self._cholesky_factors = np.empty_like(self._covariances)
        self._effective_frame_counts = np.full((MAX_SOURCE_COUNT, USED_BIN_COUNT), PRIOR_FRAME_COUNT, np.float32)
        self._history = np.zeros((MAX_SOURCE_COUNT, mask_features.HISTORY_ROW_COUNT, MASK_BAND_COUNT), np.float32)
        self._features = np.zeros((MAX_SOURCE_COUNT, mask_features.MASK_FEATURE_COUNT, MASK_BAND_COUNT), np.float32)
        self._steering_vectors = np.empty((MAX_SOURCE_COUNT, 2, channel_count, USED_BIN_COUNT), np.float32)
        self._steering_tdoas = np.full((MAX_SOURCE_COUNT, channel_count), np.inf, np.float32)
        self._update_steering_vectors()

    @property
    def sources(self) -> list[Source]:
        """See `Separator.sources`."""
        tracker = self._source_tracker
        return [
            Source(kind, cluster.tdoas if cluster is not None and cluster.is_confirmed else None)
            for kind, cluster in zip(tracker.kinds, tracker.assignments, strict=True)
        ]

    def separate_frames(self, spectra: Spectra, echo: Spectra | None = None, *, levels_only: bool = False) -> Spectra:
        """See `Separator.separate_frames`. With `levels_only`, every other frame repeats the previous output."""
        separated = np.zeros((MAX_SOURCE_COUNT, spectra.shape[1], BIN_COUNT), np.complex64)
        classifier_features = self._feature_extractor.extract_features(spectra[0])
        for frame, logits in enumerate(self._classifier.compute_logits(classifier_features)):
            observation, norms, magnitudes = self._analyze_frame(
                spectra[:, frame], None if echo is None else echo[:, frame], classifier_features[frame], logits
            )
            if levels_only and frame > 0 and self._frame_count % UPDATE_INTERVAL_FRAMES != 0:
                # The frames overlap so much that the covariances lose little.
                separated[:, frame] = separated[:, frame - 1]
            else:
                images = self._filter_frame(observation, norms, magnitudes)
                spatial_covariance.write_complex_images(images, separated[:, frame])
            self._frame_count += 1
            if self._frame_count % UPDATE_INTERVAL_FRAMES == 0 and self._channel_count > 1:
                self._update_locations()
        return separated

    def _analyze_frame(
        self, spectrum: Spectra, echo_spectrum: Spectra | None, classifier_features: FloatArray, logits: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Write the features that all sources share, and accumulate GCC-PHAT.

        Returns:
            The unit-norm observation, its norm per bin, and the magnitude of channel 0 per band.
        """
        observation, norms, powers = spatial_covariance.normalize_spectrum(spectrum)
        magnitudes = np.sqrt(average_into_bands(powers))
        kind_probabilities = compute_kind_probabilities(logits)
        mask_features.write_spectral_features(classifier_features, kind_probabilities, magnitudes, self._features)

        # Localization uses the classifier's output and not the masks, so that a wrong location cannot confirm itself.
        flux = classifier_features[SPECTRAL_FLUX]
        speech_weights = _compute_onset_weights(kind_probabilities[SOURCE_KINDS.index("speech")], flux)
        self._tdoa_estimators["speech"].add_frame(observation, speech_weights)
        if echo_spectrum is None:
            mask_features.clear_echo_features(self._features)
            music_weights = _compute_onset_weights(kind_probabilities[SOURCE_KINDS.index("music")], flux)
            self._tdoa_estimators["music"].add_frame(observation, music_weights)
        else:
            # The music has been subtracted from the observation, so it is localized from the echo estimate.
            echo_observation, _, echo_powers = spatial_covariance.normalize_spectrum(echo_spectrum)
            mask_features.write_echo_features(echo_powers, magnitudes, self._features)
            music_weights = np.divide(echo_powers, 2 * (echo_powers + powers), dtype=np.float32)
            self._tdoa_estimators["music"].add_frame(echo_observation, music_weights)
        return observation, norms, magnitudes

    def _filter_frame(self, observation: FloatArray, norms: FloatArray, magnitudes: FloatArray) -> FloatArray:
        """Return the sources' images, shape `(sources, 2, USED_BIN_COUNT)`, and update their models."""
        kinds = self._source_tracker.kinds
        source_count = len(kinds)
        covariances = self._covariances[:source_count]
        factors = self._cholesky_factors[:source_count]
        frame_counts = self._effective_frame_counts[:source_count]
        steering_vectors = self._steering_vectors[:source_count]
        history = self._history[:source_count]
        features = self._features[:source_count]

        if self._frame_count % UPDATE_INTERVAL_FRAMES == 0:
            spatial_covariance.factorize_covariances(covariances, factors)
            mask_features.write_status_features(frame_counts, self._compute_source_statuses(), features)
        quadratic_forms = mask_features.write_spatial_likelihood_features(observation, factors, magnitudes, features)
        mask_features.write_steered_response_features(observation, steering_vectors, magnitudes, features)
        mask_features.write_history_features(history, magnitudes, features)

        first_pass_masks = self._first_pass_estimator.estimate_masks(features, kinds)
        first_pass_images = spatial_covariance.apply_wiener_filter(observation, norms, covariances, first_pass_masks)
        mask_features.write_first_pass_features(first_pass_masks, first_pass_images, magnitudes, features)
        mask_features.write_agreement_features(first_pass_masks, history, magnitudes, features)

        masks = self._final_estimator.estimate_masks(features, kinds)
        images = spatial_covariance.apply_wiener_filter(observation, norms, covariances, masks)

        # Only bands that clearly belong to a source, by both passes, should contribute to its covariance.
        update_weights = np.square(np.square(masks)) * np.sqrt(first_pass_masks)
        spatial_covariance.update_covariances(observation, update_weights, quadratic_forms, covariances, frame_counts)
        mask_features.update_history(masks, magnitudes, history)
        return images

    def _compute_source_statuses(self) -> FloatArray:
        kinds = self._source_tracker.kinds
        statuses = [
            mask_features.compute_source_status(cluster.votes if cluster else 0, kinds.count(kind), self._channel_count)
            for kind, cluster in zip(kinds, self._source_tracker.assignments, strict=True)
        ]
        return np.array(statuses, np.float32)

    def _update_locations(self) -> None:
        previous_source_count = len(self._source_tracker.kinds)
        estimates = {kind: estimator.estimate_tdoas() for kind, estimator in self._tdoa_estimators.items()}
        changed_indices = self._source_tracker.update_sources(estimates)
        if len(self._source_tracker.kinds) > previous_source_count:
            # A second source of a kind starts from the model of the first, which has covered both until now.
            for state in (self._covariances, self._effective_frame_counts, self._history):
                state[EXTRA_SOURCE_INDEX] = state[changed_indices[0]]
        for source_index in changed_indices:
            # With a low count, new observations soon replace the outdated covariance.
            frame_counts = self._effective_frame_counts[source_index]
            np.minimum(frame_counts, PRIOR_FRAME_COUNT, out=frame_counts)
        self._update_steering_vectors()

    def _update_steering_vectors(self) -> None:
        for source_index, cluster in enumerate(self._source_tracker.assignments):
            tdoas = np.zeros(self._channel_count, np.float32) if cluster is None else cluster.tdoas
            if np.abs(tdoas - self._steering_tdoas[source_index]).max() > STEERING_TOLERANCE_SAMPLES:
                self._steering_tdoas[source_index] = tdoas
                self._steering_vectors[source_index] = compute_steering_vector(tdoas)


@compile_kernel
def _compute_onset_weights(probabilities: FloatArray, spectral_flux: FloatArray) -> FloatArray:
    """Return each bin's weight in localizing one kind. Onsets weigh most, since they precede their reflections."""
    weights = np.empty(MASK_BAND_COUNT, np.float32)
    for band in range(MASK_BAND_COUNT):
        onset_weight = np.float32(ONSET_WEIGHT_OFFSET) + spectral_flux[band]
        onset_weight = min(max(onset_weight, np.float32(MIN_ONSET_WEIGHT)), np.float32(MAX_ONSET_WEIGHT))
        weights[band] = probabilities[band] ** LOCALIZATION_PROBABILITY_EXPONENT * onset_weight
    return expand_to_bins(weights)
