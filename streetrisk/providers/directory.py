"""The provider for a local directory of panoramas, and the listing of image files."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from streetrisk.errors import InvalidInputError
from streetrisk.geo.bounds import Bounds
from streetrisk.inference.image.metadata import ImageMetadata
from streetrisk.inference.image.reader import SourceImage, parse_image, read_image_bytes
from streetrisk.inference.image.sphere import MIN_PANORAMA_FOV_DEG
from streetrisk.providers.base import FatalProviderError, ImageRecord, ProviderError
from streetrisk.settings import Settings

if TYPE_CHECKING:
    from streetrisk.geo.tabular.image_locations import Location

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".heic", ".heif")
_JPEG_SIGNATURE = b"\xff\xd8"
_JPEG_HEADER_BYTES = 2**18


class DirectoryProvider:
    name = "folder"

    def __init__(self, settings: Settings) -> None:
        if settings.imagery_folder is None or not settings.imagery_folder.expanduser().is_dir():
            raise FatalProviderError("Set STREETRISK_IMAGERY_FOLDER to an existing directory of panoramas.")
        self._settings = settings
        self._root = settings.imagery_folder.expanduser().resolve()
        self.origin = str(self._root)
        # The first search builds the index: the records, sorted by latitude, and their coordinates.
        self._index_lock = threading.Lock()
        self._records: list[ImageRecord] = []
        self._lats = np.empty(0)
        self._lons = np.empty(0)

    def search_images(self, bounds: Bounds, since: datetime) -> Iterator[ImageRecord]:
        with self._index_lock:
            if not self._records:
                self._records = sorted(self._list_records(), key=lambda record: record.lat)
                self._lats = np.array([record.lat for record in self._records])
                self._lons = np.array([record.lon for record in self._records])
        start = np.searchsorted(self._lats, bounds.south)
        stop = np.searchsorted(self._lats, bounds.north, "right")
        lons = self._lons[start:stop]
        indices = start + np.flatnonzero((bounds.west <= lons) & (lons <= bounds.east))
        return (self._records[index] for index in indices)

    def download_image(self, record: ImageRecord) -> bytes:
        try:
            return read_image_bytes(Path(record.download_location))
        except InvalidInputError as error:
            raise ProviderError(str(error)) from error

    def close(self) -> None:
        pass

    def _list_records(self) -> list[ImageRecord]:
        table_path = self._settings.imagery_locations
        try:
            image_paths = list_image_files([self._root])
            locations = read_image_locations(image_paths, table_path.expanduser()) if table_path else {}
        except InvalidInputError as error:
            raise FatalProviderError(str(error)) from error
        records = [record for path in image_paths if (record := self._build_record(path, locations.get(path)))]
        if not records:
            raise FatalProviderError(
                f"None of the {len(image_paths):,} images in STREETRISK_IMAGERY_FOLDER is a 360° panorama with a "
                "position. Positions come from GPS tags, or from the table that STREETRISK_IMAGERY_LOCATIONS names."
            )
        return records

    def _build_record(self, path: Path, location: Location | None) -> ImageRecord | None:
        """Return None unless the file is a 360° panorama with a position. `location` overrides its metadata."""
        metadata = _read_panorama_metadata(path)
        if metadata is None:
            return None
        position = metadata.lat_lon
        heading = metadata.heading
        if location and location.lat is not None and location.lon is not None:
            position = (location.lat, location.lon)
        if location and location.heading is not None:
            heading = location.heading
        if position is None:
            return None
        return ImageRecord(
            id=path.relative_to(self._root).as_posix(),
            lat=position[0],
            lon=position[1],
            captured_at=metadata.captured_at,
            heading=heading,
            credit=self._settings.imagery_credit,
            licence=self._settings.imagery_licence,
            download_location=str(path),
        )


def list_image_files(paths: Sequence[Path]) -> list[Path]:
    """Expand the directories in `paths` recursively into their image files, and remove duplicates."""
    image_paths: list[Path] = []
    for path in paths:
        if path.is_dir():
            # Hidden files include the "._" resource forks that macOS writes to memory cards.
            entries = sorted(path.rglob("[!.]*"))
            image_paths += (
                entry for entry in entries if entry.suffix.lower() in _IMAGE_SUFFIXES and not entry.is_dir()
            )
        else:
            image_paths.append(path)
    if not image_paths:
        raise InvalidInputError(
            f"No file in {', '.join(map(str, paths))} has one of the extensions {', '.join(_IMAGE_SUFFIXES)}.",
            code="no_image_files",
        )
    return list({path.resolve(): path for path in image_paths}.values())


def read_image_locations(image_paths: Sequence[Path], table_path: Path) -> dict[Path, Location]:
    """Return the location of each image that has a row in the table. A row must match at most one image."""
    from streetrisk.geo.tabular.image_locations import ImageLocations  # Imports pandas, which is slow to load.

    try:
        table = ImageLocations(table_path.read_bytes())
    except OSError as error:
        raise InvalidInputError(f"{table_path} can't be read: {error.strerror}.") from error
    rows_by_path = {path: row for path in image_paths if (row := table.find_location(path.absolute()))}
    if not rows_by_path:
        raise InvalidInputError(
            f"No row of {table_path} names one of the images, such as {image_paths[0].name}.",
            code="unmatched_locations",
        )
    row_name, match_count = Counter(name for name, _ in rows_by_path.values()).most_common(1)[0]
    if match_count > 1:
        raise InvalidInputError(
            f"{row_name} in {table_path} matches {match_count} images. Add its directory and extension.",
            code="ambiguous_locations",
        )
    return {path: location for path, (_, location) in rows_by_path.items()}


def _read_panorama_metadata(path: Path) -> ImageMetadata | None:
    """Return None if the file is unreadable or is not a 360° panorama."""
    try:
        status = path.stat()
        return _read_cached_metadata(path, status.st_mtime_ns, status.st_size)
    except OSError:
        return None


@lru_cache(maxsize=1_000_000)
def _read_cached_metadata(path: Path, modified_ns: int, size_bytes: int) -> ImageMetadata | None:
    """Read a file's header once per process. `modified_ns` and `size_bytes` are part of the cache key."""
    try:
        image = _parse_header(path)
    except InvalidInputError:
        return None
    return image.metadata if image.extent and image.extent.span_deg >= MIN_PANORAMA_FOV_DEG else None


def _parse_header(path: Path) -> SourceImage:
    with path.open("rb") as file:
        header = file.read(_JPEG_HEADER_BYTES)
    # Other formats may store their metadata at the end of the file.
    if header.startswith(_JPEG_SIGNATURE):
        with suppress(InvalidInputError):
            return parse_image(header)
    return parse_image(read_image_bytes(path))
