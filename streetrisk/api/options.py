"""A route's options, which a client may send in the query string, in a form or in a JSON body."""

from collections.abc import AsyncIterator
from typing import Any, get_origin

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from streetrisk.errors import InvalidInputError, TooLargeError

MAX_JSON_BYTES = 2**20
FORM_LIMITS: Any = {"max_files": 100, "max_fields": 500, "max_part_size": 2**16}


class JobOptions(BaseModel):
    # Ignoring a misspelt option would silently give a wrong result.
    model_config = ConfigDict(extra="forbid")

    wait: float = Field(0, ge=0, le=3600, description="Seconds to wait for the job to end.")


async def merge_body_options[Options: JobOptions](request: Request, query: Options) -> Options:
    """Combine the options in `query` with those in the request's body. An option may be in only one of them."""
    query_values = {name: getattr(query, name) for name in query.model_fields_set if name in request.query_params}
    body_values = await _read_body_options(request, type(query))
    if duplicates := sorted(query_values.keys() & body_values.keys()):
        names = ", ".join(f"`{name}`" for name in duplicates)
        raise InvalidInputError(
            f"{names} is in both the query and the body. Give it once.",
            code="duplicate_parameter",
            parameters=duplicates,
        )
    try:
        return query.model_validate(query_values | body_values)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from error


async def _read_body_options(request: Request, model: type[JobOptions]) -> dict[str, Any]:
    if "form" in request.headers.get("content-type", ""):
        form = await request.form(**FORM_LIMITS)
        list_names = {name for name, field in model.model_fields.items() if get_origin(field.annotation) is list}
        option_names = [name for name in form if name != "file" and form[name]]
        return {name: form.getlist(name) if name in list_names else form[name] for name in option_names}
    content = b"".join([chunk async for chunk in iter_body_chunks(request, MAX_JSON_BYTES)])
    body = parse_json(content or b"{}")
    if not isinstance(body, dict):
        raise InvalidInputError("The body must be a JSON object of options.")
    return body


def parse_json(content: bytes) -> Any:
    """Parse strictly. Unlike the `json` module, this rejects deep nesting, NaN and unpaired surrogates."""
    try:
        return from_json(content, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidInputError(
            f"The body is not JSON, or nests more than 200 deep ({error}).", code="invalid_json"
        ) from error


async def iter_body_chunks(request: Request, max_bytes: int) -> AsyncIterator[bytes]:
    """Yield the request's body, and raise `TooLargeError` once it exceeds `max_bytes`."""
    received_bytes = 0
    async for chunk in request.stream():
        received_bytes += len(chunk)
        if received_bytes > max_bytes:
            raise TooLargeError(f"The body is larger than this route's limit of {max_bytes // 2**20} MB.")
        yield chunk
