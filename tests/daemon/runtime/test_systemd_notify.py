import socket

from earmark.daemon.runtime.systemd_notify import notify_systemd


def test_notify_systemd_sends_a_datagram_to_an_abstract_socket(monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind("")  # the kernel assigns an abstract address
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + receiver.getsockname()[1:].decode())

        notify_systemd("READY=1")

        assert receiver.recv(100, socket.MSG_DONTWAIT) == b"READY=1"


def test_notify_systemd_ignores_a_missing_socket(monkeypatch, tmp_path):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "missing"))

    notify_systemd("READY=1")
