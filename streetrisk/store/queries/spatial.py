"""Bounding-box conditions that select the same rows on SQLite and PostGIS.

Both databases compare the coordinate columns, which defines the result. SQLite finds the candidates with a B-tree on
those columns. PostGIS finds them with the GiST index on `geom`.
"""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.expression import FunctionElement

from streetrisk.geo.bounds import Bounds
from streetrisk.store.schema import BOUNDS_COLUMNS, SRID, get_postgis_metadata

type BoxExpression = Sequence[sa.ColumnElement[float]]
"""The west, south, east and north edges of a box that does not cross the antimeridian."""

# About 10 cm. Coordinate columns and WKT are rounded separately, and the index must not drop a row for that.
_INDEX_MARGIN_DEG = 1e-6
_POINT_COLUMNS = ("lon", "lat", "lon", "lat")


def build_point_filter(table: sa.Table, bounds: Bounds) -> sa.ColumnElement[bool]:
    """Match the rows of `table` whose `lon` and `lat` lie in `bounds`. That point must be on the row's geometry."""
    boxes = [[sa.literal(float(edge)) for edge in part] for part in bounds.split_at_antimeridian()]
    return build_overlap_filter(tuple(table.c[_POINT_COLUMNS]), boxes) & _build_index_filter(table, boxes)


def build_feature_filter(table: sa.Table, box_count: int) -> sa.ColumnElement[bool]:
    """Match the rows of `table` whose extent columns overlap the bounds that `to_bounds_parameters` binds."""
    boxes = declare_box_parameters(box_count)
    return build_overlap_filter(get_extent_columns(table), boxes) & _build_index_filter(table, boxes)


def build_overlap_filter(extent: BoxExpression, boxes: Sequence[BoxExpression]) -> sa.ColumnElement[bool]:
    """Match the rows whose `extent` overlaps one of `boxes`, which all have the same south and north edges."""
    west, south, east, north = extent
    _, box_south, _, box_north = boxes[0]
    overlaps_longitude = sa.or_(*((east >= box_west) & (west <= box_east) for box_west, _, box_east, _ in boxes))
    return sa.and_(north >= box_south, south <= box_north, overlaps_longitude)


def get_extent_columns(rows: sa.FromClause) -> BoxExpression:
    """Return the columns of a line's bounds, or else those of a point or a cell's centre."""
    return tuple(rows.c[BOUNDS_COLUMNS if "west" in rows.c else _POINT_COLUMNS])


def declare_box_parameters(box_count: int) -> list[BoxExpression]:
    """Return placeholders for `box_count` boxes: two if the bounds cross the antimeridian, and otherwise one."""
    return [[sa.bindparam(f"{edge}_{index}", type_=sa.Double) for edge in BOUNDS_COLUMNS] for index in range(box_count)]


def to_bounds_parameters(bounds: Bounds) -> dict[str, float]:
    """Return the values for `declare_box_parameters`."""
    return {
        f"{edge}_{index}": float(degrees)
        for index, box in enumerate(bounds.split_at_antimeridian())
        for edge, degrees in zip(BOUNDS_COLUMNS, box, strict=True)
    }


def _build_index_filter(table: sa.Table, boxes: Sequence[BoxExpression]) -> sa.ColumnElement[bool]:
    return sa.or_(*(_GeometryOverlaps(table.c[0], *box) for box in boxes))


class _GeometryOverlaps(FunctionElement[bool]):
    """`geom && box` on PostGIS, and true on SQLite. The arguments are any column of the table, and the box's edges."""

    type = sa.Boolean()
    inherit_cache = True


@compiles(_GeometryOverlaps)
def _compile_without_geometry(element: _GeometryOverlaps, compiler: SQLCompiler, **options: Any) -> str:
    return compiler.process(sa.true(), **options)


@compiles(_GeometryOverlaps, "postgresql")
def _compile_for_postgis(element: _GeometryOverlaps, compiler: SQLCompiler, **options: Any) -> str:
    column, *edges = element.clauses
    geometry = get_postgis_metadata().tables[column.table.name].c.geom
    envelope = sa.func.ST_MakeEnvelope(*edges, sa.literal_column(str(SRID)))
    padded_envelope = sa.func.ST_Expand(envelope, sa.literal_column(str(_INDEX_MARGIN_DEG)))
    return compiler.process(geometry.intersects(padded_envelope).self_group(), **options)
