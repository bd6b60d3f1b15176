import numpy as np
import pytest
import shapely

from streetrisk.errors import InvalidInputError
from streetrisk.risk.planning import compute_countermeasure_savings, compute_polygon_totals
from tests.support.synthetic_city import to_lon_lat


def test_high_injury_network_fractions_match_its_sites(fit):
    members = fit.sites[fit.sites["high_injury"]]
    network = fit.statistics.high_injury_network
    assert members["length_m"].sum() / fit.sites["length_m"].sum() == pytest.approx(network.length_share)
    assert members["expected_per_year"].sum() / fit.statistics.expected_per_year == pytest.approx(network.crash_share)
    assert network.length_share < 0.2
    assert network.crash_share >= 0.5


@pytest.mark.parametrize("boundary_m", [700, 770], ids=["along_a_street", "between_streets"])
def test_adjacent_zones_sum_to_the_total_and_an_empty_zone_is_nan(fit, boundary_m):
    corners_m = [[(-99, -99), (2000, boundary_m)], [(-99, boundary_m), (2000, 2000)], [(5000, 0), (6000, 99)]]
    zones = np.array([shapely.box(*to_lon_lat(corners).ravel()) for corners in corners_m])
    totals = compute_polygon_totals(fit.sites, zones, level_variance=0)
    assert totals["expected_per_year"].sum() == pytest.approx(fit.statistics.expected_per_year)
    assert list(totals["expected_per_year"].isna()) == [False, False, True]


def test_countermeasure_saves_a_fraction_of_the_expected_crashes(fit):
    expected = fit.sites["expected_per_year"][:2].sum()
    savings = compute_countermeasure_savings(fit.sites[:2], 0, cmf=0.75, cost=1000, life_years=10)
    assert savings.saved_per_year == pytest.approx(expected / 4)
    assert savings.cost_per_crash_saved == pytest.approx(2000 / (2.5 * expected))


def test_harmful_countermeasure_has_an_ordered_interval_and_no_cost_per_crash(fit):
    savings = compute_countermeasure_savings(fit.sites[:2], 0, cmf=1.5, cost=1000, life_years=10)
    low, high = savings.saved_interval
    assert low < savings.saved_per_year < high < 0
    assert savings.cost_per_crash_saved is None


@pytest.mark.parametrize(("name", "value"), [("cmf", 30), ("cmf", float("nan")), ("cost", -1), ("life_years", 0)])
def test_invalid_countermeasure_parameter_is_named_in_the_error(fit, name, value):
    parameters = {"cmf": 0.7, "cost": 1, "life_years": 1} | {name: value}
    with pytest.raises(InvalidInputError, match=f"`{name}={value}`") as error_info:
        compute_countermeasure_savings(fit.sites[:2], 0, **parameters)
    assert error_info.value.parameters == (name,)
