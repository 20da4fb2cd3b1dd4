"""Conversion of each tag format into one representation.

Mutagen reads ID3, Vorbis comments, APEv2, MP4 and ASF. FFmpeg identifies the container, and reads the tags that
Mutagen does not: RIFF INFO, AIFF text chunks, Matroska and CAF.
"""

import base64
import errno
import re
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import av
import mutagen
from av.container import InputContainer
from mutagen import aiff, apev2, asf, flac, id3, monkeysaudio, mp3, mp4, musepack, wave, wavpack

from earmark.index.errors import MetadataError, UnreadableError
from earmark.index.media.byte_stream import ByteStream, is_placeholder_size
from earmark.index.media.cue_sheet import format_cue_sheet
from earmark.index.media.decoder import open_container
from earmark.index.media.lyrics import format_synchronized_text
from earmark.index.media.sidecar_files import detect_encoding

# By FFmpeg's demuxer name. Mutagen's own detection relies on the extension, and takes a leading ID3 tag for MP3.
_FILE_TYPES: dict[str, Callable[[BinaryIO], Any]] = {
    "aiff": aiff.AIFF,
    "ape": monkeysaudio.MonkeysAudio,
    "flac": flac.FLAC,
    "mp3": mp3.MP3,
    "mpc": musepack.Musepack,
    "mpc8": musepack.Musepack,
    "wav": wave.WAVE,
    "wv": wavpack.WavPack,
}
_FORMATS_WITHOUT_FILE_TYPE = ("aac", "caf", "matroska,webm")
# Tags that can precede or follow any stream, in order of precedence. The last also reads ID3v1.
_ATTACHED_TAG_TYPES: tuple[Callable[[BinaryIO], Any], ...] = (partial(id3.ID3, load_v1=False), apev2.APEv2, id3.ID3)

# ID3v2's picture types, which FLAC and ASF share.
_UNSPECIFIED_PICTURE = 0
_FRONT_COVER = 3
_BACK_COVER = 4  # also stands for the other types, which rank equally
_APE_PICTURE_TYPES = {"cover art (front)": _FRONT_COVER, "cover art (other)": _UNSPECIFIED_PICTURE}

_SYLT_MILLISECONDS = 2
_SYLT_LYRICS_TYPES = (0, 1, 2)  # other, lyrics and transcription; the rest are chords, events and the like
_MPEG_FRAME_SAMPLES = 1152
_ASF_PICTURE_HEADER = struct.Struct("<BI")  # the picture type, and the size of the image that ends the value


class Picture(NamedTuple):
    data: bytes
    picture_type: int = _UNSPECIFIED_PICTURE

    @property
    def is_front(self) -> bool:
        return self.picture_type == _FRONT_COVER

    @property
    def may_be_front(self) -> bool:
        return self.picture_type in (_FRONT_COVER, _UNSPECIFIED_PICTURE)


@dataclass
class TagBlock:
    """One tag of a file. The keys of `fields` are in lower case, without spaces, underscores, hyphens or slashes."""

    fields: dict[str, list[str]] = field(default_factory=dict)
    pictures: list[Picture] = field(default_factory=list)

    def add_field(self, key: str, values: Iterable[object]) -> None:
        """Append the values that are not blank."""
        texts = [text for value in values for text in str(value).split("\0") if text.strip()]
        if texts:
            self.fields.setdefault(re.sub(r"[ _/-]", "", key.lower()), []).extend(texts)


class TaggedContent(NamedTuple):
    """The tags of a file in order of precedence, and its durations, which are 0 if unknown."""

    blocks: list[TagBlock]
    declared_duration_s: float
    estimated_duration_s: float
    is_corrupt: bool


