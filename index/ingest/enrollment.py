"""Enrollment: fingerprinting a sound from the microphone, without retaining its samples.

A noise gate removes the background first. Otherwise the fingerprint would contain the room's stationary noise, and a
refrigerator alone would match the doorbell. A short sound is then trimmed, and also gets a template, which must pass a
test against the recording while that is still in memory.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, repeat
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from earmark.dsp.constants import BIN_COUNT, SAMPLE_RATE_HZ, WINDOW_LENGTH
from earmark.dsp.fingerprint.peak_picking import extract_peaks
from earmark.dsp.fingerprint.peaks import count_peaks
from earmark.dsp.samples import split_into_blocks
from earmark.dsp.sounds.extraction import extract_template, trim_recording
from earmark.dsp.sounds.template import SoundTemplate, encode_template
from earmark.dsp.spectral.stft import compute_spectra
from earmark.dsp.types import Peaks, Samples
from earmark.index.errors import EnrollmentError

MIN_ENROLLMENT_DURATION_S = 1
RECOMMENDED_DURATION_S = 1.5
MAX_SOUND_DURATION_S = 60  # the cost of a template grows with its length, so a longer sound is searched like a track
MAX_ENROLLMENT_DURATION_S = 3 * 3600
ONSET_TIMEOUT_S = 120

CHUNK_DURATION_S = WINDOW_LENGTH / SAMPLE_RATE_HZ  # the gate opens or closes for one STFT window at a time
NOISE_CHUNK_COUNT = 8  # 2 s of background, from which the noise floor is estimated
NOISE_SMOOTHING_BINS = 9  # fills random dips of the estimate, at which noise would open the gate
GATE_POWER_RATIO = 40  # 16 dB above the noise floor in any bin, which stationary noise reaches once in hours
GATE_MIN_BIN = 25  # 100 Hz; drafts and footsteps lie below it

EnrollmentStage = Literal["measuring", "waiting", "recording"]
SoundTest = Callable[[SoundTemplate, Samples], str | None]  # returns why a template fails for its recording

_PowerSpectrum = NDArray[np.float64]  # (BIN_COUNT,)


class Enrollment(NamedTuple):
    """The fingerprint of an enrolled sound, and the duration that it covers."""

    peaks: Peaks
    duration_s: float
    encoded_template: bytes | None = None


def enroll_audio(
    blocks: Iterable[Samples],
    max_duration_s: float,
    max_pause_s: float,
    on_stage: Callable[[EnrollmentStage], None] | None,
    sound_test: SoundTest | None = None,
) -> Enrollment:
    """Fingerprint the first sound in `blocks`.

    Args:
        blocks: Mono audio at `SAMPLE_RATE_HZ`, each of shape `(samples,)`.
        max_duration_s: The recording ends after this long, or after `MAX_ENROLLMENT_DURATION_S`.
        max_pause_s: A longer pause ends the recording.
        on_stage: Called as each stage begins, to prompt the user. If it is None, the input is taken to be a file: no
            noise floor is measured, and only digital silence is gated.
        sound_test: Given for a sound, and None for music, which gets no template.

    Raises:
        EnrollmentError: No sound began within `ONSET_TIMEOUT_S`, it was too short, or it failed `sound_test`.
    """
    chunks = split_into_blocks(blocks, WINDOW_LENGTH)
    noise_floor = np.zeros(BIN_COUNT)
    if on_stage:
        on_stage("measuring")
        noise_floor = _estimate_noise_floor(islice(chunks, NOISE_CHUNK_COUNT))
        on_stage("waiting")

    max_chunk_count = round(min(max_duration_s, MAX_ENROLLMENT_DURATION_S) / CHUNK_DURATION_S)
    gated_chunks: Iterator[Samples] = islice(_apply_noise_gate(chunks, noise_floor, max_pause_s), max_chunk_count)
    first_chunk = next(gated_chunks, None)
    if first_chunk is None:
        raise EnrollmentError("no sound exceeded the background noise")
    if on_stage:
        on_stage("recording")

    gated_chunks = chain([first_chunk], gated_chunks)
    if sound_test:
        max_sound_chunk_count = round(MAX_SOUND_DURATION_S / CHUNK_DURATION_S)
        first_chunks = list(islice(gated_chunks, max_sound_chunk_count + 1))
        if len(first_chunks) <= max_sound_chunk_count:
            return _enroll_sound(np.concatenate(first_chunks), sound_test)
        gated_chunks = chain(first_chunks, gated_chunks)
    enrollment = _fingerprint_chunks(gated_chunks)
    if not count_peaks(enrollment.peaks):
        raise EnrollmentError("the recording has no spectral peaks by which it could be recognised")
    return enrollment


def _enroll_sound(recording: Samples, sound_test: SoundTest) -> Enrollment:
    sound, gate_levels = trim_recording(recording)
    enrollment = _fingerprint_chunks([sound])
    template = extract_template(sound, gate_levels)
    if problem := sound_test(template, sound):
        raise EnrollmentError(problem)
    return enrollment._replace(encoded_template=encode_template(template))


def _fingerprint_chunks(chunks: Iterable[Samples]) -> Enrollment:
    sample_count = 0

    def count_samples(chunk: Samples) -> Samples:
        nonlocal sample_count
        sample_count += len(chunk)
        return chunk

    peaks = extract_peaks(map(count_samples, chunks))
    duration_s = round(sample_count / SAMPLE_RATE_HZ, 3)
    if duration_s < MIN_ENROLLMENT_DURATION_S:
        raise EnrollmentError(
            f"the sound is too short to recognise: it exceeds the background for {duration_s:.1f} s, but needs at "
            f"least {MIN_ENROLLMENT_DURATION_S} s, and preferably {RECOMMENDED_DURATION_S} s"
        )
    return Enrollment(peaks, duration_s)


def _estimate_noise_floor(chunks: Iterable[Samples]) -> _PowerSpectrum:
    mean_power = np.zeros(BIN_COUNT)
    for chunk in chunks:
        mean_power += _compute_power_spectrum(chunk) / NOISE_CHUNK_COUNT
    smoothed_power = np.convolve(mean_power, np.full(NOISE_SMOOTHING_BINS, 1 / NOISE_SMOOTHING_BINS), "same")
    noise_floor: _PowerSpectrum = np.maximum(mean_power, smoothed_power)
    return noise_floor


def _apply_noise_gate(chunks: Iterable[Samples], noise_floor: _PowerSpectrum, max_pause_s: float) -> Iterator[Samples]:
    """Yield the active chunks with one chunk of pre-roll and one of hangover. The rest of a pause becomes zeros."""
    silence = np.zeros(WINDOW_LENGTH, np.float32)
    previous_chunk = silence
    inactive_count = 0  # consecutive chunks below the threshold
    has_started = False
    for chunk in chunks:
        is_active = (_compute_power_spectrum(chunk) > GATE_POWER_RATIO * noise_floor)[GATE_MIN_BIN:].any()
        if is_active:
            if not has_started:
                yield previous_chunk
            elif inactive_count >= 2:  # a pause of one chunk was already yielded, as hangover
                yield from repeat(silence, inactive_count - 2)
                yield previous_chunk
            yield chunk
            inactive_count = 0
            has_started = True
        else:
            if has_started and inactive_count == 0:
                yield chunk
            previous_chunk = chunk
            inactive_count += 1
            if inactive_count * CHUNK_DURATION_S > (max_pause_s if has_started else ONSET_TIMEOUT_S):
                return


def _compute_power_spectrum(chunk: Samples) -> _PowerSpectrum:
    (spectrum,) = compute_spectra(chunk)
    power: _PowerSpectrum = np.abs(spectrum).astype(np.float64) ** 2
    return power
