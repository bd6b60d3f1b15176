from concurrent.futures import ThreadPoolExecutor

import pytest

from streetrisk.geo.cells import get_cell_centre, latlon_to_cell
from streetrisk.service.panoramas.jobs import add_panorama
from streetrisk.service.panoramas.storage import PanoramaUpload
from tests.support.images import LYON, make_gps_tags, make_image_bytes

METRES_PER_DEGREE = 111_195


@pytest.mark.parametrize("settings", ["embedded"], indirect=True)
def test_panorama_that_is_scored_again_stays_in_its_area(post_job, scored_positions):
    content = make_image_bytes(gps=make_gps_tags(*LYON))
    post_job("/v1/panoramas?area=north", content)
    panorama = post_job("/v1/panoramas?area=trial&heading=10", content).json()
    assert (panorama["area"], panorama["heading"]) == ("north", 10)
    assert len(scored_positions) == 2


@pytest.mark.usefixtures("stub_detector")
def test_concurrently_stored_panoramas_all_count_in_their_cell(client, context):
    lat, lon = get_cell_centre(latlon_to_cell(*LYON))

    def add_at_offset(seed, north_m):
        upload = PanoramaUpload(lat=lat + north_m / METRES_PER_DEGREE, lon=lon)
        return add_panorama(context, make_image_bytes(seed=seed), upload)

    with ThreadPoolExecutor(4) as pool:
        panoramas = list(pool.map(add_at_offset, range(4), [-35, -30, 35, 30]))
    estimate = client.get("/v1/risk", params={"lat": lat, "lon": lon}).json()
    assert estimate["spots"] == 2
    assert len(estimate["panoramas"]) == 4
    total_rate = sum(panorama.collisions.expected_per_year for panorama in panoramas)
    assert estimate["expected_per_year"] == pytest.approx(total_rate / 2)
