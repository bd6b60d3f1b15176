import io

import numpy as np
import pytest
import safetensors.numpy
import sqlalchemy as sa
from PIL import Image

from streetrisk.geo.cells import format_cell, latlon_to_cell
from streetrisk.service.models.detectors import load_active_detector
from streetrisk.store.schema import panorama_embeddings
from tests.support.images import LYON, make_gps_tags, make_image_bytes
from tests.support.tiles import fetch_tile_cells

GEOTAGGED_IMAGE = make_image_bytes(gps=make_gps_tags(*LYON, heading=90))


def upload_image(client, content=GEOTAGGED_IMAGE, wait_s=120, file_name="corner.jpg", **form):
    return client.post("/v1/panoramas", params={"wait": wait_s}, files={"file": (file_name, content)}, data=form)


def get_estimate(client, lat, lon):
    return client.get("/v1/risk", params={"lat": lat, "lon": lon}).json()


def list_stored_files(settings):
    return [path for path in (settings.data_dir / "files").rglob("*") if path.is_file()]


def test_estimate_without_evidence_is_null(client):
    estimate = get_estimate(client, *LYON)
    assert (estimate["expected_per_year"], estimate["interval"], estimate["basis"]) == (None, None, [])
    assert fetch_tile_cells(client, *LYON) == {}


@pytest.mark.slow
@pytest.mark.usefixtures("dinov2", "worker")
def test_panorama_is_uploaded_mapped_and_deleted(client, context):
    response = upload_image(client, file_name="<b>çorner.jpg")
    panorama = response.json()
    assert response.status_code == 200
    assert (panorama["lat"], panorama["lon"]) == pytest.approx(LYON)
    assert panorama["h3"] == format_cell(latlon_to_cell(*LYON))
    assert panorama["file_name"] == "<b>çorner.jpg"
    assert list(panorama["counts"]) == client.get("/v1/models").json()[0]["classes"]
    assert (panorama["collisions"]["method"], panorama["collisions"]["calibrated"]) == ("pcpm", False)

    url = f"/v1/panoramas/{panorama['id']}"
    rate = panorama["collisions"]["expected_per_year"]
    assert client.get(url).json() == panorama
    assert upload_image(client).json() == panorama
    assert client.get("/v1/panoramas").json() == {"panoramas": [panorama], "next": None}
    estimate = get_estimate(client, *LYON)
    assert (estimate["expected_per_year"], estimate["basis"], estimate["panoramas"]) == (rate, ["imagery"], [panorama])
    assert client.get(f"/v1/cells/{panorama['h3'].upper()}").json() == estimate
    assert fetch_tile_cells(client, *LYON)[panorama["h3"]]["expected_per_year"] == rate
    for zoom in (0, 6, 11, 20):
        assert [cell["expected_per_year"] for cell in fetch_tile_cells(client, *LYON, zoom).values()] == [rate]
    assert Image.open(io.BytesIO(client.get(f"{url}/image").content)).size == (320, 240)
    with context.database.read() as connection:
        embeddings = safetensors.numpy.load(connection.scalar(sa.select(panorama_embeddings.c.tensors)))
    assert embeddings["queries"].shape[1] == load_active_detector(context).card.config.width
    assert np.abs(embeddings["visual"]).sum() > 0

    assert client.delete(url).status_code == 204
    assert client.get(url).status_code == 404
    assert client.delete(url).status_code == 404
    assert get_estimate(client, *LYON)["expected_per_year"] is None
    assert fetch_tile_cells(client, *LYON) == {}
    assert not [path for path in list_stored_files(context.settings) if "panoramas" in path.parts]
    with context.database.read() as connection:
        assert connection.scalar(sa.select(sa.func.count()).select_from(panorama_embeddings)) == 0


@pytest.mark.slow
@pytest.mark.usefixtures("dinov2")
def test_position_in_the_form_or_the_query_overrides_gps_tags(client, post_job):
    position = {"lat": -30.03, "lon": -51.23}
    from_form = post_job("/v1/panoramas", GEOTAGGED_IMAGE, data=position).json()
    from_query = post_job("/v1/panoramas", GEOTAGGED_IMAGE, params=position).json()
    assert (from_form["lat"], from_form["lon"]) == (-30.03, -51.23)
    assert from_query["id"] == from_form["id"]
    assert get_estimate(client, *LYON)["basis"] == []


@pytest.mark.parametrize("settings", ["embedded"], indirect=True)
@pytest.mark.parametrize(
    ("content", "form", "expected_status", "expected_message"),
    [
        (b"", {}, 422, "empty"),
        (b"<html>", {}, 415, "not a JPEG"),
        (GEOTAGGED_IMAGE[:-1500], {}, 422, "truncated"),
        (make_image_bytes(Image.new("L", (16400, 2000)), "PNG"), {}, 413, "16,384"),
        (make_image_bytes(), {}, 422, "no usable GPS position"),
        (GEOTAGGED_IMAGE, {"lat": 95, "lon": 4}, 422, "latitude lies between"),
        (GEOTAGGED_IMAGE, {"lat": "nan", "lon": 4}, 422, "latitude lies between"),
        (GEOTAGGED_IMAGE, {"lat": "north", "lon": 4}, 422, "Input should be a valid number"),
        (GEOTAGGED_IMAGE, {"latitude": 45, "longitude": 4}, 422, "latitude"),
        (GEOTAGGED_IMAGE, {"lat": 45}, 422, "both `lat` and `lon`"),
        (GEOTAGGED_IMAGE, {"lat": 0, "lon": 0}, 422, "`lat=0`"),
        (GEOTAGGED_IMAGE, {"heading": "inf"}, 422, "clockwise from north"),
        (GEOTAGGED_IMAGE, {"area": "../up"}, 422, "Invalid area name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_upload_is_rejected_and_stores_nothing(
    client, settings, content, form, expected_status, expected_message
):
    response = upload_image(client, content, wait_s=0, **form)
    assert response.status_code == expected_status
    assert response.headers["content-type"] == "application/problem+json"
    assert expected_message in response.json()["detail"]
    assert client.get("/v1/jobs").json()["jobs"] == []
    assert list_stored_files(settings) == []


@pytest.mark.parametrize("settings", ["embedded"], indirect=True)
def test_position_errors_name_their_parameters(client):
    problem = upload_image(client, make_image_bytes(), wait_s=0).json()
    assert (problem["code"], problem["parameters"]) == ("missing_position", ["lat", "lon"])
    assert upload_image(client, wait_s=0, lat="north", lon=4).json()["parameters"] == ["lat"]


def test_invalid_read_returns_a_problem_document(client):
    expected_statuses = {
        "/v1/risk?lat=95&lon=4": 422,
        "/v1/risk?lat=45": 422,
        "/v1/cells/nonsense": 422,
        "/v1/panoramas/%00": 404,
        "/v1/jobs/%00/result": 404,
        "/v1/jobs?before=%00": 404,
        "/tiles/nothing/0/0/0.mvt": 404,
        "/tiles/cells/1/2/0.mvt": 422,
        "/nowhere": 404,
    }
    for path, expected_status in expected_statuses.items():
        response = client.get(path)
        assert response.status_code == response.json()["status"] == expected_status, path
