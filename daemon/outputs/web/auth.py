"""Authorization of HTTP requests, and the security headers of responses.

With a token, every request for data carries it in a header. No cookie is used, so cross-site request forgery has no
ambient credentials. Without a token only loopback clients are served, and the threats are another site that is open
in the owner's browser, and the machine's other users.

A trusted proxy, such as Home Assistant's ingress, authenticates its users itself and needs no token. It does use a
cookie, so its requests must be same-origin.
"""

import hmac
import ipaddress
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from earmark.daemon.outputs.web.peer_credentials import Endpoint
from earmark.daemon.state.privacy_switch import parse_switch_state

# Name of the only route that needs no authorization. Its files are the same in every installation.
STATIC_ROUTE_NAME = "static"
METRICS_ROUTE_NAME = "metrics"
SWITCH_ROUTE_NAME = "switch"

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def create_auth_middleware(
    token: str | None,
    is_peer_owner: Callable[[Endpoint, Endpoint], Awaitable[bool]],
    proxy_address: str | None = None,
) -> Middleware:
    """Create a middleware that requires `token` (401 otherwise), or without one an owner's same-origin request (403).

    Args:
        is_peer_owner: Receives the client's and the server's end of the connection.
        proxy_address: The IP address of a trusted proxy. Its same-origin requests need neither.
    """

    async def is_from_owner(request: web.Request) -> bool:
        peer = request.get_extra_info("peername")
        server = request.get_extra_info("sockname")
        return bool(peer and server) and await is_peer_owner(peer[:2], server[:2])

    @web.middleware
    async def authorize_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        is_trusted = bool(proxy_address) and request.remote == proxy_address and _is_same_origin_via_proxy(request)
        if request.match_info.route.name != STATIC_ROUTE_NAME and not is_trusted:
            if token and not _has_bearer_token(request, token):
                raise web.HTTPUnauthorized(
                    text="The Authorization header must carry web_token as a bearer token.",
                    headers={"WWW-Authenticate": "Bearer"},
                )
            if not token and not _is_local_same_origin_request(request):
                raise web.HTTPForbidden(text="Without a web_token, only same-origin requests to localhost are allowed.")
            if not token and not await _is_open_to_local_users(request) and not await is_from_owner(request):
                raise web.HTTPForbidden(
                    text="Only the user who runs or installed Earmark has access. For other users, set a web_token."
                )
        return await handler(request)

    return authorize_request


async def add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS)


async def _is_open_to_local_users(request: web.Request) -> bool:
    """Allow the metrics, which name no track and which Prometheus reads as its own user, and the command OFF."""
    route_name = request.match_info.route.name
    if route_name == SWITCH_ROUTE_NAME:
        return parse_switch_state(await request.read()) is False
    return route_name == METRICS_ROUTE_NAME


def _has_bearer_token(request: web.Request, expected_token: str) -> bool:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    received_token = credentials.strip().encode(errors="replace")
    return scheme.lower() == "bearer" and hmac.compare_digest(received_token, expected_token.encode())


def _is_local_same_origin_request(request: web.Request) -> bool:
    """Check the request's origin, and also its Host header, which defeats DNS rebinding to 127.0.0.1."""
    try:
        host = request.url.host or ""
    except ValueError:
        return False
    expected_origin = f"http://{request.host}"
    return (
        _is_loopback_host(host)
        and _is_loopback_host(request.remote or "")  # with a trusted proxy, the server listens on other addresses too
        and request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
        and request.headers.get("Origin", expected_origin) == expected_origin
    )


def _is_same_origin_via_proxy(request: web.Request) -> bool:
    """Check Sec-Fetch-Site, or else Origin: browsers send the former only over HTTPS and to localhost."""
    if fetch_site := request.headers.get("Sec-Fetch-Site"):
        return fetch_site in ("same-origin", "none")
    host = request.headers.get("X-Forwarded-Host", request.host)
    return request.headers.get("Origin") in (None, f"http://{host}", f"https://{host}")


def _is_loopback_host(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
