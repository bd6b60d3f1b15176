"""Detection of a table's coordinate columns, and their conversion to WGS 84."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pyproj import CRS, Transformer

from streetrisk.arrays import BoolArray, FloatArray
from streetrisk.errors import InvalidInputError
from streetrisk.geo.crs import WGS84, parse_crs
from streetrisk.geo.tabular.columns import (
    find_column,
    format_column_names,
    list_column_names,
    normalise_name,
    require_column,
)
from streetrisk.geo.tabular.numbers import parse_numbers

_GEOGRAPHIC_COLUMN_NAMES = (
    ("lon", "longitude", "lng", "long", "longitud", "longitudine", "xgcswgs84"),
    ("lat", "latitude", "latitud", "latitudine", "ygcswgs84"),
)
_PROJECTED_COLUMN_NAMES = (
    ("x", "easting", "xcoord", "coordx", "xcoordinate"),
    ("y", "northing", "ycoord", "coordy", "ycoordinate"),
)
_WKT_POINT = r"(?i)^(?:SRID=4326;)?POINT ?Z? ?\( ?(\S+) ([^\s)]+)"
_MAX_INVALID_FRACTION = 0.2
_AREA_OF_USE_MARGIN_DEG = 3


@dataclass(frozen=True)
class Positions:
    """The WGS 84 positions of a table's rows, and the columns and CRS that they were read from."""

    lon_lat: FloatArray  # [rows, 2], NaN where the position is invalid
    invalid_masks: dict[str, BoolArray]  # the rows without a position, by reason
    x_column: str
    y_column: str
    crs: str


def find_position_columns(table: pd.DataFrame, *, is_projected: bool = False) -> tuple[str, str] | None:
    """Return the x and y columns if their names identify them. A column of WKT points is returned as both."""
    columns = list_column_names(table)
    name_sets = [_GEOGRAPHIC_COLUMN_NAMES, _PROJECTED_COLUMN_NAMES]
    for x_names, y_names in reversed(name_sets) if is_projected else name_sets:
        x_column = _find_axis_column(columns, x_names)
        y_column = _find_axis_column(columns, y_names)
        if x_column and y_column:
            return x_column, y_column
    return next(((name, name) for name in columns if table[name].head(50).str.match(_WKT_POINT).any()), None)


def _find_axis_column(columns: Sequence[str], names: Sequence[str]) -> str | None:
    """Return the column that matches one of `names`, or else the only column that has one of them as a word."""
    if column := find_column(columns, names):
        return column
    matches = [column for column in columns if set(map(normalise_name, re.split(r"[\W_]+", column))) & set(names)]
    return matches[0] if len(matches) == 1 else None


def read_positions(table: pd.DataFrame, *, x: str | None, y: str | None, crs: str | None) -> Positions:
    """Read positions from the columns `x` and `y` in `crs`. By default, detect the columns and assume WGS 84."""
    source_crs = parse_crs(crs) if crs else CRS(WGS84)
    x_column, y_column = _select_position_columns(table, x, y, source_crs)
    text = table[x_column].str.extract(_WKT_POINT).fillna("") if x_column == y_column else table[[x_column, y_column]]
    xy = np.column_stack([parse_numbers(column) for _, column in text.items()])
    if source_crs.is_projected and (np.abs(xy) > 180).any():
        xy = np.column_stack([parse_numbers(column, expect_thousands=True) for _, column in text.items()])
    is_missing = (text == "").any(axis=1).to_numpy()
    return convert_positions(xy, is_missing, source_crs, x_column, y_column)


def _select_position_columns(table: pd.DataFrame, x: str | None, y: str | None, crs: CRS) -> tuple[str, str]:
    if x and y:
        return require_column(table, x, "x"), require_column(table, y, "y")
    if x or y:
        raise InvalidInputError(
            "Set both `x` and `y`, or neither.", code="missing_coordinate_columns", parameters=["x", "y"]
        )
    if columns := find_position_columns(table, is_projected=crs.is_projected):
        return columns
    raise InvalidInputError(
        f"Found no coordinate columns among {format_column_names(table)}. Set `x` and `y` to their names. "
        "Addresses must be geocoded first.",
        code="missing_coordinate_columns",
        parameters=["x", "y"],
    )


