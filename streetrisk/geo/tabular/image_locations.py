"""A reader of the CSV table that gives the position, heading and projection of image files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from streetrisk.errors import InvalidInputError
from streetrisk.geo.cells import check_position
from streetrisk.geo.tabular.columns import (
    HAS_EXTRA_CELLS_COLUMN,
    find_column,
    format_values,
    list_column_names,
    normalise_path,
)
from streetrisk.geo.tabular.coordinates import find_position_columns
from streetrisk.geo.tabular.numbers import parse_numbers
from streetrisk.geo.tabular.reader import read_csv

_FILE_COLUMNS = ("file", "filename", "path", "filepath", "sourcefile", "image", "imagename", "picture", "photo", "name")
_HEADING_COLUMNS = ("heading", "bearing", "azimuth", "direction", "compassangle", "gpsimgdirection")
_FOV_COLUMNS = ("fov_deg", "fov", "hfov")
_PROJECTIONS = ("perspective", "equirectangular")
_EMPTY_COLUMN = "\0empty"
_ERROR_CODE = "invalid_locations"


@dataclass(frozen=True)
class Location:
    """The position, compass heading and projection of an image. Angles are in degrees."""

    lat: float | None = None
    lon: float | None = None
    heading: float | None = None
    fov_deg: float | None = None
    projection: str | None = None


class ImageLocations:
    """A lookup of locations by image path, parsed from CSV with the columns file, lat, lon and any of `Location`."""

    def __init__(self, content: bytes) -> None:
        table = read_csv(content)
        columns = list_column_names(table)
        file_column = find_column(columns, _FILE_COLUMNS)
        position_columns = find_position_columns(table)
        if file_column is None or position_columns is None:
            raise InvalidInputError(
                f"The locations table needs the columns file, lat and lon. Its columns are {format_values(columns)}.",
                code=_ERROR_CODE,
            )
        lon_column, lat_column = position_columns
        optional_columns = [find_column(columns, names) for names in (_HEADING_COLUMNS, _FOV_COLUMNS, ["projection"])]
        # A missing column is read as an empty one.
        table[_EMPTY_COLUMN] = ""
        *optional_number_columns, projection_column = (column or _EMPTY_COLUMN for column in optional_columns)
        number_columns = [lat_column, lon_column, *optional_number_columns]
        rows = zip(
            table.index,
            table[file_column],
            table[HAS_EXTRA_CELLS_COLUMN],
            table[projection_column],
            table[number_columns].to_numpy().tolist(),
            zip(*(parse_numbers(table[column]).tolist() for column in number_columns), strict=True),
            strict=True,
        )
        self._locations_by_path: dict[tuple[str, ...], Location] = {}
        for row_number, file_name, has_extra_cells, projection, cells, numbers in rows:
            if not file_name:
                continue
            try:
                self._add_location(file_name, _build_location(cells, numbers, projection, has_extra_cells))
            except InvalidInputError as error:
                # A new error, because the original's parameters would refer to options and not to columns.
                raise InvalidInputError(
                    f"Row {row_number} of the locations table: {error}", code=_ERROR_CODE
                ) from error

    def find_location(self, path: PurePath) -> tuple[str, Location] | None:
        """Return the normalised name and the location of the row that matches the longest tail of `path`.

        A row may omit the file extension.
        """
        parts_with_extension = normalise_path(str(path))
        parts_without_extension = normalise_path(str(path.with_suffix("")))
        for start in range(len(parts_with_extension)):
            for tail in (parts_with_extension[start:], parts_without_extension[start:]):
                if tail in self._locations_by_path:
                    return "/".join(tail), self._locations_by_path[tail]
        return None

    def _add_location(self, file_name: str, location: Location) -> None:
        if self._locations_by_path.setdefault(normalise_path(file_name), location) != location:
            raise InvalidInputError(f"{file_name} already has another location.")


def _build_location(cells: Sequence[str], numbers: Sequence[float], projection: str, has_extra_cells: bool) -> Location:
    """Validate a row. `numbers` are the parsed `cells`: lat, lon, heading and fov_deg."""
    if has_extra_cells:
        raise InvalidInputError("The row has more cells than the header. Quote values that contain the separator.")
    for cell, number in zip(cells, numbers, strict=True):
        if cell and math.isnan(number):
            raise InvalidInputError(f"{cell!r} is not a number. Use decimal degrees, negative for south and west.")
    if projection and projection.lower() not in _PROJECTIONS:
        raise InvalidInputError(f"The projection is {projection!r}. Expected {' or '.join(_PROJECTIONS)}.")
    lat, lon, heading, fov_deg = (None if math.isnan(number) else number for number in numbers)
    location = Location(lat, lon, heading, fov_deg, projection.lower() or None)
    if location.lat is not None and location.lon is not None:
        check_position(location.lat, location.lon)
    elif location.lat is not None or location.lon is not None:
        raise InvalidInputError("The row has only one of lat and lon.")
    return location
