import pytest

from streetrisk.errors import ConflictError, InvalidInputError
from streetrisk.geo.crashes.coverage import Period
from streetrisk.risk.backtest import compute_backtest
from tests.support.synthetic_city import CRASH_TABLE, make_crash_records, make_crash_table

ALL_RECORDS = make_crash_records(CRASH_TABLE)
FIT_RECORDS = ALL_RECORDS.clip_to_period(Period.parse("2015"))
TEST_RECORDS = ALL_RECORDS.clip_to_period(Period.parse("2016-2019"))


@pytest.fixture(scope="module")
def backtest(fit_context):
    return compute_backtest(fit_context, FIT_RECORDS, TEST_RECORDS)


def test_fit_explains_more_deviance_than_crash_history(backtest):
    assert backtest.methods.history.streetrisk_gain.d2.interval[0] > 0


def test_calibration_bands_contain_every_test_crash(backtest):
    assert sum(band.observed for band in backtest.calibration) == TEST_RECORDS.crashes["pedestrian"].sum()


def test_forecast_is_independent_of_the_test_records(fit_context, backtest):
    other_records = make_crash_records(make_crash_table(years=range(2016, 2020), seed=5, scale=3))
    assert compute_backtest(fit_context, FIT_RECORDS, other_records).forecast_crashes == backtest.forecast_crashes


def test_overlapping_periods_are_rejected(fit_context):
    with pytest.raises(InvalidInputError, match="after"):
        compute_backtest(fit_context, ALL_RECORDS, TEST_RECORDS)


def test_period_with_too_few_crashes_is_rejected(fit_context):
    sparse_records = make_crash_records(CRASH_TABLE[CRASH_TABLE["year"] == 2019][:5])
    with pytest.raises(ConflictError, match="needs 20"):
        compute_backtest(fit_context, FIT_RECORDS, sparse_records)
