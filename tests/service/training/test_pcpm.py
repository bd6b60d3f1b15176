import json

import numpy as np
import pytest
from scipy.spatial import KDTree

from streetrisk.progress import ignore_progress
from streetrisk.service.models.collision_modules import list_area_modules
from streetrisk.service.models.detectors import import_model, load_active_detector
from streetrisk.service.panoramas.rescoring import rescore_panoramas
from tests.support import synthetic_city
from tests.support.mock_providers import make_panorama_bytes
from tests.support.synthetic_panoramas import (
    GRID_SIZE,
    NODE_XY_M,
    PANORAMA_OFFSET_M,
    TRUE_RATES_PER_YEAR,
    make_crash_table,
    store_panoramas,
)

# The grid's four corners are not intersections.
INTERSECTION_COUNT = GRID_SIZE**2 - 4
embedded_only = pytest.mark.parametrize("settings", ["embedded"], indirect=True)
pytestmark = pytest.mark.usefixtures("stub_detector")


def import_city(post_job, context, crash_table=None, panorama_count=None, **crash_options):
    crash_table = make_crash_table() if crash_table is None else crash_table
    assert post_job("/v1/areas/town/streets", synthetic_city.make_grid(GRID_SIZE).to_json(drop_id=True)).is_success
    assert post_job("/v1/areas/town/crashes", crash_table.to_csv(index=False), params=crash_options).is_success
    store_panoramas(context, panorama_count)


def list_estimates(client):
    return [panorama["collisions"] for panorama in client.get("/v1/panoramas?limit=1000").json()["panoramas"]]


def list_module_records(client):
    _, stub_model = client.get("/v1/models").json()
    return stub_model["area_modules"]


def upload_panorama(post_job, xy_m):
    lon, lat = synthetic_city.to_lon_lat(xy_m).tolist()
    return post_job("/v1/panoramas", make_panorama_bytes(0), data={"lat": lat, "lon": lon}).json()


@pytest.mark.slow
@pytest.mark.parametrize("settings", ["postgis"], indirect=True)
def test_activated_module_scores_stored_and_new_panoramas_until_it_is_dropped(
    post_job, client, context, settings, run_cli, scored_positions
):
    import_city(post_job, context)
    report = post_job("/v1/areas/town/pcpm").json()
    assert report["activated"]
    assert (report["crossings"], report["rescored"]) == (INTERSECTION_COUNT, GRID_SIZE**2)
    assert all(report["beats"].values())
    assert report["held_out"]["pcpm"]["d2"] > 0.3 > abs(report["held_out"]["coordinates"]["d2"])
    assert [record["version"] for record in list_module_records(client)] == [report["model"]]
    assert scored_positions == []

    estimates = list_estimates(client)
    sources = {(estimate["method"], estimate["calibrated"], estimate["model"]) for estimate in estimates}
    assert sources == {("pcpm", True, report["model"])}
    rates = np.array([estimate["expected_per_year"] for estimate in estimates])
    low, high = np.array([estimate["interval"] for estimate in estimates]).T
    assert rates.sum() == pytest.approx(TRUE_RATES_PER_YEAR.sum(), rel=0.2)
    assert np.corrcoef(rates, TRUE_RATES_PER_YEAR)[0, 1] > 0.8
    assert np.mean((low < TRUE_RATES_PER_YEAR) & (high > TRUE_RATES_PER_YEAR)) > 0.75
    lon, lat = synthetic_city.to_lon_lat(NODE_XY_M[0] + PANORAMA_OFFSET_M).tolist()
    point_estimate = client.get("/v1/risk", params={"lat": lat, "lon": lon}).json()
    assert point_estimate["expected_per_year"] == pytest.approx(rates[0])

    inside_region = upload_panorama(post_job, (500, 500))
    outside_region = upload_panorama(post_job, (-5000, 0))
    assert inside_region["collisions"]["model"] == report["model"]
    assert outside_region["collisions"]["method"] == "inventory"
    detector = load_active_detector(context)
    region = list_area_modules(context, detector.card)[0].config.region
    rescore_panoramas(context, detector, "town", region, ignore_progress)
    assert client.get(f"/v1/panoramas/{inside_region['id']}").json() == inside_region

    exit_code, _, _ = run_cli(settings, "models", "drop-pcpm", "--area", "town")
    assert exit_code == 0
    sources = {(estimate["method"], estimate["calibrated"]) for estimate in list_estimates(client)}
    assert sources == {("inventory", False)}


