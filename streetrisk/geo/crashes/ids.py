"""Grouping of a crash table's rows into crashes, by their id column."""

import hashlib

import numpy as np
import pandas as pd

from streetrisk.arrays import BoolArray, IntArray
from streetrisk.errors import InvalidInputError
from streetrisk.geo.tabular.columns import find_column, list_column_names, normalise_name, require_column
from streetrisk.geo.tabular.coordinates import Positions
from streetrisk.geo.tabular.dates import DatePrecision
from streetrisk.geo.tabular.numbers import parse_numbers

_ID_COLUMNS = (
    "crashid", "collisionid", "accidentid", "accidentindex", "collisionindex", "accidentuid", "accnum", "numacc",
    "accidentno", "crashnumber", "casenumber", "caseid", "reportnumber", "referencenumber", "formulario", "expediente",
    "id",
)  # fmt: skip


def read_ids(
    table: pd.DataFrame,
    requested_column: str | None,
    positions: Positions,
    date_text: pd.Series,
    precision: DatePrecision,
    notes: list[str],
) -> tuple[str | None, IntArray]:
    """Return the id column's name and each row's key, which is the hash of its id, or 0 without an id.

    A `requested_column` of "none" declares that each row is a separate crash. Warnings are appended to `notes`.
    """
    zero_keys = np.zeros(len(table), np.int64)
    if requested_column and normalise_name(requested_column) == "none":
        return None, zero_keys
    if requested_column:
        column: str | None = require_column(table, requested_column, "id")
    else:
        column = find_column(list_column_names(table), _ID_COLUMNS)
    # Four decimals are about 10 m.
    positions_and_dates = (
        pd.DataFrame(positions.lon_lat.round(4), table.index, ["lon", "lat"]).assign(date=date_text).dropna()
    )

    if column:
        ids = table[column].str.replace(r"\.0+$", "", regex=True).str.upper()
        if _has_conflicting_positions(positions_and_dates, ids):
            reason = "rows with the same id have different positions"
            if requested_column:
                raise InvalidInputError(
                    f"Invalid `id={column}`: {reason}. Set it to the column that identifies a crash.",
                    code="invalid_id_column",
                    parameters=["id"],
                )
            notes.append(f"The column {column} is not used as the crash id: {reason}.")
        elif requested_column or not _is_row_id(column, ids, positions_and_dates, precision):
            return column, np.array([_hash_id(value) if value else 0 for value in ids], np.int64)

    if _has_row_per_person(positions_and_dates, precision):
        duplicate_count = positions_and_dates.duplicated().sum()
        raise InvalidInputError(
            f"{duplicate_count} of {len(positions_and_dates)} rows repeat another row's position and date, as in a "
            "file with one row per person. Set `id` to the crash id column, or `id=none` if each row is a separate "
            "crash.",
            code="missing_id_column",
            parameters=["id"],
        )
    return None, zero_keys


def merge_rows_by_crash(rows: pd.DataFrame, is_valid: BoolArray) -> pd.DataFrame:
    """Return the first valid row of each crash, with the maximum `pedestrian` and `severity` of all its rows."""
    group_keys = [rows["key"], rows["date"], np.where(rows["key"] == 0, rows.index, 0)]
    # Invalid rows count here: a person's row without a position still gives the crash's mode and severity.
    maxima = rows.groupby(group_keys, dropna=False)[["pedestrian", "severity"]].transform("max")
    crashes = rows.assign(**maxima)[is_valid]
    return crashes[(crashes["key"] == 0) | ~crashes.duplicated(["key", "date"])].reset_index(drop=True)


def _has_conflicting_positions(positions_and_dates: pd.DataFrame, ids: pd.Series) -> bool:
    """Return whether many rows have the id and date of another row, but a different position."""
    distinct_rows = positions_and_dates.assign(id=ids)[ids[positions_and_dates.index] != ""].drop_duplicates()
    return bool(distinct_rows.duplicated(["id", "date"]).sum() > max(0.05 * len(distinct_rows), 2))


def _has_row_per_person(positions_and_dates: pd.DataFrame, precision: DatePrecision) -> bool:
    """Return whether many rows repeat another row's position and day."""
    return precision == "day" and bool(positions_and_dates.duplicated().sum() > max(0.1 * len(positions_and_dates), 20))


def _is_row_id(column: str, ids: pd.Series, positions_and_dates: pd.DataFrame, precision: DatePrecision) -> bool:
    """Return whether `ids` identify rows or people, and not crashes."""
    # Each export numbers its rows anew, so a row number cannot match a crash in another file.
    numbers = np.sort(parse_numbers(ids))
    is_row_number = numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
    is_person_id = (
        normalise_name(column) == "id" and ids.is_unique and _has_row_per_person(positions_and_dates, precision)
    )
    return bool(is_row_number or is_person_id)


def _hash_id(crash_id: str) -> int:
    """Hash an id to a signed 64-bit integer. A case number can identify a person, so it is not stored."""
    return int.from_bytes(hashlib.blake2b(crash_id.encode(errors="replace"), digest_size=8).digest(), signed=True)
