import numpy as np
import pandas as pd
import pytest

from streetrisk.geo.crashes.coverage import Period, infer_period


def make_dates(*date_ranges):
    """Return every second day of each (first, last) range."""
    return pd.Series(np.concatenate([pd.date_range(first, last, freq="2D") for first, last in date_ranges]))


def test_inferred_period_keeps_a_partial_year_and_ignores_an_outlier():
    period = infer_period(make_dates(("2019-01-03", "2020-06-28"), ("1970-01-01", "1970-01-01")), "day")
    assert str(period) == "2019-01-01..2020-06-30"
    assert period.years == pytest.approx(1.497, abs=0.001)
    assert Period.parse(str(period)) == period


def test_inferred_period_excludes_a_gap_in_dense_records():
    dates = make_dates(("2015-01-01", "2015-12-31"), ("2017-01-01", "2017-12-31"))
    assert str(infer_period(dates, "day")) == "2015, 2017"


def test_inferred_period_includes_gaps_in_sparse_records():
    assert str(infer_period(pd.Series(pd.to_datetime(["2015", "2017", "2019"])), "year")) == "2015-2019"
