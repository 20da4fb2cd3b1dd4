"""Access to the library for the commands that must not create one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from earmark.config.settings import Settings
from earmark.index.library import Library, has_library


@contextmanager
def open_existing_library(settings: Settings, *, read_only: bool = True) -> Iterator[Library]:
    """Open the library of `settings`. If the default directory holds none yet, yield a temporary, empty one.

    Raises:
        LibraryError: It cannot be opened, or another directory holds none, since its name may be mistyped.
    """
    if settings.library == Settings().library and not has_library(settings.library):
        with tempfile.TemporaryDirectory() as directory, Library(directory) as library:
            yield library
    else:
        with Library(settings.library, create=False, read_only=read_only) as library:
            yield library
