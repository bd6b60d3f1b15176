"""The id, the log entry and the Prometheus metrics of each request."""

import logging
import re
import time
import uuid

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streetrisk.api.middleware.access_control import KEY_ID
from streetrisk.api.security.route_policy import HEALTH_CHECK_PATHS, get_route_path
from streetrisk.logs import bind_log_fields

_DURATION_BUCKETS_S = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)
_REQUEST_ID_PATTERN = re.compile(r"[\w.-]{1,64}", re.ASCII)
_MAX_LOGGED_PATH_LENGTH = 300

_log = logging.getLogger("streetrisk.requests")


class TelemetryMiddleware:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._request_counter = Counter(
            "streetrisk_requests", "Completed requests.", ("method", "route", "status"), registry=registry
        )
        self._duration_histogram = Histogram(
            "streetrisk_request_seconds",
            "Request duration in seconds.",
            ("method", "route"),
            buckets=_DURATION_BUCKETS_S,
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request_id = Headers(scope=scope).get("x-request-id", "")
        if not _REQUEST_ID_PATTERN.fullmatch(request_id):
            request_id = uuid.uuid4().hex
        status = 500
        start_time = time.perf_counter()

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                extra_headers = ((b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff"))
                message = {**message, "headers": [*message["headers"], *extra_headers]}
            await send(message)

        with bind_log_fields(request_id=request_id):
            try:
                await self._app(scope, receive, send_with_headers)
            except Exception:
                # The app has sent its response, and re-raises only so that the error is logged.
                _log.exception("Request failed")
            self._record_request(scope, status, time.perf_counter() - start_time)
        return None

    def _record_request(self, scope: Scope, status: int, duration_s: float) -> None:
        # The route's template instead of the path, so that the number of time series is bounded.
        has_route = "route" in scope and status != 405
        labels = (scope["method"], scope["route"].path) if has_route else ("", "")
        self._request_counter.labels(*labels, status).inc()
        self._duration_histogram.labels(*labels).observe(duration_s)
        path = get_route_path(scope)
        fields = {
            "method": scope["method"],
            "path": path[:_MAX_LOGGED_PATH_LENGTH],
            "status": status,
            "ms": round(duration_s * 1000, 1),
            "client": scope["client"][0] if scope.get("client") else None,
            "key_id": scope.get(KEY_ID),
        }
        level = logging.DEBUG if path in HEALTH_CHECK_PATHS else logging.INFO
        _log.log(level, "Request", extra={"fields": fields})
