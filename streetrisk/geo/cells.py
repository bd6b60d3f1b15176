"""Operations on single H3 cells. A cell is a 64-bit integer in code, and a hexadecimal string in input and output."""

import re

from h3.api import basic_int as h3

from streetrisk.arrays import IntArray
from streetrisk.errors import InvalidInputError

RESOLUTION = 10

# The bit layout of an H3 index.
_MAX_RESOLUTION = 15
_BITS_PER_DIGIT = 3
_RESOLUTION_SHIFT = 52
_RESOLUTION_MASK = 0xF << _RESOLUTION_SHIFT


def check_position(lat: float, lon: float) -> None:
    """Raise `InvalidInputError` if `lat` or `lon` is out of range. H3 would silently wrap lat=95 over the pole."""
    if not -90 <= lat <= 90:
        raise InvalidInputError(
            f"Invalid lat ({lat:g}): a latitude lies between -90 and 90. Check whether lat and lon are swapped.",
            code="invalid_position",
            parameters=["lat"],
        )
    if not -180 <= lon <= 180:
        raise InvalidInputError(
            f"Invalid lon ({lon:g}): a longitude lies between -180 and 180.",
            code="invalid_position",
            parameters=["lon"],
        )


def latlon_to_cell(lat: float, lon: float) -> int:
    """Validate a position, and return its cell at `RESOLUTION`."""
    check_position(lat, lon)
    return int(h3.latlng_to_cell(lat, lon, RESOLUTION))


def format_cell(cell: int) -> str:
    return f"{cell:x}"


def parse_cell(text: str) -> int:
    """Parse a hexadecimal H3 index, which must have `RESOLUTION`."""
    if not re.fullmatch(r"[0-9a-fA-F]{15}", text) or not h3.is_valid_cell(cell := int(text, 16)):
        raise InvalidInputError(
            f"{text[:40]!r} is not an H3 cell. Expected an index such as 8a1126d338dffff.", code="invalid_cell"
        )
    resolution = h3.get_resolution(cell)
    if resolution != RESOLUTION:
        raise InvalidInputError(
            f"The H3 cell {text} has resolution {resolution}. Expected resolution {RESOLUTION}.", code="invalid_cell"
        )
    return cell


def get_cell_centre(cell: int) -> tuple[float, float]:
    """Return the `(lat, lon)` of the cell's centre."""
    lat, lon = h3.cell_to_latlng(cell)
    return lat, lon


def format_cell_wkt(cell: int) -> str:
    """Return the cell's boundary as WKT. On the antimeridian, longitudes run past ±180° instead of wrapping."""
    _, centre_lon = get_cell_centre(cell)
    ring = [f"{centre_lon + (lon - centre_lon + 180) % 360 - 180} {lat}" for lat, lon in h3.cell_to_boundary(cell)]
    return f"POLYGON(({', '.join([*ring, ring[0]])}))"


def count_descendant_bits(resolution: int) -> int:
    """Return how many low bits of an index distinguish the descendants of a cell at `resolution`."""
    return (_MAX_RESOLUTION - resolution) * _BITS_PER_DIGIT


def prefixes_to_cells(prefixes: IntArray, resolution: int) -> IntArray:
    """Return the cells at `resolution` for `prefixes`, each a `descendant >> count_descendant_bits(resolution)`."""
    # H3 sets all bits of the digits below a cell's resolution.
    indexes = ((prefixes + 1) << count_descendant_bits(resolution)) - 1
    return (indexes & ~_RESOLUTION_MASK) | (resolution << _RESOLUTION_SHIFT)
