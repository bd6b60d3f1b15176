"""Errors that a user can act on. Each message names the cause and the fix.

A message writes a parameter in backticks, as `name` or `name=value`, and lists it in `parameters`. That is the Python
and HTTP spelling. The CLI and the viewer replace it with their own.
"""

import errno
import re
from collections.abc import Collection, Iterable
from typing import ClassVar, Self

_DISK_FULL_MESSAGES = ("No space left on device", "database or disk is full")
_PARAMETER_PATTERN = re.compile(r"`(?P<name>\w+)(?:=(?P<value>[^`]*))?`")


class StreetriskError(Exception):
    """Base class of errors whose message is safe to show to a user."""

    default_code: ClassVar[str] = "internal_error"

    def __init__(self, message: str, *, code: str | None = None, parameters: Iterable[str] = ()) -> None:
        """`code` is a stable identifier of the cause. `parameters` names the inputs that the caller can change."""
        super().__init__(message)
        self.code = code or self.default_code
        self.parameters = tuple(parameters)

    def with_prefix(self, prefix: str) -> Self:
        """Return a copy whose message starts with `prefix`."""
        return type(self)(f"{prefix}{self}", code=self.code, parameters=self.parameters)


class InvalidInputError(StreetriskError):
    """A file or value is wrong, incomplete or ambiguous."""

    default_code = "invalid_input"


class UnsupportedFormatError(InvalidInputError):
    """A file's format is not supported."""

    default_code = "unsupported_format"


class TooLargeError(InvalidInputError):
    """An input exceeds a documented limit."""

    default_code = "too_large"


class NotFoundError(StreetriskError):
    """The requested resource does not exist."""

    default_code = "not_found"


class ConflictError(StreetriskError):
    """The request is valid, but conflicts with the stored state."""

    default_code = "conflict"


class BusyError(StreetriskError):
    """A queue or concurrency limit is reached. The same request can succeed later."""

    default_code = "busy"


class UnavailableError(StreetriskError):
    """A model, database or worker that the request needs is unavailable."""

    default_code = "unavailable"


class OutageError(UnavailableError):
    """The database or the file store is temporarily unreachable. Jobs retry on this error."""

    default_code = "outage"


def format_flags(text: str, parameters: Collection[str]) -> str:
    """Spell each of `parameters` in `text` as a command-line flag: `date_format=%Y` becomes --date-format %Y."""

    def format_flag(match: re.Match[str]) -> str:
        if match["name"] not in parameters:
            return match[0]
        flag = "--" + match["name"].replace("_", "-")
        # A boolean flag takes no value.
        return flag if match["value"] in (None, "true") else f"{flag} {match['value']}"

    return _PARAMETER_PATTERN.sub(format_flag, text)


def is_disk_full(error: BaseException | None) -> bool:
    """Check `error` and its causes. GDAL and Arrow keep only the text of the system error."""
    if error is None:
        return False
    codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    if getattr(error, "errno", None) in codes or any(text in str(error) for text in _DISK_FULL_MESSAGES):
        return True
    return is_disk_full(error.__cause__)
