import pytest

from earmark.engine.parameters import SelectionParameters
from earmark.engine.streams.activity_tracker import SourceActivity
from earmark.engine.streams.selection import SelectionInputs, StreamSelector

MUSIC = SourceActivity("music-1", "music", power_ratio=0.3, is_listed=True, is_localized=True)
SPEECH = SourceActivity("speech-1", "speech", power_ratio=0.7, is_listed=True, is_localized=True)
DOMINANT_MUSIC = SourceActivity("music-1", "music", power_ratio=0.9, is_listed=True, is_localized=True)
EMPTY_MUSIC = SourceActivity("music-1", "music", power_ratio=1e-5, is_listed=False, is_localized=True)
DIFFUSE_MUSIC = SourceActivity("music-1", "music", power_ratio=0.3, is_listed=True, is_localized=False)
SECOND_MUSIC = SourceActivity("music-2", "music", power_ratio=0.3, is_listed=True, is_localized=True)
SEARCHING = SelectionInputs((), is_microphone_confident=False, is_high_rate=False, has_tracks=True)
TRACKING = SEARCHING._replace(is_microphone_confident=True)


@pytest.mark.parametrize(
    ("sources", "inputs", "end_frame", "expected_indices"),
    [
        ([MUSIC, SPEECH], SEARCHING, 100, [0]),
        ([MUSIC, SPEECH], SEARCHING._replace(has_tracks=False), 100, []),
        ([MUSIC, SPEECH], TRACKING, 100, []),
        ([MUSIC, SPEECH], TRACKING._replace(recognized_streams={"music-1"}), 100, [0]),
        ([MUSIC, SPEECH, SECOND_MUSIC], TRACKING, 100, [0, 2]),
        ([DOMINANT_MUSIC], SEARCHING, 100, []),
        ([EMPTY_MUSIC], SEARCHING, 100, []),
        ([DIFFUSE_MUSIC], SEARCHING, 100, []),
        ([DIFFUSE_MUSIC], SEARCHING, 243, [0]),
        ([DIFFUSE_MUSIC], SEARCHING._replace(is_high_rate=True), 100, [0]),
    ],
)
def test_selector_picks_streams_that_add_to_the_microphone(sources, inputs, end_frame, expected_indices):
    assert StreamSelector(SelectionParameters()).select_sources(sources, end_frame, inputs) == expected_indices


def test_selector_keeps_a_stream_for_the_hangover():
    selector = StreamSelector(SelectionParameters(hangover_frames=80))
    assert selector.select_sources([MUSIC], 100, SEARCHING) == [0]
    assert [selector.select_sources([MUSIC], frame, TRACKING) for frame in (176, 180)] == [[0], []]
