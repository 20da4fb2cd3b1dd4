import os
import struct
import subprocess
import sys

import lmdb
import pytest

from earmark.index.digest import compute_digest
from earmark.index.errors import CorruptLibraryError, LibraryError
from earmark.index.library import DATA_FILE_NAME, FORMAT_VERSION, Library
from earmark.index.track import Track


def store_cover(library, size_bytes):
    track_key = len(library) + 1
    cover = bytes([track_key]) * size_bytes
    track = Track(str(track_key), None, "Large", cover=compute_digest(cover))
    with library.begin_write() as transaction:
        transaction.put_metadata(track_key, track, attachments=[cover])


def create_library_with_format(directory, format_value):
    Library(directory).close()
    with lmdb.open(str(directory), max_dbs=16, lib_version=0) as environment:
        meta = environment.open_db(b"meta")
        with environment.begin(meta, write=True) as transaction:
            transaction.put(b"format", format_value)


def test_library_grows_while_snapshot_is_open(library):
    track_count = len(library)
    with library.open_snapshot() as snapshot:
        store_cover(library, 30 << 20)  # three times LMDB's default map size

        assert library.size_bytes > 30 << 20
        assert len(snapshot) == track_count


def test_library_reserves_headroom_beyond_file_size_at_each_opening(tmp_path):
    for _ in range(5):
        with Library(tmp_path, map_headroom_bytes=2 << 20) as library:
            store_cover(library, 1 << 20)

    assert library.size_bytes > 5 << 20


def test_begin_write_rolls_back_on_exception(library):
    def interrupt_transaction():
        with library.begin_write() as transaction:
            transaction.remove_track(1)
            raise KeyboardInterrupt

    expected_tracks = library.tracks()
    with pytest.raises(KeyboardInterrupt):
        interrupt_transaction()
    assert library.tracks() == expected_tracks


@pytest.mark.parametrize(
    ("format_value", "message"),
    [
        (b"%d" % (FORMAT_VERSION + 1), "Upgrade"),
        (b"%d" % (FORMAT_VERSION - 1), "has format 0.*the release that wrote it"),
        (b"", "format version is missing"),
    ],
)
def test_library_rejects_other_format_without_modifying_it(tmp_path, format_value, message):
    create_library_with_format(tmp_path, format_value)
    expected_content = (tmp_path / DATA_FILE_NAME).read_bytes()

    with pytest.raises(LibraryError, match=message):
        Library(tmp_path)
    assert (tmp_path / DATA_FILE_NAME).read_bytes() == expected_content


def test_library_rejects_truncated_file(library):
    library.close()
    os.truncate(library.directory / DATA_FILE_NAME, library.size_bytes // 2)

    with pytest.raises(CorruptLibraryError, match="truncated"):
        Library(library.directory)


def test_library_rejects_regular_file_as_directory(tmp_path):
    (tmp_path / "song.mp3").touch()
    with pytest.raises(LibraryError, match="Cannot open the library"):
        Library(tmp_path / "song.mp3")


def test_library_is_not_created_without_create(tmp_path):
    with pytest.raises(LibraryError, match="no library"):
        Library(tmp_path / "missing", create=False)
    assert not (tmp_path / "missing").exists()


def test_copy_to_writes_library_with_same_tracks(library, tmp_path):
    library.copy_to(tmp_path / "backup")
    with Library(tmp_path / "backup", create=False) as backup:
        assert backup.tracks() == library.tracks()


def test_listing_tracks_imports_no_numerical_package(library):
    script = """
import sys
from earmark.index import allocator, formatting, json_schema
from earmark.index.library import Library

print(len(Library(sys.argv[1]).tracks()), *sorted({"av", "numba", "numpy"} & set(sys.modules)))
"""
    output = subprocess.check_output([sys.executable, "-c", script, library.directory], text=True)
    assert output.split() == [str(len(library))]


def create_library_with_page_size(directory, page_bytes):
    """Write the two meta pages of an empty LMDB file, as a machine with that page size would."""
    with lmdb.open(str(directory), lib_version=0) as environment:
        host_page_bytes = environment.stat()["psize"]
    page_size_offset = 40
    content = (directory / DATA_FILE_NAME).read_bytes()
    with (directory / DATA_FILE_NAME).open("wb") as file:
        for page_index in range(2):
            page = bytearray(content[page_index * host_page_bytes :][:512].ljust(page_bytes, b"\0"))
            struct.pack_into("I", page, page_size_offset, page_bytes)
            file.write(page)
    with Library(directory) as library:
        store_cover(library, 1 << 20)


def test_library_rejects_truncated_file_with_larger_pages_than_host(tmp_path):
    create_library_with_page_size(tmp_path, 16_384)
    os.truncate(tmp_path / DATA_FILE_NAME, (tmp_path / DATA_FILE_NAME).stat().st_size // 2)

    with pytest.raises(CorruptLibraryError, match="truncated"):
        Library(tmp_path)


def test_library_does_not_verify_whole_file_with_smaller_pages_than_host(tmp_path):
    class UnverifiedLibrary(Library):
        def find_page_error(self):
            raise AssertionError("a file of full length must not be verified")

    create_library_with_page_size(tmp_path, 1024)

    with UnverifiedLibrary(tmp_path) as library:
        assert len(library) == 1


def test_read_only_library_opens_during_write_transaction(library):
    script = "import sys, earmark.index.library as module; print(len(module.Library(sys.argv[1], read_only=True)))"
    expected_output = f"{len(library)}\n"
    with library.begin_write():
        output = subprocess.check_output([sys.executable, "-c", script, library.directory], text=True, timeout=60)
    assert output == expected_output
