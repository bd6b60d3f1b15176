"""Logging for service processes: JSON lines, or plain text on a terminal."""

import logging
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any

from pydantic_core import to_json

KEY_PREFIX = "srk_"
"""The start of every access key, by which keys are redacted from the log."""

_KEY_PATTERN = re.compile(rf"{KEY_PREFIX}[\w-]+")
_bound_fields: ContextVar[Mapping[str, Any]] = ContextVar("log_fields", default=MappingProxyType({}))


@contextmanager
def bind_log_fields(**fields: Any) -> Iterator[None]:
    """Add `fields` to every entry that is logged inside the block, such as the id of a request or job."""
    with _bound_fields.set({**_bound_fields.get(), **fields}):
        yield


def configure_logging(level: str) -> None:
    """Log to standard error: streetrisk's entries from `level`, and those of libraries from warning."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=not sys.stderr.isatty()))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("streetrisk").setLevel(level.upper())
    # DBOS adds another handler to its logger if that has none.
    logging.getLogger("dbos").handlers = [handler]
    logging.getLogger("dbos").propagate = False
    logging.captureWarnings(True)


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._format_entry = _format_json_entry if as_json else _format_text_entry

    def format(self, record: logging.LogRecord) -> str:
        fields = {**_bound_fields.get(), **getattr(record, "fields", {})}
        trace = self.formatException(record.exc_info) if record.exc_info else None
        line = self._format_entry(record, fields, trace)
        # Redact the final text, because a client can put its key anywhere and any library can repeat it.
        return _KEY_PATTERN.sub(f"{KEY_PREFIX}hidden", line)


def _format_json_entry(record: logging.LogRecord, fields: Mapping[str, Any], trace: str | None) -> str:
    entry = {
        "time": datetime.fromtimestamp(record.created, UTC),
        "level": record.levelname.lower(),
        "logger": record.name,
        "message": record.getMessage(),
        **fields,
    }
    if trace:
        entry["trace"] = trace
    return to_json(entry, fallback=str, inf_nan_mode="null").decode()


def _format_text_entry(record: logging.LogRecord, fields: Mapping[str, Any], trace: str | None) -> str:
    local_time = datetime.fromtimestamp(record.created, UTC).astimezone()
    pairs = (f"{name}={value!r}" for name, value in fields.items())
    line = " ".join([f"{local_time:%X}", record.getMessage(), *pairs])
    return f"{line}\n{trace}" if trace else line
