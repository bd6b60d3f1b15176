from datetime import date

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from streetrisk.geo.tabular.dates import parse_dates

DATE_FORMATS = ["%Y-%m-%dT23:30:00-05:00", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y %H:%M", "%d.%m.%Y", "%d-%b-%Y", "%B %d, %Y"]
UNAMBIGUOUS_DATE = date(2020, 3, 25)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.dates(date(1990, 1, 1), date(2024, 1, 1)), max_size=5), st.sampled_from(DATE_FORMATS))
def test_dates_round_trip_through_common_formats(random_dates, date_format):
    expected = [*random_dates, UNAMBIGUOUS_DATE]
    parsed, _ = parse_dates(pd.Series([day.strftime(date_format) for day in expected]))
    assert list(parsed.dt.date) == expected
