"""Validation of a GeoPackage before GDAL opens it.

A GeoPackage is a SQLite database, so a view can run an arbitrary query, and a virtual table can read another file.
"""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

from streetrisk.errors import InvalidInputError

_SPATIAL_INDEX_SQL = re.compile(
    r"""CREATE VIRTUAL TABLE ("[^"]+"|'[^']+'|\w+) USING rtree ?\([\w, ]+\)""", re.IGNORECASE
)
_EXPORT_HINT = "Export the layer to a new file."


def check_tables(path: Path) -> None:
    """Reject virtual tables other than spatial indexes, and views in place of the format's metadata tables."""
    with closing(_connect_read_only(path)) as connection:
        virtual_objects = connection.execute(
            "SELECT type, name, sql FROM sqlite_master WHERE type IN ('table', 'view') AND NOT coalesce(rootpage, 0)"
        ).fetchall()
    for object_type, name, sql in virtual_objects:
        if object_type == "table" and not _SPATIAL_INDEX_SQL.fullmatch(sql):
            raise InvalidInputError(
                f"The table {name} is a virtual table, which can reference data outside the GeoPackage. {_EXPORT_HINT}",
                code="external_reference",
            )
        if object_type == "view" and name.lower().startswith(("gpkg", "rtree")):
            raise InvalidInputError(
                f"The GeoPackage's metadata table {name} is a view, and views are not executed. {_EXPORT_HINT}",
                code="unsupported_view",
            )


def count_rows(path: Path, layer: str) -> int:
    """Count the layer's rows; GDAL would trust the count that the file declares. Reject a view, which may never end."""
    with closing(_connect_read_only(path)) as connection:
        table_query = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE"
        if not connection.execute(table_query, [layer]).fetchone():
            raise InvalidInputError(
                f"The layer {layer} is a view, and views are not executed. {_EXPORT_HINT}", code="unsupported_view"
            )
        escaped_name = layer.replace('"', '""')
        return int(connection.execute(f'SELECT count(*) FROM "{escaped_name}"').fetchone()[0])


def _connect_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)
