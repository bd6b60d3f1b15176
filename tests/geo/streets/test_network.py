import geopandas as gpd
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import Geod

from streetrisk.errors import TooLargeError
from tests.support.synthetic_city import make_lines, make_network

WEST_EAST = [(-200, 0), (0, 0), (200, 0)]
SOUTH_NORTH = [(0, -200), (0, 0), (0, 200)]
GRID_POINTS = st.tuples(st.integers(0, 6), st.integers(0, 6))
GRID_PATHS = st.lists(GRID_POINTS, min_size=2, max_size=5, unique=True)


def count_intersection_arms(*paths_m, **columns):
    arm_counts = make_network(make_lines(*paths_m, **columns)).arm_counts
    return sorted(arm_counts[arm_counts > 0])


def test_crossroads_becomes_one_intersection_and_stretches_of_about_100_m():
    network = make_network(make_lines(WEST_EAST, SOUTH_NORTH))
    assert list(network.arm_counts) == [4] + [0] * 8
    assert network.site_length_m == pytest.approx([80] + [90] * 8, abs=0.1)


def test_two_dual_carriageways_form_one_intersection():
    west_east = [[(-200, y), (0, y), (15, y), (200, y)] for y in (0, 15)]
    south_north = [[(x, -200), (x, 0), (x, 15), (x, 200)] for x in (0, 15)]
    assert count_intersection_arms(*west_east, *south_north) == [8]


def test_closely_spaced_side_streets_do_not_merge_into_one_intersection():
    offsets_m = range(0, 500, 25)
    main_street = [(-50, 0), *((x, 0) for x in offsets_m), (600, 0)]
    side_streets = [[(x, 0), (x, 90)] for x in offsets_m]
    assert len(count_intersection_arms(main_street, *side_streets)) == len(offsets_m)


def test_duplicate_and_reversed_lines_count_once():
    network = make_network(make_lines(WEST_EAST, WEST_EAST[::-1], WEST_EAST[:2]))
    assert network.site_length_m.sum() == pytest.approx(400, abs=0.1)
    assert not network.arm_counts.any()


def test_overpass_forms_no_intersection():
    assert count_intersection_arms(WEST_EAST, [(0, -200), (0, 200)]) == []
    assert count_intersection_arms(WEST_EAST, SOUTH_NORTH[:2], SOUTH_NORTH[1:], bridge=[None, "yes", "yes"]) == []


def test_bridge_that_ends_at_a_street_forms_an_intersection():
    assert count_intersection_arms(WEST_EAST, SOUTH_NORTH[:2], SOUTH_NORTH[1:], bridge=[None, "yes", "no"]) == [4]


@pytest.mark.parametrize("gap_m", [0, 0.5])
def test_dangling_end_snaps_to_a_line_without_a_shared_vertex(gap_m):
    assert count_intersection_arms([(-200, 0), (200, 0)], [(0, gap_m), (0, 200)]) == [3]


def test_two_dangling_ends_within_the_tolerance_are_joined():
    network = make_network(make_lines([(-50, 0), (0, 0)], [(0.5, 0), (50, 0)]))
    assert network.site_length_m == pytest.approx([100], abs=0.1)


def test_isolated_ring_is_divided_into_stretches():
    assert make_network(make_lines([(0, 0), (100, 0), (100, 100), (0, 100), (0, 0)])).site_count == 4


def test_street_can_cross_the_antimeridian():
    network = make_network(gpd.GeoDataFrame(geometry=[shapely.LineString([(179.999, 0), (-179.999, 0)])], crs=4326))
    assert network.site_length_m.sum() == pytest.approx(222.6, abs=0.1)
    assert (np.abs(network.piece_lon_lat[:, 0]) > 179.99).all()


def test_network_above_the_length_limit_is_rejected():
    geometries = [shapely.LineString([(-80, lat), (80, lat)]) for lat in range(40)]
    with pytest.raises(TooLargeError, match="km long"):
        make_network(gpd.GeoDataFrame(geometry=geometries, crs=4326))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(GRID_PATHS, min_size=1, max_size=8), st.sampled_from([4, 17, 90]))
def test_sites_cover_each_link_exactly_once(paths, grid_spacing_m):
    network = make_network(make_lines(*(np.array(path) * grid_spacing_m for path in paths)))
    geometry_lengths_m = np.array(
        [Geod(ellps="WGS84").geometry_length(line) for line in network.build_site_geometries()]
    )
    assert geometry_lengths_m == pytest.approx(network.site_length_m, abs=0.05)
    link_lengths_m = np.bincount(network.piece_link, network.piece_length_m)
    assert link_lengths_m == pytest.approx(network.links.compute_lengths_m(), abs=0.02)
    assert (network.site_length_m > 0).all()
    assert network.piece_length_m.max() <= 25.001
