"""Distances and neighbour searches in Earth-centred coordinates, which need no projection and have no antimeridian."""

from functools import cache

import numpy as np
import scipy  # Submodules load on first use, which keeps them out of the start-up time.
from pyproj import Transformer

from streetrisk.arrays import FloatArray, IntArray, sum_by_group

_KERNEL_RADIUS_BANDWIDTHS = 2.5  # The Gaussian weight at this distance is 4%.
_KERNEL_BATCH_SIZE = 20_000


@cache
def _get_geocentric_transformer() -> Transformer:
    return Transformer.from_crs("EPSG:4979", "EPSG:4978", always_xy=True)


def to_xyz(lon_lat: FloatArray) -> FloatArray:
    """Convert WGS 84 degrees, [n, 2], to Earth-centred metres, [n, 3]."""
    lon, lat = lon_lat.T
    # pyproj treats a one-element array as a scalar, a conversion that NumPy rejects.
    columns = (lon.tolist(), lat.tolist(), [0.0]) if len(lon) == 1 else (lon, lat, np.zeros(len(lon)))
    return np.column_stack(_get_geocentric_transformer().transform(*columns))


def interpolate_points(starts: FloatArray, ends: FloatArray, fractions: FloatArray) -> FloatArray:
    """Interpolate between lon/lat points, [n, 2], by `fractions`, [n], crossing the antimeridian if it is shorter."""
    deltas = ends - starts
    deltas[:, 0] -= 360 * np.round(deltas[:, 0] / 360)
    points: FloatArray = starts + deltas * fractions[:, None]
    points[:, 0] -= 360 * np.round(points[:, 0] / 360)
    return points


def count_within_radius(targets: FloatArray, sources: FloatArray, radius_m: float) -> IntArray:
    """Count the `sources`, [m, 3], within `radius_m` of each of `targets`, [n, 3]."""
    return np.asarray(scipy.spatial.KDTree(sources).query_ball_point(targets, radius_m, return_length=True), np.int64)


def compute_kernel_sums(xyz: FloatArray, values: FloatArray, bandwidth_m: float) -> FloatArray:
    """Return, for each point of `xyz`, [n, 3], the Gaussian-weighted sum of `values`, [n, k], over all other points.

    Points are pooled in voxels of half a bandwidth, so the run time grows with n and not with the bandwidth.
    """
    voxel_coordinates = np.floor(xyz / (bandwidth_m / 2)).astype(np.int64)
    voxel_coordinates -= voxel_coordinates.min(axis=0)
    voxel_keys = np.ravel_multi_index(tuple(voxel_coordinates.T), tuple(voxel_coordinates.max(axis=0) + 1))
    _, point_voxel = np.unique(voxel_keys, return_inverse=True)
    voxel_count = int(point_voxel.max()) + 1
    centroids = sum_by_group(point_voxel, xyz, voxel_count) / np.bincount(point_voxel)[:, None]
    voxel_values = sum_by_group(point_voxel, values, voxel_count)

    tree = scipy.spatial.KDTree(centroids)
    sums = np.empty_like(voxel_values)
    for start in range(0, voxel_count, _KERNEL_BATCH_SIZE):
        batch = tree.indices[start : start + _KERNEL_BATCH_SIZE]
        pairs = scipy.spatial.KDTree(centroids[batch]).sparse_distance_matrix(
            tree, _KERNEL_RADIUS_BANDWIDTHS * bandwidth_m, output_type="ndarray"
        )
        weights = np.exp(-0.5 * (pairs["v"] / bandwidth_m) ** 2)
        kernel = scipy.sparse.coo_array((weights, (pairs["i"], pairs["j"])), shape=(len(batch), voxel_count))
        sums[batch] = kernel @ voxel_values
    return np.maximum(sums[point_voxel] - values, 0)


class SegmentIndex:
    """A spatial index of short, straight segments, for nearest-segment queries."""

    _CANDIDATE_COUNT = 6
    _BATCH_SIZE = 100_000

    def __init__(self, starts_xyz: FloatArray, ends_xyz: FloatArray) -> None:
        self._starts = starts_xyz
        self._vectors = ends_xyz - starts_xyz
        self._midpoint_tree = scipy.spatial.KDTree(starts_xyz + self._vectors / 2, balanced_tree=False)
        self._max_half_length_m = float(np.linalg.norm(self._vectors, axis=1).max(initial=0)) / 2

    def find_nearest(self, xyz: FloatArray, within_m: float) -> IntArray:
        """Return the index of the segment nearest to each point of `xyz`, [n, 3], or -1 if none is `within_m`."""
        nearest = np.full(len(xyz), -1)
        if not len(self._starts):
            return nearest
        for start in range(0, len(xyz), self._BATCH_SIZE):
            batch = slice(start, start + self._BATCH_SIZE)
            nearest[batch] = self._find_nearest_in_batch(xyz[batch], within_m)
        return nearest

    def _find_nearest_in_batch(self, points: FloatArray, within_m: float) -> IntArray:
        radius_m = within_m + self._max_half_length_m
        _, candidates = self._midpoint_tree.query(points, self._CANDIDATE_COUNT, distance_upper_bound=radius_m)
        # The tree marks a missing neighbour with an index one past the end.
        candidates = np.minimum(candidates, len(self._starts) - 1)
        offsets = points[:, None] - self._starts[candidates]
        vectors = self._vectors[candidates]
        squared_lengths = np.maximum(np.einsum("nkd,nkd->nk", vectors, vectors), 1e-12)
        fractions = np.clip(np.einsum("nkd,nkd->nk", offsets, vectors) / squared_lengths, 0, 1)
        distances_m = np.linalg.norm(offsets - fractions[..., None] * vectors, axis=2)
        nearest = candidates[np.arange(len(points)), distances_m.argmin(axis=1)]
        return np.asarray(np.where(distances_m.min(axis=1) <= within_m, nearest, -1))
