"""Map layers as pages of GeoJSON features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import shapely
from pydantic_core import to_json

from streetrisk.arrays import BoolArray
from streetrisk.errors import InvalidInputError, NotFoundError
from streetrisk.geo.bounds import Bounds, pad_bounds
from streetrisk.geo.cells import RESOLUTION, format_cell, parse_cell
from streetrisk.geo.tiles.grid import get_cell_margin_m
from streetrisk.service.context import Context
from streetrisk.service.layers.definitions import BOOLEAN, INTEGER, Field, Layer
from streetrisk.service.validation import check_area_name
from streetrisk.store.queries import layers as layer_queries
from streetrisk.store.queries.layers import LayerFilter

_BOOLEAN_VALUES = {"true": True, "1": True, "false": False, "0": False}
_MAX_INTEGER = 2**31 - 1
# With bounds, some fetched rows fail the exact intersection test, so very small batches would need many queries.
_MIN_CANDIDATES_PER_FETCH = 100


class Feature(NamedTuple):
    id: str
    geometry_json: str
    properties: dict[str, Any]

    def to_json(self, **members: Any) -> bytes:
        """Encode the GeoJSON feature, with further top-level `members`."""
        other_members = {"type": "Feature", "id": self.id, "properties": self.properties, **members}
        return _encode_with_raw_member(other_members, b"geometry", self.geometry_json.encode())


@dataclass(frozen=True)
class FeatureQuery:
    limit: int
    bounds: Bounds | None = None
    date_range: tuple[str, str] | None = None
    """The first and last ISO dates."""
    field_values: Mapping[str, str] = field(default_factory=dict)
    """The required value of each of these fields, as text."""
    after_id: str | None = None
    """The id of the last feature of the previous page."""


@dataclass(frozen=True)
class FeaturePage:
    features: list[Feature]
    next_after_id: str | None
    """None on the last page."""
    match_count: int | None
    """Only for a first page without bounds, where counting is cheap and exact."""

    def to_json(self, **members: Any) -> bytes:
        """Encode the GeoJSON feature collection, with further top-level `members`."""
        other_members = {"type": "FeatureCollection", "numberReturned": len(self.features), **members}
        if self.match_count is not None:
            other_members["numberMatched"] = self.match_count
        features_json = b"[%b]" % b",".join(feature.to_json() for feature in self.features)
        return _encode_with_raw_member(other_members, b"features", features_json)


def fetch_feature_page(context: Context, layer: Layer, query: FeatureQuery) -> FeaturePage:
    field_values = {name: _parse_value(_get_field(layer, name), text) for name, text in query.field_values.items()}
    # The store compares only a cell's centre with the bounds.
    margin_m = get_cell_margin_m(RESOLUTION) if layer.name == "cells" else 0
    search_bounds = pad_bounds(query.bounds, margin_m) if query.bounds else None
    layer_filter = LayerFilter(search_bounds, field_values.pop("area", None))
    candidates = layer_queries.build_feature_query(layer.name, layer_filter, field_values, query.date_range)
    after_key = list(_parse_feature_id(layer, query.after_id).values()) if query.after_id else None
    # One feature more than the limit shows whether there is a next page.
    batch_size = max(query.limit + 1, _MIN_CANDIDATES_PER_FETCH if query.bounds else 0)
    features: list[Feature] = []
    with context.database.read() as connection:
        match_count = None if query.bounds or after_key else layer_queries.count_rows(connection, candidates)
        while len(features) <= query.limit:
            rows = layer_queries.fetch_page(connection, candidates, layer.key_names, after_key, batch_size)
            features += _build_features(layer, rows, query.bounds)
            if len(rows) < batch_size:
                break
            after_key = [rows[-1][name] for name in layer.key_names]
    page = features[: query.limit]
    return FeaturePage(page, page[-1].id if len(features) > query.limit else None, match_count)


def get_feature(context: Context, layer: Layer, feature_id: str) -> Feature:
    message = f"The layer {layer.name} has no feature {feature_id[:80]!r}."
    try:
        key_values = _parse_feature_id(layer, feature_id)
    except InvalidInputError as error:
        raise NotFoundError(message) from error
    query = layer_queries.build_feature_query(layer.name, LayerFilter(), key_values)
    with context.database.read() as connection:
        rows = layer_queries.fetch_page(connection, query, layer.key_names, after=None, limit=1)
    if not rows:
        raise NotFoundError(message)
    return _build_features(layer, rows, bounds=None)[0]


def compute_layer_bounds(context: Context, layer: Layer, area: str | None = None) -> Bounds | None:
    """Return bounds that contain all of the layer's features, or None if it has none."""
    with context.database.connect_autocommit() as connection:
        extent = layer_queries.compute_extent(connection, layer.name, area)
    return pad_bounds(extent, get_cell_margin_m(RESOLUTION)) if extent else None


