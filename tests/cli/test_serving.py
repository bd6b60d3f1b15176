"""The `serve` and `worker` commands as real processes, and the libraries that each entry point imports."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.images import LYON, make_gps_tags, make_image_bytes
from tests.support.servers import build_command, build_environment, run_process, run_service, wait_until
from tests.support.tiles import fetch_tile_cells


@pytest.mark.usefixtures("dinov2")
@pytest.mark.slow
def test_real_panorama_is_scored_and_mapped(settings, real_data):
    with run_service(build_environment(settings)) as (_, client):
        response = client.post(
            "/v1/panoramas?wait=240", files={"file": (real_data / "panoramas/lyon_1.jpg").read_bytes()}
        )
        panorama = response.json()
        assert response.status_code == 200
        assert all(panorama["counts"][label] for label in ("crosswalk", "traffic_light", "parked_vehicles", "trees"))
        low, high = panorama["collisions"]["interval"]
        assert 0 < low < panorama["collisions"]["expected_per_year"] < high
        assert client.get("/v1/risk", params={"lat": LYON[0], "lon": LYON[1]}).json()["panoramas"] == [panorama]
        assert panorama["h3"] in fetch_tile_cells(client, *LYON)


@pytest.mark.usefixtures("dinov2")
@pytest.mark.slow
def test_job_survives_a_killed_worker(client, settings):
    job = client.post("/v1/panoramas", files={"file": make_image_bytes(gps=make_gps_tags(*LYON))})
    assert job.status_code == 202
    url = job.headers["location"]
    with run_process(build_command("worker"), build_environment(settings)) as worker:
        wait_until(lambda: client.get(url).json()["status"] == "running")
        worker.kill()
    assert client.get(url).json()["status"] == "running"
    with run_process(build_command("worker"), build_environment(settings)):
        assert client.get(url, params={"wait": 120}).json()["status"] == "succeeded"
    assert len(client.get("/v1/panoramas").json()["panoramas"]) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_no_worker_outlives_the_service(embedded_settings, stop_signal):
    def is_alive(pid):
        try:
            return "zombie" not in Path(f"/proc/{pid}/status").read_text()
        except OSError:
            return False

    with run_service(build_environment(embedded_settings)) as (process, _):
        task_directory = Path(f"/proc/{process.pid}/task")
        (worker_pid,) = wait_until(
            lambda: "".join(path.read_text() for path in task_directory.glob("*/children")).split()
        )
        process.send_signal(stop_signal)
        process.wait(60)
        assert wait_until(lambda: not is_alive(worker_pid))


@pytest.mark.slow
def test_failed_encoder_download_names_the_model(embedded_settings, tmp_path):
    offline_env = build_environment(embedded_settings) | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    with run_service(offline_env) as (_, client):
        response = client.post("/v1/panoramas?wait=120", files={"file": make_image_bytes(gps=make_gps_tags(*LYON))})
        assert response.status_code == 503
        assert "facebook/dinov2-small" in response.json()["detail"]
        assert client.get("/v1/panoramas").json()["panoramas"] == []


@pytest.mark.parametrize(("host", "public_url"), [("0.0.0.0", ""), ("127.0.0.1", "https://maps.example")])
@pytest.mark.slow
def test_shared_service_does_not_start_without_a_key(embedded_settings, host, public_url):
    env = build_environment(embedded_settings) | {"STREETRISK_PUBLIC_URL": public_url}
    result = subprocess.run(
        build_command("serve", "--host", host), env=env, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 1
    assert "streetrisk keys create" in result.stderr


@pytest.mark.slow
def test_shared_service_requires_a_key_and_redacts_it_from_the_log(run_cli, embedded_settings, tmp_path):
    key = run_cli(embedded_settings, "keys", "create")[1].strip()
    with (
        (tmp_path / "log").open("w") as log,
        run_service(build_environment(embedded_settings), "--host", "0.0.0.0", "--no-worker", stderr=log) as (
            process,
            client,
        ),
    ):
        assert client.get("/v1/jobs").status_code == 401
        response = client.get(
            f"/v1/jobs/{key}?key={key}", headers={"host": "api.internal", "x-request-id": "request-1"}
        )
        assert (response.status_code, response.headers["x-request-id"]) == (404, "request-1")
    assert process.returncode == 0
    log_entries = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert (log_entries[-1]["request_id"], log_entries[-1]["status"], log_entries[-1]["key_id"]) == (
        "request-1",
        404,
        key.split("_")[1],
    )
    assert key not in str(log_entries)


@pytest.mark.parametrize(
    ("modules", "excluded_libraries"),
    [
        ("streetrisk.cli.main", {"numpy"}),
        ("streetrisk.api.app", {"torch"}),
        ("streetrisk.service.estimates.point, streetrisk.service.areas.queries", {"pandas", "scipy.sparse", "dbos"}),
    ],
)
def test_slow_libraries_stay_unloaded(modules, excluded_libraries):
    script = f"import sys, {modules}; print(*{excluded_libraries} & sys.modules.keys(), end='')"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b""


@pytest.mark.slow
def test_model_code_imports_on_a_bare_gpu_host():
    missing_libraries = ["pydantic", "sqlalchemy", "fastapi", "h3", "shapely", "pandas", "dbos", "faster_coco_eval"]
    modules = "streetrisk.inference.panorama.detector, streetrisk.training.detector.trainer"
    script = f"import sys; sys.modules.update(dict.fromkeys({missing_libraries})); import {modules}"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
