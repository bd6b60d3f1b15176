"""Vectorised H3 operations. Cell indexes are signed 64-bit integers, as the databases store them."""

import numpy as np
import shapely
from h3ronpy import cells_to_string
from h3ronpy.vector import cells_to_coordinates, cells_to_wkb_polygons, coordinates_to_cells

from streetrisk.arrays import FloatArray, IntArray
from streetrisk.geo.cells import RESOLUTION


def lonlat_to_cells(lon_lat: FloatArray, resolution: int = RESOLUTION) -> IntArray:
    """Return the cell of each point of `lon_lat`, [n, 2]."""
    if not len(lon_lat):
        return np.empty(0, np.int64)
    lon, lat = np.ascontiguousarray(lon_lat.T, np.float64)
    return np.asarray(coordinates_to_cells(lat, lon, resolution)).astype(np.int64)


def format_cells(cells: IntArray) -> list[str]:
    """Return each cell's index in hexadecimal."""
    return list(cells_to_string(cells.astype(np.uint64)).to_pylist())


def get_cell_centres(cells: IntArray) -> FloatArray:
    """Return the longitude and latitude of each cell's centre, [n, 2]."""
    centres = cells_to_coordinates(cells.astype(np.uint64))
    return np.column_stack([np.asarray(centres["lng"]), np.asarray(centres["lat"])])


def build_cell_polygons(cells: IntArray) -> np.ndarray:
    """Return each cell's boundary as a Shapely polygon in WGS 84."""
    return np.asarray(shapely.from_wkb(cells_to_wkb_polygons(cells.astype(np.uint64)).to_pylist()))
