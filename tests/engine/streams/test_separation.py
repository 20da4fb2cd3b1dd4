import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from earmark.dsp.constants import BIN_COUNT
from earmark.dsp.separation.base import MAX_SOURCE_COUNT, Source
from earmark.engine.streams.echo_control import ReferencePosition
from earmark.engine.streams.separation import SeparationStage, SourceSpectra
from earmark.index.track import Track
from tests.support.planar import generate_complex_noise

SPECTRA = generate_complex_noise(3, 4, BIN_COUNT)
POSITION = ReferencePosition(Track("id-1", "/music/first.flac", "First"), 0.0, 0, 1.0)


class FakeSeparator:
    """Assigns its first input channel to speech."""

    sources = (Source("speech"), Source("music"))

    def __init__(self, method, channel_count):
        self.arguments = (method, channel_count)
        self.levels_only_flags = []

    def separate_frames(self, spectra, echo=None, *, levels_only=False):
        self.levels_only_flags.append(levels_only)
        separated = np.zeros((MAX_SOURCE_COUNT, *spectra.shape[1:]), np.complex64)
        separated[0] = spectra[0]
        return separated


class FakeEchoController:
    """Reports a quarter of its input as echo while a track plays."""

    def __init__(self):
        self.is_closed = False

    def estimate_echo(self, spectra, reference_position):
        return None if reference_position is None else spectra / 4

    def close(self):
        self.is_closed = True


class StageHarness:
    """A `SeparationStage`, with the fakes that it has created."""

    def __init__(self, channel_count, *, cancels_echo=False):
        self.separators = []
        self.echo_controllers = []
        self.stage = SeparationStage(
            channel_count,
            "iva",
            object() if cancels_echo else None,
            create_separator=self._create_separator,
            create_echo_controller=self._create_echo_controller,
        )

    def separate_frames(self, spectra, position=None, *, is_paused=False, levels_only=False):
        return self.stage.separate_frames(spectra, position, is_paused=is_paused, levels_only=levels_only)

    def _create_separator(self, method, channel_count):
        self.separators.append(FakeSeparator(method, channel_count))
        return self.separators[-1]

    def _create_echo_controller(self, open_reference):
        self.echo_controllers.append(FakeEchoController())
        return self.echo_controllers[-1]


def test_sum_kind_adds_the_sources_of_one_kind():
    sources = (Source("music"), Source("speech"), Source("other"), Source("speech"))
    result = SourceSpectra(np.complex64([1, 2, 4, 8]).reshape(4, 1, 1), sources, (0, 1))

    assert [result.sum_kind(kind).item() for kind in ("music", "speech", "other")] == [1, 10, 4]


def test_single_channel_without_echo_is_passed_through():
    harness = StageHarness(1)

    result = harness.separate_frames(SPECTRA[:1], POSITION)

    assert result.sources == ()
    assert_array_equal(result.sum_kind("speech"), SPECTRA[0])
    assert harness.separators == []
    assert harness.echo_controllers == []


def test_only_selected_channels_reach_the_separator():
    harness = StageHarness(3)

    result = harness.separate_frames(SPECTRA * np.float32([0, 1, 1])[:, None, None], levels_only=True)

    assert result.channel_indices == (1, 2)
    assert_array_equal(result.sum_kind("speech"), SPECTRA[1])
    assert [(separator.arguments, separator.levels_only_flags) for separator in harness.separators] == [
        (("iva", 2), [True])
    ]


def test_pause_bypasses_separator_and_canceller_but_keeps_the_separator():
    harness = StageHarness(3, cancels_echo=True)
    harness.separate_frames(SPECTRA)

    result = harness.separate_frames(SPECTRA, POSITION, is_paused=True)
    harness.separate_frames(SPECTRA)

    assert result.sources == ()
    assert_array_equal(result.sum_kind("speech"), SPECTRA[0])
    assert [len(separator.levels_only_flags) for separator in harness.separators] == [2]


def test_echo_is_subtracted_before_separation_and_added_to_the_music():
    harness = StageHarness(1, cancels_echo=True)

    result = harness.separate_frames(SPECTRA[:1], POSITION)

    assert harness.separators[0].arguments == ("wiener", 1)
    assert_allclose(result.sum_kind("speech"), 0.75 * SPECTRA[0], atol=1e-6)
    assert_allclose(result.sum_kind("music"), 0.25 * SPECTRA[0], atol=1e-6)


def test_changed_channel_selection_replaces_separator_and_echo_controller():
    harness = StageHarness(3, cancels_echo=True)
    harness.separate_frames(SPECTRA * np.float32([1, 1, 0])[:, None, None])

    harness.separate_frames(SPECTRA)

    assert [separator.arguments for separator in harness.separators] == [("iva", 2), ("iva", 3)]
    assert [controller.is_closed for controller in harness.echo_controllers[-2:]] == [True, False]
    harness.stage.close()
    assert harness.echo_controllers[-1].is_closed


@pytest.mark.parametrize(("channel_count", "is_paused"), [(1, False), (3, True)], ids=["one channel", "paused"])
def test_bypassed_microphone_signal_never_reaches_the_music_output(channel_count, is_paused):
    result = StageHarness(channel_count).separate_frames(SPECTRA[:channel_count], is_paused=is_paused)

    assert_array_equal(result.sum_kind("music"), np.zeros_like(SPECTRA[0]))