def read_tag_blocks(source: str | BinaryIO) -> TaggedContent:
    """Read every tag of a path or a seekable file. The container's own tag precedes any that was attached to it.

    Raises:
        OSError: The file cannot be opened.
        UnreadableError: Reading it fails.
    """
    with open(source, "rb") if isinstance(source, str) else nullcontext(source) as file:
        format_name = ""
        estimated_duration_s = 0.0
        container_blocks = []
        stream = ByteStream(file)
        if (container := open_container(stream, {"max_probe_packets": "1"})) is not None:
            with container:
                format_name = container.format.name
                estimated_duration_s = (container.duration or 0) / av.time_base
                container_blocks = [_convert_container_tags(container)]
        stream.raise_read_error()

        has_file_type = format_name not in _FORMATS_WITHOUT_FILE_TYPE
        audio = _load_with_mutagen(_FILE_TYPES.get(format_name, mutagen.File), file) if has_file_type else None
        own_tags = None if audio is None or format_name == "mp3" else audio.tags
        all_tags = [own_tags, *(_load_with_mutagen(tag_type, file) for tag_type in _ATTACHED_TAG_TYPES)]

    blocks = [_convert_tags(tags, audio) for tags in all_tags]
    if isinstance(audio, flac.FLAC):
        blocks[0].pictures += [Picture(picture.data, picture.type) for picture in audio.pictures]
        blocks.append(_convert_flac_cue_sheet(audio))
    if any(block.pictures for block in blocks):
        for block in container_blocks:
            block.pictures.clear()  # the same pictures, without their types
    blocks += container_blocks
    is_corrupt = audio is None and format_name in _FILE_TYPES and not any(block.fields for block in blocks)
    declared_duration_s = _get_declared_duration_s(audio)
    return TaggedContent(blocks, declared_duration_s, estimated_duration_s or declared_duration_s, is_corrupt)


def _load_with_mutagen(load: Callable[[BinaryIO], Any], file: BinaryIO) -> Any:
    """Return the result of `load`, or None if the file has no such structure or a corrupt one."""
    file.seek(0)
    try:
        return load(file)
    except Exception as error:  # a corrupt tag causes arbitrary exceptions, and must not fail the audio
        for cause in (error, *error.args):
            # EINVAL is a seek before the start of a short file.
            if isinstance(cause, OSError) and cause.errno not in (None, errno.EINVAL):
                raise UnreadableError.from_os_error(cause) from error
        return None


def _get_declared_duration_s(audio: Any) -> float:
    if audio is None:
        return 0.0
    duration_s = float(audio.info.length)
    if isinstance(audio, mp3.MP3) and audio.info.bitrate_mode == mp3.BitrateMode.UNKNOWN:
        return 0.0  # without a Xing or VBRI header, the length is extrapolated from the first frame
    if isinstance(audio, wave.WAVE | aiff.AIFF) and is_placeholder_size(round(duration_s * audio.info.bitrate / 8)):
        return 0.0
    return duration_s


def _convert_tags(tags: Any, audio: Any) -> TagBlock:
    block = TagBlock()
    if isinstance(tags, id3.ID3):
        for frame in tags.values():
            _add_id3_frame(block, frame, audio)
    elif isinstance(tags, apev2.APEv2):
        for key, value in tags.items():
            _add_ape_item(block, key, value)
    elif isinstance(tags, mp4.MP4Tags):
        for key, values in tags.items():
            _add_mp4_item(block, key, values)
    elif isinstance(tags, asf.ASFTags):
        for key, attribute in tags:
            _add_asf_attribute(block, key, attribute.value)
    elif tags is not None:
        for key, value in tags:
            _add_vorbis_comment(block, key, value)
    return block


def _add_id3_frame(block: TagBlock, frame: Any, audio: Any) -> None:
    if isinstance(frame, id3.APIC):
        block.pictures.append(Picture(frame.data, frame.type))
    elif isinstance(frame, id3.SYLT):
        if frame.type in _SYLT_LYRICS_TYPES and (unit_s := _get_sylt_unit_s(frame, audio)):
            block.add_field("sylt", [format_synchronized_text([(text, time * unit_s) for text, time in frame.text])])
    elif isinstance(frame, id3.USLT):
        block.add_field("uslt", [frame.text])
    elif isinstance(frame, id3.TXXX):
        block.add_field(frame.desc, frame.text)
    elif isinstance(frame, id3.TextFrame):
        block.add_field(frame.FrameID, frame.text)


def _get_sylt_unit_s(frame: Any, audio: Any) -> float | None:
    """Return the duration of a millisecond or of an MPEG frame, whichever the frame's timestamps count."""
    if frame.format == _SYLT_MILLISECONDS:
        return 0.001
    if not isinstance(audio, mp3.MP3):
        return None
    has_half_frames = audio.info.layer == 3 and audio.info.version != 1
    return float(_MPEG_FRAME_SAMPLES / (2 if has_half_frames else 1) / audio.info.sample_rate)


