"""Recognize the music in a room against a local library. The public names are those of `earmark.api`."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from earmark.api import *  # noqa: F403

    __version__: str
else:

    def __getattr__(name):
        """Import the API on first use, so that the command line does not wait for numba."""
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        # `from earmark import cli` calls this function before it tries to import the subpackage.
        if name != "__all__" and (name.startswith("_") or find_spec(f"{__name__}.{name}")):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("earmark.api"), name)

    def __dir__():
        return [*__getattr__("__all__"), "__version__"]
