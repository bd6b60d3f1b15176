import numpy as np
import pytest
from pyproj import Geod

from streetrisk.geo.bounds import Bounds, compute_search_bounds, is_in_bounds, pad_bounds

REGULAR = Bounds(-10, 0, 10, 5)
CROSSING = Bounds(170, 0, -170, 5)


@pytest.mark.parametrize(
    ("longitudes", "expected_west", "expected_east"),
    [
        ([5], 5, 5),
        ([-10, 10], -10, 10),
        ([179, -178, 175], 175, -178),
        ([-100, -1, 1, 100], -100, 100),
    ],
)
def test_bounds_of_points_cross_the_antimeridian_only_if_that_is_narrower(longitudes, expected_west, expected_east):
    lon_lat = np.column_stack([longitudes, np.arange(len(longitudes))]).astype(float)
    assert Bounds.from_points(lon_lat) == (expected_west, 0, expected_east, len(longitudes) - 1)


@pytest.mark.parametrize(
    ("bounds", "expected"), [(REGULAR, [True, False, False, False]), (CROSSING, [False, True, True, False])]
)
def test_point_containment_handles_the_antimeridian(bounds, expected):
    assert is_in_bounds(bounds, np.array([[0, 1], [175, 1], [-175, 1], [175, 6]])).tolist() == expected


def test_split_and_envelope_do_not_cross_the_antimeridian():
    assert REGULAR.split_at_antimeridian() == [REGULAR]
    assert REGULAR.to_envelope() == REGULAR
    assert CROSSING.split_at_antimeridian() == [(170, 0, 180, 5), (-180, 0, -170, 5)]
    assert CROSSING.to_envelope() == (-180, 0, 180, 5)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (REGULAR, Bounds(10, 5, 20, 9), True),
        (REGULAR, Bounds(-10, 6, 10, 9), False),
        (REGULAR, CROSSING, False),
        (CROSSING, Bounds(-175, 1, -160, 2), True),
        (CROSSING, Bounds(179, 1, -179, 2), True),
    ],
)
def test_intersection_is_symmetric_and_handles_the_antimeridian(first, second, expected):
    assert first.intersects(second) == second.intersects(first) == expected


@pytest.mark.parametrize(("lon", "lat"), [(0, 0), (25, 60), (179.999, -17), (-180, 70), (10, 89.999)])
def test_padded_point_contains_the_geodesic_circle(lon, lat):
    azimuths = np.arange(0, 360, 5.0)
    ones = np.ones_like(azimuths)
    circle_lon, circle_lat, _ = Geod(ellps="WGS84").fwd(lon * ones, lat * ones, azimuths, 1000 * ones)
    bounds = pad_bounds(Bounds(lon, lat, lon, lat), 1000)
    assert is_in_bounds(bounds, np.column_stack([circle_lon, circle_lat])).all()


def test_padding_stops_at_the_poles_and_at_the_full_longitude_range():
    assert pad_bounds(Bounds(-179, -89, 179, 89), 500_000) == (-180, -90, 180, 90)


def test_search_bounds_stay_narrow_on_the_antimeridian():
    bounds = compute_search_bounds(np.array([[179.995, 0.0]]))
    assert bounds == pytest.approx((179.985, -0.01, -179.995, 0.01))
