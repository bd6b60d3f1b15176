"""A reader of ways and points of interest in OpenStreetMap PBF extracts."""

from collections.abc import Iterable
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyogrio
import shapely

from streetrisk.geo.io.formats import translate_read_errors
from streetrisk.geo.io.limits import MAX_FEATURES, check_table_size

_WAY_TAGS = ("lanes", "maxspeed", "oneway", "junction", "bridge", "tunnel", "layer", "ref")
_POINT_TAGS = ("highway", "crossing", "traffic_calming", "railway", "public_transport", "shop", "amenity")
_SHOP_AMENITIES = ("restaurant", "cafe", "fast_food", "bar", "pub", "nightclub", "pharmacy", "bank", "marketplace")
_SCHOOL_AMENITIES = ("school", "kindergarten", "college", "university")


def read_osm(path: Path, highway_values: Iterable[str]) -> tuple[gpd.GeoDataFrame, pd.DataFrame]:
    """Return the ways whose `highway` tag is in `highway_values`, and the points of interest (`lon`, `lat`, `kind`)."""
    quoted_values = ", ".join(f"'{value}'" for value in highway_values)
    ways = _read_layer(path, "lines", f"highway IN ({quoted_values})", _WAY_TAGS)
    ways["osm_id"] = ways["osm_id"].astype("int64")
    nodes = _read_layer(path, "points", "highway IS NOT NULL OR other_tags IS NOT NULL", _POINT_TAGS)
    polygons = _read_layer(path, "multipolygons", "shop IS NOT NULL OR amenity IS NOT NULL", _POINT_TAGS)
    points_of_interest = pd.concat(
        [_extract_points_of_interest(nodes), _extract_points_of_interest(polygons)], ignore_index=True
    )
    return ways[["osm_id", "name", "highway", *_WAY_TAGS, "geometry"]], points_of_interest


def _read_layer(path: Path, layer: str, where: str, tags: Iterable[str]) -> gpd.GeoDataFrame:
    """Read the features that match the SQL condition `where`, with a column for each of `tags`."""
    with translate_read_errors("OSM PBF file"):
        # GDAL's custom index is faster, but fails on extracts whose node ids are out of order.
        # Without Arrow, pyogrio would preallocate 2 GB for `max_features` rows.
        features = pyogrio.read_dataframe(
            path, layer=layer, where=where, USE_CUSTOM_INDEXING="NO", max_features=MAX_FEATURES + 1, use_arrow=True
        )
    check_table_size(len(features))
    other_tags = features["other_tags"].astype("str")
    for tag in tags:
        if tag not in features:
            features[tag] = other_tags.str.extract(f'(?:^|,)"{tag}"=>"([^"]*)"', expand=False)
    return features


def _extract_points_of_interest(features: gpd.GeoDataFrame) -> pd.DataFrame:
    """Return one row for each kind that a feature's tags match, at the centre of the feature's bounds."""
    highway = features["highway"]
    crossing = features["crossing"]
    masks_by_kind = {
        "signal": (highway == "traffic_signals") | (crossing == "traffic_signals"),
        "crossing": ((highway == "crossing") | crossing.notna()) & ~crossing.isin(["no", "unmarked", "informal"]),
        "stop_sign": highway == "stop",
        "speed_bump": features["traffic_calming"].isin(["bump", "hump", "table", "cushion", "yes"]),
        "transit_stop": (
            (highway == "bus_stop")
            | (features["railway"] == "tram_stop")
            | features["public_transport"].isin(["platform", "stop_position"])
        ),
        "shop": features["shop"].notna() | features["amenity"].isin(_SHOP_AMENITIES),
        "school": features["amenity"].isin(_SCHOOL_AMENITIES),
    }
    bounds = shapely.bounds(features.geometry.to_numpy())
    centres = pd.DataFrame((bounds[:, :2] + bounds[:, 2:]) / 2, columns=["lon", "lat"])
    return pd.concat([centres[mask.to_numpy()].assign(kind=kind) for kind, mask in masks_by_kind.items()]).dropna()
