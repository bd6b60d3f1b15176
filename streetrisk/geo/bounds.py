"""Bounding boxes in WGS 84 degrees, which may cross the antimeridian."""

import math
from typing import NamedTuple, Self

import numpy as np

from streetrisk.arrays import BoolArray, FloatArray

# Slightly below the shortest degree of latitude, so that a padded box never falls short of its margin.
_MIN_METRES_PER_DEGREE = 110_500
_SEARCH_MARGIN_M = 0.01 * _MIN_METRES_PER_DEGREE


class Bounds(NamedTuple):
    """A bounding box. If `west` is greater than `east`, the box crosses the antimeridian."""

    west: float
    south: float
    east: float
    north: float

    @classmethod
    def from_points(cls, lon_lat: FloatArray) -> Self:
        """Return the bounds of `lon_lat`, [n, 2]. They cross the antimeridian if that makes them narrower."""
        lon, lat = lon_lat.T
        west, east = float(lon.min()), float(lon.max())
        if east - west > 180:
            is_eastern = lon >= 0
            crossing_west = float(lon.min(where=is_eastern, initial=180))
            crossing_east = float(lon.max(where=~is_eastern, initial=-180))
            if crossing_east + 360 - crossing_west < east - west:
                west, east = crossing_west, crossing_east
        return cls(west, float(lat.min()), east, float(lat.max()))

    @property
    def crosses_antimeridian(self) -> bool:
        return self.west > self.east

    def split_at_antimeridian(self) -> list[Bounds]:
        """Return one or two boxes that cover the same region and do not cross the antimeridian."""
        if not self.crosses_antimeridian:
            return [self]
        return [self._replace(east=180), self._replace(west=-180)]

    def to_envelope(self) -> Bounds:
        """Return the smallest box that contains this one and does not cross the antimeridian."""
        return self._replace(west=-180, east=180) if self.crosses_antimeridian else self

    def intersects(self, other: Bounds) -> bool:
        """Return whether the two boxes overlap or touch."""
        if self.south > other.north or self.north < other.south:
            return False
        return any(
            part.west <= other_part.east and part.east >= other_part.west
            for part in self.split_at_antimeridian()
            for other_part in other.split_at_antimeridian()
        )


def is_in_bounds(bounds: Bounds, lon_lat: FloatArray) -> BoolArray:
    """Return whether each point of `lon_lat`, [n, 2], is inside `bounds` or on its edge."""
    west, south, east, north = bounds
    lon, lat = lon_lat.T
    combine = np.logical_or if west > east else np.logical_and
    return np.asarray(combine(lon >= west, lon <= east) & (lat >= south) & (lat <= north))


def pad_bounds(bounds: Bounds, margin_m: float) -> Bounds:
    """Extend `bounds` by at least `margin_m` on each side.

    Longitudes wrap around the antimeridian, and latitudes stop at the poles.
    """
    west, south, east, north = bounds
    lat_margin_deg = margin_m / _MIN_METRES_PER_DEGREE
    south = max(south - lat_margin_deg, -90)
    north = min(north + lat_margin_deg, 90)
    # A degree of longitude is shortest on the edge nearest to a pole.
    lon_margin_deg = lat_margin_deg / math.cos(math.radians(max(-south, north)))
    width_deg = east - west + (360 if west > east else 0)
    if width_deg + 2 * lon_margin_deg >= 360:
        return Bounds(-180, south, 180, north)
    west = (west - lon_margin_deg + 180) % 360 - 180
    east = 180 - (180 - east - lon_margin_deg) % 360
    return Bounds(west, south, east, north)


def compute_search_bounds(lon_lat: FloatArray) -> Bounds:
    """Return the bounds of `lon_lat`, [n, 2], plus about 1 km, for queries of what lies near the points."""
    return pad_bounds(Bounds.from_points(lon_lat), _SEARCH_MARGIN_M)
