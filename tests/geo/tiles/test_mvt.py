import mapbox_vector_tile
import numpy as np
import pyarrow as pa
import pytest
import shapely

from streetrisk.geo.tiles.geometry import GeometryArray
from streetrisk.geo.tiles.grid import EXTENT
from streetrisk.geo.tiles.mvt import encode_layer

FEATURE_COUNT = 100


def make_random_geometry(kind, generator):
    points = generator.integers(-64, EXTENT + 64, (generator.integers(6, 200), 2))
    if kind == "point":
        return shapely.Point(points[0])
    if kind == "line":
        # Each point is repeated, because the encoder must drop zero-length segments.
        parts = np.array_split(points, generator.integers(1, 4))
        return shapely.MultiLineString([np.repeat(part, 2, axis=0) for part in parts])
    return shapely.orient_polygons(shapely.MultiPoint(points).convex_hull)


@pytest.mark.parametrize("kind", ["point", "line", "polygon"])
def test_encoded_layer_round_trips_through_a_reference_decoder(kind):
    generator = np.random.default_rng(0)
    geometries = np.array([make_random_geometry(kind, generator) for _ in range(FEATURE_COUNT)])
    columns = {
        "name": pa.array(["São João" * (index % 30) for index in range(FEATURE_COUNT)]),
        "rate": pa.array([None if index % 3 else generator.normal() for index in range(FEATURE_COUNT)]),
        "count": pa.array(generator.integers(-(2**40), 2**40, FEATURE_COUNT)),
        "flag": pa.array([index % 2 == 0 for index in range(FEATURE_COUNT)]),
        "all_null": pa.nulls(FEATURE_COUNT, pa.float64()),
    }
    content = encode_layer("test_layer", GeometryArray.from_shapely(kind, geometries), columns)

    layer = mapbox_vector_tile.decode(content, default_options={"y_coord_down": True})["test_layer"]
    assert (layer["version"], layer["extent"], len(layer["features"])) == (2, EXTENT, FEATURE_COUNT)
    for feature, geometry, row in zip(layer["features"], geometries, pa.table(columns).to_pylist(), strict=True):
        decoded = shapely.geometry.shape(feature["geometry"])
        expected = shapely.remove_repeated_points(geometry)
        assert shapely.get_coordinates(decoded).tolist() == shapely.get_coordinates(expected).tolist()
        assert shapely.get_num_geometries(decoded) == shapely.get_num_geometries(expected)
        assert feature["properties"] == {name: value for name, value in row.items() if value is not None}
