"""Identification of a finished recording: a clip as a whole, and a longer one through the live pipeline."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from earmark.dsp.constants import HOP_S
from earmark.dsp.fingerprint.peaks import is_featureless
from earmark.dsp.likelihood.buffer import HISTORY_FRAMES, LikelihoodBuffer, LikelihoodMap
from earmark.dsp.matching.refinement import AlignmentRefiner
from earmark.dsp.polarity import downmix_recording
from earmark.dsp.sounds.matcher import SoundMatcher
from earmark.dsp.spectral.analyzer import SpectralAnalyzer
from earmark.dsp.types import Samples, Spectra
from earmark.engine.decision import Decision, DecisionPolicy
from earmark.engine.events import Match
from earmark.engine.music_detector import MusicDetector
from earmark.engine.parameters import DEFAULT_PARAMETERS, EngineParameters
from earmark.engine.passages import Interval, Passage, create_passages, find_unknown_music
from earmark.engine.protocols import FingerprintIndex
from earmark.engine.retrieval.cascade import run_clip_cascade
from earmark.engine.timeline import PlaybackPosition
from earmark.engine.tracking.alternatives import AlternativeTracker
from earmark.engine.verification.duplicates import DuplicateDetector
from earmark.engine.verification.scorer import CandidateScorer, QueryWindow, ScoredCandidate
from earmark.engine.verification.versions import apply_alternative, compare_alternatives

MAX_CLIP_DURATION_S = (HISTORY_FRAMES - 1) * HOP_S  # what the likelihood buffer holds


@dataclass(frozen=True)
class Identification:
    match: Match | None  # with the position at the recording's first sample
    plays: tuple[Passage, ...] | None = None  # only for a recording longer than `MAX_CLIP_DURATION_S`
    unknown: tuple[Interval, ...] = ()  # where music is audible that is not in the library
    clip_duration_s: float = 0.0  # only for a clip


class ClipResult(NamedTuple):
    """The best candidate for a clip, whether or not it is accepted."""

    candidate: ScoredCandidate
    decision: Decision


def identify_recording(index: FingerprintIndex, blocks: Iterable[Samples], sample_rate_hz: int) -> Identification:
    """Identify the tracks in consecutive `(samples, channels)` blocks."""
    remaining_blocks = downmix_recording(blocks, sample_rate_hz)
    clip_blocks = []
    sample_count = 0
    for block in remaining_blocks:
        clip_blocks.append(block)
        sample_count += len(block)
        if sample_count > MAX_CLIP_DURATION_S * sample_rate_hz:
            return _identify_long_recording(index, chain(clip_blocks, remaining_blocks), sample_rate_hz)
    spectra = compute_clip_spectra(clip_blocks, sample_rate_hz)
    likelihood = compute_clip_likelihood(spectra)
    result = search_clip(index, likelihood)
    match = _create_match(index, likelihood, result) if result and result.decision.accepted else None
    if not match or match.track.kind != "music":
        # A template tells similar sounds apart, whereas peaks also find a fragment, or a sound without a template.
        match = _find_best_sound(index, spectra) or match
    unknown = () if match else _find_clip_music(likelihood)
    return Identification(match, unknown=unknown, clip_duration_s=sample_count / sample_rate_hz)


def compute_clip_spectra(blocks: Iterable[Samples], sample_rate_hz: int) -> Spectra:
    """Return the `(frames, BIN_COUNT)` STFT of mono `(samples, 1)` blocks."""
    analyzer = SpectralAnalyzer(sample_rate_hz, 1, HISTORY_FRAMES)
    frame_blocks = [*(frames for block in blocks for frames in analyzer.push(block)), analyzer.finish()]
    return np.concatenate([frames.get_spectra()[0] for frames in frame_blocks])


def compute_clip_likelihood(spectra: Spectra) -> LikelihoodBuffer:
    """Return the likelihood map of a whole clip's `(frames, BIN_COUNT)` spectra."""
    likelihood = LikelihoodBuffer()
    likelihood.push(spectra, is_last=True)
    return likelihood


