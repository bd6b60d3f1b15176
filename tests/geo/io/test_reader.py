import json
import sqlite3
import zipfile
from contextlib import closing

import pytest

from streetrisk.errors import InvalidInputError, TooLargeError
from streetrisk.geo.io import limits
from streetrisk.geo.io.reader import read_features
from tests.support.synthetic_city import make_grid


@pytest.fixture
def referenced_path(tmp_path):
    """A valid GeoPackage, which the file under test references and the reader must not open."""
    path = tmp_path / "other.gpkg"
    make_grid(2).to_file(path)
    return path


def make_vrt(source_path):
    """Return an OGR virtual data source, a format that reads its features from another file."""
    layer = f'<OGRVRTLayer name="other"><SrcDataSource>{source_path}</SrcDataSource></OGRVRTLayer>'
    return f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>"


def assert_rejected(path, message):
    with pytest.raises(InvalidInputError, match=message):
        read_features(path, geometry="LineString")


def test_malformed_geojson_feature_is_not_silently_dropped(tmp_path):
    path = tmp_path / "streets.geojson"
    path.write_text(make_grid(2).to_json().replace('"Feature"', '"feature"', 1))
    assert_rejected(path, "3 of the 4")


def test_vrt_with_a_geojson_extension_is_rejected(tmp_path, referenced_path):
    path = tmp_path / "streets.geojson"
    path.write_text(make_vrt(referenced_path))
    assert_rejected(path, "not a GeoPackage")


def test_vrt_with_shapefile_extensions_is_rejected(tmp_path, referenced_path):
    path = tmp_path / "streets.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for extension in ("shp", "shx", "dbf"):
            archive.writestr(f"../streets.{extension}", make_vrt(referenced_path))
    assert_rejected(path, "incomplete")


def test_geojson_with_a_linked_crs_is_rejected(tmp_path, referenced_path):
    path = tmp_path / "streets.geojson"
    collection = json.loads(make_grid(2).to_json())
    collection["CRS"] = {"type": "Link", "properties": {"href": str(referenced_path)}}
    path.write_text(json.dumps(collection))
    assert_rejected(path, "link")


def test_geopackage_with_a_virtual_table_is_rejected(tmp_path, referenced_path):
    path = tmp_path / "streets.gpkg"
    make_grid(2).to_file(path)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA writable_schema = ON")
        sql = f"CREATE VIRTUAL TABLE v USING VirtualOGR('{referenced_path}') -- USING rtree(id)"
        connection.execute("INSERT INTO sqlite_master VALUES ('table', 'v', 'v', 0, ?)", [sql])
    assert_rejected(path, "outside the GeoPackage")


def test_geopackage_layer_that_is_a_view_is_rejected(tmp_path):
    path = tmp_path / "streets.gpkg"
    make_grid(2).to_file(path, layer="streets")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript("ALTER TABLE streets RENAME TO source; CREATE VIEW streets AS SELECT * FROM source")
    assert_rejected(path, "is a view")


def test_sqlite_file_that_is_not_a_geopackage_is_rejected(tmp_path):
    path = tmp_path / "streets.sqlite"
    make_grid(2).to_file(path, driver="SQLite")
    assert_rejected(path, "not a readable GeoPackage")


def test_size_limit_applies_to_the_unpacked_archive(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10_000)
    path = tmp_path / "streets.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("streets.shp", bytes(100_000))
    with pytest.raises(TooLargeError):
        read_features(path, geometry="LineString")
