import io
import threading
from concurrent.futures import ThreadPoolExecutor

import h3
import numpy as np
import pytest
from PIL import Image, ImageColor

from streetrisk.service.layers import symbology, tiles
from streetrisk.service.layers.definitions import LAYERS
from tests.support.servers import wait_until
from tests.support.synthetic_city import BLOCK_LENGTH_M, CRASH_TABLE, import_and_fit, to_lon_lat
from tests.support.tiles import decode_tile_properties, fetch_tile_cells, get_tile_at

# The intersection with the highest crash rate.
LON, LAT = to_lon_lat([5 * BLOCK_LENGTH_M] * 2).tolist()
embedded_only = pytest.mark.parametrize("settings", ["embedded"], indirect=True)


def build_tile_url(layer_name, zoom, extension="mvt", x_offset=0):
    tile = get_tile_at(LAT, LON, zoom)
    return f"/tiles/{layer_name}/{zoom}/{tile.x + x_offset}/{tile.y}.{extension}"


def fetch_features(client, url):
    return decode_tile_properties(client.get(url).content)


def test_tiles_keep_every_feature_and_cells_keep_their_total_at_every_zoom(client, post_job):
    fit = import_and_fit(post_job)
    for layer_name in ("sites", "corridors", "crashes"):
        features = fetch_features(client, build_tile_url(layer_name, 11))
        assert len(features) == fit.get(layer_name, len(CRASH_TABLE))
        assert set(features[0]) == set(client.get(f"/tiles/{layer_name}.json").json()["vector_layers"][0]["fields"])
    for zoom in (0, 4, 9, 11, 12):
        cells = fetch_tile_cells(client, LAT, LON, zoom).values()
        assert sum(cell["cells"] for cell in cells) == fit["cells"]
        total_per_year = sum(cell["cells"] * cell["expected_per_year"] for cell in cells)
        assert total_per_year == pytest.approx(fit["expected_per_year"])
        assert {h3.get_resolution(cell["h3"]) for cell in cells} == {get_tile_at(LAT, LON, zoom).resolution}
        assert all(cell.keys() == LAYERS["cells"].tile_fields.keys() for cell in cells)
    assert len(fetch_features(client, build_tile_url("cells", 12) + "?area=town")) == fit["cells"]

    # From zoom 13, cell tiles are rendered on the event loop.
    child_urls = [f"/tiles/cells/13/{tile.x}/{tile.y}.mvt?area=town" for tile in get_tile_at(LAT, LON, 12).children]
    cells_of_children = {cell["h3"]: cell for url in child_urls for cell in fetch_features(client, url)}
    assert cells_of_children == fetch_tile_cells(client, LAT, LON, 12)
    for zoom in (12, 14):
        assert client.get(build_tile_url("cells", zoom) + "?area=elsewhere").status_code == 204


def test_every_write_invalidates_cached_tiles_and_etags(client, post_job):
    cells_url = build_tile_url("cells", 12)
    crashes_url = build_tile_url("crashes", 12)
    empty = client.get(cells_url)
    assert empty.status_code == 204
    import_and_fit(post_job, table=None)
    uncalibrated = client.get(cells_url, headers={"if-none-match": empty.headers["etag"]})
    assert (uncalibrated.status_code, uncalibrated.headers["content-encoding"]) == (200, "gzip")
    assert {cell["calibrated"] for cell in decode_tile_properties(uncalibrated.content)} == {False}
    assert client.get(cells_url, headers={"if-none-match": uncalibrated.headers["etag"]}).status_code == 304
    uncompressed = client.get(cells_url, headers={"accept-encoding": "identity"})
    assert uncompressed.content == uncalibrated.content
    assert "content-encoding" not in uncompressed.headers

    (crash_file,) = post_job("/v1/areas/town/crashes", CRASH_TABLE.to_csv(index=False)).json()["files"]
    post_job("/v1/areas/town/fit")
    assert {cell["calibrated"] for cell in fetch_features(client, cells_url)} == {True}
    assert client.get(crashes_url).status_code == 200
    client.delete(f"/v1/areas/town/crashes/{crash_file['id']}")
    assert client.get(crashes_url).status_code == 204
    client.delete("/v1/areas/town")
    assert client.get(cells_url).status_code == 204


