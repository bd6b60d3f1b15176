"""CORS, so that web maps on other origins can read from the service.

Any page in a user's browser can reach loopback. So every origin may read the aggregate estimates, and only a trusted
origin may read individual crashes, images or jobs. No other origin may write.
"""

from functools import partial
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from streetrisk.api.security.route_policy import AGGREGATES_ONLY, is_aggregate_request, is_loopback


class ReadOnlyCorsMiddleware:
    def __init__(self, app: ASGIApp, trusted_origins: str) -> None:
        self._app = app
        self._trusted_origins = {origin.strip().rstrip("/").lower() for origin in trusted_origins.split(",")}
        allow_reads = partial(CORSMiddleware, app, allow_methods=["GET"], allow_headers=["*"], expose_headers=["ETag"])
        self._public_app = allow_reads(allow_origins=["*"])
        # A regex makes Starlette echo the origin and add `Vary`, so that no cache serves the response to another.
        self._trusted_app = allow_reads(allow_origin_regex=".*")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and (origin := Headers(scope=scope).get("origin")):
            if self._is_trusted(origin.lower()):
                app = self._trusted_app
            elif is_aggregate_request(scope):
                app = self._public_app
                scope[AGGREGATES_ONLY] = True
        await app(scope, receive, send)

    def _is_trusted(self, origin: str) -> bool:
        try:
            return origin in self._trusted_origins or is_loopback(urlsplit(origin).hostname or "")
        except ValueError:
            return False
