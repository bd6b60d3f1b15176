import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from streetrisk.geo.tabular.numbers import parse_numbers


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(10**5, 10**9), st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), (" ", ",")]))
def test_numbers_round_trip_through_national_formats(hundredths, separators):
    thousands_separator, decimal_mark = separators
    expected = -hundredths / 100
    text = f"{expected:,.2f}".translate(str.maketrans({",": thousands_separator, ".": decimal_mark}))
    assert parse_numbers(pd.Series([text], dtype="str"))[0] == expected


def test_single_comma_is_a_thousands_separator_only_if_expected():
    text = pd.Series(["418,241", "53,801"], dtype="str")
    assert parse_numbers(text).tolist() == [418.241, 53.801]
    assert parse_numbers(text, expect_thousands=True).tolist() == [418241, 53801]
