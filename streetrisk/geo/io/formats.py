"""Detection of a file's format, and translation of the errors that a corrupt file causes."""

import sqlite3
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import pyarrow as pa
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj.exceptions import CRSError

from streetrisk.errors import InvalidInputError, UnsupportedFormatError
from streetrisk.geo.io.limits import check_byte_size, open_archive

FileFormat = Literal["gpkg", "geojson", "shapefile", "parquet", "graphml", "pbf", "excel", "text"]
GIS_FORMATS = ("gpkg", "geojson", "shapefile", "parquet", "graphml")
SHAPEFILE_MAGIC = b"\x00\x00\x27\x0a"

_LEGACY_EXCEL_MAGIC = b"\xd0\xcf\x11\xe0"
_UTF8_BOM = b"\xef\xbb\xbf"
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "content.xml"}  # of .xlsx and .ods
_CORRUPT_FILE_ERRORS = (
    CRSError,
    DataLayerError,
    DataSourceError,
    NotImplementedError,
    ValueError,
    pa.ArrowException,
    sqlite3.Error,
    zipfile.BadZipFile,
    zlib.error,
)


def detect_format(path: Path) -> FileFormat:
    """Detect the format from the content, as GDAL does. File extensions are often wrong."""
    if not path.is_file():
        raise InvalidInputError(f"The file {path} does not exist.", code="file_not_found")
    check_byte_size(path.stat().st_size)
    with path.open("rb") as file:
        header = file.read(4096)
    text = header.removeprefix(_UTF8_BOM).lstrip()
    if not text:
        raise InvalidInputError("The file is empty.", code="empty_file")
    if header.startswith(b"SQLite format 3\x00"):
        return "gpkg"
    if header.startswith(b"PAR1"):
        return "parquet"
    if header.startswith(b"\x00\x00") and header[6:15] == b"OSMHeader":
        return "pbf"
    if header.startswith(_LEGACY_EXCEL_MAGIC):
        return "excel"
    if header.startswith(SHAPEFILE_MAGIC):
        raise UnsupportedFormatError(
            "A .shp file is only part of a shapefile. Zip it with its .shx, .dbf and .prj files.",
            code="incomplete_shapefile",
        )
    if header.startswith(b"PK"):
        with translate_read_errors("zip archive"), open_archive(path) as archive:
            return "excel" if _WORKBOOK_MEMBERS.intersection(archive.namelist()) else "shapefile"
    if text.startswith(b"{"):
        return "geojson"
    return "graphml" if text.startswith(b"<") and b"graphml" in text else "text"


@contextmanager
def translate_read_errors(format_name: str) -> Iterator[None]:
    """Raise `InvalidInputError` in place of a library's error for a corrupt file, whose text may hold local paths."""
    try:
        with warnings.catch_warnings():
            # GDAL warns about file extensions, M coordinates and duplicate ids, none of which affects the result.
            warnings.simplefilter("ignore", RuntimeWarning)
            warnings.filterwarnings("ignore", module="pyogrio")
            yield
    except _CORRUPT_FILE_ERRORS as error:
        raise InvalidInputError(
            f"The file is not a readable {format_name}: it is corrupt or truncated. Export it again.",
            code="corrupt_file",
        ) from error
