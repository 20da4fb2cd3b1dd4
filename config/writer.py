"""Update the settings file, preserving its comments."""

import os
import pwd
import re
import stat
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from importlib.resources import files
from pathlib import Path

import tomlkit

from earmark.config.input_address import is_url
from earmark.config.loader import ROOMS_KEY, SettingsError, normalize_key
from earmark.config.settings import Settings

PRIVATE_FILE_MODE = 0o600  # the file may contain a password
SECRET_SETTINGS = frozenset(field.name for field in fields(Settings) if not field.repr) - {ROOMS_KEY}


def write_settings(path: Path, values: Mapping[str, object]) -> None:
    """Set `values` in the file at `path`, which is first created from the commented template if it is missing.

    A file that then contains a secret is made inaccessible to other users.

    Raises:
        SettingsError: The file cannot be read or written.
    """
    try:
        if not path.exists():
            _create_from_template(path)
        if values:
            text = _update_document(path.read_text(encoding="utf-8-sig"), values)
            _replace_atomically(path.resolve(), text)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from error


def _create_from_template(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=PRIVATE_FILE_MODE)
    path.write_bytes(files("earmark.config").joinpath("earmark.toml").read_bytes())


def _update_document(text: str, values: Mapping[str, object]) -> str:
    """Return the TOML `text` with `values` set. A new key replaces its commented-out example."""
    existing_keys = {normalize_key(key): key for key in tomlkit.parse(text)}
    top_text, *section_texts = re.split(r"(?m)^(?=[ \t]*\[)", text)
    for name in values.keys() - existing_keys.keys():
        top_text = re.sub(rf"(?m)^#(?={name} = )", "", top_text, count=1)
    document = tomlkit.parse("".join([top_text, *section_texts]))
    document.update({existing_keys.get(name, name): value for name, value in values.items()})
    return tomlkit.dumps(document)


def _contains_secret(table: Mapping[str, object]) -> bool:
    values = {normalize_key(key): value for key, value in table.items()}
    # A stream's URL may have a token anywhere.
    if is_url(str(values.get("input", ""))):
        return True
    if any(_contains_secret(value) for value in values.values() if isinstance(value, Mapping)):
        return True
    return bool(SECRET_SETTINGS & values.keys()) or "@" in str(values.get("broker", ""))


def _restrict_mode(status: os.stat_result) -> int:
    """Return the file's mode without access for others. A group keeps access that it was evidently given on purpose."""
    mode = stat.S_IMODE(status.st_mode)
    with suppress(KeyError):
        if mode & stat.S_IRWXO and status.st_gid == pwd.getpwuid(status.st_uid).pw_gid:
            mode &= ~stat.S_IRWXG
    return mode & ~stat.S_IRWXO


def _replace_atomically(path: Path, text: str) -> None:
    """Replace the content of `path`, preserving its owner and, unless that would expose a secret, its mode."""
    status = path.stat()
    mode = _restrict_mode(status) if _contains_secret(tomlkit.parse(text)) else stat.S_IMODE(status.st_mode)
    file_descriptor, temporary_name = tempfile.mkstemp(prefix=f"{path.name}.", dir=path.parent)
    temporary_path = Path(temporary_name)
    try:
        with open(file_descriptor, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fchown(file_descriptor, status.st_uid, status.st_gid)
            os.fchmod(file_descriptor, mode)
            os.fsync(file_descriptor)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
