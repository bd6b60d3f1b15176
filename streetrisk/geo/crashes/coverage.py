"""The coverage of a crash file: its period, and the subset of crashes that it contains."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Self

import numpy as np
import pandas as pd

from streetrisk.arrays import BoolArray
from streetrisk.errors import InvalidInputError
from streetrisk.geo.crashes.options import CrashSubset
from streetrisk.geo.tabular.dates import DATETIME_DTYPES, MIN_YEAR, DatePrecision

DateRange = tuple[date, date]  # The first and the last day, inclusive.

_MAX_DATE = date(2200, 1, 1)
# In mean intervals between crashes. In a Poisson process, an interval of n means has the probability exp(-n).
_MIN_GAP_INTERVALS = 20
_MAX_EXTENSION_INTERVALS = 5
# A gap must also exceed this, so that it spans at least the shortest month.
_MIN_GAP_DAYS = 27


@dataclass(frozen=True)
class Period:
    """A set of days, as sorted date ranges that neither overlap nor touch."""

    date_ranges: tuple[DateRange, ...]

    @classmethod
    def from_ranges(cls, date_ranges: Iterable[DateRange]) -> Self:
        """Return the union of `date_ranges`. A range that ends before it starts is empty."""
        merged: list[DateRange] = []
        for first, last in sorted((first, last) for first, last in date_ranges if first <= last):
            if merged and first <= merged[-1][1] + timedelta(days=1):
                previous_first, previous_last = merged[-1]
                merged[-1] = previous_first, max(last, previous_last)
            else:
                merged.append((first, last))
        return cls(tuple(merged))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a comma-separated list of `2014`, `2012-2014` or `2012-01-01..2014-06-30`."""
        try:
            return cls.from_ranges([_parse_date_range(item) for item in text.replace(" ", "").split(",")])
        except ValueError as error:
            raise InvalidInputError(
                f"{text!r} is not a period. Expected years such as 2012-2014, or dates such as 2012-01-01..2014-06-30.",
                code="invalid_period",
            ) from error

    def __str__(self) -> str:
        return ", ".join(_format_date_range(first, last) for first, last in self.date_ranges)

    def __bool__(self) -> bool:
        return bool(self.date_ranges)

    def __and__(self, other: Period) -> Period:
        return Period.from_ranges(
            (max(first, other_first), min(last, other_last))
            for first, last in self.date_ranges
            for other_first, other_last in other.date_ranges
        )

    @property
    def years(self) -> float:
        """The duration in years. A calendar year counts exactly 1, also if it is a leap year."""
        return sum(
            _to_decimal_year(last + timedelta(days=1)) - _to_decimal_year(first) for first, last in self.date_ranges
        )

    def clip_to_year(self, year: int) -> Period:
        return self & Period(((date(year, 1, 1), date(year, 12, 31)),))

    def contains(self, dates: pd.Series) -> BoolArray:
        is_inside = np.zeros(len(dates), bool)
        for first, last in self.date_ranges:
            is_inside |= dates.between(pd.Timestamp(first), pd.Timestamp(last)).to_numpy()
        return is_inside


@dataclass(frozen=True)
class CrashCoverage:
    """The crashes that a set of records contains."""

    period: Period
    subset: CrashSubset = "all"
    fraction: float = 1.0  # of all crashes; below 1 only for a sample

    @property
    def description(self) -> str:
        """What an estimate from these records counts. This is the public field `counted`."""
        return {
            "all": "pedestrian crashes",
            "sample": f"pedestrian crashes, scaled up from a {self.fraction * 100:g}% sample",
            "severe": "fatal and serious pedestrian crashes",
            "fatal": "fatal pedestrian crashes",
        }[self.subset]


def infer_period(dates: pd.Series, precision: DatePrecision) -> Period:
    """Return the period that `dates` span, without outliers and without gaps that are too long to be random."""
    truncated = np.sort(dates.to_numpy().astype(DATETIME_DTYPES[precision]))
    record_count = len(truncated)
    starts = truncated.astype("datetime64[D]")
    ends = _get_exclusive_end(truncated)
    # The central 80% of the records give their rate, which outliers then cannot distort.
    trim_count = record_count // 10
    mean_interval_days = (ends[-1 - trim_count] - starts[trim_count]).astype(int) / (record_count - 2 * trim_count)
    interval_days = (starts[1:] - ends[:-1]).astype(int)
    gap_indices = np.flatnonzero(interval_days > max(_MIN_GAP_INTERVALS * mean_interval_days, _MIN_GAP_DAYS)) + 1
    # With this many gaps, all clusters are small, and none of them is an outlier.
    is_sparse = len(gap_indices) >= record_count // 5
    date_ranges = []
    for cluster in np.split(np.arange(record_count), gap_indices):
        start, end = starts[cluster[0]], ends[cluster[-1]]
        expected_count = (end - start).astype(int) / mean_interval_days
        is_outlier = len(cluster) < 0.05 * record_count and len(cluster) < max(0.1 * expected_count, 5)
        if is_sparse or not is_outlier:
            date_ranges.append(_extend_to_calendar_boundary(start, end, _MAX_EXTENSION_INTERVALS * mean_interval_days))
    return Period.from_ranges(date_ranges)


def _extend_to_calendar_boundary(start: np.datetime64, end: np.datetime64, max_days: float) -> DateRange:
    """Move `start` and the exclusive `end` outwards by up to `max_days`, to the boundary of a year or else a month."""
    one_day = np.timedelta64(1, "D")
    dtypes = [DATETIME_DTYPES["year"], DATETIME_DTYPES["month"], DATETIME_DTYPES["day"]]
    start_candidates = (start.astype(dtype).astype("datetime64[D]") for dtype in dtypes)
    end_candidates = (_get_exclusive_end((end - one_day).astype(dtype)) for dtype in dtypes)
    new_start = next(candidate for candidate in start_candidates if (start - candidate) / one_day <= max_days)
    new_end = next(candidate for candidate in end_candidates if (candidate - end) / one_day <= max_days)
    return new_start.item(), min((new_end - one_day).item(), date.today())


def _get_exclusive_end(values: np.ndarray) -> np.ndarray:
    """Return the first day after each year, month or day, according to the unit of `values`."""
    unit, _ = np.datetime_data(values.dtype)
    return np.asarray(values + np.ones((), f"timedelta64[{unit}]")).astype("datetime64[D]")


def _parse_date_range(text: str) -> DateRange:
    if years := re.fullmatch(r"(\d{4})(?:(?:[-–]|\.\.)(\d{4}))?", text):
        first = date(int(years[1]), 1, 1)
        last = date(int(years[2] or years[1]), 12, 31)
    else:
        first, last = map(date.fromisoformat, text.split(".."))
    if not date(MIN_YEAR, 1, 1) <= first <= last <= _MAX_DATE:
        raise ValueError(f"The date range {text} is reversed or out of range.")
    return first, last


def _format_date_range(first: date, last: date) -> str:
    if (first.month, first.day) != (1, 1) or (last.month, last.day) != (12, 31):
        return f"{first}..{last}"
    return str(first.year) if first.year == last.year else f"{first.year}-{last.year}"


def _to_decimal_year(day: date) -> float:
    year_start = date(day.year, 1, 1)
    return day.year + (day - year_start) / (date(day.year + 1, 1, 1) - year_start)
