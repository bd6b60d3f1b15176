import pytest

from streetrisk.service.models.detectors import import_model
from tests.support.mock_providers import MockImage, inject_transient_errors
from tests.support.provider_searches import ORIGIN_LAT, ORIGIN_LON

ORIGIN = {"lat": ORIGIN_LAT, "lon": ORIGIN_LON}
embedded_only = pytest.mark.parametrize("settings", ["embedded"], indirect=True)


def test_position_without_a_file_fetches_scores_and_credits_a_panorama(
    post_job, client, start_provider, scored_positions
):
    images = [MockImage("1", (0, 1), content=b"not an image"), MockImage("2", (0, 12)), MockImage("3", (0, 200))]
    catalogue = start_provider("panoramax", images, inject_transient_errors)
    panorama = post_job("/v1/panoramas", params=ORIGIN).json()
    source = panorama["source"]
    assert (panorama["lat"], panorama["heading"], source["id"]) == (images[1].lat, 90, "2")
    assert (source["credit"], source["licence"]) == ("survey-van, Panoramax", "etalab-2.0")
    assert panorama["captured_at"] == f"{images[1].captured_at:%Y-%m-%dT%H:%M:%S}"

    assert post_job("/v1/panoramas", data=ORIGIN).json() == panorama
    assert post_job("/v1/panoramas", json=ORIGIN).json() == panorama
    assert catalogue.download_counts == {"1": 1, "2": 1}
    assert len(scored_positions) == 1
    assert client.get(f"/v1/panoramas/{panorama['id']}/image").is_success

    assert client.delete(f"/v1/panoramas/{panorama['id']}").is_success
    assert post_job("/v1/panoramas", json=ORIGIN).json()["id"] == panorama["id"]


@embedded_only
@pytest.mark.usefixtures("stub_detector")
def test_search_errors_have_distinct_statuses_and_codes(post_job, start_provider):
    def search_panorama(**parameters):
        return post_job("/v1/panoramas", params=parameters)

    response = search_panorama(**ORIGIN)
    assert (response.status_code, response.json()["code"]) == (409, "no_imagery_provider")

    catalogue = start_provider("mapillary", [MockImage("1", (0, 60))])
    for parameters in ({}, {"lat": 1}, {"lat": 91, "lon": 0}, ORIGIN | {"radius_m": 1e6}, ORIGIN | {"area": "../"}):
        assert search_panorama(**parameters).status_code == 422
    response = search_panorama(**ORIGIN)
    assert (response.status_code, response.json()["code"]) == (404, "no_imagery")
    assert "within 30 m" in response.text
    assert search_panorama(**ORIGIN, radius_m=70, max_age_years=0.1).status_code == 404
    assert search_panorama(**ORIGIN, radius_m=70).status_code == 200

    catalogue.intercept = lambda *_: (500, {}, b"")
    response = search_panorama(**ORIGIN)
    assert (response.status_code, response.json()["code"]) == (503, "provider_failed")


@embedded_only
def test_new_detector_scores_the_stored_image_and_preserves_its_source(
    post_job, context, start_provider, scored_positions, stub_detector_directory
):
    catalogue = start_provider("mapillary", [MockImage("1", (0, 0))])
    first = post_job("/v1/panoramas", json=ORIGIN).json()
    new_model = import_model(context, stub_detector_directory, "other")
    second = post_job("/v1/panoramas", json=ORIGIN).json()
    assert second["model"] == new_model.version
    assert catalogue.download_counts == {"1": 1}
    assert len(scored_positions) == 2
    for field in ("id", "source", "captured_at"):
        assert second[field] == first[field]
