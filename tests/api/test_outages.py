"""Behaviour while Redis or the database is down, or the disk is full."""

import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streetrisk.api.middleware import access_control
from streetrisk.service.admin import access_keys
from streetrisk.service.context import Context
from streetrisk.service.layers import tiles
from streetrisk.store import redis_client
from tests.support import synthetic_city
from tests.support.servers import build_environment, run_service, wait_until
from tests.support.tiles import get_tile_at

sqlite_only = pytest.mark.parametrize("settings", ["embedded"], indirect=True)
TILE_PATH = "/tiles/cells/{0.z}/{0.x}/{0.y}.mvt".format(get_tile_at(*synthetic_city.ORIGIN[::-1], 12))
STREETS = synthetic_city.make_grid().to_json(drop_id=True)


@pytest.fixture(autouse=True)
def _raise_redis_timeout(monkeypatch):
    """Keep a busy machine from looking like an outage. Connecting to a killed Redis still fails at once."""
    monkeypatch.setattr(redis_client, "_TIMEOUT_S", 60)


@sqlite_only
@pytest.mark.slow
def test_redis_shares_tiles_and_tiles_stay_correct_without_it(post_job, make_client, redis, monkeypatch):
    monkeypatch.setattr(redis_client, "_PAUSE_S", 0)
    first = make_client(redis_url=redis.url)
    second = make_client(redis_url=redis.url)
    synthetic_city.import_and_fit(post_job, table=None)
    old_tile = first.get(TILE_PATH).content
    with monkeypatch.context() as patch:
        patch.delattr(tiles, "render_tile")
        assert second.get(TILE_PATH).content == old_tile
    redis.kill()
    assert second.get(TILE_PATH).content == old_tile
    assert second.get("/readyz").json()["redis"] == "down"
    synthetic_city.import_and_fit(post_job)
    new_tile = first.get(TILE_PATH).content
    redis.start()
    assert second.get(TILE_PATH).content == new_tile != old_tile


@sqlite_only
def test_rate_limit_is_shared_through_redis_and_local_without_it(context, make_client, redis, monkeypatch):
    now = time.time() // 60 * 60 + 15
    monkeypatch.setattr(access_control.time, "time", lambda: now)
    clients = [make_client(redis_url=redis.url, requests_per_minute=10) for _ in range(2)]
    first_headers, second_headers = ({"X-API-Key": access_keys.create_key(context, name, "read").key} for name in "ab")

    def count_successes(headers):
        return sum(client.get("/v1/jobs", headers=headers).is_success for _ in range(15) for client in clients)

    assert 10 <= count_successes(first_headers) <= 11
    rejection = clients[0].get("/v1/jobs", headers=first_headers)
    assert (rejection.status_code, rejection.headers["retry-after"]) == (429, "45")
    redis.kill()
    assert count_successes(second_headers) == 20
    now += 60
    assert count_successes(first_headers) == 20


@pytest.mark.parametrize("settings", ["postgis"], indirect=True)
@pytest.mark.usefixtures("worker")
@pytest.mark.slow
def test_requests_get_503_until_the_database_is_back(client, context, postgres_url):
    job_url = client.post("/v1/areas/town/streets", files={"file": STREETS}).headers["location"]
    postgres_url.stop()
    try:
        responses = [
            client.get(path) for path in ("/readyz", TILE_PATH, "/v1/risk?lat=1&lon=1", "/v1/areas", "/metrics")
        ]
        responses.append(client.post("/v1/areas/other/streets", files={"file": STREETS}))
        assert {response.status_code for response in responses} == {503}
        assert not any("127.0.0.1" in response.text for response in responses)
        assert client.get("/healthz").status_code == 200
    finally:
        postgres_url.start()
    assert client.get(f"{job_url}/result?wait=120").json()["streets"] == 24
    assert [area["name"] for area in client.get("/v1/areas").json()["areas"]] == ["town"]
    wait_until(lambda: client.get("/readyz").json()["workers"] == {"models": 1, "light": 1})
    wait_until(lambda: not context.files.list_files(include_partial=True))


@pytest.mark.parametrize("settings", ["postgis"], indirect=True)
@pytest.mark.slow
def test_database_restart_between_reads_causes_no_error(client, postgres_url):
    paths = ["/v1/risk?lat=1&lon=1", "/tiles/cells/14/0/0.mvt"] * 8
    with ThreadPoolExecutor(8) as pool:
        statuses_before = [response.status_code for response in pool.map(client.get, paths)]
        postgres_url.stop()
        postgres_url.start()
        assert [response.status_code for response in pool.map(client.get, paths)] == statuses_before == [200, 204] * 8


@pytest.mark.slow
def test_full_disk_gives_503_and_leaves_no_partial_file(embedded_settings):
    def limit_file_size(size):
        """Make the kernel reject any write past the offset `size` of a file."""
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def upload_bytes(size):
        return client.post("/v1/areas/town/streets", files={"file": bytes(size)}).status_code

    # The limit would also truncate a log file.
    with run_service(build_environment(embedded_settings), "--no-worker", stderr=subprocess.DEVNULL) as (
        process,
        client,
    ):
        limit_file_size(1000)
        # The three sizes fail in the database, in the file store and while the upload is spooled.
        assert [upload_bytes(size) for size in (10, 10_000, 2_000_000)] == [503] * 3
        assert client.get("/v1/jobs").json()["jobs"] == []
        with Context(embedded_settings) as context:
            assert context.files.list_files(include_partial=True) == {}
        limit_file_size(0)
        wait_until(lambda: client.get("/readyz").status_code == 503)
        limit_file_size(resource.RLIM_INFINITY)
        assert (upload_bytes(2_000_000), client.get("/readyz").status_code) == (202, 200)


@sqlite_only
def test_metrics_count_requests_by_route_and_jobs_by_queue(client):
    for area in "ab":
        client.post(f"/v1/areas/{area}/streets", files={"file": b"streets"})
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = {
        (name, *sorted(labels.values())): value for family in families for name, labels, value, *_ in family.samples
    }
    assert samples["streetrisk_requests_total", "/v1/areas/{area}/streets", "202", "POST"] == 2
    assert samples["streetrisk_open_jobs", "light"] == samples["streetrisk_jobs", "queued", "streets"] == 2
    assert samples["streetrisk_workers", "light"] == 0
