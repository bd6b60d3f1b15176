"""Moving, backing up and restoring a store, and upgrading an old one."""

import json
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from streetrisk.errors import OutageError
from streetrisk.geo.cells import format_cell, format_cell_wkt, latlon_to_cell
from streetrisk.service.admin import access_keys
from streetrisk.service.context import DATABASE_FILE, Context
from streetrisk.service.jobs import lifecycle as job_lifecycle
from streetrisk.service.worker.process import run_worker
from streetrisk.store import backup
from streetrisk.store.migrate import VERSION_TABLE, upgrade_schema
from streetrisk.store.schema import metadata
from tests.support import synthetic_city
from tests.support.images import LYON, make_image_bytes
from tests.support.servers import build_environment, run_service, wait_until
from tests.support.tiles import fetch_tile_cells


def read_store(settings):
    """Return the rows of all tables and the content of all files."""
    with Context(settings) as context, context.database.read() as connection:
        rows = {name: sorted(map(repr, connection.execute(table.select()))) for name, table in metadata.tables.items()}
        return rows, {key: context.files.read(key) for key in context.files.list_files()}


@pytest.mark.slow
@pytest.mark.parametrize("settings", ["embedded"], indirect=True)
def test_store_survives_move_backup_and_restore(
    run_cli, client, context, post_job, embedded_settings, postgis_settings, s3_url, tmp_path
):
    synthetic_city.import_and_fit(post_job)
    streets = synthetic_city.make_grid().to_json(drop_id=True)
    queued_job_id = client.post("/v1/networks/score?area=town&format=csv", files={"file": streets}).json()["id"]
    access_keys.create_key(context, "map", "read")
    original_contents = read_store(embedded_settings)

    cluster_settings = postgis_settings.model_copy(update={"files_url": s3_url})
    exit_code, output, _ = run_cli(cluster_settings, "store", "move", "--json")
    assert exit_code == 0
    report = json.loads(output)
    assert (report["rows"]["crashes"], report["files"]) == (len(synthetic_city.CRASH_TABLE), 1)
    assert read_store(cluster_settings) == read_store(embedded_settings) == original_contents

    backup_directory = tmp_path / "backup"
    assert run_cli(cluster_settings, "store", "backup", backup_directory)[0] == 0
    backup_database = (backup_directory / DATABASE_FILE).read_bytes()
    restored_settings = embedded_settings.model_copy(update={"data_dir": tmp_path / "restored"})
    assert run_cli(restored_settings, "store", "restore", backup_directory)[0] == 0
    assert read_store(restored_settings) == original_contents
    assert (backup_directory / DATABASE_FILE).read_bytes() == backup_database

    for copy_settings in (cluster_settings, restored_settings):
        assert "already contains data" in run_cli(copy_settings, "store", "restore", backup_directory)[2]
        with Context(copy_settings) as copy_context, run_worker(copy_context):
            assert wait_until(lambda: job_lifecycle.get_job(copy_context, queued_job_id).has_ended)
            with job_lifecycle.open_result(copy_context, queued_job_id) as result:
                assert b"expected_per_year" in result.read()


def test_failed_backup_leaves_no_files(run_cli, embedded_settings, tmp_path, monkeypatch):
    def raise_outage(*_):
        raise OutageError("The database is unavailable: connection lost")

    assert "contains no store" in run_cli(embedded_settings, "store", "backup", tmp_path / "backups" / "one")[2]
    run_cli(embedded_settings, "keys", "create")
    monkeypatch.setattr(backup, "copy_rows", raise_outage)
    assert run_cli(embedded_settings, "store", "backup", tmp_path / "backups" / "one")[0] == 1
    assert list((tmp_path / "backups").iterdir()) == []


def test_copied_metadata_covers_every_table(embedded_settings):
    with Context(embedded_settings) as context:
        assert set(sa.inspect(context.database.engine).get_table_names()) == {*metadata.tables, VERSION_TABLE}


def write_revision_0001_store(settings, image):
    """Store one panorama and two jobs, with the columns of revision 0001."""
    settings.data_dir.mkdir()
    url = (settings.database_url or f"sqlite:///{settings.data_dir / DATABASE_FILE}").replace("ql:", "ql+psycopg:")
    now = datetime.now(UTC)
    cell = latlon_to_cell(*LYON)
    estimate = {"lat": LYON[0], "lon": LYON[1], "expected_per_year": 0.25, "low": 0.1, "high": 0.5, "calibrated": False}
    estimate |= {"h3": cell, "model": "old"}
    analysis = {"detections": [{"label": "crosswalk", "score": 0.9, "box": [1, 2, 30, 40], "bearing": None}]}
    analysis |= {"counts": {"crosswalk": 1}, "width": 320, "height": 240, "method": "inventory", "count_model": "old"}
    job = {"kind": "panorama", "created_at": now, "progress": 0, "attempts": 0, "sealed": False, "parameters": {}}
    rows = [
        ("panoramas", estimate | analysis | {"id": "abc123", "area": "default", "created_at": now}),
        ("panorama_embeddings", {"panorama_id": "abc123", "tensors": b""}),
        ("imagery_cells", estimate | {"spots": 1, "wkt": format_cell_wkt(cell)}),
        ("jobs", job | {"id": "a" * 32, "status": "succeeded", "result": {"id": "abc123"}, "ended_at": now}),
        ("jobs", job | {"id": "b" * 32, "status": "running"}),
    ]
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    column_types = {dict: sa.JSON, list: sa.JSON, datetime: sa.DateTime(timezone=True)}
    with engine.begin() as connection:
        upgrade_schema(connection, "0001")
        for name, row in rows:
            columns = (sa.column(key, column_types.get(type(value))) for key, value in row.items())
            connection.execute(sa.table(name, *columns).insert().values(row))
    files = Context(settings).files
    files.write("panoramas/ab/abc123", image)
    files.write(f"uploads/{'b' * 32}/0", b"not an image")


@pytest.mark.slow
def test_revision_0001_store_is_upgraded_without_loss(settings):
    write_revision_0001_store(settings, make_image_bytes())
    with run_service(build_environment(settings)) as (_, client):
        estimate = client.get("/v1/risk", params={"lat": LYON[0], "lon": LYON[1]}).json()
        assert (estimate["expected_per_year"], estimate["panoramas"][0]["counts"]) == (0.25, {"crosswalk": 1})
        assert format_cell(latlon_to_cell(*LYON)) in fetch_tile_cells(client, *LYON)
        assert client.get("/v1/panoramas/abc123/image").headers["content-type"] == "image/jpeg"
        assert client.get(f"/v1/jobs/{'a' * 32}/result").json() == {"id": "abc123"}
        # The open job runs and reads its upload.
        assert client.get(f"/v1/jobs/{'b' * 32}/result?wait=60").status_code == 415
        assert client.delete("/v1/panoramas/abc123").status_code == 204
        assert not fetch_tile_cells(client, *LYON)
