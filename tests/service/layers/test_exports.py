import gzip
import io
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import geopandas as gpd
import pandas as pd
import pytest
from pmtiles.reader import MemorySource, Reader, all_tiles

from streetrisk.service.layers.definitions import LAYERS
from tests.support.synthetic_city import CRASH_TABLE, import_and_fit
from tests.support.tiles import decode_tile_properties

pytestmark = pytest.mark.parametrize("settings", ["embedded"], indirect=True)


def download_export(client, layer_name, output_format):
    return client.get("/v1/areas/town/export", params={"layer": layer_name, "format": output_format}).content


def test_geopackage_has_a_data_dictionary_and_pmtiles_and_csv_have_every_feature(client, post_job, tmp_path):
    fit = import_and_fit(post_job)
    path = tmp_path / "sites.gpkg"
    path.write_bytes(download_export(client, "sites", "gpkg"))
    with closing(sqlite3.connect(path)) as package:
        documented_fields = [field for (field,) in package.execute("SELECT field FROM data_dictionary")]
        assert package.execute("SELECT f_table_name, useAsDefault FROM layer_styles").fetchall() == [("sites", 1)]
    assert [*documented_fields, "geometry"] == list(gpd.read_file(path, layer="sites").columns)

    for layer_name, key_name in (("cells", "h3"), ("sites", "site")):
        archive = MemorySource(download_export(client, layer_name, "pmtiles"))
        header = Reader(archive).header()
        assert (header["min_zoom"], header["max_zoom"]) == (LAYERS[layer_name].min_zoom, 14)
        max_zoom_tiles = [gzip.decompress(tile) for (zoom, _, _), tile in all_tiles(archive) if zoom == 14]
        keys = {feature[key_name] for tile in max_zoom_tiles for feature in decode_tile_properties(tile)}
        assert len(keys) == fit[layer_name]

    crashes = pd.read_csv(io.BytesIO(download_export(client, "crashes", "csv")))
    assert crashes.groupby(["year", "mode"]).size().equals(CRASH_TABLE.groupby(["year", "mode"]).size())
    assert client.get("/v1/areas/town/export?layer=panoramas").status_code == 409


def test_qgis_style_draws_every_pedestrian_crash(client, post_job, tmp_path):
    assert post_job("/v1/areas/town/crashes?fatal=severity=fatal", CRASH_TABLE.to_csv(index=False)).is_success
    path = tmp_path / "crashes.gpkg"
    path.write_bytes(download_export(client, "crashes", "gpkg"))
    with closing(sqlite3.connect(path)) as package:
        (style,) = package.execute("SELECT styleQML FROM layer_styles").fetchone()
        conditions = [rule.get("filter") for rule in ElementTree.fromstring(style).iter("rule")]
        counts = [package.execute(f"SELECT count(*) FROM crashes WHERE {sql}").fetchone()[0] for sql in conditions]
    assert sum(counts) == (CRASH_TABLE["mode"] == "pedestrian").sum()
