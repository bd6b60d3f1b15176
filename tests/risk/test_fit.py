import numpy as np
import pandas as pd
import pytest

from streetrisk.errors import InvalidInputError
from streetrisk.risk.fit import FitContext, fit_area
from tests.support.synthetic_city import CRASH_TABLE, make_crash_records, make_grid, make_network, to_lon_lat

PEDESTRIAN_CRASH_COUNT = (CRASH_TABLE["mode"] == "pedestrian").sum()
YEAR_COUNT = 5


def test_hotspot_ranks_first_and_has_factors(fit):
    top_site = fit.sites.iloc[0]
    assert (top_site["site"], top_site["name"], top_site["percentile"]) == (1, "Row 5 & Column 5", 100)
    assert top_site["interval_low"] < 6.4 < top_site["interval_high"]
    assert top_site["factors"].startswith("many other crashes")
    assert fit.corridors["name"][0].startswith("Row 5, from")


def test_totals_of_cells_sites_and_corridors_match_the_records(fit):
    statistics = fit.statistics
    for table in (fit.sites, fit.cells, fit.corridors):
        assert table["observed"].sum() == PEDESTRIAN_CRASH_COUNT
        assert table["expected_per_year"].sum() == pytest.approx(statistics.expected_per_year)
    assert (statistics.sites, statistics.cells) == (len(fit.sites), len(fit.cells))
    assert statistics.expected_per_year == pytest.approx(PEDESTRIAN_CRASH_COUNT / YEAR_COUNT, rel=0.05)
    assert (statistics.calibrated, statistics.basis) == (True, ["streets", "crashes"])
    severe_fraction = np.average(fit.sites["fatal_or_serious_share"], weights=fit.sites["observed"])
    assert severe_fraction == pytest.approx(0.25, abs=0.06)


def test_estimate_is_between_the_prediction_and_the_observed_rate(fit):
    observed_rates = fit.sites["observed"].to_numpy(float) / YEAR_COUNT
    low, high = np.sort([fit.sites["predicted_per_year"], observed_rates], axis=0)
    assert fit.sites["expected_per_year"].between(low - 1e-12, high + 1e-12).all()


def test_fit_is_independent_of_row_order(fit_context, fit):
    shuffled_fit = fit_area(fit_context, make_crash_records(CRASH_TABLE.sample(frac=1, random_state=0)))
    pd.testing.assert_frame_equal(shuffled_fit.cells, fit.cells)


def test_sample_is_scaled_up_and_not_calibrated(fit_context):
    records = make_crash_records(CRASH_TABLE.iloc[::4], subset="sample", fraction=0.25)
    statistics = fit_area(fit_context, records).statistics
    assert statistics.expected_per_year == pytest.approx(PEDESTRIAN_CRASH_COUNT / YEAR_COUNT, rel=0.15)
    assert not statistics.calibrated
    assert "25% sample" in statistics.counted


def test_fit_without_records_uses_the_prior_and_has_no_observed_counts(fit_context):
    prior_fit = fit_area(fit_context, None)
    assert (prior_fit.statistics.calibrated, prior_fit.statistics.basis) == (False, ["streets"])
    assert prior_fit.cells["observed"].isna().all()
    assert set(prior_fit.sites["road_class"][:20]) == {"primary"}
    low, high = prior_fit.statistics.interval
    assert high > 10 * low


def test_settings_have_a_penalty_key_only_if_records_are_fitted(fit_context, fit):
    assert fit.statistics.settings.model_dump()["penalty"] > 0
    assert "penalty" not in fit_area(fit_context, None).statistics.settings.model_dump()


def test_single_mapped_signal_does_not_imply_that_other_sites_have_none(fit_context):
    signal = pd.DataFrame(to_lon_lat([(140, 140)]), columns=["lon", "lat"]).assign(kind="signal")
    context_with_signal = FitContext.from_network(make_network(make_grid(), signal))
    assert context_with_signal.prior_rates.expected == pytest.approx(fit_context.prior_rates.expected)


def test_streets_far_from_all_records_have_no_estimate():
    distant_grid = make_grid().set_geometry(make_grid().translate(0.2))
    network = make_network(pd.concat([make_grid(), distant_grid], ignore_index=True))
    fit = fit_area(FitContext.from_network(network), make_crash_records(CRASH_TABLE))
    assert fit.cells["lon"].max() < 30.1
    assert any("territory" in gap for gap in fit.statistics.gaps)


@pytest.mark.parametrize(
    ("table", "code", "message"),
    [
        (CRASH_TABLE.rename(columns={"lon": "lat", "lat": "lon"}), "swapped_coordinates", "swapped"),
        (CRASH_TABLE.assign(lon=CRASH_TABLE["lon"] + 1), "crashes_outside_area", "`crs`"),
    ],
    ids=["swapped", "translated"],
)
def test_records_that_match_no_street_are_rejected(fit_context, table, code, message):
    with pytest.raises(InvalidInputError, match=message) as error_info:
        fit_area(fit_context, make_crash_records(table))
    assert error_info.value.code == code
    assert {"x", "y"} <= set(error_info.value.parameters)


def test_datum_offset_is_reported(fit_context):
    offset_table = CRASH_TABLE.assign(lon=CRASH_TABLE["lon"] + 3e-4, lat=CRASH_TABLE["lat"] + 3e-4)
    assert any("CRS" in gap for gap in fit_area(fit_context, make_crash_records(offset_table)).statistics.gaps)
