"""Detection and parsing of a crash table's date column."""

import re

import numpy as np
import pandas as pd

from streetrisk.errors import InvalidInputError
from streetrisk.geo.crashes.coverage import Period
from streetrisk.geo.tabular.columns import find_column, format_values, list_column_names, normalise_name, require_column
from streetrisk.geo.tabular.dates import DATETIME_DTYPES, DatePrecision, parse_dates
from streetrisk.geo.tabular.numbers import parse_numbers

_DATE_COLUMNS = (
    "crashdate", "accidentdate", "collisiondate", "date", "datetime", "crashdatetime", "datahora",
    "fecha", "datum", "data",
)  # fmt: skip
_YEAR_COLUMNS = ("year", "crashyear", "accidentyear", "collisionyear", "ano", "anno", "annee", "jahr", "ujahr", "vuosi")
_MONTH_COLUMNS = ("month", "crashmonth", "accidentmonth", "mes", "mese", "mois", "monat", "umonat")
_DATE_COLUMN_PATTERN = "date|fecha|datum|^data"
# Columns that date something other than the crash.
_OTHER_DATE_PATTERN = "update|modif|edit|creat|birth|nacim|nasc|geburt|death|notif|report|load|extract|valid"
_MAX_INVALID_FRACTION = 0.2


def read_dates(
    table: pd.DataFrame, requested_column: str | None, date_format: str | None
) -> tuple[str, pd.Series, DatePrecision]:
    """Return the date column's name, the dates and their precision. Combine a year column with a month column."""
    if requested_column:
        column = require_column(table, requested_column, "date")
    else:
        column = _detect_date_column(table, date_format)
    dates, precision = parse_dates(table[column], date_format)
    invalid_values = table[column][dates.isna()]
    if dates.isna().all() or (invalid_values != "").sum() > max(_MAX_INVALID_FRACTION * len(table), 1):
        raise InvalidInputError(
            f"The column {column} contains values that are not past dates: {format_values(invalid_values, limit=3)}. "
            "Set `date_format` to their format, such as %d/%m/%y, or set `date` to another column.",
            code="invalid_dates",
            parameters=["date_format", "date"],
        )
    if precision == "year" and (month_column := find_column(list_column_names(table), _MONTH_COLUMNS)):
        months = parse_numbers(table[month_column])
        if np.isin(months[dates.notna()], range(1, 13)).all():
            month_offsets = np.nan_to_num(months - 1).astype("timedelta64[M]")
            month_starts = dates.to_numpy().astype("datetime64[M]") + month_offsets
            return column, pd.Series(month_starts.astype("datetime64[s]"), dates.index), "month"
    return column, dates, precision


def _detect_date_column(table: pd.DataFrame, date_format: str | None) -> str:
    digit_columns = [name for name in list_column_names(table) if table[name].str.contains(r"\d").mean() > 0.5]
    if column := find_column(digit_columns, _DATE_COLUMNS):
        return column
    candidates = pd.DataFrame(
        {name: parse_dates(table[name], date_format)[0] for name in digit_columns if _is_crash_date_name(name)}
    )
    candidates = candidates.loc[:, candidates.notna().mean() > 0.5]
    if candidates.columns.empty:
        if column := find_column(digit_columns, _YEAR_COLUMNS):
            return column
    elif candidates.eq(candidates.iloc[:, 0], axis=0).mean().min() > 0.95:
        # The candidates agree, so any of them will do.
        return str(candidates.columns[0])
    choices = list(candidates.columns) or list_column_names(table)
    raise InvalidInputError(
        f"Cannot determine the column of the crash date or year. Set `date` to one of {format_values(choices, 60)}.",
        code="missing_date_column",
        parameters=["date"],
    )


def _is_crash_date_name(column: str) -> bool:
    name = normalise_name(column)
    return bool(re.search(_DATE_COLUMN_PATTERN, name)) and not re.search(_OTHER_DATE_PATTERN, name)


def clamp_dates_to_period(dates: pd.Series, precision: DatePrecision, period: Period) -> pd.Series:
    """Move a year or month, represented by its first day, to the day within it on which `period` starts."""
    if precision == "day":
        return dates
    dtype = DATETIME_DTYPES[precision]
    for first, _ in period.date_ranges:
        contains_start = dates.to_numpy().astype(dtype) == np.datetime64(first).astype(dtype)
        dates = dates.mask(contains_start & ~period.contains(dates), pd.Timestamp(first))
    return dates
