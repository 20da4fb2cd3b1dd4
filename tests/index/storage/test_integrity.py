import lmdb
import pytest

from earmark.index.library import Library
from earmark.index.storage.integrity import find_integrity_errors


def corrupt_first_value(directory, database_name, corrupt_value):
    with lmdb.open(str(directory), max_dbs=16, lib_version=0) as environment:
        database = environment.open_db(database_name, create=False)
        with environment.begin(database, write=True) as transaction:
            key, value = next(iter(transaction.cursor()))
            transaction.put(key, corrupt_value(value))


def flip_last_bit(value):
    return value[:-1] + bytes([value[-1] ^ 1])


def test_find_integrity_errors_accepts_intact_library(library):
    assert list(find_integrity_errors(library)) == []


@pytest.mark.parametrize(
    ("database_name", "corrupt_value", "expected_error"),
    [
        (b"tracks", flip_last_bit, "the record of track 1 cannot be read"),
        (b"origins", flip_last_bit, "the record of track 1 cannot be read"),
        (b"tracks", lambda value: value.replace(b"Fixtures", b"Mixtures"), "the tags of Tester - First have changed"),
        (b"peaks", flip_last_bit, "the fingerprint of Tester - First has changed"),
        (b"attachments", flip_last_bit, "the cover or the lyrics of Tester - First have changed"),
        (b"segments", flip_last_bit, "hash table 1 has changed"),
        (b"hashes", flip_last_bit, "hash table 1 has changed"),
    ],
)
def test_find_integrity_errors_names_corrupt_value(library, database_name, corrupt_value, expected_error):
    library.close()
    corrupt_first_value(library.directory, database_name, corrupt_value)

    with Library(library.directory) as reopened_library:
        assert list(find_integrity_errors(reopened_library))[:1] == [expected_error]