def _add_ape_item(block: TagBlock, key: str, value: Any) -> None:
    if value.kind == apev2.TEXT:
        block.add_field(key, value)
    elif value.kind == apev2.BINARY and key.lower().startswith("cover art"):
        _file_name, _, data = value.value.partition(b"\0")
        block.pictures.append(Picture(data, _APE_PICTURE_TYPES.get(key.lower(), _BACK_COVER)))


def _add_mp4_item(block: TagBlock, key: str, values: Any) -> None:
    if key == "covr":
        block.pictures += [Picture(bytes(value)) for value in values]
    elif key in ("trkn", "disk"):
        block.add_field(key, [number for number, _total in values if number])
    elif key.startswith("----"):  # free-form, such as ----:com.apple.iTunes:CUESHEET
        block.add_field(key.rpartition(":")[2], [value.decode(errors="replace") for value in values])
    elif isinstance(values, list):
        block.add_field(key, values)


def _add_asf_attribute(block: TagBlock, key: str, value: object) -> None:
    if not isinstance(value, bytes):
        block.add_field(key, [value])
    elif key == "WM/Picture" and len(value) > _ASF_PICTURE_HEADER.size:
        picture_type, size_bytes = _ASF_PICTURE_HEADER.unpack_from(value)
        block.pictures.append(Picture(value[len(value) - size_bytes :], picture_type))


def _add_vorbis_comment(block: TagBlock, key: str, value: str) -> None:
    with suppress(ValueError, struct.error, mutagen.MutagenError):  # a corrupt picture
        if key.lower() == "metadata_block_picture":
            picture = flac.Picture(base64.b64decode(value))
            block.pictures.append(Picture(picture.data, picture.type))
        elif key.lower() == "coverart":
            block.pictures.append(Picture(base64.b64decode(value)))
        else:
            block.add_field(key, [value])


def _convert_flac_cue_sheet(audio: Any) -> TagBlock:
    """Convert FLAC's binary CUESHEET block, which has track offsets but no titles."""
    block = TagBlock()
    start_times_s = {
        track.track_number: (track.start_offset + index.index_offset) / audio.info.sample_rate
        for track in (audio.cuesheet.tracks if audio.cuesheet else ())
        for index in track.indexes
        if index.index_number == 1 and not track.type
    }
    # A track that was cut from an album may still carry the album's block.
    if len(start_times_s) > 1 and max(start_times_s.values()) < audio.info.length:
        block.add_field("cuesheet", [format_cue_sheet(start_times_s)])
    return block


def _convert_container_tags(container: InputContainer) -> TagBlock:
    block = TagBlock()
    metadata = {key: value for stream in container.streams.audio[:1] for key, value in stream.metadata.items()}
    metadata |= container.metadata
    for key, value in zip(metadata, _decode_values(list(metadata.values())), strict=True):
        block.add_field(key, [value])
    for attachment in container.streams.attachments:
        if (attachment.name or "").lower().endswith(".cue"):
            block.add_field("cuesheet", _decode_values([attachment.data.decode("utf-8-sig", "surrogateescape")]))
    picture_streams = [stream for stream in container.streams.video if _is_attached_picture(stream)]
    with suppress(av.FFmpegError):
        # Attached pictures are the first packets of a container.
        for _, packet in zip(picture_streams, container.demux(), strict=False):
            if packet.stream and _is_attached_picture(packet.stream):
                is_back = "back" in packet.stream.metadata.get("filename", "").lower()
                block.pictures.append(Picture(bytes(packet), _BACK_COVER if is_back else _UNSPECIFIED_PICTURE))
    return block


def _is_attached_picture(stream: av.stream.Stream) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)


def _decode_values(values: Sequence[str]) -> list[str]:
    """Decode the bytes that PyAV escaped because they are not UTF-8. RIFF INFO uses the writer's code page."""
    encoded_values = [value.encode(errors="surrogateescape") for value in values]
    legacy_values = [encoded for encoded, value in zip(encoded_values, values, strict=True) if not _is_unicode(value)]
    encoding = "utf-8"
    if legacy_values:
        with suppress(MetadataError):
            encoding = detect_encoding(b"\n".join(legacy_values))
    return [
        value if _is_unicode(value) else encoded.decode(encoding, "replace")
        for encoded, value in zip(encoded_values, values, strict=True)
    ]


def _is_unicode(text: str) -> bool:
    return not re.search("[\udc80-\udcff]", text)
