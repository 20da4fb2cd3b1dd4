"""A mock of Home Assistant's Supervisor on loopback: its services API, and the ingress proxy."""

from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import test_utils, web

SUPERVISOR_TOKEN = "supervisor-token"
INGRESS_PATH = "/api/hassio_ingress/ingress-token"
INGRESS_SOURCE_ADDRESS = "127.0.0.2"

_UNFORWARDED_HEADERS = ("content-length", "content-encoding", "transfer-encoding")


class MockServicesApi:
    """Serves `GET /services/mqtt`. Over TCP it needs the token, whereas the Unix socket identifies the add-on."""

    def __init__(self):
        self.mqtt_service = None  # the fields that a broker's add-on has registered
        self.request_count = 0

    @asynccontextmanager
    async def serve(self, socket_path=None):
        """Yield the environment variables that lead an add-on to this server."""
        application = web.Application()
        application.router.add_get("/services/mqtt", self._serve_mqtt_service)
        async with test_utils.TestServer(application) as server:
            if socket_path:
                await web.UnixSite(server.runner, socket_path).start()
                yield {"SUPERVISOR_URL": "http://127.0.0.1", "SUPERVISOR_SOCKET": str(socket_path)}
            else:
                tokens = dict.fromkeys(("SUPERVISOR_TOKEN", "HASSIO_TOKEN"), SUPERVISOR_TOKEN)
                yield {"SUPERVISOR_URL": f"http://127.0.0.1:{server.port}", **tokens}

    async def _serve_mqtt_service(self, request):
        self.request_count += 1
        if request.remote and request.headers.get("Authorization") != f"Bearer {SUPERVISOR_TOKEN}":
            raise web.HTTPForbidden
        if not self.mqtt_service:
            return web.json_response({"result": "error", "message": "Service not enabled"}, status=400)
        defaults = {"ssl": False, "protocol": "3.1.1", "addon": "core_mosquitto"}
        return web.json_response({"result": "ok", "data": defaults | self.mqtt_service})


@asynccontextmanager
async def serve_ingress(addon_port):
    """Proxy INGRESS_PATH to `addon_port`, and yield the URL of a panel that shows it in a frame.

    Like Home Assistant, it forwards the browser's headers, and compresses a stream of JSON or text without flushing.
    """

    async def serve_panel(request):
        return web.Response(text=f'<iframe src="{INGRESS_PATH}/" width=900 height=700>', content_type="text/html")

    async def forward_request(request):
        headers = _filter_headers(request.headers) | {"X-Ingress-Path": INGRESS_PATH, "X-Forwarded-Host": request.host}
        url = f"http://127.0.0.1:{addon_port}/{request.match_info['path']}"
        async with session.request(
            request.method, url, headers=headers, params=request.query, data=await request.read(), allow_redirects=False
        ) as upstream:
            response = web.StreamResponse(status=upstream.status, headers=_filter_headers(upstream.headers))
            if "json" in upstream.content_type or upstream.content_type.startswith("text/"):
                response.enable_compression()
            with suppress(aiohttp.ClientError, ConnectionError):
                await response.prepare(request)
                async for chunk in upstream.content.iter_any():
                    await response.write(chunk)
            return response

    application = web.Application(client_max_size=0)  # with `ingress_stream`, an upload has no limit
    application.router.add_get("/", serve_panel)
    application.router.add_route("*", INGRESS_PATH + "/{path:.*}", forward_request)
    connector = aiohttp.TCPConnector(local_addr=(INGRESS_SOURCE_ADDRESS, 0))
    async with test_utils.TestServer(application) as server, aiohttp.ClientSession(connector=connector) as session:
        yield str(server.make_url("/"))


def _filter_headers(headers):
    return {name: value for name, value in headers.items() if name.lower() not in _UNFORWARDED_HEADERS}
