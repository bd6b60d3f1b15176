"""Map layers as vector and PNG tiles: query the rows, convert them to arrays, render, and cache."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import shapely
import sqlalchemy as sa
from anyio import CapacityLimiter, to_thread
from h3ronpy import cells_to_string
from isal import igzip

from streetrisk.arrays import IntArray, sum_by_group
from streetrisk.geo.bounds import Bounds
from streetrisk.geo.cells import RESOLUTION, count_descendant_bits, prefixes_to_cells
from streetrisk.geo.tiles.geometry import GeometryArray
from streetrisk.geo.tiles.grid import Tile, project_to_mercator
from streetrisk.geo.tiles.mvt import encode_layer
from streetrisk.geo.tiles.png import draw_tile
from streetrisk.service.context import Context
from streetrisk.service.layers.definitions import Layer
from streetrisk.service.layers.symbology import get_symbol
from streetrisk.store.database import DATA_VERSION_QUERY
from streetrisk.store.queries import cell_blocks
from streetrisk.store.queries import layers as layer_queries
from streetrisk.store.queries.cell_blocks import RATE_COLUMNS, CellColumns
from streetrisk.store.queries.layers import LayerFilter

_RELEASE = version("streetrisk")
# Threads that encode concurrently contend for the GIL at every NumPy call, and all finish later. Like the GIL, this
# lock is therefore process-wide.
_ENCODING_LOCK = threading.Lock()
_MIN_SMALL_TILE_ZOOM = 13


@dataclass(frozen=True)
class TileRequest:
    layer: Layer
    tile: Tile
    format: Literal["mvt", "png"]
    area: str | None = None

    @property
    def is_small(self) -> bool:
        """True if the tile has at most about 2,000 features, and so renders in a few milliseconds."""
        return self.layer.name == "cells" and self.format == "mvt" and self.tile.z >= _MIN_SMALL_TILE_ZOOM

    def to_cache_key(self, tile_version: str) -> str:
        tile = self.tile
        return f"{tile_version}/{self.layer.name}/{tile.z}/{tile.x}/{tile.y}.{self.format}/{self.area or ''}"


class TileFeatures(NamedTuple):
    geometries: GeometryArray
    """In Web Mercator. Some may lie outside the tile."""
    properties: dict[str, pa.Array]
    """Columns, which `geometries.feature_indices` indexes."""


async def get_tile_version(context: Context) -> str:
    """Return a value that changes whenever any tile may have changed."""
    ((data_version,),) = await context.database.fetch_all_async(DATA_VERSION_QUERY, {})
    return f"{_RELEASE}-{data_version}"


async def get_or_render_tile(
    context: Context, request: TileRequest, tile_version: str, limiter: CapacityLimiter
) -> bytes:
    """Return a PNG, or a gzipped vector tile. A vector tile with no features is zero bytes long.

    Read `tile_version` before this call, so that the tile cached under it is at least that new. `limiter` bounds the
    number of tiles that render in threads.
    """
    cache = context.tile_cache
    key = request.to_cache_key(tile_version)
    content = cache.get(key) if cache.is_in_process else await to_thread.run_sync(cache.get, key)
    if content is not None:
        return content
    if request.is_small:
        content = await _render_on_event_loop(context, request)
    else:
        content = await to_thread.run_sync(_render_in_thread, context, request, limiter=limiter)
    if cache.is_in_process:
        cache.put(key, content)
    else:
        await to_thread.run_sync(cache.put, key, content)
    return content


async def _render_on_event_loop(context: Context, request: TileRequest) -> bytes:
    layer_filter = _build_filter(request)
    rows = await context.database.fetch_all_async(_build_query(request, layer_filter), layer_filter.to_parameters())
    return render_tile(request, _convert_rows(rows, request, layer_filter))


def _render_in_thread(context: Context, request: TileRequest) -> bytes:
    with context.database.connect_autocommit() as connection:
        features = load_tile_features(connection, request)
    with _ENCODING_LOCK if request.format == "mvt" else nullcontext():
        return render_tile(request, features)


def load_tile_features(connection: sa.Connection, request: TileRequest) -> TileFeatures | None:
    """Return the features in and around the tile, or None if there are none."""
    if request.tile.z < request.layer.min_zoom:
        return None
    layer_filter = _build_filter(request)
    rows = connection.execute(_build_query(request, layer_filter), layer_filter.to_parameters()).all()
    return _convert_rows(rows, request, layer_filter)


def render_tile(request: TileRequest, features: TileFeatures | None) -> bytes:
    if features is not None:
        geometries = request.tile.to_tile_coordinates(features.geometries)
        if len(geometries.feature_indices):
            return _encode_tile(request, geometries, features.properties)
    return draw_tile(None) if request.format == "png" else b""


def _encode_tile(request: TileRequest, geometries: GeometryArray, properties: dict[str, pa.Array]) -> bytes:
    if request.format == "mvt":
        content = encode_layer(request.layer.name, geometries, properties)
        return bytes(igzip.compress(content, compresslevel=1, mtime=0))
    symbols = (get_symbol(request.layer.name, row) for row in pa.table(properties).to_pylist())
    colours, widths_px, z_orders = zip(*symbols, strict=True)
    return draw_tile(geometries, colours, widths_px, z_orders)


def _build_filter(request: TileRequest) -> LayerFilter:
    bounds = request.tile.get_cell_centre_bounds() if request.layer.name == "cells" else request.tile.get_bounds()
    return LayerFilter(bounds, request.area)


def _build_query(request: TileRequest, layer_filter: LayerFilter) -> sa.Select[Any]:
    layer = request.layer
    if layer.name == "cells":
        return cell_blocks.build_block_query(
            layer_filter.box_count,
            has_area=request.area is not None,
            with_outlines=request.tile.resolution == RESOLUTION,
        )
    geometry_columns = ("wkt",) if layer.geometry_kind == "line" else ("lon", "lat")
    columns = (*layer.tile_fields, *geometry_columns)
    return layer_queries.build_tile_query(layer.name, columns, layer.key_names, layer_filter)


def _convert_rows(rows: Sequence[Any], request: TileRequest, layer_filter: LayerFilter) -> TileFeatures | None:
    if not rows:
        return None
    if request.layer.name != "cells":
        return _convert_feature_rows(rows, request.layer)
    assert layer_filter.bounds is not None
    return _convert_cell_blocks(rows, layer_filter.bounds, request.tile.resolution)


def _convert_feature_rows(rows: Sequence[Any], layer: Layer) -> TileFeatures:
    """Each row holds the layer's tile fields, followed by `wkt` or by `lon` and `lat`."""
    columns = list(zip(*rows, strict=True))
    properties = {
        name: _format_cell_column(np.array(values)) if name == "h3" else pa.array(values, field.type.arrow)
        for (name, field), values in zip(layer.tile_fields.items(), columns, strict=False)
    }
    if layer.geometry_kind == "line":
        geometries = GeometryArray.from_shapely("line", shapely.from_wkt(np.array(columns[-1], object)))
    else:
        geometries = GeometryArray.from_points(np.array(columns[-2:]).T)
    return TileFeatures(project_to_mercator(geometries), properties)


