import numpy as np
import pytest

from earmark.dsp.constants import BIN_COUNT, FRAMES_PER_BLOCK, HOP_S, SAMPLE_RATE_HZ
from earmark.dsp.separation.base import MAX_SOURCE_COUNT, Source
from earmark.dsp.spectral.stft import Stft
from earmark.engine.events import Streams
from earmark.engine.streams.activity_tracker import FULL_SCALE_POWER, StreamActivityTracker
from earmark.engine.streams.separation import SourceSpectra
from earmark.index.track import Track

BLOCK_DURATION_S = FRAMES_PER_BLOCK * HOP_S
GEOMETRY = ((0.04, 0.0, 0.0), (0.0, 0.04, 0.0), (-0.04, 0.0, 0.0), (0.0, -0.04, 0.0))
UNLOCALIZED = (Source("music"), Source("speech"), Source("other"))
FIRST_TRACK = Track("id-1", None, "First")
SECOND_TRACK = Track("id-2", None, "Second")


def locate_source(kind, azimuth_deg):
    direction = [np.cos(np.radians(azimuth_deg)), np.sin(np.radians(azimuth_deg)), 0]
    return Source(kind, np.float32(-np.array(GEOMETRY) @ direction * SAMPLE_RATE_HZ / 343))


def run_tracker(tracker, duration_s, powers, sources=UNLOCALIZED, *, allow_new_streams=True, bin_index=100):
    """Give each source a constant power, relative to full scale, in one bin."""
    spectra = np.zeros((MAX_SOURCE_COUNT, FRAMES_PER_BLOCK, BIN_COUNT), np.complex64)
    spectra[: len(powers), :, bin_index] = np.sqrt(FULL_SCALE_POWER * np.array(powers))[:, None]
    for _ in range(round(duration_s / BLOCK_DURATION_S)):
        tracker.update_activity(SourceSpectra(spectra, sources, (0, 1, 2, 3)), allow_new_streams=allow_new_streams)


def get_listed_ids(tracker):
    return [source.stream_id for source in tracker.sources if source.is_listed]


@pytest.fixture
def tracker():
    return StreamActivityTracker(GEOMETRY)


def test_source_is_listed_after_the_attack_time(tracker):
    run_tracker(tracker, 1.3, [1e-2])
    assert tracker.report_changes(1.3, {}) is None

    run_tracker(tracker, 0.3, [1e-2])
    (stream,) = tracker.report_changes(1.6, {}).streams
    assert (stream.id, stream.kind, stream.direction_deg, stream.track) == ("music-1", "music", None, None)
    assert stream.level_db == pytest.approx(-20)


def test_level_is_the_mean_square_of_the_samples(tracker):
    samples = np.zeros((MAX_SOURCE_COUNT, 3 * SAMPLE_RATE_HZ), np.float32)
    samples[0] = np.random.default_rng(0).normal(0, 0.1, samples.shape[1])

    tracker.update_activity(SourceSpectra(Stft(4).push(samples), UNLOCALIZED, (0, 1)), allow_new_streams=True)

    assert tracker.report_changes(3, {}).streams[0].level_db == pytest.approx(-20, abs=0.3)


def test_recognized_track_lists_its_source_before_the_attack_time(tracker):
    run_tracker(tracker, 0.3, [1e-2])

    assert [stream.track for stream in tracker.report_changes(0.3, {"music-1": FIRST_TRACK}).streams] == [FIRST_TRACK]


@pytest.mark.parametrize("options", [{"allow_new_streams": False}, {"bin_index": 5}], ids=["stationary", "rumble"])
def test_background_noise_is_not_listed(tracker, options):
    run_tracker(tracker, 5, [1e-2], **options)

    assert get_listed_ids(tracker) == []


def test_leakage_is_not_listed_but_has_a_power_ratio(tracker):
    run_tracker(tracker, 10, [0.95, 0.05])

    assert get_listed_ids(tracker) == ["music-1"]
    assert [source.power_ratio for source in tracker.sources] == pytest.approx([0.95, 0.05, 0], abs=1e-3)


