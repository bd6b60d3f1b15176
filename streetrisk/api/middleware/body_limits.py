"""Limits on request bodies, for every route. They apply as the body arrives, before it is parsed."""

from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streetrisk.api.options import MAX_JSON_BYTES, parse_json
from streetrisk.api.problems import build_problem_response
from streetrisk.api.route_inputs import describe_route_inputs
from streetrisk.errors import InvalidInputError

# Allows for a form's boundaries and fields, in addition to a file of exactly the limit.
_FORM_OVERHEAD_BYTES = 2**16


class BodyLimitMiddleware:
    def __init__(self, app: ASGIApp, max_upload_mb: int) -> None:
        self._app = app
        self._max_bytes = max_upload_mb * 2**20 + _FORM_OVERHEAD_BYTES
        self._error_message = f"The request body exceeds the limit of {max_upload_mb} MB. Send a smaller file."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] == "GET":
            return await self._app(scope, receive, send)
        content_length = Headers(scope=scope).get("content-length", "")
        if content_length.isdecimal() and int(content_length) > self._max_bytes:
            return await build_problem_response(413, self._error_message)(scope, receive, send)
        received_bytes = 0
        json_body = bytearray()

        async def receive_within_limits() -> Message:
            nonlocal received_bytes
            message = await receive()
            chunk = message.get("body", b"")
            # Counted, because a chunked body declares no length.
            received_bytes += len(chunk)
            if received_bytes > self._max_bytes:
                raise HTTPException(413, self._error_message)
            if message["type"] == "http.request" and _has_json_body(scope):
                json_body.extend(chunk)
                _check_json_body(json_body, is_complete=not message.get("more_body"))
            return message

        return await self._app(scope, receive_within_limits, send)


def _has_json_body(scope: Scope) -> bool:
    """Return whether FastAPI reads the body of the matched route into memory, whatever its size and content type."""
    route = scope.get("route")
    return isinstance(route, APIRoute) and describe_route_inputs(route).has_json_body


def _check_json_body(body: bytearray, *, is_complete: bool) -> None:
    # While FastAPI reads a body, it turns any error but an HTTPException into a 400.
    if len(body) > MAX_JSON_BYTES:
        raise HTTPException(413, f"The request body exceeds this route's limit of {MAX_JSON_BYTES // 2**20} MB.")
    if is_complete and body:
        try:
            parse_json(bytes(body))
        except InvalidInputError as error:
            raise HTTPException(422, str(error)) from error
