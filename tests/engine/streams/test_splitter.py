"""The stream stage within the pipeline, with a microphone array in a simulated room."""

import numpy as np
import pytest
import soxr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from earmark.demo.room_simulation import CIRCULAR_ARRAY, mix_sources
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.engine.events import Started, Stopped, Streams
from earmark.engine.parameters import SeparationOptions
from earmark.index.media.reference_reader import FileReferenceReader
from tests.support.mixtures import generate_stereo_mix, simulate_music, simulate_talker
from tests.support.recognition import collect_events, run_pipeline


def process_mixture(library, mixture, audio_output=None, **options):
    """Return the events and the audio output."""
    separation = SeparationOptions(geometry=CIRCULAR_ARRAY, audio_output=audio_output)
    results = run_pipeline(library, mixture, separation=separation, open_reference=FileReferenceReader, **options)
    audio = np.concatenate([[], *(samples for result in results for samples in result.audio)])
    return collect_events(results), audio


def list_titles(events, event_type=Started):
    return sorted(event.track.title for event in events if isinstance(event, event_type))


def list_stream_sets(events):
    return [event.streams for event in events if isinstance(event, Streams)]


def generate_array_silence(duration_s):
    return np.zeros((duration_s * SAMPLE_RATE_HZ, len(CIRCULAR_ARRAY)), np.float32)


def test_streams_have_kinds_levels_directions_and_stable_ids(library):
    sources = simulate_music(duration_s=24), simulate_talker(duration_s=24)
    events, _ = process_mixture(library, mix_sources(*sources))

    *earlier_sets, (music, speech), final_set = list_stream_sets(events)
    assert len(earlier_sets) <= 2
    assert final_set == ()
    assert {stream.id for streams in earlier_sets for stream in streams} <= {music.id, speech.id}
    assert (music.kind, music.track.title, speech.kind, speech.track) == ("music", "First", "speech", None)
    assert (music.direction_deg, speech.direction_deg) == pytest.approx((40, 200), abs=10)
    expected_levels_db = [20 * np.log10(source[: 4 * SAMPLE_RATE_HZ, 0].std()) for source in sources]
    assert [music.level_db, speech.level_db] == pytest.approx(expected_levels_db, abs=4)
    assert list_titles(events) == list_titles(events, Stopped) == ["First"]


def test_two_talkers_are_two_streams(library):
    events, _ = process_mixture(library, mix_sources(simulate_music(), simulate_talker(), simulate_talker(1, 290)))
    directions_deg = sorted(stream.direction_deg for stream in list_stream_sets(events)[-2] if stream.kind == "speech")
    assert directions_deg == pytest.approx([200, 290], abs=10)


def test_two_loudspeakers_give_one_play_each(library):
    events, _ = process_mixture(library, mix_sources(simulate_music(duration_s=24), simulate_music("Third", 160, 24)))
    assert list_titles(events) == list_titles(events, Stopped) == ["First", "Third"]
    assert {stream.track.title for stream in list_stream_sets(events)[-2] if stream.track} == {"First", "Third"}


def test_music_with_a_singer_is_one_stream(library):
    events, _ = process_mixture(library, mix_sources(simulate_music(), 0.7 * simulate_talker(0, 40)))
    assert {stream.kind for streams in list_stream_sets(events) for stream in streams} == {"music"}


def test_separation_pauses_in_a_stationary_room(empty_library):
    sensor_noise = mix_sources(generate_array_silence(20))
    events, audio = process_mixture(empty_library, sensor_noise, audio_output="speech")
    assert events == []
    is_unprocessed = np.isclose(audio, sensor_noise[: len(audio), 0], atol=1e-7)
    assert is_unprocessed[: 5 * SAMPLE_RATE_HZ].mean() < 0.1
    assert is_unprocessed[7 * SAMPLE_RATE_HZ :].all()


def test_speech_in_a_quiet_room_is_a_stream_until_it_ends(library):
    speech = np.concatenate([generate_array_silence(10), simulate_talker(duration_s=6), generate_array_silence(14)])
    events, _ = process_mixture(library, mix_sources(speech))
    assert [[stream.kind for stream in streams] for streams in list_stream_sets(events)] == [["speech"], []]
    assert events[-1].at < 29


@pytest.mark.parametrize("channel_gains", [[1], [1, 1, 1], [0, 0, 1, 0]], ids=["one", "identical", "dead"])
def test_redundant_channels_give_the_result_of_one_microphone(library, empty_library, channel_gains):
    microphone = mix_sources(simulate_music(), simulate_talker())[: 6 * SAMPLE_RATE_HZ, :1]
    channels = microphone * np.float32(channel_gains)
    assert list_titles(process_mixture(library, channels)[0]) == ["First"]
    events, audio = process_mixture(empty_library, channels, audio_output="speech")
    assert events == []
    np.testing.assert_allclose(audio, microphone[: len(audio), 0], atol=1e-5)


@settings(max_examples=3, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(0, 5 * SAMPLE_RATE_HZ), min_size=3, max_size=30).map(sorted))
def test_block_size_changes_neither_events_nor_audio(library, split_indices):
    mixture = mix_sources(simulate_music(), simulate_talker())[: 5 * SAMPLE_RATE_HZ]
    expected_events, expected_audio = process_mixture(library, mixture, audio_output="speech")
    events, audio = process_mixture(library, mixture, audio_output="speech", split_indices=split_indices)
    assert events == expected_events
    assert np.array_equal(audio, expected_audio)


@pytest.mark.parametrize(
    ("sample_rate_hz", "channel_count", "gain"), [(8_000, 2, 1), (44_100, 16, 1), (192_000, 3, 1e-3)]
)
def test_pipeline_recovers_from_invalid_samples(library, sample_rate_hz, channel_count, gain):
    mixture = mix_sources(np.tile(simulate_music() + simulate_talker(), 4)[: 7 * SAMPLE_RATE_HZ, :channel_count])
    mixture = gain * soxr.resample(mixture, SAMPLE_RATE_HZ, sample_rate_hz, "LQ")
    invalid_values = np.float32([np.nan, np.inf, 0, 1, -1e30, 999])
    invalid_samples = invalid_values.repeat(sample_rate_hz // 3)[:, None].repeat(channel_count, axis=1)
    samples = np.concatenate([mixture[:sample_rate_hz], invalid_samples, mixture[sample_rate_hz:]])

    events, audio = process_mixture(library, samples, audio_output="speech", sample_rate_hz=sample_rate_hz)

    assert list_titles(events) == ["First"]
    assert np.isfinite(audio).all()
    assert 0.3 < audio[-2 * SAMPLE_RATE_HZ :].std() / (gain * simulate_talker().std()) < 1.5


def test_singer_on_stereo_line_input_is_no_stream(library):
    events = collect_events(run_pipeline(library, generate_stereo_mix(), separation=SeparationOptions()))

    assert list_titles(events) == ["First"]
    assert {stream.kind for streams in list_stream_sets(events) for stream in streams} == {"music"}
