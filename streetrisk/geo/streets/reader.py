"""A reader of street files, which returns the same table of drivable lines for every supported format."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from streetrisk.errors import InvalidInputError
from streetrisk.geo.crs import to_wgs84
from streetrisk.geo.io.formats import detect_format
from streetrisk.geo.io.osm import read_osm
from streetrisk.geo.io.reader import read_features
from streetrisk.geo.tabular.columns import find_column

# From the highest class to the lowest. A street's `rank` is its index in this tuple.
ROAD_CLASSES = ("motorway", "trunk", "primary", "secondary", "tertiary", "residential", "living_street", "unknown")
UNKNOWN_RANK = ROAD_CLASSES.index("unknown")

_NON_DRIVABLE_RANK = -1
_RANKS_BY_HIGHWAY = {
    **{name: rank for rank, name in enumerate(ROAD_CLASSES[:UNKNOWN_RANK])},
    **{f"{name}_link": rank for rank, name in enumerate(ROAD_CLASSES[: ROAD_CLASSES.index("residential")])},
    "unclassified": ROAD_CLASSES.index("residential"),
}
_NON_DRIVABLE_HIGHWAYS = frozenset({
    "service", "footway", "path", "cycleway", "steps", "pedestrian", "track", "bridleway", "corridor", "platform",
    "elevator", "proposed", "construction", "raceway", "busway", "bus_guideway", "escape", "abandoned", "razed",
    *(f"track_grade{grade}" for grade in range(1, 6)),
})  # fmt: skip
_ID_COLUMNS = ("id", "osmid", "segmentid", "streetid", "linkid", "edgeid", "objectid", "gid", "fid")
_NAME_COLUMNS = ("name", "streetname", "street", "fullname", "stname", "roadname", "nome", "nombre", "nom", "strasse")
_CLASS_COLUMNS = ("highway", "fclass", "roadclass", "class")
_SPEED_COLUMNS = ("maxspeed", "speedkph", "speedkmh")
_FALSE_VALUES = ("", "no", "false", "f", "n", "0", "0.0", "nan", "none", "building_passage")
_LINE_TYPES = (shapely.GeometryType.LINESTRING, shapely.GeometryType.MULTILINESTRING)
_MAX_LANES = 20
_MAX_SPEED = 150  # in km/h or mph
_KMH_PER_MPH = 1.609344


@dataclass(frozen=True)
class Streets:
    """The drivable streets of a file. An attribute that the file does not give is null, never zero."""

    # `id`, `name`, `rank`, `lanes`, `speed_kmh`, `level` (1 on a bridge, -1 in a tunnel) and WGS 84 geometry.
    # The index is the feature's row in the file.
    lines: gpd.GeoDataFrame
    points_of_interest: pd.DataFrame  # `lon`, `lat` and `kind`


def read_streets(path: Path, *, crs: str | None = None, layer: str | None = None) -> tuple[gpd.GeoDataFrame, Streets]:
    """Return the file's unmodified features, and the drivable streets among them."""
    if detect_format(path) == "pbf":
        features, points_of_interest = read_osm(path, _RANKS_BY_HIGHWAY)
        return features, extract_streets(features, points_of_interest=points_of_interest)
    features = read_features(path, geometry="LineString", layer=layer, crs=crs)
    return features, extract_streets(features)


def extract_streets(features: gpd.GeoDataFrame, *, points_of_interest: pd.DataFrame | None = None) -> Streets:
    """Select the drivable lines of `features`, and parse their attributes."""
    id_column = find_column(features.columns, _ID_COLUMNS)
    ids = features[id_column] if id_column else features.index.to_series()
    names = _parse_column(features, _NAME_COLUMNS, _parse_name).astype("str")
    route_numbers = _parse_column(features, ["ref"], _parse_name).astype("str")
    is_bridge = _parse_column(features, ["bridge"], _parse_boolean)
    is_tunnel = _parse_column(features, ["tunnel"], _parse_boolean)
    lines = gpd.GeoDataFrame(
        {
            "id": ids.astype("str").str.replace("\0", ""),
            "name": names.fillna(route_numbers),
            "rank": _parse_column(features, _CLASS_COLUMNS, _parse_rank).astype("int64"),
            "lanes": _parse_column(features, ["lanes"], _parse_lanes),
            "speed_kmh": _parse_column(features, _SPEED_COLUMNS, _parse_speed_kmh),
            "level": is_bridge.astype("int64") - is_tunnel.astype("int64"),
        },
        geometry=to_wgs84(features.geometry),
    )
    geometries = lines.geometry.to_numpy()
    is_line = np.isin(shapely.get_type_id(geometries), _LINE_TYPES) & (shapely.length(geometries) > 0)
    lines = lines[is_line & (lines["rank"] != _NON_DRIVABLE_RANK)]
    if lines.empty:
        raise InvalidInputError(
            f"None of the file's {len(features):,} features is a drivable street. "
            "Expected street centre lines; footways, paths and service roads are ignored.",
            code="no_drivable_streets",
        )
    if points_of_interest is None:
        points_of_interest = pd.DataFrame({"lon": np.empty(0), "lat": np.empty(0), "kind": pd.Series(dtype="str")})
    return Streets(lines, points_of_interest)


def _parse_column(features: gpd.GeoDataFrame, names: Sequence[str], parse: Callable[[str], object]) -> pd.Series:
    """Apply `parse` to the column that matches `names`, once per distinct value. A missing value is parsed as ""."""
    column = find_column(features.columns, names)
    if column is None:
        return pd.Series(parse(""), features.index)
    codes, distinct_values = pd.factorize(features[column].astype("str").fillna(""))
    return pd.Series([parse(value) for value in distinct_values]).take(codes).set_axis(features.index)


def _parse_rank(text: str) -> int:
    """Return the rank of the highest class in `text`. OSMnx writes the classes of merged ways as a list."""
    words = re.findall(r"\w+", text.lower().replace("living street", "living_street"))
    if ranks := [_RANKS_BY_HIGHWAY[word] for word in words if word in _RANKS_BY_HIGHWAY]:
        return min(ranks)
    return _NON_DRIVABLE_RANK if words and _NON_DRIVABLE_HIGHWAYS.issuperset(words) else UNKNOWN_RANK


def _parse_name(text: str) -> str | None:
    """Collapse whitespace. Of an OSMnx list of names, return the first."""
    if list_match := re.match(r"""\[(['"])(.*?)\1[,\s\]]""", text):
        text = list_match[2]
    return " ".join(text.replace("\0", " ").split()) or None


def _parse_max_number(text: str, limit: float) -> float:
    """Return the largest number in `text` that is positive and at most `limit`, or NaN."""
    numbers = [float(number) for number in re.findall(r"\d+(?:\.\d+)?", text)]
    return max((number for number in numbers if 0 < number <= limit), default=np.nan)


def _parse_lanes(text: str) -> float:
    return _parse_max_number(text, _MAX_LANES)


def _parse_speed_kmh(text: str) -> float:
    return _parse_max_number(text, _MAX_SPEED) * (_KMH_PER_MPH if "mph" in text.lower() else 1)


def _parse_boolean(text: str) -> bool:
    return text.strip().lower() not in _FALSE_VALUES
