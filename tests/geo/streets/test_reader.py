from pathlib import Path

import pandas as pd
import pyrosm
import pytest

from streetrisk.errors import InvalidInputError
from streetrisk.geo.io.writer import write_features
from streetrisk.geo.streets.reader import ROAD_CLASSES, extract_streets, read_streets
from tests.support.synthetic_city import make_grid, make_lines

HELSINKI_PBF = Path(pyrosm.get_data("helsinki_pbf"))
GRAPHML = """<?xml version='1.0' encoding='utf-8'?>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="c" for="graph" attr.name="crs"/><key id="x" for="node" attr.name="x"/><key id="y" for="node" attr.name="y"/>
<key id="h" for="edge" attr.name="highway"/><key id="n" for="edge" attr.name="name"/>
<key id="g" for="edge" attr.name="geometry"/>
<graph edgedefault="directed"><data key="c">epsg:4326</data>
<node id="1"><data key="x">30</data><data key="y">0.5</data></node>
<node id="2"><data key="x">30.002</data><data key="y">0.5</data></node>
<edge source="1" target="2" id="0"><data key="h">['residential', 'primary']</data>
<data key="n">["St John's Road", 'B']</data></edge>
<edge source="2" target="1" id="1"><data key="g">LINESTRING (30.002 0.5, 30.001 0.501, 30 0.5)</data></edge>
</graph></graphml>"""


@pytest.mark.parametrize("extension", ["gpkg", "geojson", "zip", "parquet"])
def test_streets_round_trip_through_each_format_in_a_projected_crs(tmp_path, extension):
    large_id = 2**53 + 1  # A float64 cannot represent it.
    grid = make_grid(3).assign(name="Ünïcode 路", large_id=pd.array([large_id, None, 1, 2, 3, 4], "Int64"))
    path = tmp_path / f"streets.{extension}"
    write_features(grid.to_crs(32636), path, layer="streets")
    # Without an extension, the reader must detect the format from the content.
    features, streets = read_streets(path.rename(tmp_path / "upload"))
    assert list(streets.lines["id"]) == list(grid["id"])
    assert list(streets.lines["name"]) == list(grid["name"])
    assert streets.lines.geom_equals_exact(grid.geometry, 1e-7).all()
    assert features["large_id"][0] == large_id


def test_osmnx_graphml_gives_edges_with_attributes(tmp_path):
    path = tmp_path / "streets.graphml"
    path.write_text(GRAPHML)
    features, streets = read_streets(path)
    assert features[["u", "v", "key"]].to_numpy().tolist() == [[1, 2, 0], [2, 1, 1]]
    assert list(features.count_coordinates()) == [2, 3]
    assert streets.lines["name"][0] == "St John's Road"
    assert ROAD_CLASSES[streets.lines["rank"][0]] == "primary"


def test_osm_extract_gives_tags_and_points_of_interest():
    _, streets = read_streets(HELSINKI_PBF)
    assert "Mannerheimintie" in set(streets.lines["name"])
    assert streets.lines["speed_kmh"].median() == 30
    assert {"signal", "crossing", "transit_stop", "shop", "school"} <= set(streets.points_of_interest["kind"])


@pytest.mark.parametrize("extension", ["pbf", "gpkg", "geojson", "zip", "parquet", "graphml"])
def test_truncated_file_is_rejected(tmp_path, extension):
    path = tmp_path / f"streets.{extension}"
    if extension == "pbf":
        path.write_bytes(HELSINKI_PBF.read_bytes())
    elif extension == "graphml":
        path.write_text(GRAPHML)
    else:
        write_features(make_grid(60), path, layer="streets")
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 9 // 10])
    with pytest.raises(InvalidInputError):
        read_streets(path)


def test_tags_are_parsed_with_their_units_and_footways_are_dropped():
    paths_m = [[(0, 0), (99, 0)]] * 3
    features = make_lines(*paths_m, HIGHWAY=["primary_link", "footway", "A-road"], maxspeed=["30 mph", "5", "DE:urban"])
    lines = extract_streets(features).lines
    assert [ROAD_CLASSES[rank] for rank in lines["rank"]] == ["primary", "unknown"]
    assert list(lines["speed_kmh"]) == pytest.approx([48.28, float("nan")], abs=0.01, nan_ok=True)


def test_projected_file_without_a_crs_requires_the_crs_option(tmp_path):
    path = tmp_path / "streets.parquet"
    make_grid(3).to_crs(32636).set_crs(None, allow_override=True).to_parquet(path)
    with pytest.raises(InvalidInputError, match="`crs`") as error:
        read_streets(path)
    assert (error.value.code, error.value.parameters) == ("missing_crs", ("crs",))
    _, streets = read_streets(path, crs="32636")
    assert streets.lines.total_bounds[0] == pytest.approx(30)


def test_file_with_several_line_layers_requires_the_layer_option(tmp_path):
    path = tmp_path / "city.gpkg"
    make_grid(2).to_file(path, layer="rivers")
    make_grid(3).to_file(path, layer="roads")
    with pytest.raises(InvalidInputError, match=r"rivers, roads.*`layer`") as error:
        read_streets(path)
    assert (error.value.code, error.value.parameters) == ("ambiguous_layer", ("layer",))
    features, _ = read_streets(path, layer="roads")
    assert len(features) == 6
