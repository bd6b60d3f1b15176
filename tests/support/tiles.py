"""Tile addressing and decoding."""

import math

import mapbox_vector_tile

from streetrisk.geo.tiles.grid import Tile


def get_tile_at(lat, lon, zoom):
    x = (lon + 180) / 360
    y = (1 - math.asinh(math.tan(math.radians(lat))) / math.pi) / 2
    return Tile(zoom, int(x * 2**zoom), int(y * 2**zoom))


def decode_tile_properties(content):
    """Return the properties of each feature of a vector tile, which has one layer or is empty."""
    if not content:
        return []
    (layer,) = mapbox_vector_tile.decode(content).values()
    return [feature["properties"] for feature in layer["features"]]


def fetch_tile_cells(client, lat, lon, zoom=15):
    """Return the properties of each cell in the tile that contains a point, by H3 index."""
    tile = get_tile_at(lat, lon, zoom)
    response = client.get(f"/tiles/cells/{tile.z}/{tile.x}/{tile.y}.mvt")
    assert response.status_code == (200 if response.content else 204)
    return {cell["h3"]: cell for cell in decode_tile_properties(response.content)}
