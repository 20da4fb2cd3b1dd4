"""The storage of templates, across the snapshot, the integrity check and removal."""

from earmark.index.ingest.remove import remove
from earmark.index.storage.integrity import find_integrity_errors
from earmark.index.storage.schema import AnnotationKind
from tests.support.sounds import generate_ding_dong, store_sound


def test_corrupt_template_is_reported_and_not_used(empty_library):
    store_sound(empty_library, "Door", generate_ding_dong())
    ((track_key, encoded),) = empty_library.get_annotations(AnnotationKind.SOUND_TEMPLATE).items()
    assert not list(find_integrity_errors(empty_library))

    with empty_library.begin_write() as transaction:
        transaction.put_annotation(AnnotationKind.SOUND_TEMPLATE, track_key, encoded[1:])

    assert list(find_integrity_errors(empty_library)) == ["the template of Door has changed"]
    with empty_library.open_snapshot() as snapshot:
        assert snapshot.sound_templates == {}


def test_removing_a_sound_deletes_its_template(empty_library):
    remove(empty_library, store_sound(empty_library, "Door", generate_ding_dong()).id)
    assert empty_library.get_annotations(AnnotationKind.SOUND_TEMPLATE) == {}
