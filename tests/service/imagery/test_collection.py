import json
import sys
import threading

import numpy as np
import pytest
import sqlalchemy as sa
from scipy.spatial import KDTree

from streetrisk.geo.streets.sampling import sample_street_points
from streetrisk.service.worker.runner import run_job
from streetrisk.store.schema import panoramas, store_state
from tests.support import servers, synthetic_city
from tests.support.images import LYON, make_gps_tags, make_image_bytes
from tests.support.mock_providers import MockImage, inject_transient_errors

WORKER_COMMAND = [sys.executable, "-m", "tests.support.stub_detector", "worker"]
SPACING_M = 70
IMAGERY_PATH = f"/v1/areas/town/imagery?spacing_m={SPACING_M}"
embedded_only = pytest.mark.parametrize("settings", ["embedded"], indirect=True)


def to_metres(lon_lat):
    return (lon_lat - synthetic_city.ORIGIN) * synthetic_city.METRES_PER_DEGREE


def import_grid(post_job, size):
    """Import a street grid, and return a mock image 2 m from each of its sample points."""
    streets = synthetic_city.make_grid(size)
    assert post_job("/v1/areas/town/streets", streets.to_json(drop_id=True)).is_success
    lon_lat, _ = sample_street_points(synthetic_city.make_network(streets), SPACING_M)
    return [MockImage(str(index), (x + 2, y)) for index, (x, y) in enumerate(to_metres(lon_lat))]


def read_creation_times(context):
    with context.database.read() as connection:
        return dict(connection.execute(sa.select(panoramas.c.id, panoramas.c.created_at)).all())


def count_writes(context):
    with context.database.read() as connection:
        return connection.scalar(sa.select(store_state.c.changes))


def test_sample_points_are_intersections_first_then_evenly_spaced():
    streets = synthetic_city.make_lines([(0, 0), (300, 0), (320, 0)], [(300, -100), (300, 0), (300, 210)])
    network = synthetic_city.make_network(streets)
    lon_lat, intersection_count = sample_street_points(network, 100)
    expected_xy_m = [(300, 0), (0, 0), (100, 0), (200, 0), (300, -100), (300, 105), (300, 210)]
    distances_m, nearest_indices = KDTree(expected_xy_m).query(to_metres(lon_lat))
    assert intersection_count == 1
    assert nearest_indices[0] == 0
    assert sorted(nearest_indices) == list(range(7))
    assert distances_m[0] < 12
    assert distances_m[1:].max() < 1
    assert np.array_equal(sample_street_points(network, None)[0], lon_lat[:1])


def test_report_counts_gaps_and_a_second_run_retries_only_failures(
    post_job, client, context, start_provider, scored_positions
):
    images = import_grid(post_job, 3)
    assert post_job(f"{IMAGERY_PATH}&dry_run=true").json()["points"] == len(images) == 21

    # The first intersection has no image, and the download of the second one's fails.
    catalogue = start_provider("panoramax", images[1:], lambda _, path: path == "/files/1" and (500, {}, b""))
    report = post_job(IMAGERY_PATH).json()
    expected = {"intersections": 5, "covered": 19, "covered_intersections": 3, "without_imagery": 1, "failed": 1}
    assert {field: report[field] for field in expected} == expected
    assert "HTTP 500" in next(iter(report["failures"]))

    catalogue.intercept = lambda *_: None
    catalogue.requests.clear()
    report = post_job("/v1/areas/town/imagery", json={"spacing_m": SPACING_M}).json()
    assert (report["covered"], report["failed"]) == (20, 0)
    assert len(catalogue.list_searches()) == 1

    # Denser points reuse the stored panoramas.
    report = post_job("/v1/areas/town/imagery?spacing_m=20&radius_m=40").json()
    assert report["covered"] > 3 * report["pictures"]
    assert len(scored_positions) == 20
    assert set(catalogue.download_counts.values()) == {1}

    assert client.delete("/v1/areas/town").is_success
    assert read_creation_times(context) == {}
    assert context.files.list_files() == context.files.list_files("models")


