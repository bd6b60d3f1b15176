"""The Web Mercator tile grid: the bounds of a tile, and the conversion of geometries to tile coordinates."""

import math
from dataclasses import dataclass, replace

import numpy as np
import shapely
from h3.api import basic_int as h3

from streetrisk.errors import InvalidInputError
from streetrisk.geo.bounds import Bounds, pad_bounds
from streetrisk.geo.cells import RESOLUTION
from streetrisk.geo.tiles.geometry import GeometryArray

EXTENT = 4096  # The side of a tile in tile coordinates.
MAX_ZOOM = 24

# In tile coordinates. Covers half of a point symbol, so that no symbol is clipped at a tile's edge.
_BUFFER = 128
# From this zoom on, a tile shows cells at the stored resolution: at most about 8,000 of them.
_FULL_DETAIL_ZOOM = 12
_ZOOMS_PER_RESOLUTION = math.log2(7) / 2
# In average edge lengths: the radius of the largest cell, and the maximum distance between a cell's descendants.
_MAX_CELL_RADIUS_EDGES = 1.3
_MAX_DESCENDANT_SPREAD_EDGES = 2.7


@dataclass(frozen=True)
class Tile:
    """An XYZ tile address."""

    z: int
    x: int
    y: int

    def __post_init__(self) -> None:
        if not (0 <= self.z <= MAX_ZOOM and 0 <= self.x < 2**self.z and 0 <= self.y < 2**self.z):
            raise InvalidInputError(
                f"There is no tile {self.z}/{self.x}/{self.y}. "
                f"Expected z from 0 to {MAX_ZOOM}, and x and y from 0 to 2^z − 1.",
                code="invalid_tile",
                parameters=["z", "x", "y"],
            )

    @property
    def resolution(self) -> int:
        """The H3 resolution of the tile's cells, which keeps their size on screen about constant across zooms."""
        return min(math.floor(RESOLUTION - (_FULL_DETAIL_ZOOM - self.z) / _ZOOMS_PER_RESOLUTION), RESOLUTION)

    @property
    def children(self) -> list[Tile]:
        return [Tile(self.z + 1, 2 * self.x + dx, 2 * self.y + dy) for dx in (0, 1) for dy in (0, 1)]

    def get_bounds(self, margin_m: float = 0) -> Bounds:
        """Return the bounds of the tile and its buffer, padded by `margin_m`."""
        buffer = _BUFFER / EXTENT
        west, north = _unproject((self.x - buffer) / 2**self.z, (self.y - buffer) / 2**self.z)
        east, south = _unproject((self.x + 1 + buffer) / 2**self.z, (self.y + 1 + buffer) / 2**self.z)
        return pad_bounds(Bounds(west, south, east, north), margin_m)

    def get_cell_centre_bounds(self) -> Bounds:
        """Return bounds that contain the centre of each stored cell whose ancestor at `resolution` touches the tile."""
        return self.get_bounds(get_cell_margin_m(self.resolution))

    def to_tile_coordinates(self, geometries: GeometryArray) -> GeometryArray:
        """Convert the output of `project_to_mercator` to integer tile coordinates, and drop the invisible parts."""
        world_size = EXTENT * 2**self.z
        points = geometries.points * world_size
        points[:, 0] -= self.x * EXTENT
        points[:, 1] -= self.y * EXTENT
        local = replace(geometries, points=np.rint(points, out=points))
        if self.x in (0, 2**self.z - 1):
            # A geometry on the antimeridian belongs to both the first and the last column of tiles.
            shifts = (0, -world_size, world_size)
            copies = [replace(local, points=local.points + np.array([shift, 0])) for shift in shifts]
            visible = _merge_by_feature([_select_visible_parts(copy, world_size) for copy in copies])
        else:
            visible = _select_visible_parts(local, world_size)
        if len(visible.points) and np.abs(visible.points).max() > 2 * EXTENT:
            return _clip_to_tile(visible)
        return visible


def project_to_mercator(geometries: GeometryArray) -> GeometryArray:
    """Project degrees to the unit square, with y down. A part on the antimeridian runs past the square's edge."""
    lon, lat = geometries.points.T
    first_lon = lon[geometries.part_starts].repeat(geometries.part_sizes)
    x = (lon - 360 * np.rint((lon - first_lon) / 360) + 180) / 360
    y = (1 - np.arcsinh(np.tan(np.radians(lat))) / np.pi) / 2
    return replace(geometries, points=np.column_stack([x, y]))


def get_cell_margin_m(resolution: int) -> float:
    """Return how far outside a box a stored cell's centre can lie if its ancestor at `resolution` touches the box."""
    edge_lengths = _MAX_CELL_RADIUS_EDGES if resolution == RESOLUTION else _MAX_DESCENDANT_SPREAD_EDGES
    return float(h3.average_hexagon_edge_length(resolution, "m") * edge_lengths)


def _unproject(x: float, y: float) -> tuple[float, float]:
    """Return the `(lon, lat)` of a point of the Mercator unit square."""
    return x * 360 - 180, math.degrees(math.atan(math.sinh(math.pi * (1 - 2 * y))))


def _select_visible_parts(geometries: GeometryArray, world_size: int) -> GeometryArray:
    x, y = geometries.points.T
    starts = geometries.part_starts
    left, right = np.minimum.reduceat(x, starts), np.maximum.reduceat(x, starts)
    top, bottom = np.minimum.reduceat(y, starts), np.maximum.reduceat(y, starts)
    is_visible = (np.minimum(right, bottom) >= -_BUFFER) & (np.maximum(left, top) <= EXTENT + _BUFFER)
    if geometries.kind != "point":
        is_visible &= (right > left) | (bottom > top)
        # A cell around a pole spans the map's width, and Mercator cannot draw it.
        is_visible &= right - left < world_size / 2
    return geometries.select_parts(np.asarray(is_visible))


def _merge_by_feature(arrays: list[GeometryArray]) -> GeometryArray:
    """Concatenate `arrays`, with the parts sorted by feature index."""
    points = np.concatenate([array.points for array in arrays])
    part_sizes = np.concatenate([array.part_sizes for array in arrays])
    feature_indices = np.concatenate([array.feature_indices for array in arrays])
    part_order = np.argsort(feature_indices, kind="stable")
    point_order = np.argsort(feature_indices.repeat(part_sizes), kind="stable")
    return GeometryArray(arrays[0].kind, points[point_order], part_sizes[part_order], feature_indices[part_order])


def _clip_to_tile(geometries: GeometryArray) -> GeometryArray:
    """Clip to the tile and its buffer. Renderers hold tile coordinates in 16 bits, which a large geometry overflows."""
    parts = shapely.clip_by_rect(geometries.to_shapely(), -_BUFFER, -_BUFFER, EXTENT + _BUFFER, EXTENT + _BUFFER)
    # With y down, a ring that is clockwise on the map has a positive area, which is Shapely's default orientation.
    clipped = GeometryArray.from_shapely(geometries.kind, shapely.orient_polygons(parts), geometries.feature_indices)
    # This world size is large enough that no clipped part is mistaken for a polar cell.
    return _select_visible_parts(replace(clipped, points=np.rint(clipped.points)), world_size=8 * EXTENT)
