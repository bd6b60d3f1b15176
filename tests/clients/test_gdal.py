"""GDAL's command-line programs as clients of a real server with a real city."""

import json
import re
import subprocess
from typing import NamedTuple

import httpx
import pytest

from streetrisk.settings import Settings
from tests.support.servers import build_command, build_environment, run_service

pytestmark = pytest.mark.slow


class City(NamedTuple):
    client: httpx.Client
    feature_counts: dict[str, int]

    @property
    def ogc_source(self):
        return f"OAPIF:{self.client.base_url}/ogc"


@pytest.fixture(scope="module")
def helsinki(real_data, tmp_path_factory):
    environment = build_environment(Settings(data_dir=tmp_path_factory.mktemp("gdal"), database_url=None))
    city_directory = real_data / "cities/helsinki"
    for arguments in (
        ("import", "streets", city_directory / "streets.osm.pbf"),
        ("import", "crashes", city_directory / "crashes_fit.csv"),
        ("fit",),
    ):
        subprocess.run(build_command(*arguments), env=environment, check=True)
    with run_service(environment, "--no-worker") as (_, client):
        area = client.get("/v1/areas/default").json()
        fit_counts = {layer_name: area["fit"][layer_name] for layer_name in ("cells", "sites", "corridors")}
        yield City(client, fit_counts | {"crashes": area["crash_files"][0]["crashes"], "panoramas": 0})


@pytest.fixture
def run_gdal(require_program):
    def run_program(name, *arguments):
        command = [require_program(name), "--config", "GDAL_HTTP_PROXY", "", *map(str, arguments)]
        process = subprocess.run(command, capture_output=True, text=True, check=True)
        assert process.stderr == ""
        return process.stdout

    return run_program


@pytest.mark.parametrize("layer_name", ["cells", "sites", "corridors", "crashes", "panoramas"])
def test_paging_returns_every_feature_once(run_gdal, helsinki, layer_name):
    output = run_gdal(
        "ogr2ogr", "-f", "GeoJSON", "/vsistdout/", helsinki.ogc_source, layer_name, "-oo", "PAGE_SIZE=200"
    )
    features = json.loads(output)["features"]
    assert len({json.dumps(feature) for feature in features}) == len(features) == helsinki.feature_counts[layer_name]
    assert all(feature["geometry"] for feature in features)


def test_empty_layer_has_the_declared_column_types(run_gdal, helsinki):
    summary = run_gdal("ogrinfo", "-so", helsinki.ogc_source, "panoramas")
    assert re.findall(r"^(heading|calibrated|h3): (\S+)", summary, re.MULTILINE) == [
        ("h3", "String"),
        ("heading", "Real"),
        ("calibrated", "Integer(Boolean)"),
    ]


def test_attribute_and_spatial_filters_select_features(run_gdal, helsinki):
    filters = ("-where", "site <= 50 AND area = 'default'", "-spat", 24, 60, 26, 61)
    output = run_gdal("ogrinfo", "-q", helsinki.ogc_source, "sites", *filters)
    assert output.count("OGRFeature(sites)") == 50 < helsinki.feature_counts["sites"]


@pytest.mark.parametrize("extension", ["gpkg", "geojson", "csv", "zip"])
@pytest.mark.parametrize("layer_name", ["cells", "sites", "corridors", "crashes"])
def test_export_opens_with_every_feature(run_gdal, helsinki, tmp_path, layer_name, extension):
    path = tmp_path / f"{layer_name}.{extension}"
    response = helsinki.client.get("/v1/areas/default/export", params={"layer": layer_name, "format": extension})
    path.write_bytes(response.content)
    summary = run_gdal("ogrinfo", "-ro", "-so", f"/vsizip/{path}" if extension == "zip" else path, layer_name)
    assert f"Feature Count: {helsinki.feature_counts[layer_name]}\n" in summary


def test_vector_tile_opens(run_gdal, helsinki, tmp_path):
    path = tmp_path / "11-1165-592.pbf"
    path.write_bytes(helsinki.client.get("/tiles/corridors/11/1165/592.mvt").content)
    summary = run_gdal("ogrinfo", "-so", "-al", path)
    assert int(re.search(r"Feature Count: (\d+)", summary)[1]) > 20
