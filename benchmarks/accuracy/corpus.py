"""The corpus of real music and speech, extracted from Debian packages."""

import subprocess
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np
import soundfile
import soxr

from training.data.corpus import Corpus as TrainingCorpus
from training.data.noise_generators import generate_colored_noise, generate_impacts

SAMPLE_RATE_HZ = 16_000
DEFAULT_DATA_DIRECTORY = Path.home() / ".cache/earmark-accuracy"
SCORING_CORPUS_PATH = Path(__file__).with_name("scoring.toml")
INDEXED_MUSIC_DIRECTORY_NAME = "library"
UNKNOWN_MUSIC_DIRECTORY_NAME = "unknown"

MUSIC_SUFFIXES = {".ogg", ".opus", ".mp3", ".wav"}
MIN_TRACK_DURATION_S = 45
UNKNOWN_TRACK_INTERVAL = 5  # every fifth track is held out
MIN_PROMPT_SIZE_BYTES = 24_000  # 3 s of G.722; shorter prompts are not full sentences
SYNTHETIC_NOISE_SEGMENT_COUNT = 24
SYNTHETIC_NOISE_SEGMENT_SAMPLES = 5 * SAMPLE_RATE_HZ


class CorpusDefinition(msgspec.Struct):
    """The schema of scoring.toml and tuning.toml."""

    seed: int
    music_packages: list[str] = msgspec.field(name="music")
    speech_packages: list[str] = msgspec.field(name="speech")
    crowd_noise_file: str = msgspec.field(name="crowd")
    household_noise_files: list[str] = msgspec.field(name="household")
    excluded_tracks: list[str] = msgspec.field(name="skip")


@dataclass(frozen=True)
class Corpus:
    """Source material. Arrays are mono, at SAMPLE_RATE_HZ."""

    seed: int
    known_tracks: list[Path]  # indexed
    unknown_tracks: list[Path]  # never indexed, but by the same composers and with the same instruments
    speech_recordings: list[np.ndarray]  # one for each speaker
    crowd_noise: np.ndarray
    household_noises: list[np.ndarray]


def load_corpus(definition_path: Path, data_directory: Path, noise_directory: Path | None = None) -> Corpus:
    """Download the packages of a corpus definition, and link its known and unknown tracks into `data_directory`.

    Args:
        definition_path: TOML file with the fields of `CorpusDefinition`.
        data_directory: Cache of the packages. Its subdirectory `library` receives the known tracks.
        noise_directory: Directory of the definition's noise recordings. If None, the noise is synthesized.
    """
    definition = msgspec.toml.decode(definition_path.read_bytes(), type=CorpusDefinition)
    track_paths = {
        f"{package.split('-')[0]}-{path.name}": path
        for package in definition.music_packages
        for path in sorted(_extract_package(package, data_directory).rglob("*"))
        if _is_music_track(path)
    }
    known_tracks = []
    unknown_tracks = []
    for track_number, name in enumerate(sorted(track_paths.keys() - definition.excluded_tracks), start=1):
        if track_number % UNKNOWN_TRACK_INTERVAL:
            link_path = data_directory / INDEXED_MUSIC_DIRECTORY_NAME / name
            known_tracks.append(link_path)
        else:
            link_path = data_directory / UNKNOWN_MUSIC_DIRECTORY_NAME / name
            unknown_tracks.append(link_path)
        link_path.parent.mkdir(exist_ok=True)
        if not link_path.exists():
            link_path.hardlink_to(track_paths[name])
    return Corpus(
        seed=definition.seed,
        known_tracks=known_tracks,
        unknown_tracks=unknown_tracks,
        speech_recordings=[load_speech(package, data_directory) for package in definition.speech_packages],
        crowd_noise=_load_noise(noise_directory, definition.crowd_noise_file),
        household_noises=[_load_noise(noise_directory, name) for name in definition.household_noise_files],
    )


def load_speech(package: str, data_directory: Path) -> np.ndarray:
    """Concatenate the full sentences of an Asterisk prompt package, which has one speaker."""
    prompt_paths = [
        path
        for path in sorted(_extract_package(package, data_directory).rglob("*.g722"))
        if path.stat().st_size > MIN_PROMPT_SIZE_BYTES and "silence" not in path.parts and "monkey" not in path.name
    ]
    return run_ffmpeg(["-f", "g722", "-i", "-"], b"".join(path.read_bytes() for path in prompt_paths))


@lru_cache(maxsize=256)
def decode_file(path: Path) -> np.ndarray:
    """Decode to mono at SAMPLE_RATE_HZ with libsndfile, independently of Earmark's decoder."""
    samples, sample_rate_hz = soundfile.read(path, dtype="float32", always_2d=True)
    return soxr.resample(samples.mean(axis=1), sample_rate_hz, SAMPLE_RATE_HZ)


def run_ffmpeg(arguments: list[str], input_bytes: bytes) -> np.ndarray:
    """Run ffmpeg with the input and filter `arguments`, and return its output as mono float32 at SAMPLE_RATE_HZ."""
    command = ["ffmpeg", "-v", "error", *arguments, "-ac", "1", "-ar", str(SAMPLE_RATE_HZ), "-f", "f32le", "-"]
    output = subprocess.run(command, input=input_bytes, stdout=subprocess.PIPE, check=True).stdout
    return np.frombuffer(output, np.float32)


def _load_noise(noise_directory: Path | None, file_name: str) -> np.ndarray:
    if noise_directory:
        return decode_file(noise_directory / file_name)
    rng = np.random.default_rng(list(file_name.encode()))
    empty_corpus = TrainingCorpus(music=[], voices=[], effects=[])  # these two generators use no recordings
    segments = [
        generate_colored_noise(empty_corpus, rng, SYNTHETIC_NOISE_SEGMENT_SAMPLES)
        + generate_impacts(empty_corpus, rng, SYNTHETIC_NOISE_SEGMENT_SAMPLES)
        for _ in range(SYNTHETIC_NOISE_SEGMENT_COUNT)
    ]
    return np.concatenate(segments)


def _extract_package(package: str, data_directory: Path) -> Path:
    """Download and extract a Debian package and the .pk3 archives in it, unless it is cached. Return its directory."""
    directory = data_directory / "packages" / package
    if not (directory / "usr").exists():
        directory.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", "-qq", package], cwd=directory, check=True)
        (package_path,) = directory.glob("*.deb")
        subprocess.run(["dpkg-deb", "-x", package_path, directory], check=True)
        package_path.unlink()
        for archive_path in list(directory.rglob("*.pk3")):
            with zipfile.ZipFile(archive_path) as archive:
                archive.extractall(archive_path.parent)
            archive_path.unlink()
    return directory


def _is_music_track(path: Path) -> bool:
    if path.suffix not in MUSIC_SUFFIXES or path.is_symlink():
        return False
    return soundfile.info(path).duration >= MIN_TRACK_DURATION_S
