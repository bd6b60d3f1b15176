"""Classification of a crash table's rows by pedestrian involvement and severity."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from streetrisk.arrays import BoolArray
from streetrisk.errors import InvalidInputError
from streetrisk.geo.tabular.columns import (
    find_column,
    format_column_names,
    format_values,
    list_column_names,
    normalise_name,
    normalise_value,
    require_column,
)
from streetrisk.geo.tabular.numbers import parse_numbers

# In ascending precedence: if two records of one crash differ, the later value here is kept.
# "lesser" is a row that matches no `fatal` or `serious` rule: a slight injury, or no injury.
SEVERITIES = ("unknown", "lesser", "none", "injury", "serious", "fatal")

_SEVERITIES_BY_VALUE = {name: name for name in SEVERITIES} | {"": "unknown", "slight": "injury", "minor": "injury"}
_PEDESTRIAN_PATTERN = "pedestri|peat|atrop|pieton|fuss|pedon|voetgang|jalank"
_MAX_CATEGORY_COUNT = 29
_MAX_SUGGESTED_COLUMNS = 5
_MAX_NON_NUMERIC_FRACTION = 0.2
_MAX_UNKNOWN_SEVERITY_FRACTION = 0.02


def classify_pedestrians(table: pd.DataFrame, rules: Sequence[str], notes: list[str]) -> BoolArray:
    """Return which rows involve a pedestrian, by `rules` or else by a `mode` column. Append warnings to `notes`."""
    if rules:
        rule_notes: list[str] = []
        is_pedestrian = _match_rules(table, rules, "pedestrian", rule_notes)
        if not is_pedestrian.any() and "none" not in map(normalise_name, rules):
            raise InvalidInputError(
                f"{' '.join(rule_notes)} If the file contains no pedestrian crashes, set `pedestrian=none`.",
                code="no_pedestrian_rows",
                parameters=["pedestrian"],
            )
        notes.extend(rule_notes)
        return is_pedestrian
    mode_column = find_column(list_column_names(table), ["mode"])
    if mode_column:
        is_pedestrian = np.asarray(_normalise_values(table[mode_column]) == "pedestrian")
        if is_pedestrian.any():
            return is_pedestrian
    raise InvalidInputError(
        "Cannot determine which rows are pedestrian crashes. Set `pedestrian` to COLUMN=VALUE, COLUMN>NUMBER or all. "
        f"{_suggest_pedestrian_columns(table, mode_column)}.",
        code="missing_pedestrian_rule",
        parameters=["pedestrian"],
    )


def classify_severities(
    table: pd.DataFrame, fatal_rules: Sequence[str], serious_rules: Sequence[str], notes: list[str]
) -> pd.Series:
    """Return each row's severity, by the rules or else by a `severity` column. Append warnings to `notes`."""
    severities = pd.Series("unknown", table.index)
    if fatal_rules or serious_rules:
        is_fatal = _match_rules(table, fatal_rules, "fatal", notes)
        is_serious = _match_rules(table, serious_rules, "serious", notes)
        severities[:] = np.select([is_fatal, is_serious], ["fatal", "serious"], "lesser")
    elif column := find_column(list_column_names(table), ["severity"]):
        parsed = pd.Series(_normalise_values(table[column]), table.index).map(_SEVERITIES_BY_VALUE)
        if parsed.isna().mean() <= _MAX_UNKNOWN_SEVERITY_FRACTION or parsed.isna().sum() == 1:
            severities = parsed.fillna("unknown")
        else:
            notes.append(
                f"Severity is not read: the column {column} contains {_format_common_values(table[column])}. "
                "Set `fatal` and `serious`."
            )
    return severities.astype(pd.CategoricalDtype(SEVERITIES, ordered=True))


def _match_rules(table: pd.DataFrame, rules: Sequence[str], parameter: str, notes: list[str]) -> BoolArray:
    """Return which rows match any of `rules`, the values of the option `parameter`."""
    is_match = np.zeros(len(table), bool)
    for rule in rules:
        keyword = normalise_name(rule)
        if keyword == "all":
            is_match[:] = True
        elif keyword != "none":
            is_match |= _match_comparison(table, rule, parameter, notes)
    return is_match


def _match_comparison(table: pd.DataFrame, rule: str, parameter: str, notes: list[str]) -> BoolArray:
    """Return which rows match `COLUMN=VALUE`, `COLUMN>NUMBER` or `COLUMN>=NUMBER`."""
    option = f"`{parameter}={rule}`"
    rule_match = re.fullmatch(r"(.+?)(=|>=?)(.*)", rule, re.DOTALL)
    if rule_match is None:
        raise InvalidInputError(
            f"{option} is not a rule. Expected COLUMN=VALUE, COLUMN>NUMBER or all.",
            code="invalid_rule",
            parameters=[parameter],
        )
    column_name, operator, operand = rule_match.groups()
    values = table[require_column(table, column_name.strip(), parameter)]
    numbers = parse_numbers(values)
    operand_number = parse_numbers(pd.Series([operand], dtype="str"))[0]
    if operator == "=" and np.isnan(operand_number):
        is_match = _normalise_values(values) == normalise_value(operand)
    elif operator == "=":
        is_match = numbers == operand_number
    else:
        is_non_numeric = np.isnan(numbers) & (values != "")
        if np.isnan(operand_number) or is_non_numeric.mean() > _MAX_NON_NUMERIC_FRACTION:
            raise InvalidInputError(
                f"{option} compares numbers, but the column contains {_format_common_values(values)}.",
                code="invalid_rule",
                parameters=[parameter],
            )
        if is_non_numeric.any():
            notes.append(f"{option} does not match the non-numeric rows {format_values(values.index[is_non_numeric])}.")
        is_match = numbers > operand_number if operator == ">" else numbers >= operand_number
    if not is_match.any():
        notes.append(f"{option} matches no row; the column contains {_format_common_values(values)}.")
    return np.asarray(is_match)


def _suggest_pedestrian_columns(table: pd.DataFrame, mode_column: str | None) -> str:
    """Describe the columns whose name or categories mention pedestrians, or else list all columns."""
    columns = [mode_column] if mode_column else []
    for name in list_column_names(table):
        distinct_values = table[name].value_counts().index
        # A column with many values is free text, in which any word may occur.
        categories = list(distinct_values) if len(distinct_values) <= _MAX_CATEGORY_COUNT else []
        if re.search(_PEDESTRIAN_PATTERN, " ".join(map(normalise_name, [name, *categories]))):
            columns.append(name)
    hints = [f"{name} contains {_format_common_values(table[name])}" for name in columns[:_MAX_SUGGESTED_COLUMNS]]
    return "; ".join(hints) or f"The columns are {format_column_names(table)}"


def _normalise_values(values: pd.Series) -> np.ndarray:
    codes, distinct_values = pd.factorize(values)
    normalised = np.array([normalise_value(value) for value in distinct_values], object)
    return np.asarray(normalised.take(np.asarray(codes)))


def _format_common_values(values: pd.Series) -> str:
    return format_values(values.value_counts().index, limit=12)
