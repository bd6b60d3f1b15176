import numpy as np
import pytest

from streetrisk.risk.backtest import backtest_fit_period
from streetrisk.risk.fit import FitContext, fit_area
from streetrisk.service.areas.report import render_report
from streetrisk.service.areas.schemas import FitSummary
from tests.support.synthetic_city import CRASH_TABLE, make_crash_records, make_grid, make_lines, make_network


def fit_and_summarise(streets, crash_table, streets_file="streets.gpkg"):
    fit_context = FitContext.from_network(make_network(streets))
    records = None if crash_table is None else make_crash_records(crash_table)
    fit = fit_area(fit_context, records)
    backtest, reason = backtest_fit_period(fit_context, records)
    summary = FitSummary(
        **dict(fit.statistics), backtest=backtest, no_backtest=reason, streets_file=streets_file, inputs=[]
    )
    return fit, summary


@pytest.mark.parametrize(
    "crash_table", [None, CRASH_TABLE[:1].assign(lon=30.0, lat=0.5, mode="pedestrian")], ids=["no_crash", "one_crash"]
)
def test_single_street_has_finite_estimates_and_a_report(crash_table):
    fit, summary = fit_and_summarise(make_lines([(0, 0), (40, 0)]), crash_table)
    assert np.isfinite(fit.cells[["expected_per_year", "interval_low", "interval_high"]]).all(axis=None)
    assert "Unnamed street" in render_report("town", summary, fit.sites, fit.corridors)


def test_report_is_self_contained_escapes_names_and_omits_unknown_severity():
    fit, summary = fit_and_summarise(make_grid(), CRASH_TABLE, streets_file="<i>.gpkg")
    page = render_report("town", summary, fit.sites.assign(name="<script>" + fit.sites["name"]), fit.corridors)
    assert "&lt;script&gt;Row 5 &amp; Column 5" in page
    assert "Standard method" in page
    assert "Fatal or" in page
    assert not [text for text in ("<script", "<i>", "http:", "https:", "src=", "nan") if text in page]
    sites_without_severity = fit.sites.assign(fatal_or_serious_share=None)
    assert "Fatal or" not in render_report("town", summary, sites_without_severity, fit.corridors)
