"""The viewer in headless Chromium, against a real server and worker."""

import geopandas as gpd
import pytest
from playwright.sync_api import expect

from tests.support.browser import click_button, drop_file, open_page, upload_file
from tests.support.images import make_image_bytes
from tests.support.servers import build_environment, run_service
from tests.support.synthetic_city import BLOCK_LENGTH_M, CRASH_TABLE, make_grid, to_lon_lat
from tests.support.videos import encode_video, make_frame

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page(require_program, embedded_settings):
    """The viewer's page. Any external request, or any console error except an API 4xx, fails the test."""
    with (
        run_service(build_environment(embedded_settings)) as (_, client),
        open_page(require_program("chromium")) as page,
    ):
        base_url = str(client.base_url)
        errors = []

        def record_console_message(message):
            is_api_rejection = "/v1/" in message.location["url"] and "status of 4" in message.text
            if message.type == "error" and not is_api_rejection:
                errors.append(message.text)

        def record_request(request):
            if base_url not in request.url and not request.url.startswith("data:"):
                errors.append(request.url)

        page.on("console", record_console_message)
        page.on("request", record_request)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(base_url)
        yield page
        assert errors == []


def get_base_url(page):
    return page.url.partition("#")[0]


def submit_search(page, query):
    page.get_by_role("searchbox").fill(query)
    page.keyboard.press("Enter")


@pytest.mark.usefixtures("dinov2")
def test_workflow_from_upload_through_fit_to_download(page):
    content = page.locator("#content")
    notice = page.locator("#notice")
    expect(content).to_contain_text("Nothing is mapped yet")
    streets = make_grid().replace({"name": {"Row 5": MARKUP}})
    upload_file(page, "streets", "streets.geojson", streets.to_json(drop_id=True).encode())
    expect(content).to_contain_text("streets.geojson: 37 km")

    table = CRASH_TABLE.rename(columns={"mode": "Art"}).replace({"Art": {"pedestrian": "zu Fuß"}})
    upload_file(page, "crashes", "unfaelle.csv", table.to_csv(index=False, sep=";").encode())
    click_button(page, "Import")
    expect(notice).to_contain_text("which rows are pedestrian crashes. Set “Pedestrian crashes”")
    page.get_by_label("Pedestrian crashes are rows where").select_option("Art")
    page.get_by_label("is zu Fuß").check()
    click_button(page, "Check")
    expect(content).to_contain_text(f"{(table['Art'] == 'zu Fuß').sum()} with a pedestrian")
    click_button(page, "Import")
    click_button(page, "Fit the map")

    first_list_item = page.locator(".ranking button").first
    expect(first_list_item).to_contain_text(MARKUP)
    expect(page.locator("#legend")).to_contain_text("1 or more")
    first_list_item.press("Enter")
    expect(content).to_contain_text("Pedestrian crashes recorded in this cell")
    page.reload()
    expect(content.locator("h2")).to_contain_text(MARKUP)

    click_button(page, "Backtest")
    expect(content.locator("polyline")).to_have_count(3)
    page.get_by_label("Sites, when zoomed in").uncheck()
    page.locator("#map canvas").click(position={"x": 420, "y": 300})
    expect(content).to_contain_text("on all of the cell's streets")

    submit_search(page, "COLUMN 11")
    expect(first_list_item).to_contain_text("Column 11")
    submit_search(page, "10.5, -20")
    expect(content).to_contain_text("does not mean safe")

    click_button(page, "Download")
    with page.expect_download() as download:
        page.get_by_label("sites as GeoJSON").click()
    assert MARKUP in gpd.read_file(download.value.path())["name"][0]
    page.get_by_role("button", name="Copy URL for QGIS").first.click()
    expect(notice).to_contain_text("/tiles/cells/{z}/{x}/{y}.mvt")

    drop_file(page, "corner.jpg", make_image_bytes((600, 300)))
    notice.get_by_label("Projection").select_option("perspective")
    click_button(page, "Try again")
    expect(notice).to_contain_text("no usable GPS position")
    notice.get_by_label("lat, lon").fill("45.7, 4.8")
    click_button(page, "Try again")
    expect(content).to_contain_text("Uncalibrated")
    expect(content.locator("img")).to_have_js_property("naturalWidth", 600)
    expect(page.locator("#legend")).to_contain_text("Blue is uncalibrated")


