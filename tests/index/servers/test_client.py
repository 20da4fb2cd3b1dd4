import pytest

from earmark.index.servers.change_detection import compute_listing_digest
from earmark.index.servers.client import iter_pages
from earmark.index.servers.registry import create_client
from earmark.index.servers.transport import LoginError, ServerError
from tests.support.music_servers import API_KEY, USERNAME, Reply, Song


def list_titles(client):
    client.log_in()
    return [item.track.title for item in client.iter_items()]


@pytest.mark.parametrize("kind", ["subsonic", "jellyfin"])
def test_client_reports_a_wrong_password_after_one_attempt(server, kind):
    with pytest.raises(LoginError, match="refused"):
        create_client(kind, server.url, USERNAME, "wrong", None, session_name="test").log_in()
    assert len(server.requests) == 1


@pytest.mark.parametrize("client", ["subsonic"], indirect=True)
@pytest.mark.parametrize("match_all_query", ["", '""'])
def test_subsonic_client_finds_the_query_that_matches_all(server, client, match_all_query):
    server.match_all_query = match_all_query
    server.songs = [Song(title, b"") for title in ("a", 1999, " ")]

    assert list_titles(client) == ["a", "1999", "Untitled"]


def test_jellyfin_client_with_an_api_key_opens_no_session(server):
    server.songs = [Song("a", b"")]

    assert list_titles(create_client("jellyfin", server.url, "", "", API_KEY, session_name="test")) == ["a"]
    assert server.tokens_by_device == {}


@pytest.mark.parametrize("client", ["jellyfin"], indirect=True)
def test_jellyfin_client_logs_in_again_only_after_its_session_has_ended(server, client):
    client.log_in()
    client.log_in()
    server.tokens_by_device.clear()
    client.log_in()

    assert [request.action for request in server.requests] == ["login", "list", "list", "login"]


@pytest.mark.parametrize("client", ["jellyfin"], indirect=True)
def test_listing_digest_distinguishes_an_ended_session_from_a_refused_login(server, client):
    server.intercept = lambda request: Reply(status=401) if request.action == "list" else None

    with pytest.raises(ServerError, match="session ended"):
        compute_listing_digest(client)


def test_paging_ends_if_the_server_ignores_the_offset():
    with pytest.raises(ServerError, match="repeats a page"):
        list(iter_pages(lambda offset: ["item"]))
