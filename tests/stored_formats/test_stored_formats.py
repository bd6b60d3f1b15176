"""Compatibility with a store that an earlier release wrote. README.md describes the fixture."""

import base64
import io
import json
import os
import shutil
import tarfile
from pathlib import Path

import mapbox_vector_tile
import pandas as pd
import psycopg
import pytest
from PIL import Image

from streetrisk.service.context import Context
from streetrisk.service.worker.process import run_worker
from streetrisk.settings import Settings

ARCHIVE_PATH = Path(__file__).with_name("store-0005.tar.xz")
MVT_MEDIA_TYPE = "application/vnd.mapbox-vector-tile"
# These fields are generated for each response, so they may differ from the recording.
GENERATED_FIELDS = {"timeStamp"}
GENERATED_SENTENCE_FIELDS = {"note", "detail"}
# A job that runs now writes its own timestamps and sentences, and its digests depend on the Parquet writer's version.
JOB_GENERATED_FIELDS = {"fitted_at", "inputs", "gaps", "notes", "no_backtest"}
PANORAMA_FIELDS = ("id", "area", "file_name", "lat", "lon", "heading", "model", "source")
MODEL_JOB_FIELDS = {
    "panorama": PANORAMA_FIELDS,
    "panorama_search": PANORAMA_FIELDS,
    "clip": ("id", "area", "file_name", "lat", "lon", "model", "has_video", "has_annotated_video", "duration_s"),
    "pcpm": ("area", "detector", "loss", "period", "crossings", "crashes", "activated"),
}


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored_formats")
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(directory, filter="data")
    yield directory
    shutil.rmtree(directory)


@pytest.fixture
def snapshot_directory(archive_directory, settings):
    """The part of the archive that was written on the same database as `settings`."""
    return archive_directory / ("postgis" if settings.database_url else "sqlite")


@pytest.fixture
def loaded_recording(snapshot_directory, settings):
    """Load the snapshot into the empty store of `settings`, and return its recording."""
    data_directory = snapshot_directory / "data"
    # The file store replaces files and never edits them, so hard links are safe and avoid copying the weights.
    shutil.copytree(data_directory / "files", settings.data_dir / "files", copy_function=os.link)
    if settings.database_url:
        with psycopg.connect(settings.database_url) as connection:
            connection.execute((snapshot_directory / "dump.sql").read_bytes())
    else:
        shutil.copy(data_directory / "streetrisk.db", settings.data_dir)
    return read_recording(snapshot_directory)


def read_recording(snapshot_directory):
    return json.loads((snapshot_directory / "recording.json").read_text())


def authorise_client(client, recording, key_name="read"):
    client.headers["Authorization"] = f"Bearer {recording['keys'][key_name]}"
    return client


def decode_body(content, media_type):
    """Return a response body as JSON-like values that do not depend on its encoder."""
    if not content:
        return None
    if media_type.endswith("json"):
        return json.loads(content)
    if media_type == "text/csv":
        return json.loads(pd.read_csv(io.BytesIO(content)).to_json(orient="records", double_precision=15))
    if media_type.startswith("image/"):
        return Image.open(io.BytesIO(content)).convert("RGBA").tobytes()
    if media_type == MVT_MEDIA_TYPE:
        layers = mapbox_vector_tile.decode(content)
        return {name: sorted(layer["features"], key=get_feature_sort_key) for name, layer in layers.items()}
    return content


def get_feature_sort_key(feature):
    """Order by geometry, and crashes at one position by their number. A tile's feature order is not specified."""
    return json.dumps(feature["geometry"]), feature["properties"].get("crash", 0)


def decode_recorded_body(record):
    return record["json"] if "json" in record else decode_body(base64.b64decode(record["base64"]), record["media_type"])


