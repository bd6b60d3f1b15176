"""Estimates for a batch of points in JSON or CSV. The results keep the order of the points."""

import codecs
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import numpy as np
import pandas as pd
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic_core import from_json, to_json

from streetrisk.arrays import IntArray
from streetrisk.errors import InvalidInputError, TooLargeError
from streetrisk.geo.cell_arrays import lonlat_to_cells
from streetrisk.geo.cells import format_cell
from streetrisk.geo.io.writer import to_csv
from streetrisk.geo.tabular.columns import HAS_EXTRA_CELLS_COLUMN, find_column
from streetrisk.geo.tabular.coordinates import find_position_columns, read_positions
from streetrisk.geo.tabular.reader import count_lines, read_csv
from streetrisk.service.context import Context
from streetrisk.store.queries.estimates import list_cell_estimates

type _Record = dict[str, Any]

MAX_POINTS = 1_000_000
MAX_BYTES = 100 * 2**20
# A parsed JSON value takes at least 50 bytes, and an array or object as much as several values.
_MAX_JSON_VALUES = 12 * MAX_POINTS
_VALUES_PER_CONTAINER = 4
# The fields that are copied from the store unchanged.
_COPIED_FIELDS = ("area", "percentile", "observed", "years", "calibrated", "counted", "model")
_NO_ESTIMATE: _Record = {
    "h3": None,
    "expected_per_year": None,
    "interval": None,
    "basis": (),
    **dict.fromkeys(_COPIED_FIELDS),
    "calibrated": False,
}
# Stands for a point with no valid position. No H3 index is 0.
_NO_CELL = 0


@with_config(ConfigDict(strict=True))
class Point(TypedDict):
    lat: Annotated[float, Field(ge=-90, le=90)]
    lon: Annotated[float, Field(ge=-180, le=180)]
    id: NotRequired[int | str]


_POINT_LIST_ADAPTER = TypeAdapter(Annotated[list[Point], Field(fail_fast=True)])


def estimate_points(
    context: Context, content: bytes, output_format: Literal["json", "csv"] | None
) -> tuple[bytes, str]:
    """Return the encoded results and their media type. `output_format` defaults to the format of `content`."""
    if len(content) > MAX_BYTES:
        raise TooLargeError(f"The points exceed the limit of {MAX_BYTES // 2**20} MB. Send them in batches.")
    content = content.removeprefix(codecs.BOM_UTF8)
    input_format = "json" if content[:100].lstrip().startswith((b"{", b"[")) else "csv"
    points = _parse_json_points(content) if input_format == "json" else _parse_csv_points(content)
    estimates, estimate_indices = _load_estimates(context, points)
    if (output_format or input_format) == "json":
        return _encode_json(points, estimates, estimate_indices), "application/json"
    return _encode_csv(points, estimates, estimate_indices), "text/csv"


def _parse_json_points(content: bytes) -> list[_Record]:
    """Parse an array of points, or an object that holds one as `points`."""
    # The limits are checked before parsing, which takes far more memory than the text.
    _check_point_count(content.count(b'"lat"'))
    container_count = content.count(b"[") + content.count(b"{")
    if content.count(b",") + _VALUES_PER_CONTAINER * container_count > _MAX_JSON_VALUES:
        raise TooLargeError("The body holds too many values. Send only lat, lon and id, or send batches.")
    try:
        body = from_json(content)
    except ValueError as error:
        raise InvalidInputError(f"The body is not JSON ({error}).", code="invalid_json") from error
    raw_points = body.get("points") if isinstance(body, dict) else body
    if isinstance(raw_points, list):
        _check_point_count(len(raw_points))
    try:
        points: list[Any] = _POINT_LIST_ADAPTER.validate_python(raw_points)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = "".join(f"[{part!r}]" for part in first_error["loc"])
        raise InvalidInputError(
            f'points{location}: {first_error["msg"]}. Send {{"points": [{{"lat": 60.17, "lon": 24.94}}]}}.'
        ) from error
    return points