@pytest.mark.slow
@embedded_only
def test_squared_error_module_is_activated_and_deleted_with_its_area(post_job, client, context, settings, run_cli):
    import_city(post_job, context)
    exit_code, output, _ = run_cli(settings, "train", "pcpm", "--area", "town", "--loss", "squared_error", "--json")
    assert exit_code == 0
    assert json.loads(output)["activated"]
    assert "pcpm in town" in run_cli(settings, "models", "list")[1]
    assert client.delete("/v1/areas/town").is_success
    assert list_module_records(client) == []


@pytest.mark.slow
@embedded_only
def test_module_trained_on_shuffled_counts_is_not_activated(post_job, client, context, settings, run_cli):
    import_city(post_job, context, make_crash_table(shuffled=True))
    initial_estimates = list_estimates(client)
    assert "Not activated" in run_cli(settings, "train", "pcpm", "--area", "town")[1]
    assert list_estimates(client) == initial_estimates
    assert list_module_records(client) == []


@embedded_only
@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"panorama_count": 0}, "200 more are needed"),
        ({"panorama_count": 152}, "50 more are needed"),
        ({"crash_table": make_crash_table().iloc[::20]}, "needs 100 pedestrian crashes"),
        ({"only": "fatal"}, "needs a complete file"),
    ],
)
def test_insufficient_data_is_rejected_with_the_requirement(post_job, context, options, expected_message):
    import_city(post_job, context, **options)
    response = post_job("/v1/areas/town/pcpm")
    assert response.status_code == 409
    assert expected_message in response.json()["detail"]


@pytest.mark.slow
@embedded_only
def test_panoramas_of_another_detector_are_scored_again_before_training(
    post_job, client, context, stub_detector_directory, scored_positions
):
    panorama = upload_panorama(post_job, (500, 500))
    new_model = import_model(context, stub_detector_directory, "other")
    import_city(post_job, context, make_crash_table(shuffled=True))
    assert post_job("/v1/areas/town/pcpm").json()["panoramas"] == INTERSECTION_COUNT + 1
    assert client.get(f"/v1/panoramas/{panorama['id']}").json()["model"] == new_model.version
    assert len(scored_positions) == 2


@pytest.mark.slow
@embedded_only
def test_fit_uses_imagery_only_if_it_improves_accuracy(post_job, client, context):
    def run_fit():
        report = post_job("/v1/areas/town/fit").json()
        sites = client.get("/v1/areas/town/sites?limit=1000").json()["sites"]
        return report, [site for site in sites if site["kind"] == "intersection"]

    def compute_mean_error(sites):
        positions = [(site["lon"], site["lat"]) for site in sites]
        _, node_indices = KDTree(synthetic_city.to_lon_lat(NODE_XY_M)).query(positions)
        return np.abs([site["expected_per_year"] for site in sites] - TRUE_RATES_PER_YEAR[node_indices]).mean()

    import_city(post_job, context, panorama_count=0)
    baseline_report, baseline_sites = run_fit()
    assert baseline_report["basis"] == ["streets", "crashes"]
    assert baseline_report["imagery"] is None

    store_panoramas(context, 10)
    report, sites = run_fit()
    assert report["imagery"]["used"] is False
    assert "a test needs" in report["gaps"][-1]
    assert sites == baseline_sites

    store_panoramas(context)
    report, sites = run_fit()
    assert report["basis"] == ["imagery", "streets", "crashes"]
    assert report["imagery"]["used"] is True
    assert compute_mean_error(sites) < 0.8 * compute_mean_error(baseline_sites)
    assert report["expected_per_year"] == pytest.approx(baseline_report["expected_per_year"], rel=0.03)
    assert "it looks like places with more crashes" in [factor["text"] for factor in sites[0]["factors"]]

    # A collision module is trained on the same crashes, so it must not change the fit.
    assert post_job("/v1/areas/town/pcpm").json()["activated"]
    assert run_fit()[1] == sites


@embedded_only
def test_fit_excludes_uninformative_imagery(post_job, context):
    import_city(post_job, context, make_crash_table(shuffled=True))
    report = post_job("/v1/areas/town/fit").json()
    assert report["basis"] == ["streets", "crashes"]
    assert "no better" in report["imagery"]["note"]
