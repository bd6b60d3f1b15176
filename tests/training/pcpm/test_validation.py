import numpy as np
import pytest
from scipy.spatial import KDTree

from streetrisk.geo.geodesy import to_xyz
from streetrisk.risk.crash_matching import match_crashes
from streetrisk.risk.panorama_matching import match_to_intersections
from streetrisk.training.pcpm.validation import iter_spatial_splits
from tests.support import synthetic_city
from tests.support.synthetic_panoramas import GRID_SIZE, make_crash_table


def test_splits_separate_neighbouring_panoramas():
    network = synthetic_city.make_network(synthetic_city.make_grid(GRID_SIZE))
    crashes = match_crashes(network, synthetic_city.make_crash_records(make_crash_table()))
    xy_m = np.random.default_rng(0).uniform(-300, GRID_SIZE * synthetic_city.BLOCK_LENGTH_M, (3000, 2))
    lon_lat = synthetic_city.to_lon_lat(xy_m)
    matches = match_to_intersections(network, crashes, lon_lat)
    distances_m, intersections = KDTree(network.site_xyz[network.arm_counts > 0]).query(to_xyz(lon_lat))
    assert np.array_equal(matches.panorama_indices, np.flatnonzero(distances_m <= 100))
    assert matches.weights.sum() == pytest.approx(matches.intersection_count)

    xyz = to_xyz(lon_lat[matches.panorama_indices])
    intersections = intersections[matches.panorama_indices]
    splits = list(iter_spatial_splits(xyz, matches.blocks))
    assert np.all(sum(test_mask for _, test_mask in splits) == 1)
    for train_mask, test_mask in splits:
        distances_to_test_m, _ = KDTree(xyz[test_mask]).query(xyz[train_mask])
        assert distances_to_test_m.min() >= 100
        assert set(intersections[train_mask]).isdisjoint(intersections[test_mask])
