"""A copy of the cell estimates that is packed for tiles: each row holds a few hundred neighbouring cells as arrays.

Reading a tile's 6,000 cells row by row and computing their outlines takes five times as long as encoding them.
The blocks are derived data. To change their format, add a revision, since every schema upgrade rebuilds them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import sqlalchemy as sa

from streetrisk.arrays import BoolArray, FloatArray, IntArray
from streetrisk.geo.bounds import Bounds, is_in_bounds
from streetrisk.geo.cell_arrays import get_cell_centres
from streetrisk.geo.cells import count_descendant_bits
from streetrisk.geo.tiles.geometry import GeometryArray
from streetrisk.geo.tiles.grid import project_to_mercator
from streetrisk.store import schema
from streetrisk.store.queries.estimates import select_imagery_cells
from streetrisk.store.queries.layers import AREA_PARAMETER
from streetrisk.store.queries.spatial import build_overlap_filter, declare_box_parameters, get_extent_columns
from streetrisk.store.schema import BOUNDS_COLUMNS, cell_blocks

RATE_COLUMNS = ("expected_per_year", "interval_low", "interval_high")
BLOCK_RESOLUTION = 7
"""The cells of a block have the same H3 ancestor at this resolution."""
MAX_BLOCK_HEIGHT_DEG = 0.05
"""No block is this tall, so a query scans only a band of the index on `south`."""

# The columns that all cells of a block share.
_SOURCE_COLUMNS = ("precedence", "calibrated", "counted")
# The record format of the column `cells`.
_CELL_DTYPE = np.dtype(
    [("h3", "<i8"), ("rates", "<f8", len(RATE_COLUMNS)), ("lon_lat", "<f4", 2), ("corner_count", "u1")]
)
# The column `corners` holds projected x, y pairs. A unit is under 4 cm, and outlines may run past the map's edge.
_CORNER_DTYPE = np.dtype("<i4")
_UNITS_PER_WORLD = 2**30
_CELLS_PER_BATCH = 100_000


@dataclass(frozen=True)
class CellColumns:
    """The estimates of n distinct cells, as arrays."""

    h3: IntArray
    rates: FloatArray
    """[n, 3], in the order of `RATE_COLUMNS`."""
    calibrated: BoolArray
    counted_indices: IntArray
    """Indices into `counted_values`."""
    counted_values: list[str]
    outlines: GeometryArray | None
    """In Web Mercator."""


def insert_fit_blocks(connection: sa.Connection, area: str) -> None:
    """Pack the stored cells of the fit of `area`. Its blocks are deleted with the fit."""
    source_query = sa.select(*schema.fits.c[("area", *_SOURCE_COLUMNS)]).where(schema.fits.c.area == area)
    source = dict(connection.execute(source_query).mappings().one())
    columns = schema.cells.c
    query = sa.select(columns.h3, *columns[RATE_COLUMNS]).where(columns.area == area).order_by(columns.h3)
    for rows in connection.execute(query).partitions(_CELLS_PER_BATCH):
        cell_ids, *rates = zip(*rows, strict=True)
        _insert_blocks(connection, np.array(cell_ids), np.array(rates).T, source)


def insert_imagery_blocks(connection: sa.Connection, cell: int | None = None) -> None:
    """Pack the stored imagery estimate of `cell`, or of all cells. Each has its own block, which is deleted with it."""
    rows = select_imagery_cells().subquery()
    query = sa.select(*rows.c[("h3", *RATE_COLUMNS, *_SOURCE_COLUMNS)])
    if cell is not None:
        query = query.where(rows.c.h3 == cell)
    for row in connection.execute(query).mappings().all():
        source = {"imagery_cell": row["h3"]} | {name: row[name] for name in _SOURCE_COLUMNS}
        rates = [row[name] for name in RATE_COLUMNS]
        _insert_blocks(connection, np.array([row["h3"]]), np.array([rates]), source)


def rebuild_blocks(connection: sa.Connection) -> None:
    connection.execute(cell_blocks.delete())
    for area in connection.scalars(sa.select(schema.fits.c.area)).all():
        insert_fit_blocks(connection, area)
    insert_imagery_blocks(connection)


def _insert_blocks(connection: sa.Connection, cell_ids: IntArray, rates: FloatArray, source: Mapping[str, Any]) -> None:
    """Insert the blocks of the sorted `cell_ids`, with `rates`, [n, 3], and the shared column values `source`."""
    outlines = GeometryArray.from_cells(cell_ids)
    records = np.empty(len(cell_ids), _CELL_DTYPE)
    records["h3"] = cell_ids
    records["rates"] = rates
    records["lon_lat"] = get_cell_centres(cell_ids)
    records["corner_count"] = outlines.part_sizes
    world_points = project_to_mercator(outlines).points.clip(-1, 1.5)
    corners = (world_points * _UNITS_PER_WORLD).round().astype(_CORNER_DTYPE)

    ancestors = cell_ids >> count_descendant_bits(BLOCK_RESOLUTION)
    cell_offsets = np.flatnonzero(np.diff(ancestors, prepend=0))
    corner_offsets = outlines.part_starts[cell_offsets]
    south_west = np.minimum.reduceat(outlines.points, corner_offsets)
    north_east = np.maximum.reduceat(outlines.points, corner_offsets)
    blocks = zip(
        np.hstack([south_west, north_east]).tolist(),
        np.split(records, cell_offsets[1:]),
        np.split(corners, corner_offsets[1:]),
        strict=True,
    )
    rows = [
        {
            **source,
            **dict(zip(BOUNDS_COLUMNS, bounds, strict=True)),
            "cells": block_records.tobytes(),
            "corners": block_corners.tobytes(),
        }
        for bounds, block_records, block_corners in blocks
    ]
    connection.execute(cell_blocks.insert(), rows)


@cache
def build_block_query(box_count: int, *, has_area: bool, with_outlines: bool) -> sa.Select[Any]:
    """Select the blocks that overlap the bounds of a `LayerFilter`. Run the query with its parameters."""
    boxes = declare_box_parameters(box_count)
    _, south, _, _ = boxes[0]
    query = sa.select(*cell_blocks.c[_SOURCE_COLUMNS], cell_blocks.c.cells).where(
        cell_blocks.c.south >= south - sa.literal_column(str(MAX_BLOCK_HEIGHT_DEG)),
        build_overlap_filter(get_extent_columns(cell_blocks), boxes),
    )
    if has_area:
        query = query.where(cell_blocks.c.area == AREA_PARAMETER)
    return query.add_columns(cell_blocks.c.corners) if with_outlines else query


def unpack_blocks(blocks: Sequence[Any], bounds: Bounds) -> CellColumns | None:
    """Unpack the rows of `build_block_query`, keeping for each cell the source with the highest precedence.

    If the rows have outlines, keep only the cells whose centres lie in `bounds`. Return None if no cell remains.
    """
    if not blocks:
        return None
    precedence, calibrated, counted, packed_cells, *outline_columns = zip(*blocks, strict=True)
    records = np.frombuffer(b"".join(packed_cells), _CELL_DTYPE)
    block_sizes = [len(content) // _CELL_DTYPE.itemsize for content in packed_cells]
    block_indices = np.arange(len(blocks)).repeat(block_sizes)

    keep_mask = is_in_bounds(bounds, records["lon_lat"]) if outline_columns else np.ones(len(records), bool)
    if len(set(precedence)) > 1:
        # Sorted by cell and then by descending precedence, only the first record of each cell stays.
        order = np.lexsort((-np.array(precedence)[block_indices], records["h3"]))
        keep_mask[order[1:]] &= np.diff(records["h3"][order]) != 0
    selected = records.compress(keep_mask)
    if not len(selected):
        return None

    outlines = None
    if outline_columns:
        corners = np.frombuffer(b"".join(outline_columns[0]), _CORNER_DTYPE).reshape(-1, 2)
        points = corners.compress(keep_mask.repeat(records["corner_count"]), 0) / _UNITS_PER_WORLD
        outlines = GeometryArray("polygon", points, selected["corner_count"].astype(np.int64), np.arange(len(selected)))
    block_indices = block_indices[keep_mask]
    counted_values = list(dict.fromkeys(counted))
    counted_indices = np.array([counted_values.index(value) for value in counted])
    return CellColumns(
        h3=selected["h3"],
        rates=selected["rates"],
        calibrated=np.array(calibrated)[block_indices],
        counted_indices=counted_indices[block_indices],
        counted_values=counted_values,
        outlines=outlines,
    )