def search_clip(
    index: FingerprintIndex, likelihood: LikelihoodMap, parameters: EngineParameters = DEFAULT_PARAMETERS
) -> ClipResult | None:
    """Run the clip cascade until a match is conclusive. Return None if no stage finds any candidate."""
    if likelihood.end_frame < parameters.score.min_span_frames // 2:
        return None
    policy = DecisionPolicy(index.frame_count, parameters.decision)
    scorer = CandidateScorer(index.get_peaks, QueryWindow(likelihood, 0, "whole"), parameters)
    detector = DuplicateDetector(index, likelihood.end_frame // 2, parameters.verification)
    ranked: list[ScoredCandidate] = []
    decision = None
    for candidates in run_clip_cascade(index, likelihood, parameters.retrieval):
        ranked = scorer.rank_candidates([*ranked, *candidates])
        if not ranked:
            continue
        best = ranked[0]
        competitors = (other for other in ranked[1:] if policy.is_competitive(other.score))
        runner_up_score = next((other.score for other in competitors if not detector.are_duplicates(best, other)), None)
        reference_span = map(best.alignment.get_reference_frame, (0, likelihood.end_frame))
        is_noise = is_featureless(index.get_peaks(best.track_key), *reference_span)
        decision = policy.decide_clip(best.score, runner_up_score, is_featureless=is_noise)
        if policy.is_conclusive(decision):
            break
    if decision is None:
        return None
    match = detector.select_duplicate(ranked)
    if decision.accepted:
        comparisons = compare_alternatives(index, match, likelihood.end_frame, [], parameters.version)
        alternatives = AlternativeTracker(match.track_key, comparisons, match.start_frame)
        if version := alternatives.update_tests(likelihood, match.alignment, policy):
            match = apply_alternative(match, version)
    return ClipResult(match, decision)


def list_passages(identification: Identification) -> tuple[Passage, ...]:
    """Return the plays of a long recording, or the part of a clip that its track covers."""
    match = identification.match
    if identification.plays is not None or match is None:
        return identification.plays or ()
    start_s = max(0.0, -match.position / match.speed)
    end_s = min(identification.clip_duration_s, (match.track.duration - match.position) / match.speed)
    return (Passage(replace(match, position=max(0.0, match.position)), start_s, end_s),)


def select_longest_play(plays: Iterable[Passage]) -> Passage:
    return max(plays, key=lambda play: play.ends - play.begins)


def _create_match(index: FingerprintIndex, likelihood: LikelihoodMap, result: ClipResult) -> Match:
    _, track_key, alignment, start_frame = result.candidate
    track = index.get_track(track_key)
    assert track  # its peaks were found in the same index
    refiner = AlignmentRefiner(likelihood, start_frame, index.get_peaks(track_key))
    position_s = (alignment.offset_frames + refiner.estimate_subframe_offset(alignment)) * HOP_S
    return Match(track, position_s, alignment.speed, alignment.pitch, result.decision.confidence)


def _find_best_sound(index: FingerprintIndex, spectra: Spectra) -> Match | None:
    """Return the learned sound whose template fits a clip's `(frames, BIN_COUNT)` best, if any fits."""
    policy = DecisionPolicy(0, DEFAULT_PARAMETERS.decision)
    track_keys = [track_key for track_key, template in index.sound_templates.items() for _ in template]
    segments = [segment for template in index.sound_templates.values() for segment in template]
    matches = SoundMatcher(segments).push(spectra, is_last=True) if segments else []
    best = max(matches, key=lambda match: match.score, default=None)
    if best is None or not (decision := policy.decide_sound(best.score, is_active=False)).accepted:
        return None
    track = index.get_track(track_keys[best.segment_index])
    assert track  # an index lists only the templates of its tracks
    segment = segments[best.segment_index]
    position_s = (segment.start_frame + segment.frame_count - best.end_frame) * HOP_S
    return Match(track, position_s, 1.0, 1.0, decision.confidence)


def _find_clip_music(likelihood: LikelihoodMap) -> tuple[Interval, ...]:
    """Return the part of a clip in which music is audible, if any."""
    detector = MusicDetector(DEFAULT_PARAMETERS.music)
    changes = detector.process_frames(likelihood, likelihood.end_frame)
    changes += detector.set_state(False, likelihood.end_frame)
    return (Interval(changes[0].since_s, changes[-1].since_s),) if changes else ()


def _identify_long_recording(index: FingerprintIndex, blocks: Iterable[Samples], sample_rate_hz: int) -> Identification:
    from earmark.engine.pipeline import BlockResult, Controls, Pipeline  # imported late: a clip needs no separation

    pipeline = Pipeline(sample_rate_hz, 1)
    controls = Controls(index)

    def process_blocks() -> Iterator[BlockResult]:
        for block in blocks:
            yield pipeline.process_block(block, controls)
        yield pipeline.finish_stream()

    results = [result for result in process_blocks() if result.events or result.music_changes]
    plays = tuple(create_passages(event for result in results for event in result.events))
    unknown = tuple(find_unknown_music([change for result in results for change in result.music_changes], plays))
    if not plays:
        return Identification(None, plays, unknown)
    longest = select_longest_play(plays)
    position = PlaybackPosition(longest.begins, longest.match.position, longest.match.speed)
    return Identification(replace(longest.match, position=position.extrapolate(0)), plays, unknown)
