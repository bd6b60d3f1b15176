"""Size limits of input files. A small file can expand to a huge table, so readers check them before loading."""

import mmap
import re
import zipfile
from itertools import islice
from pathlib import Path

from streetrisk.errors import TooLargeError

MAX_FILE_BYTES = 2 * 2**30
MAX_FEATURES = 5_000_000
MAX_COLUMNS = 1000
MAX_CELLS = 200_000_000
MAX_ARCHIVE_MEMBERS = 10_000
MAX_COMPRESSION_RATIO = 200

# An archive that unpacks to at most this size may have any compression ratio.
_SMALL_ARCHIVE_BYTES = 64 * 2**20
_ZIP_DIRECTORY_ENTRY_MAGIC = b"PK\x01\x02"
_CLIP_HINT = "Clip it to the study area."
_DROP_COLUMNS_HINT = "Drop the columns that are not needed."


def check_byte_size(size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise TooLargeError(
            f"The file's content exceeds the limit of {MAX_FILE_BYTES // 2**30} GiB. {_CLIP_HINT}",
            code="file_too_large",
        )


def check_table_size(row_count: int, column_count: int = 1) -> None:
    if row_count > MAX_FEATURES:
        raise TooLargeError(
            f"The file exceeds the limit of {MAX_FEATURES:,} records. {_CLIP_HINT}", code="too_many_records"
        )
    if column_count > MAX_COLUMNS:
        raise TooLargeError(
            f"The file exceeds the limit of {MAX_COLUMNS:,} columns. {_DROP_COLUMNS_HINT}", code="too_many_columns"
        )
    check_cell_count(row_count * column_count)


def check_cell_count(cell_count: int) -> None:
    if cell_count > MAX_CELLS:
        raise TooLargeError(
            f"The file exceeds the limit of {MAX_CELLS:,} table cells. {_DROP_COLUMNS_HINT}", code="too_many_cells"
        )


def count_occurrences(path: Path, pattern: bytes, limit: int = MAX_FEATURES) -> int:
    """Count the matches of the regular expression `pattern`, up to `limit + 1`, without loading the file."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return sum(1 for _ in islice(re.finditer(pattern, content), limit + 1))


def open_archive(path: Path) -> zipfile.ZipFile:
    """Check a zip archive against the limits, and open it."""
    if count_occurrences(path, _ZIP_DIRECTORY_ENTRY_MAGIC, MAX_ARCHIVE_MEMBERS) > MAX_ARCHIVE_MEMBERS:
        raise TooLargeError(
            f"The archive exceeds the limit of {MAX_ARCHIVE_MEMBERS:,} members. Zip only the layer's files.",
            code="archive_too_large",
        )
    # The declared sizes can be trusted, because `zipfile` never unpacks more than a member declares.
    with zipfile.ZipFile(path) as archive:
        unpacked_bytes = sum(member.file_size for member in archive.infolist())
    check_byte_size(unpacked_bytes)
    if unpacked_bytes > max(_SMALL_ARCHIVE_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size):
        raise TooLargeError(
            f"The archive unpacks to more than {MAX_COMPRESSION_RATIO} times its size. Use a GeoPackage or CSV file.",
            code="archive_too_large",
        )
    return zipfile.ZipFile(path)
