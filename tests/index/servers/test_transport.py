import socket
import ssl
from urllib.parse import urlsplit

import pytest
import trustme

from earmark.index.servers.transport import MAX_DOCUMENT_BYTES, Request, ServerError, Transport, resolve_redirect
from tests.support.music_servers import Reply, run_music_server


def fetch_document(url, **options):
    return Transport(url, **options).fetch_json(Request("Items", {"Authorization": "secret"}), dict)


def test_transport_follows_a_redirect_within_the_origin(server):
    replies = [Reply(b'{"found": true}'), Reply(status=301, headers={"Location": "/elsewhere"})]
    server.intercept = lambda request: replies.pop()

    assert fetch_document(server.url) == {"found": True}
    assert server.requests[-1].target == "/elsewhere"


def test_transport_sends_nothing_to_another_origin(server):
    with run_music_server() as other_server:
        server.intercept = lambda request: Reply(status=307, headers={"Location": f"{other_server.url}?key=secret"})
        with pytest.raises(ServerError, match="redirects to another") as raised:
            fetch_document(server.url)

    assert other_server.requests == []
    assert "secret" not in str(raised.value)


def test_redirect_may_change_the_origin_only_by_an_upgrade_to_https():
    assert resolve_redirect(urlsplit("http://a.test/x"), "https://a.test/x").scheme == "https"
    for location in "http://a.test/x", "//b.test/x", "https://a.test:444/x", "file:///x":
        with pytest.raises(ServerError):
            resolve_redirect(urlsplit("https://a.test/x"), location)


@pytest.mark.parametrize(
    ("reply", "expected_message"),
    [
        (Reply(status=302, headers={"Location": "/loop"}), "more than 5 times"),
        (Reply(bytes(MAX_DOCUMENT_BYTES + 1), declared_bytes=-1), "exceeds the limit"),
        (Reply(b"{}", declared_bytes=MAX_DOCUMENT_BYTES + 1), "exceeds the limit"),
        (Reply(b"{}", declared_bytes=3), "closed before the end"),
        (Reply(b"secret"), "not the JSON"),
        (Reply(b"secret", status=500), "status 500"),
    ],
)
def test_transport_rejects_a_bad_response_without_quoting_it(server, reply, expected_message):
    server.intercept = lambda request: reply

    with pytest.raises(ServerError, match=expected_message) as raised:
        fetch_document(server.url)
    assert "secret" not in str(raised.value)


def test_transport_times_out_on_a_silent_server():
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(ServerError, match="timed out"):
        fetch_document(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout_s=0.05)


def test_transport_verifies_the_certificate(tmp_path, monkeypatch):
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    with run_music_server(context) as server:
        server.intercept = lambda request: Reply(b"{}")
        with pytest.raises(ServerError, match="certificate is not trusted"):
            fetch_document(server.url)
        assert server.requests == []
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert fetch_document(server.url) == {}
