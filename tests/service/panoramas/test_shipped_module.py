import io
import json

import numpy as np
import pytest
from PIL import Image, ImageChops

from streetrisk.inference.image.reader import parse_image
from streetrisk.service.models.collision_modules import load_shipped_module
from streetrisk.service.models.detectors import load_active_detector
from streetrisk.service.panoramas.collisions import predict_rate
from streetrisk.store.queries import panoramas as panorama_queries
from streetrisk.store.schema import panorama_embeddings, panoramas
from tests.support.images import LYON, make_gpano_xmp, make_image_bytes

SAN_FRANCISCO = (37.77, -122.43)
embedded_only = pytest.mark.parametrize("settings", ["embedded"], indirect=True)
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("dinov2")]


def upload_photo(post_job, lat_lon, **options):
    options |= {"lat": lat_lon[0], "lon": lat_lon[1]}
    return post_job("/v1/panoramas", make_image_bytes((600, 300)), params=options)


@embedded_only
def test_module_answers_anywhere_and_is_calibrated_only_in_its_city(post_job, client):
    assert upload_photo(post_job, LYON).json()["code"] == "ambiguous_projection"
    foreign, local = (
        upload_photo(post_job, position, projection="perspective", fov_deg=90).json()
        for position in (LYON, SAN_FRANCISCO)
    )
    assert foreign["coverage_deg"] is None
    assert client.get(f"/v1/panoramas/{foreign['id']}/image").is_success
    foreign, local = foreign["collisions"], local["collisions"]
    assert (foreign["method"], foreign["calibrated"], local["calibrated"]) == ("pcpm", False, True)
    assert foreign["model"].startswith("street-pcpm@")
    assert foreign["expected_per_year"] == local["expected_per_year"]
    assert foreign["interval"][0] < local["interval"][0] < local["interval"][1] < foreign["interval"][1]


def test_rescoring_upgrades_panoramas_that_have_no_scene_embeddings(post_job, client, context, settings, run_cli):
    current, orphan = (upload_photo(post_job, position, projection="perspective").json() for position in (LYON, (1, 2)))
    with context.database.write() as connection:
        ((_, _, embeddings),) = panorama_queries.iter_embeddings(connection, [current["id"]], current["model"])
        tensors = panorama_queries.serialise_embeddings({name: embeddings[name] for name in ("queries", "visual")})
        connection.execute(panorama_embeddings.update().values(tensors=tensors))
        connection.execute(panoramas.update().values(method="inventory", expected_per_year=9))
    context.files.delete(f"panoramas/{orphan['id'][:2]}/{orphan['id']}")

    exit_code, output, _ = run_cli(settings, "models", "rescore", "--json")
    report = json.loads(output)
    assert (exit_code, report["rescored"]) == (1, 1)
    assert [skipped["file"] for skipped in report["skipped"]] == [orphan["id"]]
    assert client.get(f"/v1/panoramas/{current['id']}").json()["collisions"] == current["collisions"]
    assert client.get(f"/v1/panoramas/{orphan['id']}").json()["collisions"]["expected_per_year"] == 9


@pytest.fixture
def estimate_rate(context):
    """A function from an encoded image to the shipped module's rate. It skips the detections, which take longer."""
    from streetrisk.inference.panorama.scene_embeddings import embed_scene_views

    detector = load_active_detector(context)

    def estimate(content):
        queries, visual = embed_scene_views(
            detector.model, detector.preprocess_image(parse_image(content)).scene_pixels
        )
        return predict_rate(
            load_shipped_module(context, detector).module, {"scene_queries": queries, "scene_visual": visual}
        )

    return estimate


@embedded_only
def test_rate_is_stable_under_rotation_tilt_and_resizing(estimate_rate, real_data):
    from streetrisk.inference.panorama.levelling import level_panorama

    content = (real_data / "panoramas" / "lyon_1.jpg").read_bytes()
    panorama = Image.open(io.BytesIO(content)).reduce(2)
    opposite_tilt = parse_image(make_image_bytes(panorama, xmp=make_gpano_xmp(PosePitchDegrees=-15)))
    variants = [
        make_image_bytes(panorama),
        make_image_bytes(ImageChops.offset(panorama, 770, 0)),
        make_image_bytes(level_panorama(panorama, opposite_tilt), xmp=make_gpano_xmp(PosePitchDegrees=15)),
    ]
    assert np.array([estimate_rate(variant) for variant in variants]) == pytest.approx(estimate_rate(content), rel=0.25)
