"""Parsing of coordinate reference systems (CRS), and conversion to WGS 84."""

import geopandas as gpd
import numpy as np
from pyproj import CRS
from pyproj.exceptions import CRSError

from streetrisk.errors import InvalidInputError

WGS84 = "EPSG:4326"


def parse_crs(text: str) -> CRS:
    """Parse an authority code. PROJ strings and WKT are rejected, because they can reference local files."""
    authority, _, code = text.strip().rpartition(":")
    try:
        crs = CRS.from_authority(authority.upper() or "EPSG", code)
    except CRSError as error:
        raise InvalidInputError(
            f"{text!r} is not a known CRS. Set `crs` to a code such as EPSG:27700.",
            code="invalid_crs",
            parameters=["crs"],
        ) from error
    if not is_horizontal_crs(crs):
        raise InvalidInputError(
            f"{text} is not a horizontal CRS. Set `crs` to a projected or geographic CRS.",
            code="invalid_crs",
            parameters=["crs"],
        )
    return crs


def is_horizontal_crs(crs: CRS) -> bool:
    return crs.is_projected or crs.is_geographic


def to_wgs84(geometries: gpd.GeoSeries) -> gpd.GeoSeries:
    """Reproject to WGS 84. Raise `InvalidInputError` if a result is out of range, which means that the CRS is wrong."""
    converted = geometries.to_crs(WGS84)
    is_present = ~(converted.isna() | converted.is_empty)
    if is_present.any() and not (np.abs(converted[is_present].total_bounds) <= (180, 90, 180, 90)).all():
        min_x, min_y, max_x, max_y = geometries.total_bounds
        raise InvalidInputError(
            f"The file has no CRS, or its coordinates (x {min_x:.8g} to {max_x:.8g}, y {min_y:.8g} to {max_y:.8g}) "
            "are out of range for it. Set `crs` to a code such as EPSG:27700.",
            code="missing_crs",
            parameters=["crs"],
        )
    return converted
