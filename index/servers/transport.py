"""HTTP requests to one music server, with limits on size and time.

Credentials travel in headers and bodies, never in a URL, and only to the configured origin. No error message quotes a
response, which could echo them. Each request has its own connection, so a forked worker inherits none.
"""

import http.client
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import SplitResult, quote, urljoin, urlsplit, urlunsplit

import msgspec

from earmark.index.errors import describe_os_error

SOCKET_TIMEOUT_S = 30.0  # lets a server's disk spin up, and is below the workers' heartbeat timeout
MAX_DOCUMENT_BYTES = 16 << 20  # of a page of a listing, or of lyrics
MAX_REDIRECT_COUNT = 5
READ_CHUNK_BYTES = 1 << 16

_DEFAULT_PORTS = {"http": http.client.HTTP_PORT, "https": http.client.HTTPS_PORT}
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_URL_DELIMITERS = "%/?&=:@+,;"

_Document = TypeVar("_Document")


class ServerError(Exception):
    """A request to a music server failed. The message is the cause, without the server's URL."""


class LoginError(ServerError):
    """The server refused the credentials."""


class NotFoundError(ServerError):
    """The server does not have the requested item or endpoint."""


@dataclass(frozen=True)
class Request:
    """A GET request, or a POST request if it has a `body`. `path` is relative to the server's URL."""

    path: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: bytes | None = field(default=None, repr=False)


class Response:
    """A successful response whose body has yet to be read.

    Attributes:
        length_bytes: The declared length of the body, if any.
    """

    def __init__(self, response: http.client.HTTPResponse, timeout_s: float) -> None:
        self._response = response
        self._timeout_s = timeout_s
        self.headers = response.headers
        self.length_bytes = response.length

    def close(self) -> None:
        self._response.close()

    def read_chunk(self, max_bytes: int = READ_CHUNK_BYTES) -> bytes:
        """Return the next bytes of the body, or none at its end. Raise `ServerError` if it is truncated."""
        with _translate_errors():
            chunk = self._response.read1(max_bytes)
        if not chunk and self._response.length:
            raise ServerError("the connection closed before the end of the response")
        return chunk

    def read_body(self, max_bytes: int = MAX_DOCUMENT_BYTES) -> bytes:
        """Return the whole body. Raise `ServerError` if it exceeds `max_bytes`, or takes longer than the timeout."""
        deadline_s = time.monotonic() + self._timeout_s
        body = bytearray()
        while max(len(body), self.length_bytes or 0) <= max_bytes:
            if not (chunk := self.read_chunk()):
                return bytes(body)
            if time.monotonic() > deadline_s:
                raise ServerError(f"the response took longer than timeout_s={self._timeout_s:g}")
            body += chunk
        raise ServerError(f"the response exceeds the limit of {max_bytes >> 20} MiB")

    def read_json(self, document_type: type[_Document]) -> _Document:
        """Return the body as `document_type`, or raise `ServerError`."""
        try:
            return msgspec.json.decode(self.read_body(), type=document_type, strict=False)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise ServerError("the response is not the JSON that its API specifies; check the server's URL") from None


class Transport:
    """Sends requests to the paths below `url`."""

    def __init__(self, url: str, *, timeout_s: float = SOCKET_TIMEOUT_S) -> None:
        self.url = url.rstrip("/")
        self._timeout_s = timeout_s

    def send_request(self, request: Request, start_offset: int = 0) -> Response:
        """Send `request`, and follow redirects within the origin. The caller must close the response.

        Args:
            start_offset: Asks for the body from this byte on. A server that complies sends `Content-Range`.

        Raises:
            ServerError: The request fails, or its status is not 200 or 206.
        """
        headers = {"User-Agent": "Earmark", **request.headers}
        if start_offset:
            headers["Range"] = f"bytes={start_offset}-"
        with _translate_errors():
            url = urlsplit(f"{self.url}/{request.path}")
            for _ in range(MAX_REDIRECT_COUNT + 1):
                response = self._open_response(url, headers, request.body)
                if response.status in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
                    return Response(response, self._timeout_s)
                response.close()
                if response.status not in _REDIRECT_STATUSES:
                    raise _create_status_error(response.status)
                url = resolve_redirect(url, response.headers.get("Location", ""))
        raise ServerError(f"the server redirects more than {MAX_REDIRECT_COUNT} times")

    def fetch_json(self, request: Request, document_type: type[_Document]) -> _Document:
        """Send `request` and return its body as `document_type`, or raise `ServerError`."""
        with closing(self.send_request(request)) as response:
            return response.read_json(document_type)

    @cached_property
    def _tls_context(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def _open_response(
        self, url: SplitResult, headers: Mapping[str, str], body: bytes | None
    ) -> http.client.HTTPResponse:
        scheme, host, port = _get_origin(url)
        connection: http.client.HTTPConnection
        if scheme == "https":
            connection = http.client.HTTPSConnection(host, port, timeout=self._timeout_s, context=self._tls_context)
        else:
            connection = http.client.HTTPConnection(host, port, timeout=self._timeout_s)
        target = quote(urlunsplit(("", "", url.path, url.query, "")), safe=_URL_DELIMITERS)
        try:
            connection.request("GET" if body is None else "POST", target, body, headers)
            return connection.getresponse()
        finally:
            # The response's file object keeps the socket open. `connection.close` would close the response too.
            if connection.sock:
                connection.sock.close()


def resolve_redirect(url: SplitResult, location: str) -> SplitResult:
    """Return the target of a redirect from `url`.

    Raises:
        ServerError: It has another origin, other than by an upgrade to HTTPS between the default ports.
    """
    target = urlsplit(urljoin(url.geturl(), location))
    scheme, host, port = _get_origin(url)
    allowed_origins = [(scheme, host, port)]
    if (scheme, port) == ("http", http.client.HTTP_PORT):
        allowed_origins.append(("https", host, http.client.HTTPS_PORT))
    if _get_origin(target) not in allowed_origins:
        raise ServerError("the server redirects to another host, port or scheme; set its URL to the final address")
    return target


def _get_origin(url: SplitResult) -> tuple[str, str, int | None]:
    return url.scheme, url.hostname or "", url.port or _DEFAULT_PORTS.get(url.scheme)


def _create_status_error(status: int) -> ServerError:
    if status == HTTPStatus.UNAUTHORIZED:
        return LoginError("the server refused the credentials (HTTP status 401)")
    error_type = NotFoundError if status == HTTPStatus.NOT_FOUND else ServerError
    return error_type(f"the server answered with HTTP status {status}")


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        raise ServerError(f"the server's certificate is not trusted: {error.verify_message}") from None
    except OSError as error:
        raise ServerError(f"the connection failed: {describe_os_error(error)}") from None
    except http.client.IncompleteRead:
        raise ServerError("the connection closed before the end of the response") from None
    except (http.client.HTTPException, ValueError):
        raise ServerError("the server's URL or its response is not valid HTTP") from None