def convert_positions(xy: FloatArray, is_missing: BoolArray, crs: CRS, x_column: str, y_column: str) -> Positions:
    """Convert `xy`, [rows, 2], to WGS 84. Reject all rows if the CRS or the axis order must be wrong."""
    is_zero = (xy == 0).any(axis=1) if crs.is_projected else (xy == 0).all(axis=1)
    is_present = ~is_missing & ~is_zero
    lon_lat, is_in_range = _transform_to_wgs84(xy, crs)
    is_valid = is_present & is_in_range
    is_invalid = is_present & ~is_in_range
    has_many_invalid = is_invalid.sum() > max(_MAX_INVALID_FRACTION * is_present.sum(), 1)
    if has_many_invalid or (is_present.any() and not is_valid.any()):
        raise _diagnose_coordinates(xy[is_present], xy[is_invalid][0], crs, x_column, y_column)
    if crs.is_projected and is_present.any() and (np.abs(xy[is_valid]) <= 180).all():
        raise InvalidInputError(
            f"The columns {x_column} and {y_column} contain degrees, but {crs.to_string()} is projected. Omit `crs`.",
            code="crs_mismatch",
            parameters=["crs"],
        )
    lon_lat[~is_valid] = np.nan
    invalid_masks = {
        "no position": is_missing,
        "position is (0, 0)": is_zero & ~is_missing,
        "impossible position": is_invalid,
    }
    return Positions(lon_lat, invalid_masks, x_column, y_column, crs.to_string()[:80])


def _diagnose_coordinates(
    xy: FloatArray, invalid_example: FloatArray, crs: CRS, x_column: str, y_column: str
) -> InvalidInputError:
    """Return the error that names the likeliest reason why many points of `xy` are invalid in `crs`."""
    subject = f"The columns {x_column} and {y_column} contain values"
    if np.isnan(invalid_example).any():
        return InvalidInputError(
            f"{subject} that are not numbers. Set `x` and `y` to the coordinate columns.",
            code="invalid_coordinates",
            parameters=["x", "y"],
        )
    subject += f" such as {invalid_example[0]:.10g} and {invalid_example[1]:.10g}"
    _, is_valid_if_swapped = _transform_to_wgs84(xy[:, ::-1], crs)
    if is_valid_if_swapped.mean() > 1 - _MAX_INVALID_FRACTION:
        return InvalidInputError(
            f"{subject}: the axes appear to be swapped. Set `x={y_column}` and `y={x_column}`.",
            code="swapped_axes",
            parameters=["x", "y"],
        )
    reason = f"are outside the area of use of {crs.to_string()}" if crs.is_projected else "are not degrees"
    return InvalidInputError(
        f"{subject}, which {reason}. Set `crs` to their CRS, such as EPSG:27700.",
        code="missing_crs",
        parameters=["crs"],
    )


def _transform_to_wgs84(xy: FloatArray, crs: CRS) -> tuple[FloatArray, BoolArray]:
    """Return the lon/lat points, and whether each is in range and near the area of use of `crs`."""
    transformer = Transformer.from_crs(crs, WGS84, always_xy=True)
    lon_lat = np.column_stack(transformer.transform(xy[:, 0].tolist(), xy[:, 1].tolist()))
    lon, lat = lon_lat.T
    is_in_range = (np.abs(lon) <= 180) & (np.abs(lat) <= 90)
    if area := crs.area_of_use:
        margin_deg = _AREA_OF_USE_MARGIN_DEG
        width_deg = (area.east - area.west) % 360 or 360
        with np.errstate(invalid="ignore"):
            is_in_range &= (lon - area.west + margin_deg) % 360 <= width_deg + 2 * margin_deg
        is_in_range &= (lat >= area.south - margin_deg) & (lat <= area.north + margin_deg)
    return lon_lat, is_in_range
