"""The demo: synthetic recordings, recognized by the real daemon against a temporary library.

The first scene is a mono recording of several excerpts in noise. The second is a microphone array in a reverberant
room with a loudspeaker and a talker, which also demonstrates separation.
"""

import asyncio
import io
import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from earmark.api import separate
from earmark.daemon.application.runner import RoomPipeline, run_rooms, run_until_terminated
from earmark.daemon.engine_runner import EngineRunner
from earmark.daemon.inputs.file_input import FileInput
from earmark.daemon.outputs.console import ConsoleOutput
from earmark.daemon.state.messages import TimestampedEvent
from earmark.daemon.state.room import Room
from earmark.demo.room_simulation import CIRCULAR_ARRAY, mix_sources, simulate_source
from earmark.demo.signal_generators import add_noise, generate_music, generate_speech
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.types import Samples
from earmark.engine.events import Event, Started
from earmark.engine.parameters import SeparationOptions
from earmark.index.formatting import format_duration
from earmark.index.ingest.add import add
from earmark.index.library import Library

logger = logging.getLogger(__name__)


class Excerpt(NamedTuple):
    title: str
    start_s: int  # within the track


LIBRARY_TITLES = ("Kettle Song", "Slow Tram", "Paper Lanterns", "Night Bus", "Low Tide", "Attic Waltz")
UNKNOWN_TITLE = "a piece that is not in the library"
TRACK_DURATION_S = 45
BLOCKS_PER_S = 4

# The mono scene
PLAYLIST = (Excerpt("Paper Lanterns", 20), Excerpt(UNKNOWN_TITLE, 0), Excerpt("Slow Tram", 5), Excerpt("Low Tide", 30))
EXCERPT_DURATION_S = 14
PAUSE_DURATION_S = 6
SNR_DB = 0

# The array scene
ARRAY_SCENE_TITLE = "Night Bus"
ARRAY_SCENE_DURATION_S = 20
LOUDSPEAKER_AZIMUTH_DEG = 40
TALKER_AZIMUTH_DEG = 200
CONVERGENCE_TIME_S = 5  # of the separator; excluded from the reported SDR


def run_scenario(*, json_output: bool, realtime: bool, output_directory: Path | None) -> bool:
    """Run both scenes, and return whether exactly the expected tracks were recognized.

    Args:
        json_output: Print the events as JSON lines.
        realtime: Process the audio at playback speed.
        output_directory: Receives WAV files of the array scene before and after separation.
    """
    titles = (*LIBRARY_TITLES, UNKNOWN_TITLE)
    tracks = {title: generate_music(seed, TRACK_DURATION_S) for seed, title in enumerate(titles)}
    with tempfile.TemporaryDirectory() as directory, Library(Path(directory, "library")) as library:
        logger.info("Adding %d synthetic tracks. The first run also compiles, which is slow.", len(LIBRARY_TITLES))
        for title in LIBRARY_TITLES:
            _write_tagged_track(Path(directory, f"{title}.flac"), title, tracks[title])
        add(library, directory)

        mono_recording = _create_mono_scene(tracks)
        recognized_titles = _recognize_tracks(library, mono_recording, json_output=json_output, realtime=realtime)
        array_recording, clean_speech = _create_array_scene(tracks[ARRAY_SCENE_TITLE])
        recognized_titles += _recognize_tracks(library, array_recording, json_output=json_output, realtime=realtime)
        _demonstrate_separation(library, array_recording, clean_speech, output_directory)

    expected_titles = [excerpt.title for excerpt in PLAYLIST if excerpt.title in LIBRARY_TITLES] + [ARRAY_SCENE_TITLE]
    correct_count = len(set(recognized_titles) & set(expected_titles))
    error_count = len(recognized_titles) - correct_count
    logger.info(
        "Named %d of %d tracks, with %d false or repeated answers.", correct_count, len(expected_titles), error_count
    )
    logger.info("Now try your own music and microphone: earmark listen ~/Music")
    return recognized_titles == expected_titles


def _write_tagged_track(path: Path, title: str, samples: Samples) -> None:
    with soundfile.SoundFile(path, "w", SAMPLE_RATE_HZ, channels=1) as file:
        file.title = title
        file.artist = "Earmark"
        file.write(samples)


