"""The viewer of a service that requires access keys, in headless Chromium."""

import pytest
from playwright.sync_api import expect

from streetrisk.service.admin import access_keys
from streetrisk.service.context import Context
from tests.support.browser import click_button, open_page, upload_file
from tests.support.servers import build_environment, run_service
from tests.support.synthetic_city import make_grid

pytestmark = pytest.mark.slow


def sign_in(page, key):
    page.get_by_label("Key", exact=True).fill(key)
    click_button(page, "Sign in")


def test_viewer_prompts_for_a_read_key_and_then_for_a_write_key(require_program, embedded_settings):
    with Context(embedded_settings) as context:
        read_key = access_keys.create_key(context, "reader", "read").key
        write_key = access_keys.create_key(context, "writer", "write").key
    unauthorised_tile_urls = []

    def record_response(response):
        if "/tiles/" in response.url and response.status == 401:
            unauthorised_tile_urls.append(response.url)

    with (
        run_service(build_environment(embedded_settings)) as (_, client),
        open_page(require_program("chromium")) as page,
    ):
        page.on("response", record_response)
        page.goto(f"{client.base_url}/#tab=data")
        sign_in(page, read_key[:-1])
        expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
        sign_in(page, read_key)
        expect(page.locator("#content")).to_contain_text("Nothing is mapped yet")

        upload_file(page, "streets", "streets.geojson", make_grid(3).to_json().encode())
        expect(page.get_by_role("alert")).to_contain_text("write key")
        sign_in(page, write_key)
        expect(page.locator("#content")).to_contain_text("streets.geojson: 2 km")
        expect(page.locator("#map")).to_have_attribute("aria-busy", "false")

        assert "tab=data" in page.url
        assert page.evaluate("document.cookie") == ""
        assert unauthorised_tile_urls == []
