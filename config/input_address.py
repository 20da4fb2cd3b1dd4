"""The value of the setting `input`. Like those of `value_types`, its errors never quote the text."""

import os
import re
from pathlib import Path
from urllib.parse import SplitResult, quote, unquote, urlsplit

from earmark.config.value_types import validate_host

# None where a port is required.
DEFAULT_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443, "icecast": 8000, "udp": None, "rtp": None}
STANDARD_INPUT = "-"
MAX_URL_LENGTH = 2000  # FFmpeg truncates longer ones

_URL_PREFIX = re.compile(r"\s*[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_DESCRIPTOR_PATH = re.compile(r"/dev/stdin|/dev/fd/\d+|/proc/self/fd/\d+")
_URL_SAFE_CHARACTERS = "%/?:@!$&'()*+,;=[]"


def is_url(text: str) -> bool:
    return _URL_PREFIX.match(text) is not None


class InputAddress:
    """A stream's URL, a path, or `-` for standard input. `str` omits a URL's credentials, path and query.

    Attributes:
        path: Absolute, or `-`. None for a URL.
        scheme: None for a path.
    """

    def __init__(self, text: str, base_directory: Path = Path()) -> None:
        self.path: str | None = None
        self._url: SplitResult | None = None
        if is_url(text):
            self._url = _parse_url(text)
        elif text == STANDARD_INPUT:
            self.path = text
        else:
            self.path = os.path.abspath(base_directory / os.path.expanduser(text))
        self.scheme = self._url.scheme if self._url else None

    def __str__(self) -> str:
        return f"{self._url.scheme}://{_strip_credentials(self._url)}" if self._url else str(self.path)

    @property
    def is_anonymous_pipe(self) -> bool:
        """Whether it names a file descriptor, which may carry anything."""
        return self.path == STANDARD_INPUT or _DESCRIPTOR_PATH.fullmatch(self.path or "") is not None

    def build_url(self, username: str | None = None, password: str | None = None) -> str:
        """Return the URL to open. Its own credentials take precedence over the arguments."""
        assert self._url
        credentials = ""
        if username := unquote(self._url.username or "") or username:
            password = unquote(self._url.password or "") or password or ""
            credentials = f"{_quote_credential(username)}:{_quote_credential(password)}@"
        return self._url._replace(netloc=credentials + _strip_credentials(self._url)).geturl()

    def build_identity(self, username: str | None = None) -> str:
        """Return what distinguishes this stream from others: the normalized URL without its password."""
        url = self._url
        assert url
        username = unquote(url.username or "") or username or ""
        port = url.port or DEFAULT_PORTS[url.scheme]
        return f"{url.scheme}://{username}@{url.hostname}:{port}{url.path or '/'}?{url.query}"


def _parse_url(text: str) -> SplitResult:
    schemes = ", ".join(DEFAULT_PORTS)
    try:
        url = urlsplit(text.strip().replace("://@:", "://0.0.0.0:", 1))  # VLC's notation for any local address
        default_port = DEFAULT_PORTS[url.scheme]
        validate_host(url.hostname)
        port = url.port
        # An unescaped delimiter in a password would make a part of it the host, which is logged.
        if "@" in url.path + url.query or "#" in text or not text.strip().isprintable():
            raise ValueError
    except KeyError:
        raise ValueError(f"Expected a URL with one of these schemes: {schemes}") from None
    except ValueError:
        raise ValueError(
            "Expected SCHEME://[USER:PASSWORD@]HOST[:PORT][/PATH]; in a password or a path, write @ as %40 and # as "
            "%23, and in a password, / as %2F and ? as %3F"
        ) from None
    if not port and not default_port:
        raise ValueError(f"Expected {url.scheme}://LOCAL_ADDRESS:PORT, such as {url.scheme}://0.0.0.0:5004")
    if url.scheme == "icecast":  # its clients speak HTTP
        url = url._replace(scheme="http", netloc=url.netloc if port else f"{url.netloc.rstrip(':')}:{default_port}")
    url = url._replace(path=quote(url.path, _URL_SAFE_CHARACTERS), query=quote(url.query, _URL_SAFE_CHARACTERS))
    if len(url.geturl()) > MAX_URL_LENGTH:
        raise ValueError(f"Expected a URL of at most {MAX_URL_LENGTH} characters")
    return url


def _strip_credentials(url: SplitResult) -> str:
    return url.netloc.rpartition("@")[2]


def _quote_credential(text: str) -> str:
    return quote(text, safe="", errors="surrogateescape")
