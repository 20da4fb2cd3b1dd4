"""The separation methods, by their names in the `separation` setting."""

from collections.abc import Callable, Mapping

import numpy as np

from earmark.dsp.constants import WINDOW_LENGTH
from earmark.dsp.echo.canceller import EchoCanceller
from earmark.dsp.separation.base import Separator
from earmark.dsp.separation.ica.complex_fastica import ComplexFastIca
from earmark.dsp.separation.ica.fastica import FastIcaSeparator
from earmark.dsp.separation.ica.iva import OnlineIva
from earmark.dsp.separation.ica.permutation_alignment import PermutationAligner
from earmark.dsp.separation.wiener.separator import WienerSeparator
from earmark.dsp.spectral.stft import Stft


def _create_iva_separator(channel_count: int) -> Separator:
    return PermutationAligner(channel_count, OnlineIva(channel_count), guide=WienerSeparator(channel_count))


def _create_complex_fastica_separator(channel_count: int) -> Separator:
    return PermutationAligner(channel_count, ComplexFastIca(channel_count), guide=WienerSeparator(channel_count))


SEPARATOR_FACTORIES: Mapping[str, Callable[[int], Separator]] = {
    "wiener": WienerSeparator,
    "iva": _create_iva_separator,
    "complex-fastica": _create_complex_fastica_separator,
    "fastica": FastIcaSeparator,
}


def create_separator(method: str, channel_count: int) -> Separator:
    """Create a separator for `channel_count` channels.

    Raises:
        ValueError: `method` is not a key of `SEPARATOR_FACTORIES`.
    """
    if method not in SEPARATOR_FACTORIES:
        raise ValueError(f"method={method!r} must be one of {', '.join(SEPARATOR_FACTORIES)}")
    return SEPARATOR_FACTORIES[method](channel_count)


def warm_up_kernels() -> None:
    """Compile or load every kernel of separation, localization and echo cancellation."""
    noise = np.random.default_rng(0).standard_normal(4 * WINDOW_LENGTH, np.float32)
    samples = np.stack([noise, np.roll(noise, 1)])  # a point source, so that the source tracker's kernel runs too
    spectra = Stft(len(samples)).push(samples)
    canceller = EchoCanceller(lambda _, sample_count: samples[:1, :sample_count], 0, spectra)
    separator = WienerSeparator(len(samples))
    separator.separate_frames(spectra, canceller.estimate_echo(spectra))
    # The frame of a one-frame array is contiguous, which numba compiles as a different type.
    single_frame = spectra[:, :1].copy()
    separator.separate_frames(single_frame, canceller.estimate_echo(single_frame))
