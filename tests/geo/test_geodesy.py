import numpy as np
import shapely

from streetrisk.geo.geodesy import SegmentIndex, compute_kernel_sums, to_xyz
from tests.support.synthetic_city import to_lon_lat


def metres_to_xyz(xy_m):
    return to_xyz(to_lon_lat(xy_m))


def test_nearest_segment_matches_shapely():
    generator = np.random.default_rng(0)
    starts, points = generator.uniform(0, 600, (2, 200, 2))
    ends = starts + generator.uniform(-17, 17, starts.shape)
    segments = shapely.linestrings(np.stack([starts, ends], axis=1))
    distances_m = shapely.distance(shapely.points(points)[:, None], segments)
    expected = np.where(distances_m.min(axis=1) <= 20, distances_m.argmin(axis=1), -1)
    index = SegmentIndex(metres_to_xyz(starts), metres_to_xyz(ends))
    assert index.find_nearest(metres_to_xyz(points), 20).tolist() == expected.tolist()


def test_kernel_sums_approximate_exact_sums_and_exclude_the_point_itself():
    xy_m = np.random.default_rng(0).uniform(0, 1000, (800, 2))
    distances_m = np.linalg.norm(xy_m[:, None] - xy_m, axis=2)
    expected = np.exp(-0.5 * (distances_m / 150) ** 2).sum(axis=1) - 1
    sums = compute_kernel_sums(metres_to_xyz(xy_m), np.ones((800, 1)), 150)
    assert np.abs(sums[:, 0] / expected - 1).mean() < 0.06
    first_point_indicator = np.eye(800, 1)
    assert compute_kernel_sums(metres_to_xyz(xy_m), first_point_indicator, 150)[0, 0] == 0
