"""Host, origin, rate-limit and permission checks. They run before routing, and before the body is read."""

import time

from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from streetrisk.api.problems import build_error_response, build_problem_response
from streetrisk.api.responses import render_sign_in_page
from streetrisk.api.security import route_policy
from streetrisk.api.security.credentials import URL_KEY, get_header_key
from streetrisk.api.security.key_cache import AccessKeyCache
from streetrisk.errors import UnavailableError
from streetrisk.service.admin.access_keys import KeyInfo
from streetrisk.service.context import Context
from streetrisk.store.rate_limits import RequestCounter

KEY_ID = "streetrisk.key_id"
"""The scope entry that holds the id of the request's access key."""
_DEFAULT_REQUESTS_PER_MINUTE = 12_000
_CHALLENGE_HEADERS = {"WWW-Authenticate": 'Bearer realm="streetrisk"'}


class AccessControlMiddleware:
    """The access checks. Each `_check_*` method returns an error response, or None if the request passes."""

    def __init__(self, app: ASGIApp, context: Context, *, is_shared: bool) -> None:
        self._app = app
        self._settings = context.settings
        self._key_cache = AccessKeyCache(context, is_shared=is_shared)
        self._request_counter = RequestCounter(context.redis)
        # The scheme, host and port.
        self._public_origin = "/".join(str(context.settings.public_url or "").split("/")[:3])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error_response = await self._check_request(scope) if scope["type"] == "http" else None
        await (error_response or self._app)(scope, receive, send)

    async def _check_request(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if route_policy.get_route_path(scope) in route_policy.HEALTH_CHECK_PATHS:
            return self._check_host_and_origin(scope, headers)
        provided_key = scope.get(URL_KEY) or get_header_key(headers)
        try:
            key = await self._key_cache.find_key(provided_key)
        except UnavailableError as error:
            return build_error_response(error)
        if key:
            scope[KEY_ID] = key.id
        client_address = scope["client"][0] if scope.get("client") else ""
        return (
            self._check_host_and_origin(scope, headers)
            or await self._check_rate_limit(key.id if key else client_address)
            or self._check_permission(scope, headers, provided_key, key)
        )

    def _check_host_and_origin(self, scope: Scope, headers: Headers) -> Response | None:
        # Any page in the user's browser can reach loopback, by DNS rebinding or by posting a form.
        host = headers.get("host", "").lower()
        if not (self._key_cache.is_key_required or route_policy.is_loopback(_strip_port(host))):
            detail = (
                "This service has no access key, so it accepts only requests to localhost. "
                "Its operator can create a key with `streetrisk keys create`."
            )
            return build_problem_response(403, detail, code="host_not_allowed")
        origin = headers.get("origin", f"//{host}").lower()
        is_same_origin = origin.partition("//")[2] == host or origin == self._public_origin
        if scope["method"] not in route_policy.SAFE_METHODS and not is_same_origin:
            detail = "Cross-origin requests may not change this service's data."
            return build_problem_response(403, detail, code="origin_not_allowed")
        return None

    async def _check_rate_limit(self, caller: str) -> Response | None:
        limit = self._settings.requests_per_minute
        if limit is None and self._key_cache.is_key_required:
            limit = _DEFAULT_REQUESTS_PER_MINUTE
        if not limit:
            return None
        minute, second = divmod(int(time.time()), 60)
        total_count, unsynced_count = self._request_counter.count_request(caller, minute)
        if total_count > limit:
            detail = f"The limit is {limit:,} requests a minute. Retry later, or send many points in one POST /v1/risk."
            return build_problem_response(429, detail, {"Retry-After": str(60 - second)}, code="rate_limited")
        # Syncing in batches of 1% of the limit saves most requests the round trip to Redis.
        if unsynced_count > limit // 100:
            await run_in_threadpool(self._request_counter.sync_with_redis, caller)
        return None

    def _check_permission(
        self, scope: Scope, headers: Headers, provided_key: str | None, key: KeyInfo | None
    ) -> Response | None:
        if not self._key_cache.is_key_required:
            return None
        if key:
            return _check_key_role(scope, key)
        if self._settings.public_layers and route_policy.is_aggregate_request(scope):
            scope[route_policy.AGGREGATES_ONLY] = True
            return None
        if scope["method"] == "GET" and "text/html" in headers.get("accept", "") and not scope.get(URL_KEY):
            return render_sign_in_page(route_policy.get_route_path(scope), _CHALLENGE_HEADERS)
        cause = "The access key is unknown or revoked." if provided_key else "This service needs an access key."
        detail = f"{cause} Send one as `Authorization: Bearer KEY`, or a read key as `?key=KEY`."
        code = "invalid_key" if provided_key else "missing_key"
        return build_problem_response(401, detail, _CHALLENGE_HEADERS, code=code)


def _check_key_role(scope: Scope, key: KeyInfo) -> Response | None:
    if key.role == "write" and scope.get(URL_KEY):
        detail = "A write key is not accepted in a URL, because URLs are saved and shared. Send it in a header."
        return build_problem_response(403, detail, code="write_key_in_url")
    if key.role != "write" and not route_policy.is_read_only_request(scope):
        detail = "This key is read-only, and this request needs a write key."
        return build_problem_response(403, detail, _CHALLENGE_HEADERS, code="write_key_required")
    return None


def _strip_port(host: str) -> str:
    name, _, port = host.rpartition(":")
    return name if port.isdecimal() and name else host