def _create_mono_scene(tracks: Mapping[str, Samples]) -> Samples:
    """Return `PLAYLIST` with pauses and noise, of shape (samples, 1), and log its schedule."""
    logger.info("This plays, under noise as loud as the music:")
    segments: list[Samples] = []
    for title, start_s in PLAYLIST:
        segments.append(np.zeros(PAUSE_DURATION_S * SAMPLE_RATE_HZ, np.float32))
        scene_time_s = sum(map(len, segments)) / SAMPLE_RATE_HZ
        logger.info("%8s  %s, from %s", format_duration(scene_time_s), title, format_duration(start_s))
        segments.append(tracks[title][start_s * SAMPLE_RATE_HZ : (start_s + EXCERPT_DURATION_S) * SAMPLE_RATE_HZ])
    return add_noise(np.concatenate(segments), SNR_DB)[:, None]


def _create_array_scene(track: Samples) -> tuple[Samples, Samples]:
    """Return the recording, of shape (samples, microphones), and the talker's image at the first microphone."""
    logger.info(
        "Now four microphones in a reverberant room: %s plays at %d°, and someone talks just as loudly at %d°.",
        ARRAY_SCENE_TITLE,
        LOUDSPEAKER_AZIMUTH_DEG,
        TALKER_AZIMUTH_DEG,
    )
    music_image = simulate_source(track[: ARRAY_SCENE_DURATION_S * SAMPLE_RATE_HZ], LOUDSPEAKER_AZIMUTH_DEG)
    speech_image = simulate_source(generate_speech(seed=0, duration_s=ARRAY_SCENE_DURATION_S), TALKER_AZIMUTH_DEG)
    return mix_sources(music_image, speech_image), speech_image[:, 0]


def _recognize_tracks(library: Library, recording: Samples, *, json_output: bool, realtime: bool) -> list[str]:
    """Replay `recording` through the daemon, which prints its events, and return the titles that started."""
    logger.info("Earmark hears:")
    started_titles: list[str] = []

    def record_started_title(message: TimestampedEvent[Event]) -> None:
        if isinstance(message.event, Started):
            started_titles.append(message.event.track.title)

    async def replay_recording(terminated: asyncio.Event) -> None:
        room = Room("demo")
        room.bus.subscribe(TimestampedEvent, record_started_title)
        console = ConsoleOutput(room, json_output=json_output, is_live=False)
        blocks = np.array_split(recording, BLOCKS_PER_S * len(recording) // SAMPLE_RATE_HZ)
        audio_input = FileInput(room, blocks, SAMPLE_RATE_HZ, realtime=realtime)
        separation = SeparationOptions(geometry=CIRCULAR_ARRAY)
        engine_runner = EngineRunner(room, library, separation, backpressure=[console.wait_until_drained])
        await run_rooms([RoomPipeline(room, audio_input, engine_runner)], library, [console], terminated=terminated)

    run_until_terminated(replay_recording)
    return started_titles


def _demonstrate_separation(
    library: Library, recording: Samples, clean_speech: Samples, output_directory: Path | None
) -> None:
    """Separate `recording` blindly and with the known track subtracted, and log the talker's SDR."""
    first_microphone = recording[:, 0]
    blind_streams = separate(recording, SAMPLE_RATE_HZ)
    subtracted_streams = separate(recording, SAMPLE_RATE_HZ, library)
    logger.info(
        "The talker stands %+.0f dB over the rest at a microphone, %+.0f dB once separated, and %+.0f dB "
        "with the track's own file subtracted.",
        _compute_sdr_db(first_microphone, clean_speech),
        _compute_sdr_db(blind_streams["speech"], clean_speech),
        _compute_sdr_db(subtracted_streams["speech"], clean_speech),
    )
    if output_directory is None:
        logger.info("To hear the audio before and after separation: earmark demo --out DIR")
        return
    _write_wav(output_directory / "before.wav", first_microphone)
    for kind in ("music", "speech"):
        _write_wav(output_directory / f"after-blind-{kind}.wav", blind_streams[kind])
        _write_wav(output_directory / f"after-subtracted-{kind}.wav", subtracted_streams[kind])
    logger.info("The audio before and after separation is in %s.", output_directory)


def _compute_sdr_db(estimate: Samples, reference: Samples) -> float:
    """Return the signal-to-distortion ratio of `estimate`, after `CONVERGENCE_TIME_S`."""
    start_sample = CONVERGENCE_TIME_S * SAMPLE_RATE_HZ
    distortion = estimate - reference
    return 20 * float(np.log10(reference[start_sample:].std() / distortion[start_sample:].std()))


def _write_wav(path: Path, samples: Samples) -> None:
    # Encoded in memory, so that a failed write raises an OSError with its cause, which libsndfile would hide.
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, SAMPLE_RATE_HZ, format="WAV")
    path.write_bytes(buffer.getvalue())
