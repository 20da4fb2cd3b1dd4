import pytest

from earmark.engine.retrieval.scheduler import SearchScheduler

BLOCK_END_FRAMES = range(4, 257, 4)


def list_searches(scheduler, musicness, high_rate):
    modes = {frame: scheduler.select_search_mode(frame, musicness, high_rate=high_rate) for frame in BLOCK_END_FRAMES}
    return {frame: mode for frame, mode in modes.items() if mode}


def test_idle_scheduler_searches_once_per_window():
    scheduler = SearchScheduler(window_frames=64, music_threshold=0.14)
    assert list_searches(scheduler, 0.1, high_rate=False) == dict.fromkeys([64, 128, 192, 256], "periodic")


@pytest.mark.parametrize(("musicness", "high_rate"), [(0.2, False), (0.1, True)])
def test_scheduler_searches_every_block_while_music_is_likely(musicness, high_rate):
    scheduler = SearchScheduler(window_frames=64, music_threshold=0.14)
    assert list_searches(scheduler, musicness, high_rate) == dict.fromkeys(BLOCK_END_FRAMES, "full")
