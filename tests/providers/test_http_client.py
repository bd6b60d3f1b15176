import logging
import time

import pytest

from streetrisk.providers.base import FatalProviderError, ProviderError
from tests.support.mock_providers import TOKEN, MockImage, make_panorama_bytes
from tests.support.provider_searches import download_nearest, search_origin


def test_retry_after_is_honoured_up_to_the_limit(start_catalogue):
    rate_limited = (429, {"Retry-After": 1}, b"")
    catalogue, settings = start_catalogue("panoramax", intercept=lambda number, _: number == 1 and rate_limited)
    start_time = time.monotonic()
    assert search_origin(settings) == []
    assert time.monotonic() - start_time >= 1

    catalogue.intercept = lambda *_: (429, {"Retry-After": 7200}, b"")
    with pytest.raises(FatalProviderError, match="7,200 s"):
        search_origin(settings)


def test_token_appears_in_no_log_url_or_error(start_catalogue, caplog):
    caplog.set_level(logging.DEBUG)
    catalogue, settings = start_catalogue("mapillary", [MockImage("1", (0, 0))])
    download_nearest(settings)
    with pytest.raises(FatalProviderError, match="STREETRISK_IMAGERY_TOKEN") as error_info:
        search_origin(catalogue.build_settings(settings, imagery_token=f"{TOKEN}-expired"))
    assert "images?bbox" in caplog.text
    for text in (caplog.text, str(error_info.value), *(path for path, _ in catalogue.requests)):
        assert "not-a-real" not in text


@pytest.mark.parametrize("by_redirect", [False, True])
def test_link_to_another_local_server_is_followed_only_if_trusted(start_catalogue, by_redirect):
    file_server, _ = start_catalogue("panoramax", [MockImage("1", (0, 0))])
    file_url = f"{file_server.url}/files/1"
    catalogue, settings = start_catalogue(
        "panoramax",
        [MockImage("1", (0, 0), file_url=None if by_redirect else file_url)],
        lambda _, path: "files" in path and (302, {"Location": file_url}, b""),
    )
    with pytest.raises(ProviderError, match="not a public HTTPS address"):
        download_nearest(settings)
    assert file_server.requests == []

    trusting_settings = catalogue.build_settings(settings, imagery_trusted_origins=file_server.url)
    assert download_nearest(trusting_settings) == make_panorama_bytes(1)
    assert file_server.requests == [("/files/1", None)]


def test_https_link_to_a_loopback_address_is_rejected(start_catalogue):
    catalogue, settings = start_catalogue("panoramax")
    catalogue.images = [MockImage("1", (0, 0), file_url=f"{catalogue.url.replace('http', 'https')}/files/1")]
    with pytest.raises(ProviderError, match="not a public HTTPS address"):
        download_nearest(settings)
