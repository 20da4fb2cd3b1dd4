"""Setting values that are parsed from text.

Each constructor raises `ValueError` without quoting the text, which may contain a password.
"""

import ipaddress
import re
from urllib.parse import unquote, urlsplit

DEFAULT_WEB_PORT = 8731
DEFAULT_BROKER_PORTS = {"mqtt": 1883, "mqtts": 8883}
MAX_PARTITION_COUNT = 100


class BrokerUrl:
    """The address of an MQTT broker: `mqtt[s]://[USER[:PASSWORD]@]HOST[:PORT]`."""

    def __init__(self, text: str) -> None:
        error_message = "Expected mqtt://HOST:PORT or mqtts://HOST:PORT"
        try:
            url = urlsplit(text.strip())
            default_port = DEFAULT_BROKER_PORTS[url.scheme]
            self.host = validate_host(url.hostname)
            self.port = url.port or default_port
        except (ValueError, KeyError):
            raise ValueError(error_message) from None
        if url.path.strip("/") or url.query or url.fragment:
            raise ValueError(error_message)
        self.uses_tls = url.scheme == "mqtts"
        self.username = url.username and unquote(url.username)
        self.password = url.password and unquote(url.password)


class WebAddress:
    """The address that the web server binds to: `HOST[:PORT]`, or `off`, which is falsy."""

    def __init__(self, text: str) -> None:
        error_message = f"Expected HOST:PORT, such as 0.0.0.0:{DEFAULT_WEB_PORT}, or off"
        try:
            url = urlsplit("//" + text.strip().lower().removeprefix("http://").rstrip("/"))
            self.host = validate_host(url.hostname)
            self.port = url.port or DEFAULT_WEB_PORT
        except ValueError:
            raise ValueError(error_message) from None
        # An all-digit host is a port that was given alone.
        if self.host.isdigit() or url.path or url.query or url.username:
            raise ValueError(error_message)

    def __bool__(self) -> bool:
        return self.host != "off"

    @property
    def is_loopback(self) -> bool:
        """Whether only this machine can connect to the address."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


class IpAddress:
    """An IPv4 or IPv6 address. Its string is in the form in which sockets report their peers."""

    def __init__(self, text: str) -> None:
        try:
            self._address = ipaddress.ip_address(text.strip())
        except ValueError:
            raise ValueError("Expected an IP address, such as 192.168.1.2") from None

    def __str__(self) -> str:
        return str(self._address)


class Partition:
    """One of `count` equal partitions of a music collection, numbered from 1: `K/N` or `K of N`."""

    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"\s*(\d{1,3})\s*(?:/|of)\s*(\d{1,3})\s*", text.lower())
        if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_PARTITION_COUNT:
            raise ValueError(f"Expected K/N with 1 <= K <= N <= {MAX_PARTITION_COUNT}, such as 2/3")
        self.number = int(match[1])
        self.count = int(match[2])

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"


def validate_host(host: str | None) -> str:
    """Return `host`, or raise `ValueError` if it is empty or the resolver could not encode it."""
    if not host:
        raise ValueError("host is empty")
    host.encode("idna")  # raises UnicodeError, a ValueError
    return host
