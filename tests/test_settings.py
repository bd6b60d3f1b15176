import pytest

from streetrisk.errors import InvalidInputError
from streetrisk.settings import read_settings


def test_provider_name_is_normalised_and_its_token_is_masked(monkeypatch):
    monkeypatch.setenv("STREETRISK_IMAGERY_PROVIDER", " Mapillary ")
    monkeypatch.setenv("STREETRISK_IMAGERY_TOKEN", "private-value")
    settings = read_settings()
    assert settings.imagery_provider == "mapillary"
    assert "private-value" not in repr(settings)


def test_invalid_setting_is_named_without_its_value(monkeypatch):
    monkeypatch.setenv("STREETRISK_IMAGERY_URL", "private-value")
    with pytest.raises(InvalidInputError, match="STREETRISK_IMAGERY_URL") as error_info:
        read_settings()
    assert "private-value" not in str(error_info.value)
