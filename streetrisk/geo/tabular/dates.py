"""A parser of dates in the common formats. It never guesses whether the day or the month comes first."""

import re
import unicodedata
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from streetrisk.errors import InvalidInputError
from streetrisk.geo.tabular.columns import format_values

DatePrecision = Literal["day", "month", "year"]
DATETIME_DTYPES: dict[DatePrecision, str] = {"day": "datetime64[D]", "month": "datetime64[M]", "year": "datetime64[Y]"}
MIN_YEAR = 1950

_YEAR = re.compile(r"([12])[,. ]?(\d{3})(?:[.,]0+)?")
_YEAR_MONTH = re.compile(r"(\d{4})[-/](\d{1,2})")
_YEAR_FIRST = re.compile(r"(\d{4})[-/. ]+(\d{1,2})[-/. ]+(\d{1,2})(?!\d)|(\d{4})(\d\d)(\d\d)(?![\d])")
_YEAR_LAST = re.compile(r"(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+(\d{4})(?!\d)")
_NAMED_MONTH = re.compile(
    r"(?:(\d{1,2})\w{0,2}?[-/. ]*)?([a-z]{3})[a-z]*[-/. ]*(?:(\d{1,2})\w{0,2}?[-/, ]+)?(\d{4})(?!\d)"
)
_SPREADSHEET_SERIAL = re.compile(r"([2-6]\d{4})(?:[.,]\d+)?")
_UNIX_TIMESTAMP = re.compile(r"(\d{9,10})(?:\d{3})?(?:\.\d+)?")
_MONTH_ABBREVIATIONS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SPREADSHEET_EPOCH = date(1899, 12, 30)
_UNIX_EPOCH = date(1970, 1, 1)


class _ParsedDate(NamedTuple):
    day: date
    precision: DatePrecision


def parse_dates(text: pd.Series, date_format: str | None = None) -> tuple[pd.Series, DatePrecision]:
    """Return the dates, ignoring times and time zones, and their most common precision.

    A date is NaT if it cannot be parsed, is before `MIN_YEAR` or is in the future. `date_format` is a `strptime`
    format, which is tried before the built-in ones.
    """
    codes, distinct_values = pd.factorize(text)
    values = [unicodedata.normalize("NFKC", value).lower() for value in distinct_values]
    is_day_first = _is_day_first(values, date_format, str(text.name))
    results = [_parse_with_format(value, date_format) or _parse_common_format(value, is_day_first) for value in values]
    min_day = date(MIN_YEAR, 1, 1)
    max_day = date.today() + timedelta(days=1)
    days = [result.day if result and min_day <= result.day <= max_day else None for result in results]
    modes = pd.Series([result.precision if result else None for result in results], dtype="str").take(codes).mode()
    precision: DatePrecision = modes[0] if len(modes) else "day"
    return pd.Series(np.array(days, "datetime64[D]")[codes].astype("datetime64[s]"), text.index), precision


def _is_day_first(values: list[str], date_format: str | None, column: str) -> bool:
    """Determine the order of day and month in year-last dates. Raise an error if it is ambiguous or inconsistent."""
    matches = [match for match in map(_YEAR_LAST.match, values) if match and int(match[1]) != int(match[2])]
    day_first_dates = [match[0] for match in matches if int(match[2]) <= 12 < int(match[1]) <= 31]
    month_first_dates = [match[0] for match in matches if int(match[1]) <= 12 < int(match[2]) <= 31]
    if day_first_dates and month_first_dates:
        raise InvalidInputError(
            f"The column {column} mixes day-first and month-first dates ({day_first_dates[0]}, "
            f"{month_first_dates[0]}). Convert them to one format, such as 2020-01-31.",
            code="mixed_date_formats",
        )
    if date_format and "%d" in date_format and "%m" in date_format:
        is_format_day_first = date_format.index("%d") < date_format.index("%m")
        conflicting_dates = month_first_dates if is_format_day_first else day_first_dates
        if conflicting_dates:
            raise InvalidInputError(
                f"The date {conflicting_dates[0]} in the column {column} contradicts `date_format={date_format}`.",
                code="date_format_mismatch",
                parameters=["date_format"],
            )
        return is_format_day_first
    if matches and not day_first_dates and not month_first_dates:
        examples = format_values((match[0] for match in matches), limit=3)
        raise InvalidInputError(
            f"The dates in the column {column} ({examples}) could be day-first or month-first. "
            "Set `date_format=%d/%m/%Y` or `date_format=%m/%d/%Y`.",
            code="ambiguous_dates",
            parameters=["date_format"],
        )
    return bool(day_first_dates)


def _parse_with_format(value: str, date_format: str | None) -> _ParsedDate | None:
    if not date_format:
        return None
    # The second candidate omits a time of day, which the format need not describe.
    for candidate in (value, value.partition(" ")[0]):
        with suppress(ValueError, re.error):
            return _ParsedDate(datetime.strptime(candidate, date_format).date(), _get_format_precision(date_format))
    return None


def _get_format_precision(date_format: str) -> DatePrecision:
    if re.search("%[dj]", date_format):
        return "day"
    return "month" if re.search("%[mbB]", date_format) else "year"


def _parse_common_format(value: str, is_day_first: bool) -> _ParsedDate | None:
    with suppress(ValueError):
        if match := _YEAR.fullmatch(value):
            return _ParsedDate(date(int(match[1] + match[2]), 1, 1), "year")
        if match := _YEAR_MONTH.fullmatch(value):
            return _ParsedDate(date(int(match[1]), int(match[2]), 1), "month")
        if match := _YEAR_FIRST.match(value):
            return _ParsedDate(date(*(int(group) for group in match.groups() if group)), "day")
        if match := _YEAR_LAST.match(value):
            day, month = (match[1], match[2]) if is_day_first else (match[2], match[1])
            return _ParsedDate(date(int(match[3]), int(month), int(day)), "day")
        if match := _SPREADSHEET_SERIAL.fullmatch(value):
            return _ParsedDate(_SPREADSHEET_EPOCH + timedelta(days=int(match[1])), "day")
        if match := _UNIX_TIMESTAMP.fullmatch(value):
            return _ParsedDate(_UNIX_EPOCH + timedelta(seconds=int(match[1])), "day")
        if match := _NAMED_MONTH.search(value):
            day = match[1] or match[3]
            month_number = _MONTH_ABBREVIATIONS.index(match[2]) + 1
            return _ParsedDate(date(int(match[4]), month_number, int(day or 1)), "day" if day else "month")
    return None
