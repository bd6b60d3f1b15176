import pytest

from streetrisk.providers import mapillary
from streetrisk.providers.base import ProviderError
from tests.support.mock_providers import MockImage, inject_transient_errors, make_panorama_bytes
from tests.support.provider_searches import download_nearest, search_origin

for_both_providers = pytest.mark.parametrize("provider_name", ["panoramax", "mapillary"])


@for_both_providers
def test_images_are_ranked_by_distance_then_age_and_credited(start_catalogue, provider_name):
    images = [
        MockImage("1", (0, 1), is_360=False),
        MockImage("2", (0, 2), age_days=2000),
        MockImage("3", (25, 25)),
        MockImage("4", (0, 20), age_days=1),
        MockImage("5", (0, 6), age_days=500),
        MockImage("6", (0, 9)),
    ]
    _, settings = start_catalogue(provider_name, images, inject_transient_errors)
    records = search_origin(settings)
    # 6 is newer than 5, and within GPS tolerance of its distance. 3 is in the bounding box but outside the radius.
    assert [record.id for record in records] == ["6", "5", "4"]
    assert records[0].captured_at == images[5].captured_at.replace(tzinfo=None)
    assert records[0].heading == 90
    assert records[0].credit == f"survey-van, {provider_name.title()}"
    assert records[0].licence == {"panoramax": "etalab-2.0", "mapillary": "CC-BY-SA-4.0"}[provider_name]
    assert download_nearest(settings) == make_panorama_bytes(6)


def test_truncated_search_is_subdivided(start_catalogue, monkeypatch):
    monkeypatch.setattr(mapillary, "PAGE_LIMIT", 3)
    images = [MockImage(str(index), (19 - 4 * index, 3 * (index % 2) - 1)) for index in range(10)]
    _, settings = start_catalogue("mapillary", images)
    assert len(search_origin(settings)) == 10


@for_both_providers
@pytest.mark.parametrize(
    "response",
    [(500, {}, b""), (200, {}, b""), (200, {}, b"<html>"), (200, {}, {}), (200, {}, {"data": [1], "features": [1]})],
)
def test_malformed_response_is_an_error_and_not_an_empty_result(start_catalogue, provider_name, response):
    catalogue, settings = start_catalogue(provider_name)
    assert search_origin(settings) == []
    catalogue.intercept = lambda *_: response
    with pytest.raises(ProviderError):
        search_origin(settings)


@pytest.mark.parametrize(("status", "code"), [(403, 4), (400, -2)], ids=["rate limit", "query timeout"])
def test_transient_mapillary_error_with_a_client_error_status_is_retried(start_catalogue, status, code):
    response = (status, {}, {"error": {"code": code, "is_transient": False}})
    _, settings = start_catalogue("mapillary", [MockImage("1", (0, 0))], lambda number, _: number < 3 and response)
    assert len(search_origin(settings)) == 1