def _encode_with_raw_member(members: dict[str, Any], name: bytes, value_json: bytes) -> bytes:
    """Encode `members` plus one that is already JSON, which saves parsing each geometry and encoding it again."""
    return b'%b,"%b":%b}' % (to_json(members, inf_nan_mode="null")[:-1], name, value_json)


def _build_features(layer: Layer, rows: Sequence[Mapping[Any, Any]], bounds: Bounds | None) -> list[Feature]:
    """Convert the rows whose geometry intersects `bounds`."""
    geometries = shapely.orient_polygons(_build_geometries(layer, rows))
    if bounds:
        keep_mask = _intersects_bounds(geometries, bounds)
        rows = [rows[index] for index in np.flatnonzero(keep_mask).tolist()]
        geometries = geometries[keep_mask]
    features = []
    for row, geometry_json in zip(rows, shapely.to_geojson(geometries), strict=True):
        properties = {name: row[name] for name in layer.feature_fields}
        if "h3" in properties:
            properties["h3"] = format_cell(properties["h3"])
        feature_id = ".".join(str(properties[name]) for name in layer.key_names)
        features.append(Feature(feature_id, geometry_json, properties))
    return features


def _build_geometries(layer: Layer, rows: Sequence[Mapping[Any, Any]]) -> np.ndarray:
    if layer.geometry_kind == "point":
        lon_lat = np.array([(row["lon"], row["lat"]) for row in rows]).reshape(-1, 2)
        return np.asarray(shapely.points(lon_lat))
    return np.asarray(shapely.from_wkt(np.array([row["wkt"] for row in rows], object)))


def _intersects_bounds(geometries: np.ndarray, bounds: Bounds) -> BoolArray:
    east = bounds.east + 360 if bounds.crosses_antimeridian else bounds.east
    # A cell on the antimeridian has longitudes beyond ±180°, so the box is also tested 360° to either side.
    offsets = np.array([-360, 0, 360])
    boxes = shapely.box(bounds.west + offsets, bounds.south, east + offsets, bounds.north)
    return np.asarray(shapely.intersects(geometries[:, None], boxes).any(1))


def _get_field(layer: Layer, name: str) -> Field:
    if name not in layer.feature_fields:
        raise InvalidInputError(
            f"Unknown parameter {name[:80]!r}. The fields of {layer.name} are: {', '.join(layer.feature_fields)}.",
            code="unknown_parameter",
        )
    return layer.feature_fields[name]


def _parse_feature_id(layer: Layer, feature_id: str) -> dict[str, Any]:
    """Return the values of `layer.key_names`, which a feature id joins with dots."""
    # Only the first value, an area name, can contain a dot.
    parts = feature_id.rsplit(".", len(layer.key_names) - 1)
    if len(parts) != len(layer.key_names):
        raise InvalidInputError(
            f"Invalid feature id {feature_id[:80]!r} for {layer.name}. Expected {'.'.join(layer.key_names)}."
        )
    return {
        name: _parse_value(layer.feature_fields[name], text) for name, text in zip(layer.key_names, parts, strict=True)
    }


def _parse_value(layer_field: Field, text: str) -> Any:
    name = layer_field.name
    if name == "h3":
        return parse_cell(text)
    if name == "area":
        return check_area_name(text)
    try:
        value = _BOOLEAN_VALUES[text.lower()] if layer_field.type is BOOLEAN else layer_field.type.python(text)
        # PostgreSQL rejects both of these.
        if "\0" in text or (layer_field.type is INTEGER and abs(value) > _MAX_INTEGER):
            raise ValueError(text)
    except (KeyError, ValueError) as error:
        raise InvalidInputError(
            f"Invalid `{name}`: {text[:80]!r}. Expected type: {layer_field.type.label}.", parameters=[name]
        ) from error
    return value
