"""Conversion between an error and the columns of a failed job."""

from collections.abc import Mapping
from typing import Any

from streetrisk import errors
from streetrisk.errors import StreetriskError

# The keys are stored in `jobs.error_kind`, so they stay as they are when a class is renamed.
ERROR_TYPES: dict[str, type[StreetriskError]] = {
    "StreetriskError": StreetriskError,
    "InvalidInputError": errors.InvalidInputError,
    "UnsupportedFormatError": errors.UnsupportedFormatError,
    "TooLargeError": errors.TooLargeError,
    "NotFoundError": errors.NotFoundError,
    "ConflictError": errors.ConflictError,
    "BusyError": errors.BusyError,
    "UnavailableError": errors.UnavailableError,
    "OutageError": errors.OutageError,
}
_ERROR_KINDS: dict[type, str] = {error_type: kind for kind, error_type in ERROR_TYPES.items()}


def build_failure_updates(error: StreetriskError) -> dict[str, Any]:
    """Return the column updates that mark a job as failed. A subclass is stored as its nearest listed base."""
    error_kind = next(_ERROR_KINDS[base] for base in type(error).__mro__ if base in _ERROR_KINDS)
    return {
        "status": "failed",
        "error": str(error),
        "error_kind": error_kind,
        "error_code": error.code,
        "error_parameters": list(error.parameters),
    }


def restore_error(job_row: Mapping[Any, Any]) -> StreetriskError:
    """Rebuild the error of a failed job. A row with no `error_code` gets the default code of its class."""
    error_type = ERROR_TYPES.get(job_row["error_kind"], StreetriskError)
    return error_type(job_row["error"], code=job_row["error_code"], parameters=job_row["error_parameters"] or ())
