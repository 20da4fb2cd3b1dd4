"""When a stream is searched. A room can be noisy for hours without music, and need not be searched at every block."""

from typing import Literal

SearchMode = Literal["full", "periodic"]  # a periodic search tries no warps


class SearchScheduler:
    """Searches every frame block while music is likely, and otherwise each window of frames once."""

    def __init__(self, window_frames: int, music_threshold: float, start_frame: int = 0) -> None:
        self._window_frames = window_frames
        self._music_threshold = music_threshold
        self._searched_frame = start_frame

    def select_search_mode(self, end_frame: int, musicness: float, *, high_rate: bool) -> SearchMode | None:
        """Return the search that is due for the frames up to `end_frame`, if any, and count it as done."""
        is_music_likely = high_rate or musicness > self._music_threshold
        if not is_music_likely and end_frame < self._searched_frame + self._window_frames:
            return None
        self._searched_frame = end_frame
        return "full" if is_music_likely else "periodic"
