"""Geometries as flat arrays. A tile has thousands, and creating Shapely objects would dominate its render time."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import shapely
from h3ronpy.vector import cells_to_wkb_polygons

from streetrisk.arrays import BoolArray, FloatArray, IntArray

GeometryKind = Literal["point", "line", "polygon"]

_WKB_POLYGON_HEADER_BYTES = 13
_WKB_POINT_BYTES = 16


@dataclass(frozen=True)
class GeometryArray:
    """Features of one geometry kind, each with one or more parts.

    A part is a point, a line, or a closed ring that runs clockwise on a map. Polygons have no holes.
    """

    kind: GeometryKind
    points: FloatArray  # [points, 2], part after part
    part_sizes: IntArray  # [parts], the number of points
    feature_indices: IntArray  # [parts], in ascending order

    @classmethod
    def from_shapely(cls, kind: GeometryKind, geometries: np.ndarray, feature_indices: IntArray | None = None) -> Self:
        """Flatten `geometries`, without empty parts. By default, a geometry's feature index is its array index."""
        parts, geometry_indices = shapely.get_parts(geometries, return_index=True)
        part_sizes = shapely.get_num_coordinates(parts).astype(np.int64)
        part_features = geometry_indices if feature_indices is None else feature_indices[geometry_indices]
        return cls(kind, shapely.get_coordinates(parts), part_sizes, part_features).select_parts(part_sizes > 0)

    @classmethod
    def from_points(cls, lon_lat: FloatArray) -> Self:
        return cls("point", lon_lat, np.ones(len(lon_lat), np.int64), np.arange(len(lon_lat)))

    @classmethod
    def from_cells(cls, cells: IntArray) -> Self:
        """Return the boundaries of H3 cells, read directly from the buffers of their WKB."""
        # H3 rings run anticlockwise. Reversing the cells here and all points below flips each ring in place.
        wkb = pa.array(cells_to_wkb_polygons(cells[::-1].astype(np.uint64))).cast(pa.large_binary())
        _, offset_buffer, data_buffer = wkb.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64)[: len(cells) + 1]
        wkb_bytes = np.frombuffer(data_buffer, np.uint8)[: offsets[-1]]
        is_coordinate = np.ones(offsets[-1], bool)
        is_coordinate[offsets[:-1, None] + np.arange(_WKB_POLYGON_HEADER_BYTES)] = False
        points = wkb_bytes[is_coordinate].view("<f8").reshape(-1, 2)
        part_sizes = (np.diff(offsets) - _WKB_POLYGON_HEADER_BYTES) // _WKB_POINT_BYTES
        return cls("polygon", points[::-1], part_sizes[::-1], np.arange(len(cells)))

    @property
    def part_starts(self) -> IntArray:
        """The index in `points` of each part's first point."""
        return np.asarray(self.part_sizes.cumsum() - self.part_sizes)

    def select_parts(self, mask: BoolArray) -> Self:
        if mask.all():
            return self
        points = self.points.compress(mask.repeat(self.part_sizes), axis=0)
        return type(self)(self.kind, points, self.part_sizes[mask], self.feature_indices[mask])

    def to_shapely(self) -> np.ndarray:
        """Return one Shapely line or polygon for each part."""
        part_indices = np.arange(len(self.part_sizes)).repeat(self.part_sizes)
        if self.kind == "line":
            return np.asarray(shapely.linestrings(self.points, indices=part_indices))
        return np.asarray(shapely.polygons(shapely.linearrings(self.points, indices=part_indices)))
