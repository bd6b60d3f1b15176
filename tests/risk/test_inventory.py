import subprocess
import sys

import numpy as np
import pytest

from streetrisk.risk.inventory import load_builtin_inventory_model, sum_spots

NO_OBJECTS = {"traffic_light": 0, "crosswalk": 0, "crossing_sign": 0, "stop_sign": 0}
DEGREES_PER_M = 1 / 111_195


def estimate_rate(counts):
    return load_builtin_inventory_model().estimate_rate(counts).expected_per_year


def make_panoramas(northings_m, rates):
    """Return the arguments of `sum_spots`, with intervals from half to twice each rate."""
    lat_lon = np.array([(45 + northing_m * DEGREES_PER_M, 5) for northing_m in northings_m])
    return lat_lon, np.outer(rates, [1, 0.5, 2])


def test_crossing_and_signal_each_raise_the_rate():
    crossing = NO_OBJECTS | {"crosswalk": 1}
    assert 0 < estimate_rate(NO_OBJECTS) < estimate_rate(crossing) < estimate_rate(crossing | {"traffic_light": 1})


def test_only_presence_is_used_and_a_crossing_sign_implies_a_crossing():
    assert estimate_rate(NO_OBJECTS | {"crosswalk": 5, "trees": 9}) == estimate_rate(NO_OBJECTS | {"crossing_sign": 1})


def test_rate_for_an_unsupported_label_is_between_absent_and_present():
    absent_rate = estimate_rate(NO_OBJECTS | {"bus_stop": 0})
    present_rate = estimate_rate(NO_OBJECTS | {"bus_stop": 1})
    assert absent_rate < estimate_rate(NO_OBJECTS) < present_rate


def test_absent_crossing_sign_does_not_imply_an_absent_crossing():
    assert estimate_rate({"crossing_sign": 0}) == estimate_rate({}) > estimate_rate({"crosswalk": 0})


def test_interval_is_wide_and_positive():
    estimate = load_builtin_inventory_model().estimate_rate(NO_OBJECTS)
    low, high = estimate.interval
    assert estimate.expected_per_year / 1000 < low < estimate.expected_per_year / 3
    assert high > 3 * estimate.expected_per_year


def test_import_loads_no_gis_library():
    script = "import sys, streetrisk.risk.inventory; sys.exit(bool({'pandas', 'shapely', 'pyproj'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize(
    ("northings_m", "rates", "expected", "spot_count"),
    [
        ([0], [0.3], 0.3, 1),
        ([0] * 10, [0.3] * 10, 0.3, 1),
        ([0, 49], [0.2, 0.4], 0.3, 1),
        ([0, 51], [0.2, 0.4], 0.6, 2),
        ([0, 5, 10, 100], [0.1, 0.2, 0.3, 1], 1.2, 2),
    ],
)
def test_panoramas_are_averaged_and_spots_are_summed(northings_m, rates, expected, spot_count):
    total = sum_spots(*make_panoramas(northings_m, rates))
    assert (total.expected_per_year, *total.interval) == pytest.approx((expected, expected / 2, expected * 2))
    assert total.spot_count == spot_count


def test_sequence_along_a_street_forms_several_spots_in_any_order():
    lat_lon, rates = make_panoramas(range(0, 140, 10), np.linspace(0.1, 0.5, 14))
    order = np.random.default_rng(0).permutation(14)
    assert sum_spots(lat_lon, rates) == sum_spots(lat_lon[order], rates[order])
    assert sum_spots(lat_lon, rates).spot_count in (3, 4)


def test_panoramas_across_the_antimeridian_are_one_spot():
    assert sum_spots(np.array([(-16.8, 179.9999), (-16.8, -179.9999)]), np.ones((2, 3))).spot_count == 1
