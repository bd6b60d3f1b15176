"""A reader of crash files in the form that agencies publish them."""

from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from streetrisk.arrays import BoolArray
from streetrisk.errors import InvalidInputError, UnsupportedFormatError
from streetrisk.geo.crashes.coverage import CrashCoverage, Period, infer_period
from streetrisk.geo.crashes.dates import clamp_dates_to_period, read_dates
from streetrisk.geo.crashes.ids import merge_rows_by_crash, read_ids
from streetrisk.geo.crashes.options import CrashOptions, CrashSubset
from streetrisk.geo.crashes.records import CrashSet
from streetrisk.geo.crashes.rules import classify_pedestrians, classify_severities
from streetrisk.geo.io.formats import GIS_FORMATS, detect_format
from streetrisk.geo.io.reader import read_features
from streetrisk.geo.tabular.columns import HAS_EXTRA_CELLS_COLUMN, find_column, format_values, list_column_names
from streetrisk.geo.tabular.coordinates import Positions, convert_positions, find_position_columns, read_positions
from streetrisk.geo.tabular.reader import read_csv, read_sheets, to_text_table

_MAX_PREVIEW_VALUES = 30
_MAX_PREVIEW_VALUE_LENGTH = 80
_MIN_CRASHES_TO_INFER_SUBSET = 20
_OUTSIDE_PERIOD_REASON = "date outside `period`"


@dataclass(frozen=True)
class CrashReadResult:
    """The crashes of a file, and a report of how the file was read."""

    crash_set: CrashSet
    row_count: int
    skipped_rows: dict[str, list[int]]  # row numbers, by reason
    columns: dict[str, str | None]  # the values used for the options x, y, crs, date and id
    notes: list[str]


def read_crashes(path: Path, options: CrashOptions, *, name: str | None = None) -> CrashReadResult:
    """Read a CSV, Excel or GIS file into one row per crash. `name` defaults to the file's name."""
    table, geometries = _read_table(path, options)
    positions = _read_row_positions(table, geometries, options)
    notes: list[str] = []
    date_column, dates, precision = read_dates(table, options.date, options.date_format)
    id_column, keys = read_ids(table, options.id, positions, table[date_column], precision, notes)
    is_pedestrian = classify_pedestrians(table, options.pedestrian, notes)
    severities = classify_severities(table, options.fatal, options.serious, notes)
    if options.only == "fatal":
        severities[:] = "fatal"
    period = Period.parse(options.period) if options.period else infer_period(dates.dropna(), precision)
    dates = clamp_dates_to_period(dates, precision, period)

    invalid_masks = {
        "more cells than the header": table[HAS_EXTRA_CELLS_COLUMN].to_numpy(),
        **positions.invalid_masks,
        "no readable date": dates.isna().to_numpy(),
    }
    is_outside_period = ~period.contains(dates) & dates.notna().to_numpy()
    if options.period:
        invalid_masks[_OUTSIDE_PERIOD_REASON] = is_outside_period
    elif is_outside_period.any():
        row_numbers = format_values(table.index[is_outside_period])
        notes.append(f"The dates of rows {row_numbers} are far from all others, so fits exclude these rows.")
    is_valid, skipped_rows = _filter_rows(table.index, invalid_masks)

    rows = pd.DataFrame(positions.lon_lat, table.index, ["lon", "lat"])
    rows = rows.assign(date=dates, pedestrian=is_pedestrian, severity=severities, key=keys)
    crashes = merge_rows_by_crash(rows, is_valid)
    coverage = CrashCoverage(period, _determine_subset(crashes, options, notes), options.sample or 1.0)
    columns = {
        "x": positions.x_column,
        "y": positions.y_column,
        "crs": positions.crs,
        "date": date_column,
        "id": id_column,
    }
    crash_set = CrashSet(name or path.name, crashes, precision, coverage, options.part)
    return CrashReadResult(crash_set, len(table), skipped_rows, columns, notes)


def preview_columns(path: Path, options: CrashOptions) -> dict[str, list[str]]:
    """Return each column's most frequent values, from which a user can choose the import options."""
    table, _ = _read_table(path, options)
    preview = {}
    for name in list_column_names(table):
        frequent_values = table[name][table[name] != ""].value_counts().index[:_MAX_PREVIEW_VALUES]
        preview[name] = [value[:_MAX_PREVIEW_VALUE_LENGTH] for value in frequent_values]
    return preview


