import pytest

from streetrisk.risk.fit import FitContext, fit_area
from streetrisk.service.areas.schemas import FitSummary
from tests.support.synthetic_city import make_lines, make_network


@pytest.mark.parametrize(
    "imagery",
    [
        None,
        {"used": False, "note": "No crash records."},
        {"used": False, "note": "Too few crashes.", "detector": "d-1", "panoramas": 3, "sites": 2, "gain": None},
        {"used": True, "note": "Used.", "detector": "d-1", "panoramas": 900, "sites": 300, "gain": 12.5},
    ],
    ids=["no_panoramas", "no_records", "not_validated", "used"],
)
def test_stored_summary_round_trips_with_exactly_its_imagery_keys(imagery):
    fit = fit_area(FitContext.from_network(make_network(make_lines([(0, 0), (40, 0)]))), None)
    stored_summary = fit.statistics.model_dump(mode="json") | {
        "imagery": imagery,
        "backtest": None,
        "no_backtest": "No records.",
        "streets_file": "streets.gpkg",
        "inputs": ["0123456789abcdef"],
    }
    assert FitSummary.model_validate(stored_summary).model_dump(mode="json") == stored_summary
