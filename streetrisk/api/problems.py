"""Conversion of errors to RFC 9457 problem documents."""

import logging
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from streetrisk import errors

MEDIA_TYPE = "application/problem+json"
_STATUS_BY_ERROR_TYPE: dict[type[errors.StreetriskError], int] = {
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.TooLargeError: 413,
    errors.UnsupportedFormatError: 415,
    errors.InvalidInputError: 422,
    errors.BusyError: 429,
    errors.UnavailableError: 503,
    errors.StreetriskError: 500,
}
_DEFAULT_CODE_BY_STATUS = {status: error_type.default_code for error_type, status in _STATUS_BY_ERROR_TYPE.items()}
_RETRY_AFTER_S = 5
_MAX_VALIDATION_ERRORS = 10
# Starlette reports an exceeded form limit as a 400, with a message that starts with one of these.
_FORM_LIMIT_MESSAGES = ("Too many f", "Part exceeded", "Field exceeded")

_log = logging.getLogger(__name__)


class Problem(BaseModel):
    type: str = "about:blank"
    title: str = Field(examples=["Unprocessable Entity"])
    status: int = Field(examples=[422])
    detail: str = Field(description="The cause and the fix.", examples=["Set both `lat` and `lon`, or neither."])
    code: str = Field(description="A stable identifier of the cause.", examples=["incomplete_position"])
    parameters: list[str] = Field(description="The parameters that the error concerns.", examples=[["lat", "lon"]])


_PROBLEM_CONTENT = {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request is invalid or not allowed.", "content": _PROBLEM_CONTENT},
    "5XX": {"description": "The service failed or is unavailable.", "content": _PROBLEM_CONTENT},
}


def build_problem_response(
    status: int,
    detail: str,
    headers: Mapping[str, str] | None = None,
    *,
    code: str | None = None,
    parameters: Iterable[str] = (),
) -> JSONResponse:
    """Build a problem document. `code` defaults to that of the status's error class, or else to the status's name."""
    http_status = HTTPStatus(status)
    problem = Problem(
        title=http_status.phrase,
        status=status,
        detail=detail,
        code=code or _DEFAULT_CODE_BY_STATUS.get(status, http_status.name.lower()),
        parameters=list(parameters),
    )
    return JSONResponse(problem.model_dump(), status, headers, MEDIA_TYPE)


def build_error_response(error: errors.StreetriskError) -> JSONResponse:
    status = next(_STATUS_BY_ERROR_TYPE[base] for base in type(error).__mro__ if base in _STATUS_BY_ERROR_TYPE)
    detail = str(error)
    if isinstance(error, errors.OutageError):
        # The cause, after the colon, names hosts and users, and the caller may have no key.
        _log.warning(detail)
        summary = detail.partition(":")[0].rstrip(".")
        detail = f"{summary}. Retry shortly. See the service log for the cause."
    is_transient = isinstance(error, errors.BusyError | errors.OutageError)
    headers = {"Retry-After": str(_RETRY_AFTER_S)} if is_transient else None
    return build_problem_response(status, detail, headers, code=error.code, parameters=error.parameters)


def register_error_handlers(app: FastAPI) -> None:
    app.exception_handler(errors.StreetriskError)(_handle_streetrisk_error)
    app.exception_handler(RequestValidationError)(_handle_validation_error)
    app.exception_handler(HTTPException)(_handle_http_exception)
    app.exception_handler(Exception)(_handle_unexpected_error)


async def _handle_streetrisk_error(_: Request, error: errors.StreetriskError) -> JSONResponse:
    return build_error_response(error)


async def _handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
    field_errors = error.errors()[:_MAX_VALIDATION_ERRORS]
    detail = "; ".join(map(_describe_field_error, field_errors)) + "."
    parameters = dict.fromkeys(filter(None, map(_get_parameter_name, field_errors)))
    return build_problem_response(422, detail, code="invalid_request", parameters=parameters)


async def _handle_http_exception(_: Request, error: HTTPException) -> JSONResponse:
    # FastAPI reports any failure to spool an upload as a malformed body.
    if errors.is_disk_full(error.__cause__):
        return _build_disk_full_response()
    if error.status_code == 400 and error.detail.startswith(_FORM_LIMIT_MESSAGES):
        return build_problem_response(413, error.detail)
    if error.status_code in (404, 405):
        detail = "No route matches this method and path. See /docs for the routes."
        return build_problem_response(error.status_code, detail, error.headers, code="unknown_route")
    return build_problem_response(error.status_code, error.detail, error.headers)


async def _handle_unexpected_error(_: Request, error: Exception) -> JSONResponse:
    if errors.is_disk_full(error):
        return _build_disk_full_response()
    return build_problem_response(500, "Internal error. See the service log entries with this X-Request-ID.")


def _build_disk_full_response() -> JSONResponse:
    detail = "The service's disk is full, and nothing was stored. Its operator must free some space."
    return build_problem_response(503, detail, code="disk_full")


def _describe_field_error(field_error: Mapping[str, Any]) -> str:
    location = field_error["loc"]
    if field_error["type"] == "extra_forbidden":
        return f"Unknown field {location[-1]!r}: see /docs for the fields of this route"
    if "file" in location:
        return "Upload the file in the multipart field `file`, as `curl -F file=@NAME` does"
    return f"{location[-1]}: {field_error['msg']}" if location else str(field_error["msg"])


def _get_parameter_name(field_error: Mapping[str, Any]) -> str | None:
    """Return the top-level name in a location such as `("query", "lat")`, `("body", "sites", 0)` or `("lat",)`."""
    location = field_error["loc"]
    if location and location[0] in ("body", "query", "path"):
        location = location[1:]
    return location[0] if location and isinstance(location[0], str) else None
