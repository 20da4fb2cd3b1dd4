"""A mock of the Last.fm API on loopback, which follows https://www.last.fm/api/scrobbling."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl

API_KEY = "0123456789abcdef0123456789abcdef"
API_SECRET = "fedcba9876543210fedcba9876543210"
SESSION_KEY = "mock-session_key"
TOKEN = "mock-token"
USER_NAME = "listener"
FILTER_CODES = {None: "0", "filtered": "1", "daily limit": "5"}


class MockLastFm:
    def __init__(self):
        self.url = None
        self.failures = []  # one per request: an error code, "html", or a key of FILTER_CODES
        self.request_count = 0
        self.scrobbles = []
        self.now_playing = []

    def answer_request(self, form):
        """Return the object of the JSON response, or None for a proxy's error page."""
        self.request_count += 1
        assert form.pop("format") == "json"
        signature = form.pop("api_sig")
        signed_text = "".join(f"{name}{form[name]}" for name in sorted(form)) + API_SECRET
        method = form.pop("method")
        if form.pop("api_key") != API_KEY:
            return {"error": 10}
        if signature != hashlib.md5(signed_text.encode()).hexdigest():
            return {"error": 13}
        if method.startswith("track.") and form.pop("sk") != SESSION_KEY:
            return {"error": 9}
        failure = self.failures.pop(0) if self.failures else None
        if failure not in FILTER_CODES:
            return None if failure == "html" else {"error": failure}
        if method == "auth.getToken":
            return {"token": TOKEN}
        if method == "auth.getSession":
            assert form == {"token": TOKEN}
            return {"session": {"name": USER_NAME, "key": SESSION_KEY, "subscriber": 0}}
        result = {"ignoredMessage": {"code": FILTER_CODES[failure], "#text": ""}}
        if method == "track.updateNowPlaying":
            self.now_playing.append(form)
            return {"nowplaying": result}
        assert method == "track.scrobble"
        if not failure:
            self.scrobbles.append(form)
        return {"scrobbles": {"scrobble": result, "@attr": {"accepted": int(not failure)}}}


@contextmanager
def serve_lastfm():
    mock = MockLastFm()

    class RequestHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.headers.get_content_type() == "application/x-www-form-urlencoded"
            body = self.rfile.read(int(self.headers["Content-Length"]))
            reply = mock.answer_request(dict(parse_qsl(body.decode())))
            self.send_response_only(502 if reply is None else 400 if "error" in reply else 200)
            self.end_headers()
            self.wfile.write(b"<html>Bad Gateway</html>" if reply is None else json.dumps(reply).encode())

    with HTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        mock.url = f"http://127.0.0.1:{server.server_port}/2.0/"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield mock
        finally:
            server.shutdown()
