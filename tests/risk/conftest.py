import pytest

from streetrisk.risk.fit import FitContext, fit_area
from tests.support.synthetic_city import CRASH_TABLE, make_crash_records, make_grid, make_network


@pytest.fixture(scope="session")
def fit_context():
    return FitContext.from_network(make_network(make_grid()))


@pytest.fixture(scope="session")
def fit(fit_context):
    """The fit of the synthetic city. Tests must not modify it."""
    return fit_area(fit_context, make_crash_records(CRASH_TABLE))
