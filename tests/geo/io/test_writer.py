import json
import zipfile

import geopandas as gpd
import pandas as pd
import pytest
import shapely

from streetrisk.errors import InvalidInputError, UnsupportedFormatError
from streetrisk.geo.io.reader import read_features
from streetrisk.geo.io.writer import add_columns, to_csv, write_features
from tests.support.synthetic_city import make_grid, make_lines


@pytest.mark.parametrize("feature_ids", [[70, 5], ["b", "a"]])
def test_geojson_feature_ids_round_trip(tmp_path, feature_ids):
    input_path = tmp_path / "input.geojson"
    output_path = tmp_path / "output.geojson"
    collection = json.loads(make_lines([(0, 0), (99, 0)], [(0, 50), (99, 50)]).to_json())
    for feature, feature_id in zip(collection["features"], feature_ids, strict=True):
        feature["id"] = feature_id
    input_path.write_text(json.dumps(collection))

    features = read_features(input_path, geometry="LineString")
    write_features(add_columns(features, pd.DataFrame({"risk": [1, 2]})), output_path, layer="streets")
    assert [feature["id"] for feature in json.loads(output_path.read_text())["features"]] == feature_ids


def test_parquet_with_two_geometry_columns_can_be_written_as_geopackage(tmp_path):
    grid = make_grid(2)
    grid.rename_geometry("shape").assign(geometry="text", start=grid.boundary).to_parquet(tmp_path / "input.parquet")
    features = read_features(tmp_path / "input.parquet", geometry="LineString")
    write_features(features, tmp_path / "output.gpkg", layer="streets")
    assert gpd.read_file(tmp_path / "output.gpkg")["input_geometry"][0] == "text"


def test_colliding_column_and_non_unique_fid_are_preserved(tmp_path):
    features = add_columns(make_grid(2).assign(Risk="original", fid="duplicate"), pd.DataFrame({"risk": range(4)}))
    write_features(features, tmp_path / "output.gpkg", layer="streets")
    last_row = gpd.read_file(tmp_path / "output.gpkg").iloc[-1]
    assert last_row[["input_Risk", "fid", "risk"]].tolist() == ["original", "duplicate", 3]


def test_csv_escapes_spreadsheet_formulas():
    table = pd.DataFrame({"=h": ["=1+1", "-5", None], "n": [-1, 2, 3]})
    assert to_csv(table) == b""""'=h","n"\n"'=1+1",-1\n"-5",2\n,3\n"""


def test_unsupported_extension_is_rejected(tmp_path):
    with pytest.raises(UnsupportedFormatError, match="gpkg"):
        write_features(make_grid(2), tmp_path / "output.dxf", layer="streets")


@pytest.mark.parametrize("extension", ["json", "geopackage", "geoparquet", "shapefile"])
def test_format_aliases_are_accepted_as_extensions(tmp_path, extension):
    path = tmp_path / f"output.{extension}"
    write_features(make_grid(2), path, layer="streets")
    assert len(read_features(path, geometry="LineString")) == 4


def test_shapefile_members_are_named_after_the_layer(tmp_path):
    write_features(make_grid(2), tmp_path / "output.zip", layer="streets")
    with zipfile.ZipFile(tmp_path / "output.zip") as archive:
        assert archive.namelist() == [f"streets.{extension}" for extension in ("cpg", "dbf", "prj", "shp", "shx")]


def test_failed_write_leaves_the_existing_file_unchanged(tmp_path):
    path = tmp_path / "output.zip"
    path.write_bytes(b"existing")
    # A shapefile cannot mix geometry types.
    features = gpd.GeoDataFrame(geometry=[shapely.Point(0, 0), shapely.LineString([(0, 0), (1, 1)])], crs=4326)
    with pytest.raises(InvalidInputError, match="cannot be written as zip") as error:
        write_features(features, path, layer="streets")
    assert str(tmp_path) not in str(error.value)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"existing"