@embedded_only
def test_png_tiles_have_the_legend_colours_and_no_seams(client, post_job):
    def fetch_pixels(layer_name, zoom):
        response = client.get(build_tile_url(layer_name, zoom, "png"))
        assert (response.status_code, response.headers["content-type"]) == (200, "image/png")
        return np.asarray(Image.open(io.BytesIO(response.content)))

    for layer_name in LAYERS:
        assert not fetch_pixels(layer_name, 14).any()
    import_and_fit(post_job)
    for layer_name in ("sites", "corridors", "crashes"):
        assert fetch_pixels(layer_name, 14)[..., 3].any()
    # Cells cover this tile completely, so every pixel is opaque, including those on its edge.
    pixels = fetch_pixels("cells", 19)
    assert pixels.shape == (256, 256, 4)
    assert pixels[..., 3].min() == 255
    assert (pixels[..., :3] == ImageColor.getrgb(symbology.CALIBRATED_RAMP[-1])).all(-1).any()


@embedded_only
def test_repeated_request_is_served_from_the_cache(client, monkeypatch):
    rendered_requests = []

    def record_rendering(request, _):
        rendered_requests.append(request)
        return b""

    monkeypatch.setattr(tiles, "render_tile", record_rendering)
    for _ in range(3):
        client.get(build_tile_url("cells", 12))
    assert len(rendered_requests) == 1


@embedded_only
def test_burst_of_tiles_renders_four_at_a_time_and_does_not_block_point_queries(client, monkeypatch):
    limiters = set()
    started_requests = []
    release = threading.Event()
    get_or_render_tile = tiles.get_or_render_tile

    async def record_limiter(context, request, tile_version, limiter):
        limiters.add(limiter)
        return await get_or_render_tile(context, request, tile_version, limiter)

    def wait_for_release(_, request):
        started_requests.append(request)
        release.wait(300)

    def count_waiting_requests():
        return sum(limiter.statistics().tasks_waiting for limiter in list(limiters))

    monkeypatch.setattr(tiles, "get_or_render_tile", record_limiter)
    monkeypatch.setattr(tiles, "load_tile_features", wait_for_release)
    with ThreadPoolExecutor(50) as pool:
        try:
            futures = [pool.submit(client.get, build_tile_url("cells", 12, x_offset=offset)) for offset in range(50)]
            wait_until(lambda: count_waiting_requests() == 46 and len(started_requests) >= 4)
            assert client.get("/v1/risk?lat=1&lon=1").status_code == 200
            assert len(started_requests) == 4
        finally:
            release.set()
    assert {future.result().status_code for future in futures} == {204}


@embedded_only
def test_plain_style_has_constant_paint_values(client):
    def has_expression(url):
        style_layers = client.get(url).json()["layers"]
        return any(isinstance(value, list) for layer in style_layers for value in layer["paint"].values())

    assert has_expression("/tiles/style.json")
    assert not has_expression("/tiles/style.json?plain=true")


@embedded_only
def test_any_origin_reads_estimates_and_their_errors_but_only_local_origins_read_records(client):
    def get_allowed_origin(path, origin):
        return client.get(path, headers={"origin": origin}).headers.get("access-control-allow-origin")

    aggregate_paths = [
        "/tiles/cells/0/0/0.mvt",
        "/tiles/cells/0/9/9.mvt",
        "/ogc/collections/sites/items?limit=0",
        "/v1/risk?lat=95&lon=0",
    ]
    record_paths = [
        "/tiles/crashes/0/0/0.mvt",
        "/tiles/%63rashes/0/0/0.mvt",
        "/ogc/collections/panoramas/items",
        "/v1/panoramas",
        "/v1/areas/town/export?layer=crashes",
    ]
    for path in aggregate_paths + record_paths:
        assert get_allowed_origin(path, "https://maps.example") == ("*" if path in aggregate_paths else None), path
        assert get_allowed_origin(path, "http://localhost:5173") == "http://localhost:5173", path
