"""Generation of the test sets: one directory each, with recordings and a ground truth file."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import soundfile
import soxr
from numpy.random import Generator

from benchmarks.accuracy.acoustics import (
    LOUDSPEAKER_POSITION,
    MICROPHONE_COUNT,
    RT60_VALUES_S,
    Room,
    compute_rms,
    db_to_amplitude,
    draw_excerpt,
    draw_speech,
    generate_room,
    normalize_rms,
    simulate_cafe,
    simulate_loudspeaker,
    simulate_phone_channel,
)
from benchmarks.accuracy.corpus import SAMPLE_RATE_HZ, Corpus, decode_file, run_ffmpeg
from benchmarks.accuracy.sounds import SOUND_GENERATORS
from benchmarks.accuracy.versions import VERSION_SETS

GROUND_TRUTH_FILE_NAME = "truth.json"
EVENING_FILE_NAME = "evening.wav"
SOUND_RECORDING_FILE_NAME = "sounds.wav"
LEARNED_DIRECTORY_NAME = "learned"
SOURCE_IMAGES_SUFFIX = ".sources.wav"

CLIPS_PER_SET = 200
PRE_ROLL_S = 1  # simulated before each clip, so that the reverberation has built up

PLAYS_PER_EVENING = 40
PLAY_DURATION_S = 30
UNKNOWN_PLAY_INTERVAL = 5  # every fifth play is of an unknown track
PAUSE_DURATIONS_S = (0, 3, 15)
EVENING_ROOM_INDEX = 2  # RT60 0.35 s
EVENING_SENSOR_NOISE_DB = -45
EVENING_PEAK_AMPLITUDE = 0.9

MIXTURE_DURATION_S = 30
MIXTURE_SOURCE_RMS = 0.03
MIXTURE_SENSOR_NOISE_DB = -40

SCENES_PER_SOUND_SET = 20  # each with one room and one background
SCENE_DURATION_S = 36
SOUND_ONSETS_S = (6, 16, 26)  # in each scene
SOUND_POSITION = 3
SCENE_RMS = 0.02
ENROLLMENT_SNR_DB = 30

# A passage is rejected as a fade or a rest if any of its segments is far below the track's RMS.
PASSAGE_SEGMENT_COUNT = 6
MIN_SEGMENT_RMS_RATIO = 0.2
TRACK_RMS_DECIMATION = 50

TURNTABLE_DEVIATION_RANGE = (0.003, 0.02)  # of the factor from 1
WIDE_DEVIATION_RANGE = (0.02, 0.08)

NoiseType = Literal["cafe", "talker", "talkers", "household"]
WarpType = Literal["vinyl", "speed", "tempo", "pitch"]


class ClipTruth(msgspec.Struct):
    track_name: str = msgspec.field(name="track")
    position_s: float = msgspec.field(name="position")  # in the track, at the clip's first sample
    tempo: float
    pitch: float


class PlayTruth(msgspec.Struct):
    start_s: float = msgspec.field(name="from")
    end_s: float = msgspec.field(name="to")
    track_name: str | None = msgspec.field(name="track")  # None for an unknown track
    position_s: float = msgspec.field(name="position")  # in the track, at `start_s`


class SoundTruth(msgspec.Struct):
    title: str
    start_s: float = msgspec.field(name="from")
    end_s: float = msgspec.field(name="to")


SoundSetTruth = list[SoundTruth]
ClipSetTruth = dict[str, ClipTruth | None]  # by file name; None if no track may be reported
EveningTruth = list[PlayTruth]
MixtureSetTruth = dict[str, list[str]]  # the kind of each source, by file name


class Passage(NamedTuple):
    path: Path
    start_s: float
    samples: np.ndarray


class WarpedAudio(NamedTuple):
    samples: np.ndarray
    tempo: float
    pitch: float


@dataclass(frozen=True)
class ClipSet:
    """Short mono clips through a phone channel, for `earmark identify`."""

    duration_s: int
    noise: NoiseType | None = None
    snr_db: float = 0  # music to noise at the microphone, full band
    warp: WarpType | None = None
    music: Literal["known", "unknown"] | None = "known"

    def write_recordings(self, directory: Path, corpus: Corpus, rooms: list[Room], rng: Generator) -> ClipSetTruth:
        ground_truth: ClipSetTruth = {}
        tracks = corpus.known_tracks if self.music == "known" else corpus.unknown_tracks
        sample_count = (self.duration_s + PRE_ROLL_S) * SAMPLE_RATE_HZ
        clip_span = slice(PRE_ROLL_S * SAMPLE_RATE_HZ, None)
        for clip_index in range(CLIPS_PER_SET):
            room = rooms[clip_index % len(rooms)]
            passage = draw_passage(tracks, rng, sample_count)
            warped = apply_random_warp(passage.samples, self.warp, rng)
            image = room.render_source(simulate_loudspeaker(warped.samples[:sample_count]), LOUDSPEAKER_POSITION, 1)
            clip = normalize_rms(image[clip_span])
            if self.music is None:
                clip = np.zeros_like(clip)
            if self.noise:
                noise = simulate_noise(self.noise, corpus, room, rng, sample_count, 1)
                clip += normalize_rms(noise[clip_span]) / db_to_amplitude(self.snr_db)

            file_name = f"{clip_index:03}.wav"
            soundfile.write(directory / file_name, simulate_phone_channel(clip[:, 0]), SAMPLE_RATE_HZ)
            position_s = passage.start_s + PRE_ROLL_S * warped.tempo
            clip_truth = ClipTruth(passage.path.name, position_s, warped.tempo, warped.pitch)
            ground_truth[file_name] = clip_truth if self.music == "known" else None
        return ground_truth


@dataclass(frozen=True)
class Evening:
    """One long recording of consecutive plays, with and without pauses, in continuous noise, for `earmark listen`."""

    noise: NoiseType
    snr_db: float
    microphone_count: int

    def write_recordings(self, directory: Path, corpus: Corpus, rooms: list[Room], rng: Generator) -> EveningTruth:
        room = rooms[EVENING_ROOM_INDEX]
        source_signal, plays = draw_playlist(corpus, rng)
        image = room.render_source(source_signal, LOUDSPEAKER_POSITION, self.microphone_count)
        recording = image / compute_rms(image[source_signal != 0])  # the SNR excludes the pauses
        noise = simulate_noise(self.noise, corpus, room, rng, len(source_signal), self.microphone_count)
        recording += normalize_rms(noise) / db_to_amplitude(self.snr_db)
        recording = add_sensor_noise(recording, rng, EVENING_SENSOR_NOISE_DB)
        recording = EVENING_PEAK_AMPLITUDE * recording / np.abs(recording).max()
        soundfile.write(directory / EVENING_FILE_NAME, recording, SAMPLE_RATE_HZ)
        return plays


@dataclass(frozen=True)
class MixtureSet:
    """Music and equally loud talkers in each room, with the source images at microphone 0, for `earmark separate`."""

    talker_count: int
    microphone_count: int

    def write_recordings(self, directory: Path, corpus: Corpus, rooms: list[Room], rng: Generator) -> MixtureSetTruth:
        ground_truth: MixtureSetTruth = {}
        sample_count = MIXTURE_DURATION_S * SAMPLE_RATE_HZ
        for room_index, room in enumerate(rooms):
            music = draw_passage(corpus.known_tracks, rng, sample_count).samples[:sample_count]
            sources = [simulate_loudspeaker(music)]
            sources += [draw_speech(corpus, rng, sample_count) for _ in range(self.talker_count)]
            images = np.stack(
                [
                    MIXTURE_SOURCE_RMS * normalize_rms(room.render_source(source, position_index, MICROPHONE_COUNT))
                    for position_index, source in enumerate(sources)
                ]
            )
            microphone_stride = MICROPHONE_COUNT // self.microphone_count
            mixture = add_sensor_noise(images.sum(axis=0)[:, ::microphone_stride], rng, MIXTURE_SENSOR_NOISE_DB)

            path = directory / f"{room_index}.wav"
            soundfile.write(path, mixture, SAMPLE_RATE_HZ)
            soundfile.write(path.with_suffix(SOURCE_IMAGES_SUFFIX), images[:, :, 0].T, SAMPLE_RATE_HZ, "FLOAT")
            ground_truth[path.name] = ["music"] + ["speech"] * self.talker_count
        return ground_truth


@dataclass(frozen=True)
class SoundSet:
    """Learned sounds that are as loud as their background, for `earmark learn` and `earmark listen`.

    Every second sound is learned from a dry file, and the others through a microphone in a quiet room.
    """

    background: NoiseType | Literal["known", "unknown"]

    def write_recordings(self, directory: Path, corpus: Corpus, rooms: list[Room], rng: Generator) -> SoundSetTruth:
        sounds = {title: generate_sound() for title, generate_sound in SOUND_GENERATORS.items()}
        (directory / LEARNED_DIRECTORY_NAME).mkdir(exist_ok=True)
        for index, (title, sound) in enumerate(sounds.items()):
            recording = np.pad(sound, SAMPLE_RATE_HZ)
            if index % 2:
                image = rooms[index % len(rooms)].render_source(recording, LOUDSPEAKER_POSITION, 1)
                recording = SCENE_RMS * normalize_rms(add_sensor_noise(image, rng, -ENROLLMENT_SNR_DB))
            soundfile.write(directory / LEARNED_DIRECTORY_NAME / f"{title}.wav", recording, SAMPLE_RATE_HZ)

        ground_truth: SoundSetTruth = []
        scenes = []
        for scene_index in range(SCENES_PER_SOUND_SET):
            room = rooms[scene_index % len(rooms)]
            scene = SCENE_RMS * normalize_rms(self._simulate_background(corpus, room, rng))
            for onset_s in SOUND_ONSETS_S:
                title = list(sounds)[len(ground_truth) % len(sounds)]
                sample_count = len(sounds[title])
                image = room.render_source(np.pad(sounds[title], (0, SAMPLE_RATE_HZ)), SOUND_POSITION, 1)
                overlapped = scene[onset_s * SAMPLE_RATE_HZ :][: len(image)]
                overlapped += image * compute_rms(overlapped[:sample_count]) / compute_rms(image[:sample_count])
                start_s = scene_index * SCENE_DURATION_S + onset_s
                ground_truth.append(SoundTruth(title, start_s, start_s + sample_count / SAMPLE_RATE_HZ))
            scenes.append(scene)
        soundfile.write(directory / SOUND_RECORDING_FILE_NAME, np.concatenate(scenes), SAMPLE_RATE_HZ)
        return ground_truth

    def _simulate_background(self, corpus: Corpus, room: Room, rng: Generator) -> np.ndarray:
        sample_count = SCENE_DURATION_S * SAMPLE_RATE_HZ
        if self.background != "known" and self.background != "unknown":
            return simulate_noise(self.background, corpus, room, rng, sample_count, 1)
        tracks = corpus.known_tracks if self.background == "known" else corpus.unknown_tracks
        music = draw_passage(tracks, rng, sample_count).samples[:sample_count]
        return room.render_source(simulate_loudspeaker(music), LOUDSPEAKER_POSITION, 1)


# A set's name seeds its random generator, so renaming a set changes its recordings.
CLIP_SETS = {
    "room-1s": ClipSet(1),
    "room-3s": ClipSet(3),
    "cafe0-3s": ClipSet(3, "cafe", snr_db=0),
    "cafe-5-3s": ClipSet(3, "cafe", snr_db=-5),
    "cafe-10-3s": ClipSet(3, "cafe", snr_db=-10),
    "cafe-10-10s": ClipSet(10, "cafe", snr_db=-10),
    "cafe-15-10s": ClipSet(10, "cafe", snr_db=-15),
    "talker-10-3s": ClipSet(3, "talker", snr_db=-10),
    "household-10-3s": ClipSet(3, "household", snr_db=-10),
    "vinyl-5s": ClipSet(5, "cafe", snr_db=5, warp="vinyl"),
    "speed-5s": ClipSet(5, "cafe", snr_db=5, warp="speed"),
    "tempo-5s": ClipSet(5, "cafe", snr_db=5, warp="tempo"),
    "pitch-5s": ClipSet(5, "cafe", snr_db=5, warp="pitch"),
    "unknown-10s": ClipSet(10, music="unknown"),
    "unknown-cafe-3s": ClipSet(3, "cafe", snr_db=0, music="unknown"),
    "no-music-10s": ClipSet(10, "talker", music=None),
}
EVENINGS = {
    "quiet": Evening("cafe", snr_db=20, microphone_count=1),
    "cafe-5": Evening("cafe", snr_db=-5, microphone_count=1),
    "cafe-10": Evening("cafe", snr_db=-10, microphone_count=1),
    "array-talkers-20": Evening("talkers", snr_db=-20, microphone_count=4),
}
SOUND_SETS = {
    "sounds-cafe": SoundSet("cafe"),
    "sounds-household": SoundSet("household"),
    "sounds-track": SoundSet("known"),
    "sounds-unknown": SoundSet("unknown"),
}
MIXTURE_SETS = {
    "4mic-1talker": MixtureSet(talker_count=1, microphone_count=4),
    "4mic-2talkers": MixtureSet(talker_count=2, microphone_count=4),
    "2mic-1talker": MixtureSet(talker_count=1, microphone_count=2),
}


def build_test_sets(corpus: Corpus, data_directory: Path, set_names: list[str]) -> None:
    """Write the test sets in `set_names`, or all if it is empty. Sets that are already complete are skipped."""

    def create_rng(name: str) -> Generator:
        return np.random.default_rng([corpus.seed, zlib.crc32(name.encode())])

    rooms = [generate_room(create_rng(f"room{rt60_s}"), rt60_s) for rt60_s in RT60_VALUES_S]
    test_sets_by_type = {
        "clips": CLIP_SETS,
        "evenings": EVENINGS,
        "mixtures": MIXTURE_SETS,
        "versions": VERSION_SETS,
        "sounds": SOUND_SETS,
    }
    for test_type, test_sets in test_sets_by_type.items():
        for name, test_set in test_sets.items():
            directory = data_directory / test_type / name
            ground_truth_path = directory / GROUND_TRUTH_FILE_NAME
            if (set_names and name not in set_names) or ground_truth_path.exists():
                continue
            print("writing", test_type, name, flush=True)
            directory.mkdir(parents=True, exist_ok=True)
            ground_truth = test_set.write_recordings(directory, corpus, rooms, create_rng(name))
            ground_truth_path.write_bytes(msgspec.json.format(msgspec.json.encode(ground_truth), indent=1))


def draw_playlist(corpus: Corpus, rng: Generator) -> tuple[np.ndarray, EveningTruth]:
    """Return an evening's loudspeaker signal and its plays. No track is played twice in a row."""
    play_sample_count = PLAY_DURATION_S * SAMPLE_RATE_HZ
    plays = []
    segments: list[np.ndarray] = []
    previous_path = None
    for play_index in range(PLAYS_PER_EVENING):
        is_known = (play_index + 1) % UNKNOWN_PLAY_INTERVAL != 0
        tracks = corpus.known_tracks if is_known else corpus.unknown_tracks
        passage = draw_passage([path for path in tracks if path != previous_path], rng, play_sample_count)
        previous_path = passage.path
        start_s = sum(map(len, segments)) / SAMPLE_RATE_HZ
        track_name = passage.path.name if is_known else None
        plays.append(PlayTruth(start_s, start_s + PLAY_DURATION_S, track_name, passage.start_s))
        segments.append(normalize_rms(simulate_loudspeaker(passage.samples[:play_sample_count])))
        segments.append(np.zeros(rng.choice(PAUSE_DURATIONS_S) * SAMPLE_RATE_HZ, np.float32))
    return np.concatenate(segments), plays