def test_source_far_below_a_recent_level_is_not_listed(tracker):
    run_tracker(tracker, 3, [1])

    run_tracker(tracker, 3, [0, 1e-3])

    assert get_listed_ids(tracker) == ["music-1"]


@pytest.mark.parametrize(
    ("speech", "expected_ids"),
    [(Source("speech"), ["music-1"]), (locate_source("speech", 200), ["music-1", "speech-1"])],
    ids=["singer", "talker"],
)
def test_speech_beside_localized_music_needs_its_own_location(tracker, speech, expected_ids):
    run_tracker(tracker, 3, [1, 1], (locate_source("music", 40), speech))

    assert get_listed_ids(tracker) == expected_ids
    assert [source.is_localized for source in tracker.sources] == [True, speech.tdoas is not None]


@pytest.mark.parametrize("sources", [UNLOCALIZED, ()], ids=["silent", "bypassed"])
def test_source_is_unlisted_after_the_release_time(tracker, sources):
    run_tracker(tracker, 3, [1])

    run_tracker(tracker, 9.7, [0], sources)
    assert get_listed_ids(tracker) == ["music-1"]
    run_tracker(tracker, 0.6, [0], sources)
    assert get_listed_ids(tracker) == []


@pytest.mark.parametrize(("pause_s", "expected_id"), [(59, "music-1"), (61, "music-2"), (200, "music-2")])
def test_stream_id_expires_once_after_the_timeout(tracker, pause_s, expected_id):
    run_tracker(tracker, 3, [1])
    run_tracker(tracker, pause_s, [0])

    run_tracker(tracker, 3, [1])

    assert get_listed_ids(tracker) == [expected_id]


def test_changed_kind_gets_a_new_id_and_a_removed_source_is_dropped(tracker):
    run_tracker(tracker, 3, [1, 1, 1])

    run_tracker(tracker, 0.3, [1, 1], (Source("speech"), Source("speech")))

    assert [source.stream_id for source in tracker.sources] == ["speech-2", "speech-1"]


def test_reports_are_rate_limited_except_for_the_final_one(tracker):
    run_tracker(tracker, 3, [1])
    tracker.report_changes(3, {})

    assert tracker.report_changes(4.9, {"music-1": FIRST_TRACK}) is None
    assert tracker.report_changes(5, {"music-1": FIRST_TRACK}).at == 5
    assert tracker.report_changes(5.1, {}, is_final=True) == Streams(5.1, ())
    assert tracker.report_changes(5.2, {}, is_final=True) is None


@pytest.mark.parametrize(
    ("power", "azimuth_deg", "is_reported"), [(8, 350, False), (12, 350, True), (1, 10, False), (1, 20, True)]
)
def test_only_large_level_or_direction_changes_are_reported(tracker, power, azimuth_deg, is_reported):
    run_tracker(tracker, 3, [1], (locate_source("music", 350),))
    assert tracker.report_changes(3, {}).streams[0].direction_deg == 350

    run_tracker(tracker, 20, [power], (locate_source("music", azimuth_deg),))

    assert (tracker.report_changes(23, {}) is not None) == is_reported


@pytest.mark.parametrize(("second_power", "is_reported"), [(1.4, False), (2, True)])
def test_track_that_becomes_the_louder_one_is_reported(tracker, second_power, is_reported):
    sources = (Source("music"), Source("music"))
    tracks = {"music-1": FIRST_TRACK, "music-2": SECOND_TRACK}
    run_tracker(tracker, 3, [1, 0.8], sources)
    tracker.report_changes(3, tracks)

    run_tracker(tracker, 20, [1, second_power], sources)

    assert (tracker.report_changes(23, tracks) is not None) == is_reported


def test_streams_have_no_direction_without_a_geometry():
    tracker = StreamActivityTracker(None)

    run_tracker(tracker, 3, [1], (locate_source("music", 40),))

    assert tracker.report_changes(3, {}).streams[0].direction_deg is None
