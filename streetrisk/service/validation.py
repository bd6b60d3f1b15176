"""Checks of the names, positions and ids that users send."""

import hashlib
import io
import re
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, cast

from streetrisk.errors import InvalidInputError, NotFoundError
from streetrisk.geo.cells import check_position

if TYPE_CHECKING:
    import sqlalchemy as sa

_MAX_FILE_NAME_LENGTH = 255
_UPLOAD_ID_LENGTH = 24


def check_area_name(name: str) -> str:
    """Return `name` if it is safe to use in URLs and file names."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise InvalidInputError(
            f"Invalid area name {name[:80]!r}. Use up to 64 letters, digits, dots, hyphens or underscores.",
            code="invalid_area_name",
            parameters=["area"],
        )
    return name


def sanitise_file_name(file_name: str) -> str:
    """Truncate `file_name` and replace its unprintable characters.

    PostgreSQL cannot store NUL, and JSON cannot hold the undecodable bytes of a name that is not UTF-8.
    """
    truncated = file_name[:_MAX_FILE_NAME_LENGTH]
    return "".join(character if character.isprintable() else "\ufffd" for character in truncated)


def check_optional_position(lat: float | None, lon: float | None) -> tuple[float, float] | None:
    """Return `(lat, lon)` if both are set and in range, or None if neither is set."""
    if lat is None and lon is None:
        return None
    if lat is None or lon is None:
        raise InvalidInputError(
            "Set both `lat` and `lon`, or neither.", code="incomplete_position", parameters=["lat", "lon"]
        )
    check_position(lat, lon)
    return lat, lon


def reject_zero_position(position: tuple[float, float] | None) -> None:
    """Raise for the position (0, 0), which is in the ocean and which devices write when they have no GPS fix."""
    if position == (0, 0):
        raise InvalidInputError(
            "Invalid position `lat=0` `lon=0`: it usually stands for a missing position. "
            "Set the real `lat` and `lon`, or omit both.",
            code="zero_position",
            parameters=["lat", "lon"],
        )


def compute_upload_id(content: bytes | IO[bytes], position: tuple[float, float] | None) -> str:
    """Return an id that depends only on `content` and the `(lat, lon)` position. A file must be at offset 0."""
    if isinstance(content, bytes):
        digest = hashlib.sha256(content)
    else:
        digest = hashlib.file_digest(cast(io.BufferedIOBase, content), hashlib.sha256)
    # Rounded to 10 cm, so that a position copied from an earlier result gives the same id.
    digest.update(" ".join(f"{degrees:z.6f}" for degrees in position or ()).encode())
    return digest.hexdigest()[:_UPLOAD_ID_LENGTH]


def get_row_or_raise(
    find_row: Callable[[sa.Connection, str], sa.RowMapping | None],
    connection: sa.Connection,
    record_id: str,
    record_type: str,
) -> sa.RowMapping:
    """Return the row with the hexadecimal `record_id`, or raise a `NotFoundError` that names `record_type`."""
    # Other text never reaches the database: PostgreSQL raises on NUL.
    row = find_row(connection, record_id) if re.fullmatch(r"[0-9a-f]+", record_id) else None
    if row is None:
        raise NotFoundError(f"There is no {record_type} {record_id[:40]!r}.")
    return row