@embedded_only
def test_image_shared_by_several_points_is_fetched_once(post_job, start_provider, scored_positions):
    import_grid(post_job, 2)
    catalogue = start_provider("mapillary", [MockImage("1", (70, 70))])
    report = post_job("/v1/areas/town/imagery?spacing_m=20&radius_m=150").json()
    assert (report["coverage"], report["pictures"]) == (1, 1)
    assert catalogue.download_counts == {"1": 1}
    assert len(scored_positions) == 1


@embedded_only
@pytest.mark.usefixtures("stub_detector")
def test_consecutive_provider_failures_abort_the_run(post_job, start_provider):
    images = import_grid(post_job, 6)
    catalogue = start_provider("panoramax", images, lambda *_: (502, {}, b""))
    assert post_job(IMAGERY_PATH).status_code == 503
    assert len(set(catalogue.list_searches())) < len(images) / 2


@embedded_only
@pytest.mark.usefixtures("stub_detector")
def test_cancelled_job_retains_its_panoramas_and_the_command_resumes(
    post_job, client, context, run_cli, start_provider
):
    images = import_grid(post_job, 4)
    catalogue = start_provider("panoramax", images)
    job_id = client.post(IMAGERY_PATH).json()["id"]

    def cancel_at_request_40(request_number, path):
        if request_number == 40:
            client.delete(f"/v1/jobs/{job_id}")

    catalogue.intercept = cancel_at_request_40
    run_job(context, job_id)
    stored_at_cancellation = read_creation_times(context)
    assert client.get(f"/v1/jobs/{job_id}").json()["status"] == "cancelled"
    assert 5 < len(stored_at_cancellation) < 25

    command = ("import", "imagery", "--area", "town", "--spacing-m", SPACING_M, "--json")
    exit_code, output, _ = run_cli(context.settings, *command)
    assert exit_code == 0
    assert json.loads(output)["pictures"] == len(images)
    assert stored_at_cancellation.items() < read_creation_times(context).items()


@pytest.mark.slow
@embedded_only
@pytest.mark.usefixtures("stub_detector")
def test_job_resumes_after_its_worker_is_killed_and_scores_each_image_once(post_job, client, context, start_provider):
    images = import_grid(post_job, 14)
    assert len(images) >= 500
    # Two outdated images at each point give each search a second page.
    outdated_images = [
        MockImage(f"9{copy}000{image.id}", image.xy_m, age_days=4000) for image in images for copy in (1, 2)
    ]
    worker_killed = threading.Event()

    def block_until_killed(request_number, path):
        # The job must not finish before the kill, however fast the machine is.
        if catalogue.download_counts.total() > 0.9 * len(images):
            worker_killed.wait(300)
        return inject_transient_errors(request_number, path)

    catalogue = start_provider("panoramax", outdated_images + images, block_until_killed)
    environment = servers.build_environment(context.settings)
    initial_write_count = count_writes(context)
    job_url = client.post(IMAGERY_PATH).headers["Location"]
    with servers.run_process(WORKER_COMMAND, environment) as worker:
        servers.wait_until(lambda: client.get(job_url).json()["progress"] >= 0.5, 300)
        # A single upload does not wait for the bulk job.
        upload = client.post("/v1/panoramas?wait=60", files={"file": make_image_bytes(gps=make_gps_tags(*LYON))})
        worker.kill()
    worker_killed.set()
    stored_at_kill = read_creation_times(context)
    assert upload.status_code == 200
    assert 250 <= len(stored_at_kill) < len(images)

    with servers.run_process(WORKER_COMMAND, environment):
        report = client.get(f"{job_url}/result?wait=300").json()
    assert (report["covered"], report["pictures"], report["failed"]) == (len(images), len(images), 0)
    assert stored_at_kill.items() < read_creation_times(context).items()
    assert count_writes(context) - initial_write_count == len(images) + 1
    # Only the requests in progress at the kill are repeated.
    assert catalogue.download_counts.total() <= len(images) + 4
    assert len(set(catalogue.list_searches())) <= len(images) + 8
