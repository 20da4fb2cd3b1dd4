"""Download the training corpus from Debian packages. Requires apt-get, dpkg-deb and ffmpeg.

The output is small Ogg files named `music-*`, `voice-*` and `effect-*`. Recordings of noise can be added as effects.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr

from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.dsp.samples import downmix_to_mono
from earmark.dsp.types import Samples

GAME_PACKAGES = ("widelands-data", "hedgewars-data", "freedroidrpg-data", "colobot-common-sounds")
VOICE_PACKAGES = ("asterisk-core-sounds-en-g722", "asterisk-core-sounds-fr-g722", "asterisk-core-sounds-it-g722")

# These share recorded passages with another track, which would then serve as a false negative example.
EXCLUDED_TRACKS = {"Humanitarian", "music008", "music009", "HellFortressTwo", "TechBattle", "menu"}

MIN_TRACK_DURATION_S = 45  # a shorter file is an effect
MAX_FILE_DURATION_S = 130  # many tracks train better than long ones
VOICE_DURATION_S = 600  # per package
EFFECT_DURATION_S = 200  # per package
MIN_SENTENCE_BYTES = 24_000  # 3 s of G.722


def download_corpus(package_directory: Path, output_directory: Path) -> None:
    """Write the corpus to `output_directory`. Packages that are already in `package_directory` are reused."""
    for package in GAME_PACKAGES:
        _convert_game_audio(_extract_package(package, package_directory), output_directory)
    for package in VOICE_PACKAGES:
        speech = _decode_speech(_extract_package(package, package_directory))
        _write_ogg(output_directory / f"voice-{package}.ogg", speech[: VOICE_DURATION_S * SAMPLE_RATE_HZ])


def _extract_package(package: str, package_directory: Path) -> Path:
    package_root = package_directory / package
    if not package_root.exists():
        subprocess.run(["apt-get", "download", "-qq", package], cwd=package_directory, check=True)
        subprocess.run(["dpkg-deb", "-x", *package_directory.glob(f"{package}_*.deb"), package_root], check=True)
    return package_root


def _convert_game_audio(package_root: Path, output_directory: Path) -> None:
    """Write each of a game's music tracks to its own file, and its shuffled effects to one file."""
    effects = []
    for path in sorted(package_root.rglob("*.ogg")):
        if path.is_symlink():
            continue
        if soundfile.info(path).duration >= MIN_TRACK_DURATION_S:
            if path.stem not in EXCLUDED_TRACKS:
                _write_ogg(output_directory / f"music-{package_root.name}-{path.stem}.ogg", _read_mono(path))
        elif "voices" not in path.parts:
            effects.append(_read_mono(path))
    if effects:
        np.random.default_rng(0).shuffle(effects)
        samples = np.concatenate(effects)[: EFFECT_DURATION_S * SAMPLE_RATE_HZ]
        _write_ogg(output_directory / f"effect-{package_root.name}.ogg", samples)


def _read_mono(path: Path) -> Samples:
    with soundfile.SoundFile(path) as file:
        block = file.read(MAX_FILE_DURATION_S * file.samplerate, "float32", always_2d=True)
        return soxr.resample(downmix_to_mono(block), file.samplerate, SAMPLE_RATE_HZ)


def _decode_speech(package_root: Path) -> Samples:
    """Decode and concatenate all sentences of a voice package. G.722 is already at `SAMPLE_RATE_HZ`."""
    encoded = b"".join(
        path.read_bytes()
        for path in sorted(package_root.rglob("*.g722"))
        if path.stat().st_size > MIN_SENTENCE_BYTES and "silence" not in path.parts
    )
    command = ["ffmpeg", "-v", "error", "-f", "g722", "-i", "-", "-f", "f32le", "-"]
    process = subprocess.run(command, input=encoded, stdout=subprocess.PIPE, check=True)
    return np.frombuffer(process.stdout, np.float32)


def _write_ogg(path: Path, samples: Samples) -> None:
    with soundfile.SoundFile(path, "w", SAMPLE_RATE_HZ, 1, compression_level=1.0) as file:
        # One second at a time, because libsndfile's Vorbis encoder puts a whole block on the stack.
        for start in range(0, len(samples), SAMPLE_RATE_HZ):
            file.write(samples[start : start + SAMPLE_RATE_HZ])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as package_directory:
        download_corpus(Path(package_directory), output_directory)


if __name__ == "__main__":
    main()
