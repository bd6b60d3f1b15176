"""Export of an area's layers to files."""

from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import sqlalchemy as sa
from pmtiles.tile import Compression, TileType, zxy_to_tileid
from pmtiles.writer import write as write_pmtiles

from streetrisk.atomic_write import write_atomically
from streetrisk.errors import ConflictError, InvalidInputError
from streetrisk.geo.bounds import Bounds, pad_bounds
from streetrisk.geo.cell_arrays import format_cells
from streetrisk.geo.cells import RESOLUTION
from streetrisk.geo.crs import WGS84
from streetrisk.geo.io import writer
from streetrisk.geo.tiles.grid import Tile, get_cell_margin_m
from streetrisk.service.areas.queries import require_area, require_fit
from streetrisk.service.context import Context
from streetrisk.service.layers.definitions import LAYERS, Layer, LayerName
from streetrisk.service.layers.maplibre_style import MAX_SOURCE_ZOOM, build_tileset_metadata
from streetrisk.service.layers.qgis_style import build_qgis_style
from streetrisk.service.layers.tiles import TileRequest, load_tile_features, render_tile
from streetrisk.service.validation import check_area_name
from streetrisk.store.dataframes import read_dataframe
from streetrisk.store.queries import layers as layer_queries
from streetrisk.store.queries.layers import LayerFilter

MEDIA_TYPES = writer.MEDIA_TYPES | {"pmtiles": "application/vnd.pmtiles"}
_PMTILES_CENTRE_ZOOM = 12


def export_layer(context: Context, area: str, layer_name: LayerName, path: Path) -> int:
    """Write the layer in the format that the suffix of `path` names, and return the number of features.

    Each row states what it counts, so the file can be understood without the service.
    """
    layer = LAYERS[layer_name]
    output_format = "pmtiles" if path.suffix.lower() == ".pmtiles" else writer.parse_output_format(path.name)
    if not path.parent.is_dir():
        raise InvalidInputError(f"The output directory {path.parent} does not exist.", code="missing_directory")
    query = layer_queries.build_feature_query(layer_name, LayerFilter(area=check_area_name(area)), {})
    with context.database.read() as connection:
        is_calibrated = layer.is_aggregate and require_fit(connection, area)["calibrated"]
        feature_count = layer_queries.count_rows(connection, query)
        if not feature_count:
            require_area(connection, area)
            raise ConflictError(f"The area {area} has no {layer_name}.", code="empty_layer")
        with write_atomically(path) as temporary_path:
            if output_format == "pmtiles":
                _write_pmtiles(connection, layer, area, temporary_path)
            else:
                writer.write_features(_read_features(connection, layer, query), temporary_path, layer=layer_name)
            if output_format == "gpkg":
                _append_data_dictionary(temporary_path, layer)
                _append_qgis_style(temporary_path, layer, is_calibrated)
    return feature_count


def _read_features(connection: sa.Connection, layer: Layer, query: sa.Select[Any]) -> gpd.GeoDataFrame:
    """Read the layer's fields and geometries, with the highest rate first."""
    columns = query.selected_columns
    is_point_layer = layer.geometry_kind == "point"
    query = query.with_only_columns(*columns[tuple(layer.feature_fields)])
    if not is_point_layer:
        query = query.add_columns(columns.wkt)
    if "expected_per_year" in columns:
        query = query.order_by(columns.expected_per_year.desc())
    frame = read_dataframe(connection, query.order_by(*columns[layer.key_names]))
    if "h3" in frame:
        frame["h3"] = format_cells(frame["h3"].to_numpy(np.int64))
    geometry = gpd.points_from_xy(frame["lon"], frame["lat"]) if is_point_layer else frame.pop("geometry")
    return gpd.GeoDataFrame(frame, geometry=geometry, crs=WGS84)


def _append_data_dictionary(path: Path, layer: Layer) -> None:
    rows = [(layer.name, field.name, field.type.label, field.description) for field in layer.feature_fields.values()]
    dictionary = pd.DataFrame(rows, columns=["layer", "field", "type", "meaning"])
    pyogrio.write_dataframe(dictionary, path, layer="data_dictionary")


def _append_qgis_style(path: Path, layer: Layer, is_calibrated: bool) -> None:
    # QGIS reads the table `layer_styles`, and applies the row that is marked as the default.
    style = {
        **dict.fromkeys(("f_table_catalog", "f_table_schema", "styleSLD", "owner", "ui"), ""),
        "f_table_name": layer.name,
        "f_geometry_column": "geom",
        "styleName": "streetrisk",
        "styleQML": build_qgis_style(layer, is_calibrated=is_calibrated),
        "useAsDefault": True,
        "description": layer.description,
        "update_time": "",
    }
    pyogrio.write_dataframe(pd.DataFrame([style]), path, layer="layer_styles")


def _write_pmtiles(connection: sa.Connection, layer: Layer, area: str, path: Path) -> None:
    """Walk the tile pyramid one zoom at a time, descending only into tiles that can hold features."""
    extent = layer_queries.compute_extent(connection, layer.name, area)
    assert extent is not None
    tiles = [Tile(0, 0, 0)]
    with write_pmtiles(str(path)) as archive:
        while tiles:
            occupied_tiles = []
            for tile in sorted(tiles, key=_get_tile_id):
                request = TileRequest(layer, tile, "mvt", area)
                features = load_tile_features(connection, request)
                if content := render_tile(request, features):
                    archive.write_tile(_get_tile_id(tile), content)
                if features or (tile.z < layer.min_zoom and tile.get_bounds().intersects(extent)):
                    occupied_tiles.append(tile)
            tiles = [child for tile in occupied_tiles if tile.z < MAX_SOURCE_ZOOM for child in tile.children]
        header = _build_pmtiles_header(pad_bounds(extent, get_cell_margin_m(RESOLUTION)))
        archive.finalize(header, build_tileset_metadata(layer))


def _build_pmtiles_header(bounds: Bounds) -> dict[str, Any]:
    west, south, east, north = (round(degrees * 1e7) for degrees in bounds)
    return {
        "tile_type": TileType.MVT,
        "tile_compression": Compression.GZIP,
        "min_lon_e7": west,
        "min_lat_e7": south,
        "max_lon_e7": east,
        "max_lat_e7": north,
        "center_zoom": _PMTILES_CENTRE_ZOOM,
        "center_lon_e7": (west + east) // 2,
        "center_lat_e7": (south + north) // 2,
    }


def _get_tile_id(tile: Tile) -> int:
    return int(zxy_to_tileid(tile.z, tile.x, tile.y))