def _read_table(path: Path, options: CrashOptions) -> tuple[pd.DataFrame, gpd.GeoSeries | None]:
    """Return the file's cells as text, and its geometries if it is a GIS file."""
    file_format = detect_format(path)
    geometries = None
    if file_format in GIS_FORMATS:
        features = read_features(path, geometry="Point", layer=options.layer, crs=options.crs)
        features.index += 1  # Reports number rows from 1.
        geometries = features.geometry
        table = to_text_table(pd.DataFrame(features.drop(columns="geometry")))
        table = table.assign(**{HAS_EXTRA_CELLS_COLUMN: False})
    elif file_format == "excel":
        table = _select_sheet(read_sheets(path), options)
    elif file_format == "text":
        table = read_csv(path.read_bytes(), encoding=options.encoding)
    else:
        raise UnsupportedFormatError("The file is an OSM street file. Expected CSV, Excel or a GIS file of points.")
    if table.empty:
        raise InvalidInputError(
            "The file has no rows of data. Expected a table with a header and one row per crash.", code="empty_file"
        )
    return table, geometries


def _select_sheet(sheets: dict[str, pd.DataFrame], options: CrashOptions) -> pd.DataFrame:
    """Return the sheet `options.layer`, or else the only one with coordinate columns, or else the longest."""
    if options.layer in sheets:
        return sheets[str(options.layer)]
    candidates = [table for table in sheets.values() if len(table) and _has_position_columns(table, options.x)]
    if options.layer or len(candidates) > 1 or not sheets:
        raise InvalidInputError(
            f"The workbook has the sheets {format_values(sheets, limit=30)}. Set `layer` to one of them.",
            code="ambiguous_layer",
            parameters=["layer"],
        )
    return candidates[0] if candidates else max(sheets.values(), key=len)


def _has_position_columns(table: pd.DataFrame, x_column: str | None) -> bool:
    return bool(find_column(list_column_names(table), [x_column]) if x_column else find_position_columns(table))


def _read_row_positions(table: pd.DataFrame, geometries: gpd.GeoSeries | None, options: CrashOptions) -> Positions:
    """Use the point geometries, unless the file has none or the options name coordinate columns."""
    if geometries is None or options.x or options.y or geometries.isna().all():
        return read_positions(table, x=options.x, y=options.y, crs=options.crs)
    coordinate_counts = shapely.get_num_coordinates(geometries.to_numpy())
    if (coordinate_counts > 1).mean() > 0.5:
        raise InvalidInputError(
            "The file contains lines or polygons, not crash points. Set `x` and `y` to coordinate columns.",
            code="missing_coordinate_columns",
            parameters=["x", "y"],
        )
    xy = np.where((coordinate_counts == 1)[:, None], shapely.bounds(geometries.to_numpy())[:, :2], np.nan)
    is_missing = (geometries.isna() | geometries.is_empty).to_numpy()
    return convert_positions(xy, is_missing, geometries.crs, "geometry x", "geometry y")


def _filter_rows(row_numbers: pd.Index, invalid_masks: dict[str, BoolArray]) -> tuple[BoolArray, dict[str, list[int]]]:
    """Return which rows are valid, and the numbers of the others by the first reason that applies."""
    is_valid = np.ones(len(row_numbers), bool)
    skipped_rows = {}
    for reason, is_invalid in invalid_masks.items():
        is_skipped = is_invalid & is_valid
        if is_skipped.any():
            skipped_rows[reason] = row_numbers[is_skipped].tolist()
        is_valid &= ~is_invalid
    if not is_valid.any():
        summary = "; ".join(f"{len(numbers)} rows: {reason}" for reason, numbers in skipped_rows.items())
        raise InvalidInputError(
            f"The file has no valid row ({summary}).",
            code="no_valid_rows",
            parameters=["period"] if _OUTSIDE_PERIOD_REASON in skipped_rows else [],
        )
    return is_valid, skipped_rows


def _determine_subset(crashes: pd.DataFrame, options: CrashOptions, notes: list[str]) -> CrashSubset:
    """Return the subset that the options declare, or else infer it from the severities."""
    if options.sample is not None and options.sample < 1:
        if options.only:
            raise InvalidInputError(
                "Set `sample` or `only`, not both: a sample of severe crashes has too few records to fit.",
                code="conflicting_options",
                parameters=["sample", "only"],
            )
        return "sample"
    if options.only:
        return options.only
    severities = set(crashes["severity"])
    if len(crashes) >= _MIN_CRASHES_TO_INFER_SUBSET and severities <= {"fatal", "serious"}:
        notes.append("Every crash is fatal or serious, so the file is assumed to contain only such crashes.")
        return "severe" if "serious" in severities else "fatal"
    return "all"
