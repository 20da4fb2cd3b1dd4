"""The user at the other end of a loopback TCP connection, from Linux's socket tables. TCP has no SO_PEERCRED."""

import ipaddress
import struct
from contextlib import suppress
from pathlib import Path

Endpoint = tuple[str, int]  # IP address and port

_SOCKET_TABLE_PATHS = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))


def find_peer_user_id(peer: Endpoint, server: Endpoint) -> int | None:
    """Return the user whose open socket connects `peer` to `server`, or None if there is none. It blocks."""
    peer_keys = _format_endpoint(peer)
    server_keys = _format_endpoint(server)
    for table_path in _SOCKET_TABLE_PATHS:
        with suppress(OSError), table_path.open() as table:  # tcp6 is missing if IPv6 is disabled
            for line in table:
                _, local_key, remote_key, _, _, _, _, user_id, _, inode, *_ = line.split()
                # A socket that its process has closed has inode 0, and may be listed as root's.
                if local_key in peer_keys and remote_key in server_keys and inode != "0":
                    return int(user_id)
    return None


def _format_endpoint(endpoint: Endpoint) -> list[str]:
    """Return `endpoint` as the tables print it. A dual-stack client lists an IPv4 address as IPv4-mapped."""
    host, port = endpoint
    addresses = [ipaddress.ip_address(host)]
    if addresses[0].version == 4:
        addresses.append(ipaddress.IPv6Address(f"::ffff:{host}"))
    return [
        "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", address.packed)) + f":{port:04X}"
        for address in addresses
    ]