def draw_passage(tracks: list[Path], rng: Generator, sample_count: int) -> Passage:
    """Draw a passage without a fade or a rest. It is 20% longer than `sample_count`, as a margin for warping."""
    sample_count += sample_count // 5
    while True:
        path = tracks[rng.integers(len(tracks))]
        track_samples = decode_file(path)
        start_sample = int(rng.integers(len(track_samples) - sample_count))
        samples = track_samples[start_sample : start_sample + sample_count]
        min_segment_rms = min(compute_rms(segment) for segment in np.array_split(samples, PASSAGE_SEGMENT_COUNT))
        if min_segment_rms > MIN_SEGMENT_RMS_RATIO * compute_rms(track_samples[::TRACK_RMS_DECIMATION]):
            return Passage(path, start_sample / SAMPLE_RATE_HZ, samples)


def apply_random_warp(samples: np.ndarray, warp_type: WarpType | None, rng: Generator) -> WarpedAudio:
    """Resample ("vinyl", "speed"), time-stretch ("tempo") or pitch-shift ("pitch") by a random factor."""
    if warp_type is None:
        return WarpedAudio(samples, tempo=1.0, pitch=1.0)
    sign = rng.choice([-1, 1])
    deviation = rng.uniform(*(TURNTABLE_DEVIATION_RANGE if warp_type == "vinyl" else WIDE_DEVIATION_RANGE))
    factor = float(1 + sign * deviation)
    if warp_type in {"vinyl", "speed"}:
        return WarpedAudio(soxr.resample(samples, SAMPLE_RATE_HZ * factor, SAMPLE_RATE_HZ), tempo=factor, pitch=factor)
    arguments = ["-f", "f32le", "-ar", str(SAMPLE_RATE_HZ), "-i", "-", "-af", f"rubberband={warp_type}={factor}"]
    warped = run_ffmpeg(arguments, samples.tobytes())
    if warp_type == "tempo":
        return WarpedAudio(warped, tempo=factor, pitch=1.0)
    return WarpedAudio(warped, tempo=1.0, pitch=factor)


def simulate_noise(
    noise_type: NoiseType, corpus: Corpus, room: Room, rng: Generator, sample_count: int, microphone_count: int
) -> np.ndarray:
    """Return the interference at the array, with the shape (sample_count, microphone_count)."""
    if noise_type == "cafe":
        return simulate_cafe(corpus, room, rng, sample_count, microphone_count)
    if noise_type == "household":
        recording = corpus.household_noises[rng.integers(len(corpus.household_noises))]
        source = simulate_loudspeaker(draw_excerpt(recording, rng, sample_count))
        return room.render_source(source, 1, microphone_count)
    position_indices = (1, 2) if noise_type == "talkers" else (1,)
    images = [
        room.render_source(draw_speech(corpus, rng, sample_count), position_index, microphone_count)
        for position_index in position_indices
    ]
    return np.sum(images, axis=0)


def add_sensor_noise(samples: np.ndarray, rng: Generator, level_db: float) -> np.ndarray:
    """Add the microphones' uncorrelated self-noise, at `level_db` relative to the RMS of `samples`."""
    return samples + rng.standard_normal(samples.shape, np.float32) * compute_rms(samples) * db_to_amplitude(level_db)
