"""The sd_notify(3) protocol: readiness, status text and watchdog."""

import os
import socket
from contextlib import suppress


def notify_systemd(assignment: str) -> None:
    """Send an assignment such as `READY=1` to the service manager, without blocking. Do nothing outside systemd."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):  # the abstract namespace
        address = "\0" + address[1:]
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
        connection.sendto(assignment.encode(), socket.MSG_DONTWAIT, address)
