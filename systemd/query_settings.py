"""Print what the installer needs from a settings file: query_settings.py FILE drop-in|page-url|web-token"""

import socket
import sys
from pathlib import Path

from earmark.config.loader import load_settings
from earmark.config.settings import Settings

# The unit's ProtectHome and PrivateTmp hide these directories from the service.
HIDDEN_DIRECTORIES = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
WILDCARD_HOSTS = ("0.0.0.0", "::")


def format_drop_in(settings: Settings) -> str:
    """Return a systemd drop-in that bind-mounts the hidden music directories, read-only."""
    lines = [
        "# Written by the installer from the music setting. Run it again after adding music in a home directory.",
        "[Service]",
    ]
    for directory in settings.music:
        if any(directory.is_relative_to(hidden_directory) for hidden_directory in HIDDEN_DIRECTORIES):
            lines.append(f"BindReadOnlyPaths=-{quote_unit_path(directory)}")
    return "\n".join(lines)


def quote_unit_path(path: Path) -> str:
    """Quote `path` for a unit file, as systemd.syntax(7) specifies. Exit if it has unprintable characters."""
    text = str(path)
    if not text.isprintable():
        sys.exit(f"error: the music directory {text!r} has characters that a unit file cannot contain")
    escaped_text = text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{escaped_text}"'


def format_page_url(settings: Settings) -> str:
    """Return the URL of the web page with its token, or an empty string if the page is off."""
    if not settings.web:
        return ""
    host = settings.web.host
    if host in WILDCARD_HOSTS:
        host = socket.gethostname().partition(".")[0] + ".local"
    fragment = f"#token={settings.web_token}" if settings.web_token else ""
    return f"http://{host}:{settings.web.port}/{fragment}"


def get_web_token(settings: Settings) -> str:
    return settings.web_token or ""


QUERIES = {"drop-in": format_drop_in, "page-url": format_page_url, "web-token": get_web_token}


def main() -> None:
    config_path, query_name = sys.argv[1:]
    settings = load_settings(Path(config_path), environment={}, flags={})
    print(QUERIES[query_name](settings))


if __name__ == "__main__":
    main()