def find_differences(actual, expected, path, ignored_fields=GENERATED_FIELDS, relative_tolerance=1e-9):
    """Yield a line for each value of `expected` that `actual` lacks or has changed. `actual` may have more fields."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        # The shipped detector's description comes with the release, and not from the store.
        if expected.get("name") == "street-compact":
            expected = {name: expected[name] for name in ("name", "active", "area_modules")}
        for name in expected.keys() - ignored_fields:
            if name not in actual:
                yield f"{path}.{name} is missing"
            elif name not in GENERATED_SENTENCE_FIELDS:
                yield from find_differences(
                    actual[name], expected[name], f"{path}.{name}", ignored_fields, relative_tolerance
                )
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        for index, items in enumerate(zip(actual, expected, strict=True)):
            yield from find_differences(*items, f"{path}[{index}]", ignored_fields, relative_tolerance)
    elif actual != (pytest.approx(expected, rel=relative_tolerance) if isinstance(expected, float) else expected):
        yield f"{path} is {actual!r:.200}, expected {expected!r:.200}"


def find_response_differences(client, recording):
    for path, record in recording["responses"].items():
        response = client.get(path)
        media_type = response.headers.get("content-type", "").partition(";")[0]
        if (response.status_code, media_type) != (record["status"], record["media_type"]):
            yield f"{path} is {response.status_code} {media_type}, expected {record['status']} {record['media_type']}"
        else:
            yield from find_differences(decode_body(response.content, media_type), decode_recorded_body(record), path)


def find_job_result_differences(client, jobs_by_kind):
    for kind, job in jobs_by_kind.items():
        response = client.get(f"/v1/jobs/{job['id']}/result?wait=300")
        assert response.status_code == 200, f"{kind}: {response.text}"
        actual = decode_body(response.content, job["result"]["media_type"])
        expected = decode_recorded_body(job["result"])
        if kind in MODEL_JOB_FIELDS:
            expected = {name: expected[name] for name in MODEL_JOB_FIELDS[kind]}
        yield from find_differences(actual, expected, kind, JOB_GENERATED_FIELDS, relative_tolerance=1e-3)


def test_comparison_reports_missing_and_changed_values_and_allows_new_fields():
    expected = {"rate": 1.0, "sites": [{"name": "A"}], "area": "town"}
    assert not list(find_differences(expected | {"new": 1}, expected, "body"))
    assert sorted(find_differences({"rate": 1.1, "sites": [{"name": "B"}]}, expected, "body")) == [
        "body.area is missing",
        "body.rate is 1.1, expected 1.0",
        "body.sites[0].name is 'B', expected 'A'",
    ]


def test_http_responses_match_the_recording(loaded_recording, make_client):
    client = authorise_client(make_client(), loaded_recording)
    assert list(find_response_differences(client, loaded_recording)) == []


def test_command_outputs_match_the_recording(loaded_recording, settings, run_cli):
    for command in loaded_recording["commands"]:
        exit_code, output, error_output = run_cli(settings, *command["arguments"], "--json")
        assert exit_code == 0, error_output
        assert list(find_differences(json.loads(output), command["json"], " ".join(command["arguments"]))) == []


def test_stored_keys_keep_their_roles(loaded_recording, make_client):
    client = make_client()
    statuses = {
        key_name: authorise_client(client, loaded_recording, key_name).post("/v1/areas/town/fit").status_code
        for key_name in loaded_recording["keys"]
    }
    assert statuses == {"write": 202, "read": 403, "revoked": 401}


@pytest.mark.parametrize("backup_source", ["sqlite", pytest.param("postgis", marks=pytest.mark.slow)])
def test_restored_backup_matches_the_recording(archive_directory, backup_source, settings, run_cli, make_client):
    recording = read_recording(archive_directory / backup_source)
    exit_code, _, error_output = run_cli(settings, "store", "restore", archive_directory / backup_source / "backup")
    assert exit_code == 0, error_output
    assert list(find_response_differences(authorise_client(make_client(), recording), recording)) == []


@pytest.mark.slow
def test_queued_jobs_give_the_recorded_results(loaded_recording, archive_directory, settings, make_client, monkeypatch):
    monkeypatch.setenv("STREETRISK_IMAGERY_PROVIDER", "folder")
    monkeypatch.setenv("STREETRISK_IMAGERY_FOLDER", str(archive_directory / "provider_images"))
    worker_settings = Settings(**settings.model_dump(exclude_unset=True))
    client = authorise_client(make_client(), loaded_recording)
    jobs_by_role = {"light": {}, "models": {}}
    for kind, job in loaded_recording["queued_jobs"].items():
        jobs_by_role["models" if kind in (*MODEL_JOB_FIELDS, "imagery") else "light"][kind] = job
    # The light jobs run first, as they did for the recording: a new panorama would change the backtest.
    for role, jobs_by_kind in jobs_by_role.items():
        with Context(worker_settings) as context, run_worker(context, [role]):
            assert list(find_job_result_differences(client, jobs_by_kind)) == []