def _convert_cell_blocks(blocks: Sequence[Any], bounds: Bounds, resolution: int) -> TileFeatures | None:
    cells = cell_blocks.unpack_blocks(blocks, bounds)
    if cells is None:
        return None
    if resolution < RESOLUTION:
        cells, cell_counts = _aggregate_cells(cells, resolution)
    else:
        cell_counts = np.ones(len(cells.h3), np.int64)
    properties = {
        "h3": _format_cell_column(cells.h3),
        **{name: pa.array(rates) for name, rates in zip(RATE_COLUMNS, cells.rates.T, strict=True)},
        "calibrated": pa.array(cells.calibrated),
        "counted": pa.DictionaryArray.from_arrays(cells.counted_indices, cells.counted_values),
        "cells": pa.array(cell_counts),
    }
    return TileFeatures(cells.outlines or project_to_mercator(GeometryArray.from_cells(cells.h3)), properties)


def _aggregate_cells(cells: CellColumns, resolution: int) -> tuple[CellColumns, IntArray]:
    """Return the ancestors of `cells` at `resolution`, and the number of `cells` in each.

    An ancestor has the mean rate of its cells, so that a colour means the same at every zoom.
    """
    prefixes, first_indices, ancestor_indices, cell_counts = np.unique(
        cells.h3 >> count_descendant_bits(resolution), return_index=True, return_inverse=True, return_counts=True
    )
    first_counted_indices = cells.counted_indices[first_indices]
    differs_from_first = cells.counted_indices != first_counted_indices[ancestor_indices]
    flags = np.column_stack([~cells.calibrated, differs_from_first])
    has_uncalibrated_cell, is_mixed = sum_by_group(ancestor_indices, flags, len(prefixes)).T > 0
    ancestors = CellColumns(
        h3=prefixes_to_cells(prefixes, resolution),
        rates=sum_by_group(ancestor_indices, cells.rates, len(prefixes)) / cell_counts[:, None],
        calibrated=~has_uncalibrated_cell,
        counted_indices=np.where(is_mixed, len(cells.counted_values), first_counted_indices),
        counted_values=[*cells.counted_values, "mixed"],
        outlines=None,
    )
    return ancestors, cell_counts


def _format_cell_column(cells: IntArray) -> pa.Array:
    return pa.array(cells_to_string(cells.astype(np.uint64)))
