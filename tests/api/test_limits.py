"""Each input limit at its real size, against a service whose processes have a tight memory limit."""

import io
import json
import resource
import sqlite3
import struct
import zipfile
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pyrosm
import pytest

from streetrisk.geo.io import limits
from streetrisk.settings import Settings
from tests.support import synthetic_city
from tests.support.servers import build_environment, run_service
from tests.support.videos import encode_video, make_frame

pytestmark = pytest.mark.slow

MB = 2**20
MEMORY_HEADROOM_BYTES = 400 * MB
EXCESS_COUNT = limits.MAX_FEATURES + 1
STREETS_PATH = "/v1/areas/town/streets?wait=120"
CRASHES_PATH = "/v1/areas/town/crashes?wait=120"


def limit_memory(process):
    max_bytes = process.memory_info().data + MEMORY_HEADROOM_BYTES
    process.rlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))


@pytest.fixture(scope="module")
def limited_client(tmp_path_factory):
    """A client of a service with a memory limit. At teardown, no process may have died."""
    settings = Settings(data_dir=tmp_path_factory.mktemp("data"), database_url=None, files_url=None, redis_url=None)
    # Arrow's default allocator reserves a gigabyte at a time, which would count against the limit.
    with run_service(build_environment(settings) | {"ARROW_DEFAULT_MEMORY_POOL": "system"}) as (process, client):
        assert client.post(STREETS_PATH, files={"file": synthetic_city.make_grid(2).to_json()}).status_code == 200
        processes = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
        for service_process in processes:
            limit_memory(service_process)
        yield client
        assert len(processes) == 2
        assert all(service_process.is_running() for service_process in processes)


def make_png_header(width, height):
    def make_chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    return (
        b"\x89PNG\r\n\x1a\n"
        + make_chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + make_chunk(b"IDAT")
    )


def make_archive(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=4) as file:
        for name, member in members.items():
            file.writestr(name, member)
    return content.getvalue()


def make_parquet(column):
    pq.write_table(pa.table({"name": column}), content := io.BytesIO(), store_schema=False)
    return content.getvalue()


def make_oversized_geopackage(directory):
    synthetic_city.make_grid(2).to_file(directory / "a.gpkg", layer="a", SPATIAL_INDEX="NO")
    with closing(sqlite3.connect(directory / "a.gpkg")) as database, database:
        # Without its trigger, the file still states that it has four features.
        database.execute("DROP TRIGGER trigger_insert_feature_count_a")
        numbers = f"WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {EXCESS_COUNT})"
        database.execute(f"INSERT INTO a (name) {numbers} SELECT NULL FROM n")
    return (directory / "a.gpkg").read_bytes()


def make_oversized_shapefile(directory):
    synthetic_city.make_grid(2).to_file(directory / "a.shp")
    parts = {path.name: path.read_bytes() for path in directory.iterdir()}
    return make_archive(parts | {"a.shx": parts["a.shx"] + bytes(8 * EXCESS_COUNT)})


def make_oversized_video(_):
    return encode_video([np.zeros((4400, 8192, 3), np.uint8)], preset="ultrafast")


def make_geojson_with_distinct_properties(_):
    features = [{"type": "Feature", "properties": {f"p{index}": 1}, "geometry": None} for index in range(50_000)]
    return json.dumps({"type": "FeatureCollection", "features": features})


