import io
import os
from dataclasses import asdict

import pytest
import soundfile
from mutagen import apev2, flac, id3
from PIL import Image

from earmark.demo.signal_generators import generate_music
from earmark.dsp.constants import SAMPLE_RATE_HZ
from earmark.index.formatting import MAX_TEXT_LENGTH
from earmark.index.media.cover_art import MAX_COVER_BYTES, THUMBNAIL_SIZE_PIXELS
from earmark.index.media.tags import read_tags
from tests.index.media.encoding import encode_with_ffmpeg
from tests.support.audio_files import generate_png, write_song, write_tags

TEXT_TAGS = {"title": "夜に駆ける", "artist": "Björk", "album": "Ωμέγα"}


def write_and_read_tags(path, **options):
    return read_tags(str(write_song(path, duration_s=1, **options)))


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp3", None), ("a.flac", None), ("a.ogg", None), ("a.opus", "OPUS"), ("a.m4a", "aac"), ("a.aiff", None)],
)
def test_read_tags_returns_tags_and_cover_for_every_format(tmp_path, name, codec):
    tags = write_and_read_tags(tmp_path / name, codec=codec, cover=generate_png(), disc=2, track=7, **TEXT_TAGS)

    assert asdict(tags.track).items() >= (TEXT_TAGS | {"disc": 2, "number": 7}).items()
    assert tags.cover == generate_png()


def test_read_tags_returns_wav_info_chunk(tmp_path):
    with soundfile.SoundFile(tmp_path / "a.wav", "w", SAMPLE_RATE_HZ, 1) as file:
        for name, value in TEXT_TAGS.items():
            setattr(file, name, value)
        file.write(generate_music(0, 1))

    assert asdict(read_tags(str(tmp_path / "a.wav")).track).items() >= TEXT_TAGS.items()


def test_read_tags_ignores_wrong_extension(tmp_path):
    path = write_song(tmp_path / "a.m4a", duration_s=1, codec="aac", title="Title").rename(tmp_path / "a.mp3")
    assert read_tags(str(path)).track.title == "Title"


@pytest.mark.parametrize(("name", "expected_title"), [(b"Cafe\xcc\x81.WAV", "Café"), (b"Caf\xe9.wav", "Caf\ufffd")])
def test_read_tags_defaults_title_to_file_name(tmp_path, name, expected_title):
    path = write_song(tmp_path / "a.wav", duration_s=1).rename(tmp_path / os.fsdecode(name))

    track = read_tags(str(path)).track

    assert (track.title, track.artist, track.number) == (expected_title, None, None)


def test_read_tags_limits_cover_size_and_title_length(tmp_path):
    tags = write_and_read_tags(tmp_path / "a.flac", cover=generate_png(size_pixels=1000), title="x" * 100_000)

    assert Image.open(io.BytesIO(tags.cover)).size == (THUMBNAIL_SIZE_PIXELS, THUMBNAIL_SIZE_PIXELS)
    assert len(tags.track.title) == MAX_TEXT_LENGTH


def test_read_tags_drops_only_corrupt_cover(tmp_path):
    corrupt_cover = generate_png()[:40] + bytes(MAX_COVER_BYTES)

    tags = write_and_read_tags(tmp_path / "a.flac", cover=corrupt_cover, title="Title")

    assert (tags.track.title, tags.cover) == ("Title", None)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.wv", "wavpack"), ("a.wma", "wmav2"), ("a.mka", "flac"), ("a.caf", "pcm_s16le")]
)
def test_read_tags_returns_tags_and_cue_sheet_of_other_containers(tmp_path, name, codec):
    path = encode_with_ffmpeg(tmp_path / name, codec, track="07/12", disc="2", cuesheet="Sheet", **TEXT_TAGS)

    tags = read_tags(str(path))

    assert asdict(tags.track).items() >= (TEXT_TAGS | {"disc": 2, "number": 7}).items()
    assert (tags.cue_sheet_text, tags.warning) == ("Sheet", None)


@pytest.mark.parametrize(("name", "codec"), [("a.wv", "wavpack"), ("a.wma", "wmav2")])
def test_read_tags_returns_cover_of_other_containers(tmp_path, name, codec):
    path = encode_with_ffmpeg(tmp_path / name, codec)
    write_tags(path, art=generate_png())
    assert read_tags(str(path)).cover == generate_png()


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "mp3"), ("a.aac", "aac")])
def test_read_tags_prefers_id3v2_to_apev2_to_id3v1(tmp_path, name, codec):
    path = encode_with_ffmpeg(tmp_path / name, codec)
    id3_tags = id3.ID3()
    id3_tags.add(id3.TIT2(text="Version 2"))
    id3_tags.save(path)
    ape_tags = apev2.APEv2()
    ape_tags.update({"Title": "APE", "Artist": ["Duo", "Trio"]})
    ape_tags.save(path)
    with path.open("ab") as file:
        file.write((b"TAG" + b"Version 1".ljust(30, b"\0") * 3).ljust(128, b"\0"))

    track = read_tags(str(path)).track

    assert (track.title, track.artist, track.album) == ("Version 2", "Duo, Trio", "Version 1")


@pytest.mark.parametrize(
    ("comments", "expected_artist"),
    [({"ARTIST": ["Duo", "Trio", "Duo"]}, "Duo, Trio"), ({"ALBUM ARTIST": "Band"}, "Band"), ({"ARTIST": " "}, None)],
)
def test_read_tags_joins_artists_or_uses_album_artist(tmp_path, comments, expected_artist):
    audio = flac.FLAC(write_song(tmp_path / "a.flac", duration_s=1))
    audio.update(comments)
    audio.save()

    assert read_tags(audio.filename).track.artist == expected_artist


def test_read_tags_prefers_flac_tags_to_leading_id3(tmp_path):
    path = write_song(tmp_path / "a.flac", duration_s=1, title="Current")
    id3_tags = id3.ID3()
    id3_tags.add(id3.TIT2(text="Stale"))
    id3_tags.add(id3.TPE1(text=["Duo", "Trio"]))
    id3_tags.save(path)

    assert str(read_tags(str(path)).track) == "Duo, Trio - Current"


@pytest.mark.parametrize(
    ("title", "encoding"),
    [("Café au lait", "cp1252"), ("Björk", "cp1252"), ("Señor", "cp1252"), ("Группа крови", "cp1251")],
)
def test_read_tags_decodes_wav_info_in_code_page(tmp_path, title, encoding):
    placeholder = "#" * len(title)
    path = encode_with_ffmpeg(tmp_path / "a.wav", "pcm_s16le", title=placeholder)
    path.write_bytes(path.read_bytes().replace(placeholder.encode(), title.encode(encoding), 1))

    assert read_tags(str(path)).track.title == title
