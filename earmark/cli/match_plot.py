"""The figure of `identify --plot`: the clip's spectrogram with the track's peaks, above the histogram of hash votes."""

from itertools import islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from earmark.dsp.constants import HOP_S, QUERY_PEAKS_PER_BLOCK
from earmark.dsp.likelihood.buffer import LikelihoodBuffer
from earmark.dsp.matching.frame_scores import ProjectedPeak, project_peaks
from earmark.dsp.polarity import downmix_recording
from earmark.dsp.spectral.filterbank import BAND_CENTERS_HZ, compute_band_levels
from earmark.dsp.types import Spectra
from earmark.engine.identification import (
    MAX_CLIP_DURATION_S,
    compute_clip_likelihood,
    compute_clip_spectra,
    search_clip,
)
from earmark.engine.protocols import FingerprintIndex
from earmark.engine.retrieval.candidate import get_warp
from earmark.engine.retrieval.hash_search import HashQuery
from earmark.engine.verification.scorer import ScoredCandidate
from earmark.index.formatting import format_track, make_printable
from earmark.index.media.decoder import open_audio

BLOCK_LENGTH = 4096  # samples; the excerpt is cut at multiples of it

FIGURE_SIZE_INCHES = (10, 6.5)
MATCHED_COLOR = "#e8590c"
MASKED_COLOR = "#1971c2"
VOTE_COLOR = "#495057"
FREQUENCY_RANGE_HZ = (100, 8000)
FREQUENCY_TICKS_HZ = (125, 250, 500, 1000, 2000, 4000, 8000)
GRAY_SCALE_PERCENTILES = (20, 99.9)  # the band levels that are drawn white and black
HISTOGRAM_BIN_FRAMES = 3


def create_match_plot(index: FingerprintIndex, input_path: str, start_s: float) -> Figure:
    """Search for the clip that begins `start_s` into a file, and plot the evidence.

    Raises:
        UnreadableError: The file cannot be decoded.
    """
    figure = Figure(FIGURE_SIZE_INCHES, layout="constrained")
    spectrogram_axes, vote_axes = figure.subplots(2, height_ratios=(5, 2))
    vote_axes.set(xlabel="position of the clip in the track (s)", ylabel="hash votes")

    spectra = _read_clip_spectra(input_path, start_s)
    _draw_spectrogram(spectrogram_axes, spectra)

    title = "No match"
    likelihood = compute_clip_likelihood(spectra)
    result = search_clip(index, likelihood)
    if result and result.decision.accepted and (track := index.get_track(result.candidate.track_key)):
        candidate = result.candidate
        title = f"{format_track(track)}: score {result.decision.score:.0f}"
        peaks = project_peaks(likelihood, 0, index.get_peaks(candidate.track_key), candidate.alignment)
        _draw_peaks(spectrogram_axes, peaks)
        _draw_votes(vote_axes, index, likelihood, candidate, track.duration)
    spectrogram_axes.set_title(make_printable(title), parse_math=False)
    return figure


def _read_clip_spectra(input_path: str, start_s: float) -> Spectra:
    with open_audio(input_path, BLOCK_LENGTH) as decoder:
        start_block = int(start_s * decoder.sample_rate_hz / BLOCK_LENGTH)
        end_block = int((start_s + MAX_CLIP_DURATION_S) * decoder.sample_rate_hz / BLOCK_LENGTH)
        mono_blocks = downmix_recording(islice(decoder, start_block, end_block), decoder.sample_rate_hz)
        return compute_clip_spectra(mono_blocks, decoder.sample_rate_hz)


def _draw_spectrogram(axes: Axes, spectra: Spectra) -> None:
    band_levels = compute_band_levels(spectra)
    white_level, black_level = np.percentile(band_levels, GRAY_SCALE_PERCENTILES)
    frame_times_s = np.arange(len(band_levels)) * HOP_S
    axes.pcolormesh(frame_times_s, BAND_CENTERS_HZ, band_levels.T, cmap="Greys", vmin=white_level, vmax=black_level)
    axes.set(xlabel="time in the clip (s)", ylabel="frequency (Hz)", yscale="log", ylim=FREQUENCY_RANGE_HZ)
    axes.set_yticks(FREQUENCY_TICKS_HZ, [str(frequency_hz) for frequency_hz in FREQUENCY_TICKS_HZ])
    axes.minorticks_off()


def _draw_peaks(axes: Axes, peaks: list[ProjectedPeak]) -> None:
    def draw_markers(selected_peaks: list[ProjectedPeak], label: str, color: str, marker_area: int) -> None:
        times_s = [peak.time_s for peak in selected_peaks]
        frequencies_hz = [peak.frequency_hz for peak in selected_peaks]
        legend_label = f"{len(selected_peaks)} peaks {label}"
        axes.scatter(times_s, frequencies_hz, s=marker_area, c="none", edgecolors=color, label=legend_label)

    draw_markers([peak for peak in peaks if not peak.is_matched], "masked", MASKED_COLOR, marker_area=8)
    draw_markers([peak for peak in peaks if peak.is_matched], "matched", MATCHED_COLOR, marker_area=30)
    axes.legend(loc="upper right")


def _draw_votes(
    axes: Axes,
    index: FingerprintIndex,
    likelihood: LikelihoodBuffer,
    candidate: ScoredCandidate,
    track_duration_s: float,
) -> None:
    """Draw the histogram of the offsets that the hashes vote for, with one bin centered on the match."""
    query = HashQuery(likelihood.get_query_peaks(0), 0, get_warp(candidate.alignment), QUERY_PEAKS_PER_BLOCK)
    vote_offsets_frames = query.list_track_votes(index.segments, candidate.track_key)
    match_offset_frames = candidate.alignment.offset_frames
    vote_bins = np.rint((vote_offsets_frames - match_offset_frames) / HISTOGRAM_BIN_FRAMES)
    bins, vote_counts = np.unique(vote_bins, return_counts=True)

    match_position_s = match_offset_frames * HOP_S
    axes.vlines(match_position_s + bins * HISTOGRAM_BIN_FRAMES * HOP_S, 0, vote_counts, VOTE_COLOR)
    axes.axvline(match_position_s, color=MATCHED_COLOR, linewidth=8, alpha=0.3, label="match")
    axes.set(xlim=(min(0, match_position_s) - 1, track_duration_s), ylim=(0, None))
    axes.legend(loc="upper right")