def _parse_csv_points(content: bytes) -> list[_Record]:
    """Parse every row. One with no valid position has a null `lat` and `lon`, and the reason in `problem`."""
    _check_point_count(count_lines(content) - 1)
    table = read_csv(content)
    _check_point_count(len(table))
    if not find_position_columns(table):
        raise InvalidInputError("The CSV needs a header with the columns lat and lon, in degrees.")
    if table.empty:
        return []
    positions = read_positions(table, x=None, y=None, crs=None)
    invalid_masks = {"more cells than the header": table[HAS_EXTRA_CELLS_COLUMN].to_numpy(), **positions.invalid_masks}
    problems = np.select(list(invalid_masks.values()), list(invalid_masks), "")
    is_valid = problems == ""
    lon, lat = np.where(is_valid[:, None], positions.lon_lat, np.array(None)).T.tolist()
    columns = {
        "row": table.index.tolist(),
        "lat": lat,
        "lon": lon,
        "problem": [problem or None for problem in problems.tolist()],
    }
    if id_column := find_column(table.columns, ["id"]):
        columns = {"id": table[id_column].tolist()} | columns
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _check_point_count(point_count: int) -> None:
    if point_count > MAX_POINTS:
        raise TooLargeError(f"There are {point_count:,} points; the limit is {MAX_POINTS:,}. Send them in batches.")


def _load_estimates(context: Context, points: list[_Record]) -> tuple[list[_Record], IntArray]:
    """Return one estimate for each distinct cell, and for each point the index of its estimate."""
    lon_lat = np.column_stack([np.array([point[axis] for point in points], np.float64) for axis in ("lon", "lat")])
    has_position = ~np.isnan(lon_lat[:, 0])
    cells = np.full(len(points), _NO_CELL, np.int64)
    cells[has_position] = lonlat_to_cells(lon_lat[has_position])
    distinct_cells, estimate_indices = np.unique(cells, return_inverse=True)
    estimates = {
        cell: _NO_ESTIMATE | {"h3": None if cell == _NO_CELL else format_cell(cell)} for cell in distinct_cells.tolist()
    }
    columns = ("h3", "expected_per_year", "interval_low", "interval_high", "basis", *_COPIED_FIELDS)
    with context.database.read() as connection:
        rows = list_cell_estimates(connection, list(estimates), columns)
    for cell, expected_per_year, low, high, basis, *copied_values in rows:
        estimate = estimates[cell]
        estimate.update(expected_per_year=expected_per_year, interval=(low, high), basis=tuple(basis.split()))
        estimate.update(zip(_COPIED_FIELDS, copied_values, strict=True))
    return list(estimates.values()), estimate_indices


def _encode_json(points: list[_Record], estimates: list[_Record], estimate_indices: IntArray) -> bytes:
    """Encode each estimate once, and join its members to those of each point in its cell."""
    estimate_suffixes = [to_json(estimate).removeprefix(b"{") for estimate in estimates]
    results = (
        b"%b,%b" % (to_json(point).removesuffix(b"}"), estimate_suffixes[index])
        for point, index in zip(points, estimate_indices.tolist(), strict=True)
    )
    return b'{"results":[%b]}' % b",".join(results)


def _encode_csv(points: list[_Record], estimates: list[_Record], estimate_indices: IntArray) -> bytes:
    estimate_table = pd.DataFrame(estimates, columns=list(_NO_ESTIMATE))
    intervals = [interval or (None, None) for interval in estimate_table.pop("interval")]
    for side, name in enumerate(("interval_low", "interval_high")):
        values = pd.array([interval[side] for interval in intervals], "float64")
        estimate_table.insert(estimate_table.columns.get_loc("basis"), name, values)
    estimate_table["basis"] = [" ".join(basis) or None for basis in estimate_table["basis"]]

    point_columns = {
        name: [point.get(name) for point in points]
        for name in ("id", "row", "lat", "lon", "problem")
        if name in ("lat", "lon") or any(name in point for point in points)
    }
    point_table = pd.DataFrame(point_columns, dtype=object).astype({"lat": float, "lon": float})
    return to_csv(point_table.join(estimate_table.take(estimate_indices).reset_index(drop=True)))
