"""A reader of the GraphML files that OSMnx saves."""

import re
from pathlib import Path
from typing import BinaryIO
from xml.etree.ElementTree import ParseError

import geopandas as gpd
import pandas as pd
import shapely
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse
from pyproj import CRS
from pyproj.exceptions import CRSError

from streetrisk.errors import InvalidInputError
from streetrisk.geo.io.limits import check_table_size, count_occurrences

_EDGE_ID_COLUMNS = ("u", "v", "key")
_INT64_PATTERN = r"-?(0|[1-9]\d{0,17})"
_UTM_NORTH_EPSG_BASE = 32600
_UTM_SOUTH_EPSG_BASE = 32700

_NodePositions = dict[str, tuple[float, float]]


def read_graphml(path: Path) -> gpd.GeoDataFrame:
    """Return one row per edge, with `u`, `v`, `key`, and the edge's attributes as text."""
    check_table_size(count_occurrences(path, rb"<edge\b"))
    try:
        with path.open("rb") as file:
            edges, node_positions, crs = _parse_graph(file)
        geometries = [_pop_edge_geometry(edge, node_positions) for edge in edges]
    except (ParseError, DefusedXmlException, KeyError, TypeError, ValueError, CRSError, shapely.GEOSException) as error:
        raise InvalidInputError(
            "The file is not GraphML with x and y on every node. Save it with osmnx.save_graphml.",
            code="invalid_graphml",
        ) from error
    column_names = dict.fromkeys([*_EDGE_ID_COLUMNS, *(name for edge in edges for name in edge)])
    table = pd.DataFrame(edges, columns=list(column_names))
    for column in _EDGE_ID_COLUMNS:
        if table[column].astype("str").str.fullmatch(_INT64_PATTERN).all():
            table[column] = table[column].astype("int64")
    return gpd.GeoDataFrame(table, geometry=geometries, crs=crs)


def _parse_graph(file: BinaryIO) -> tuple[list[dict[str, str]], _NodePositions, CRS | None]:
    """Return each edge's attributes, the node positions by node id, and the CRS."""
    attribute_names: dict[str, str] = {}
    node_positions: _NodePositions = {}
    edges: list[dict[str, str]] = []
    crs = None
    for _, element in iterparse(file):
        tag = element.tag.rpartition("}")[2]
        if tag == "key":
            attribute_names[element.get("id")] = element.get("attr.name")
        elif tag in ("node", "edge", "graph"):
            attributes = {attribute_names[data.get("key")]: data.text for data in element.iterfind("{*}data")}
            if tag == "node":
                node_positions[element.get("id")] = float(attributes["x"]), float(attributes["y"])
            elif tag == "edge":
                edge_id = {"u": element.get("source"), "v": element.get("target"), "key": element.get("id", "0")}
                edges.append(attributes | edge_id)
            else:
                crs = _parse_graph_crs(attributes.get("crs") or "")
            element.clear()
            check_table_size(max(len(edges), len(node_positions)), len(attribute_names))
    return edges, node_positions, crs


def _pop_edge_geometry(edge: dict[str, str], node_positions: _NodePositions) -> shapely.Geometry:
    if wkt := edge.pop("geometry", None):
        return shapely.from_wkt(wkt)
    # OSMnx omits the geometry of a straight edge.
    return shapely.LineString([node_positions[edge["u"]], node_positions[edge["v"]]])


def _parse_graph_crs(text: str) -> CRS | None:
    """Parse an EPSG code, or the UTM definition of older OSMnx. Other definitions can reference local files."""
    if epsg_match := re.search(r"epsg:(\d+)", text, re.IGNORECASE):
        return CRS.from_epsg(epsg_match[1])
    if zone_match := re.search(r"\+proj=utm \+zone=(\d+)", text):
        epsg_base = _UTM_SOUTH_EPSG_BASE if "+south" in text else _UTM_NORTH_EPSG_BASE
        return CRS.from_epsg(epsg_base + int(zone_match[1]))
    return None
