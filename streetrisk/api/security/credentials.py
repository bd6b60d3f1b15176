"""Extraction of a request's access key from a header, the viewer's cookie or the URL."""

import re
from urllib.parse import unquote

from starlette.datastructures import Headers
from starlette.requests import cookie_parser
from starlette.types import ASGIApp, Receive, Scope, Send

from streetrisk.api.security.route_policy import get_route_path
from streetrisk.logs import KEY_PREFIX

KEY_COOKIE_NAME = "streetrisk_key"
URL_KEY = "streetrisk.url_key"
"""The scope entry that holds a key that was sent in the URL."""
_PATH_KEY_PATTERN = re.compile(r"/key/(?P<key>[^/]+)(?P<path>/.*)", re.DOTALL)


class UrlKeyMiddleware:
    """Middleware that moves `?key=KEY` or a leading `/key/KEY` into the scope, so that no route or log sees it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            if match := _PATH_KEY_PATTERN.fullmatch(get_route_path(scope)):
                scope[URL_KEY] = match["key"]
                scope["path"] = scope.get("root_path", "") + match["path"]
            pairs = scope["query_string"].split(b"&")
            if key_pairs := [pair for pair in pairs if pair.startswith(b"key=")]:
                scope[URL_KEY] = unquote(key_pairs[0].removeprefix(b"key="))
                scope["query_string"] = b"&".join(pair for pair in pairs if not pair.startswith(b"key="))
        await self._app(scope, receive, send)


def get_link_prefix(scope: Scope) -> str:
    """Return `/key/KEY` if the URL had a key, or else "". A GIS tool needs the key in each link that it follows."""
    key = scope.get(URL_KEY, "")
    return f"/key/{key}" if re.fullmatch(r"\w+", key, re.ASCII) else ""


def get_header_key(headers: Headers) -> str | None:
    """Return the key in `Authorization`, `X-API-Key` or the viewer's cookie, in this order."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    # A reverse proxy may use `Authorization` for its tokens, so only a token with the key prefix counts.
    if scheme.lower() == "bearer" and token.strip().startswith(KEY_PREFIX):
        return token.strip()
    return headers.get("x-api-key") or cookie_parser(headers.get("cookie", "")).get(KEY_COOKIE_NAME)
