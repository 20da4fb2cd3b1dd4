import pytest
from hypothesis import given
from hypothesis import strategies as st

from earmark.engine.false_alarm_model import FRAMES_PER_HOUR
from earmark.engine.parameters import DecisionParameters

FRAME_COUNTS = st.integers(0, round(10**7 * FRAMES_PER_HOUR))
MODELS = st.sampled_from([DecisionParameters().clip_model, DecisionParameters().live_model])


@given(MODELS, FRAME_COUNTS)
def test_threshold_has_the_tolerated_false_alarm_probability(model, frame_count):
    threshold = model.compute_threshold(frame_count)
    assert model.compute_probability(threshold, frame_count) == pytest.approx(model.false_alarm_probability)


@given(MODELS, FRAME_COUNTS, st.floats(-1e3, 1e3))
def test_larger_index_never_raises_confidence_or_lowers_threshold(model, frame_count, score):
    assert 0 <= model.compute_confidence(score, 10 * frame_count) <= model.compute_confidence(score, frame_count) <= 1
    assert model.compute_threshold(10 * frame_count) >= model.compute_threshold(frame_count)