OVERSIZED_FILES = {
    "pixels": ("/v1/panoramas?lat=1&lon=1", lambda _: make_png_header(16_000, 16_000), 413, "pixels"),
    "video length": ("/v1/clips", lambda _: encode_video([make_frame()] * 3, times_s=[0, 1, 1900]), 413, "30 minutes"),
    "video pixels": ("/v1/clips", make_oversized_video, 413, "8K"),
    "GeoJSON features": (
        STREETS_PATH,
        lambda _: b'{"features":[' + b'{"type":"Feature"},' * EXCESS_COUNT,
        413,
        "records",
    ),
    "GeoJSON columns": (STREETS_PATH, make_geojson_with_distinct_properties, 413, "columns"),
    "GeoJSON depth": (STREETS_PATH, lambda _: b'{"features":' + b"[" * MB, 422, "deep"),
    "GeoPackage features": (STREETS_PATH, make_oversized_geopackage, 413, "records"),
    "shapefile features": (STREETS_PATH, make_oversized_shapefile, 413, "records"),
    "GraphML edges": (STREETS_PATH, lambda _: b"<graphml>" + b"<edge/>" * EXCESS_COUNT, 413, "records"),
    "Parquet rows": (STREETS_PATH, lambda _: make_parquet(pa.nulls(EXCESS_COUNT)), 413, "records"),
    "Parquet expansion": (
        STREETS_PATH,
        lambda _: make_parquet(pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 100_000])),
        413,
        "GiB",
    ),
    "archive expansion": (
        CRASHES_PATH,
        lambda _: make_archive({"[Content_Types].xml": bytes(80 * MB)}),
        413,
        "times its size",
    ),
    "archive members": (
        STREETS_PATH,
        lambda _: make_archive({f"{index}.shp": b"" for index in range(10_001)}),
        413,
        "members",
    ),
    "CSV rows": (CRASHES_PATH, lambda _: b"lat,lon\n" + b"1,1\n" * EXCESS_COUNT, 413, "records"),
    "CSV cells": (CRASHES_PATH, lambda _: ",".join(f"c{n}" for n in range(999)) + "\n1" * MB, 413, "cells"),
    "CSV line": (CRASHES_PATH, lambda _: b"lat,lon\n1,1\n" + b"1," * 30 * MB, 413, "characters"),
    "points in CSV": ("/v1/risk", lambda _: b"lat,lon\n" + b"1,1\n" * 4 * MB, 413, "batches"),
    "points in JSON": ("/v1/risk", lambda _: b"[" + b'{"lat":1,"lon":1},' * 3 * MB, 413, "batches"),
    "values in JSON": ("/v1/risk", lambda _: b"[" + b"[]," * 20 * MB, 413, "too many values"),
}


@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_oversized_file_is_rejected_before_it_is_loaded(limited_client, tmp_path, name):
    path, make_file, status, expected_text = OVERSIZED_FILES[name]
    response = limited_client.post(path, files={"file": make_file(tmp_path)})
    assert response.status_code == status, response.text
    assert expected_text in response.text


def test_small_osm_extract_fits_in_the_memory_limit(limited_client):
    extract = Path(pyrosm.get_data("helsinki_pbf")).read_bytes()
    assert limited_client.post(STREETS_PATH, files={"file": extract}).json()["street_km"] > 10


@pytest.mark.parametrize("declares_length", [True, False])
@pytest.mark.parametrize("path", ["/v1/panoramas", "/v1/areas/town/countermeasure"])
def test_oversized_upload_is_rejected(limited_client, path, declares_length):
    parts = [b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n', *[bytes(MB)] * 513]
    headers = {"content-type": "multipart/form-data; boundary=b"}
    if declares_length:
        headers["content-length"] = str(sum(map(len, parts)))
    assert limited_client.post(path, content=iter(parts), headers=headers).status_code == 413


@pytest.mark.parametrize("path", ["/v1/risk", "/v1/areas/town/fit", "/v1/areas/town/countermeasure"])
def test_deep_json_and_oversized_forms_are_rejected(limited_client, path):
    response = limited_client.post(path, content=b"[" * 100_000, headers={"content-type": "application/json"})
    assert response.status_code == 422
    assert "recursion limit" in response.text
    assert limited_client.post(path, files=[("file", bytes(20_000))] * 101).status_code == 413


def test_full_queue_and_exceeded_rate_limit_give_429(embedded_settings):
    overrides = {"STREETRISK_MAX_QUEUED_JOBS": "2", "STREETRISK_REQUESTS_PER_MINUTE": "20"}
    with run_service(build_environment(embedded_settings) | overrides, "--no-worker") as (process, client):
        limit_memory(psutil.Process(process.pid))
        responses = [client.post("/v1/areas/town/streets", files={"file": b"streets"}) for _ in range(3)]
        assert [response.status_code for response in responses] == [202, 202, 429]
        assert (responses[-1].json()["code"], responses[-1].headers["retry-after"]) == ("queue_full", "5")
        assert len(list(embedded_settings.data_dir.glob("files/uploads/*"))) == 2
        # Enough requests to exceed the limit even if a new minute starts among them.
        assert {client.get("/v1/jobs").status_code for _ in range(42)} == {200, 429}
        assert client.get("/readyz").status_code == 200
