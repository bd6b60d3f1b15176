import pytest

from streetrisk.errors import ConflictError
from streetrisk.providers.base import ProviderError, find_nearby_images
from streetrisk.providers.registry import open_provider
from tests.support.provider_searches import MIN_CAPTURE_TIME, ORIGIN_LAT, ORIGIN_LON


def test_no_provider_is_configured_by_default(embedded_settings):
    with pytest.raises(ConflictError, match="STREETRISK_IMAGERY_PROVIDER"):
        open_provider(embedded_settings)


def test_provider_comes_from_the_settings_and_not_the_environment(start_catalogue, monkeypatch):
    catalogue, settings = start_catalogue("panoramax")
    monkeypatch.setenv("STREETRISK_IMAGERY_PROVIDER", "folder")
    with open_provider(settings) as provider:
        assert (provider.name, provider.origin) == ("panoramax", catalogue.url)
    assert catalogue.requests == []


@pytest.mark.parametrize(("interactive", "expected_attempts"), [(False, 7), (True, 4)])
def test_interactive_provider_makes_fewer_attempts(start_catalogue, interactive, expected_attempts):
    catalogue, settings = start_catalogue("panoramax", intercept=lambda *_: (500, {}, b""))
    with open_provider(settings, interactive=interactive) as provider, pytest.raises(ProviderError):
        find_nearby_images(provider, ORIGIN_LAT, ORIGIN_LON, 30, MIN_CAPTURE_TIME)
    assert len(catalogue.requests) == expected_attempts