@pytest.mark.usefixtures("detr")
def test_clip_shows_its_score_curve_and_cell_until_it_is_deleted(page):
    content = page.locator("#content")
    page.get_by_label("lat, lon").fill("45.7482, 4.8437")
    page.get_by_label("Keep an annotated video").check()
    upload_file(page, "clip", f"{MARKUP}.mp4", encode_video([make_frame()] * 8))
    expect(content.locator("h2")).to_have_text("No accident found")
    expect(content).to_contain_text(MARKUP)
    assert len(content.locator("polyline").get_attribute("points").split()) == 8
    expect(content.locator("video")).to_have_js_property("duration", 0.8)

    click_button(page, "Show cell")
    expect(content).to_contain_text("Clips are not counted in any estimate")
    click_button(page, MARKUP)
    page.once("dialog", lambda dialog: dialog.accept())
    click_button(page, "Delete")
    expect(page.locator("#notice")).to_contain_text("The clip is deleted")
    expect(content).not_to_contain_text(MARKUP)
    page.go_back()
    expect(content).to_contain_text("no clip")


def test_second_street_file_prompts_for_an_area_and_stays_separate(page, tmp_path):
    content = page.locator("#content")
    notice = page.locator("#notice")
    upload_file(page, "streets", "first.geojson", make_grid(3).to_json(drop_id=True).encode())
    click_button(page, "Fit the map")
    expect(content).to_contain_text("Uncalibrated")

    for layer in ("old", "new"):
        make_grid(3).to_file(tmp_path / "second.gpkg", layer=layer)
    drop_file(page, "second.gpkg", (tmp_path / "second.gpkg").read_bytes())
    notice.get_by_role("button", name="Streets").click()
    expect(notice).to_contain_text("default already has the streets of first.geojson")
    notice.get_by_label("Area name").fill("second")
    click_button(page, "Add as a new area")
    expect(notice).to_contain_text("Set “Layer or sheet”")
    notice.get_by_label("Layer or sheet").fill("new")
    click_button(page, "Try again")
    expect(content).to_contain_text("second.gpkg: 2 km")

    drop_file(page, "no_coordinates.csv", b"a,b,year\n1,2,2019\n")
    click_button(page, "Check")
    expect(notice).to_contain_text("“Longitude or x” and “Latitude or y”")
    drop_file(page, "other.csv", b"a,b,year\n1,2,2020\n")
    expect(content.locator("h2")).to_have_text("other.csv")
    click_button(page, "Add data")
    click_button(page, "Fit the map")
    expect(content).to_contain_text("Uncalibrated")

    lon, lat = to_lon_lat([BLOCK_LENGTH_M / 2, BLOCK_LENGTH_M])
    for area in ("default", "second"):
        page.goto(f"{get_base_url(page)}#area={area}&list=corridors&map=17/{lat}/{lon}")
        page.reload()
        expect(page.locator("#legend")).to_contain_text("at a site")
        expect(page.locator("#map")).to_have_attribute("aria-busy", "false")
        page.locator("#map canvas").press("Enter")
        expect(content).to_contain_text("Site ")
        expect(page.locator("#area")).to_have_value(area)


def test_prompt_depends_on_the_error_code_and_not_on_the_message(page):
    notice = page.locator("#notice")
    problems = [
        {"detail": "Set `crs`, not `layer`.", "code": "invalid_input", "parameters": ["crs"]},
        {"detail": "Bitte `crs=EPSG:27700` angeben.", "code": "missing_crs", "parameters": ["crs"]},
    ]
    page.route("**/v1/areas/default/streets", lambda route: route.fulfill(status=422, json=problems.pop(0)))

    upload_file(page, "streets", "streets.gpkg", b"content")
    expect(notice).to_have_text("Set “Coordinate system”, not `layer`.")
    expect(notice.locator("input")).to_have_count(0)

    upload_file(page, "streets", "streets.gpkg", b"content")
    expect(notice).to_contain_text("Bitte “Coordinate system” = EPSG:27700 angeben.")
    expect(notice.get_by_label("Coordinate system")).to_be_visible()


def test_api_docs_work_without_external_requests(page):
    page.goto(f"{get_base_url(page)}docs")
    page.get_by_text("/v1/areas", exact=True).click()
    click_button(page, "Try it out")
    click_button(page, "Execute")
    expect(page.locator(".live-responses-table")).to_contain_text('"areas": []')
