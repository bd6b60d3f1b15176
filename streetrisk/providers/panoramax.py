"""The provider for Panoramax, or another STAC item search with the perspective imagery extension."""

from datetime import UTC, datetime
from typing import Any

import httpx
from pydantic import AliasPath, AwareDatetime, BaseModel, Field, FiniteFloat

from streetrisk.geo.bounds import Bounds
from streetrisk.providers.base import ImageRecord, ProviderError
from streetrisk.providers.catalogue import CatalogueProvider, GeoJsonPoint, format_bbox, format_timestamp
from streetrisk.providers.http_client import HttpClient
from streetrisk.settings import Settings

FEDERATED_CATALOGUE_URL = "https://api.panoramax.xyz/api"
# The API allows 10,000, but each item includes all EXIF tags of its image.
PAGE_LIMIT = 1000
_MAX_PAGES = 200
# In order of preference: "data" is the original, and "visual" is 2,048 pixels wide.
_ASSET_ROLES = ("data", "visual")


class _Link(BaseModel):
    rel: str = ""
    href: str


class _SearchResponse(BaseModel):
    features: list[Any]
    links: list[_Link] = []


class _Asset(BaseModel):
    href: str
    roles: list[str] = []


class _StacProvider(BaseModel):
    name: str | None = None
    roles: list[str] = []


class _Properties(BaseModel):
    captured_at: AwareDatetime = Field(alias="datetime")
    license: str | None = None
    azimuth: FiniteFloat | None = Field(None, alias="view:azimuth")
    producer: str | None = Field(None, alias="geovisio:producer")
    field_of_view: float | None = Field(None, validation_alias=AliasPath("pers:interior_orientation", "field_of_view"))


class _StacItem(BaseModel):
    id: str
    geometry: GeoJsonPoint
    properties: _Properties
    assets: dict[str, _Asset]
    providers: list[_StacProvider] = []
    links: list[_Link] = []


class PanoramaxProvider(CatalogueProvider):
    name = "panoramax"

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            HttpClient(settings, service_name="Panoramax", default_url=FEDERATED_CATALOGUE_URL, token_scheme="Bearer")
        )

    def download_image(self, record: ImageRecord) -> bytes:
        return self._http_client.download_file(record.download_location)

    def _request_items(self, bounds: Bounds, since: datetime) -> tuple[list[Any], bool]:
        query = {
            "bbox": format_bbox(bounds),
            "datetime": f"{format_timestamp(since)}/..",
            "limit": PAGE_LIMIT,
        }
        # An instance answers this filter with status 400. `_parse_item` drops its other images.
        if self._http_client.base_url.host == httpx.URL(FEDERATED_CATALOGUE_URL).host:
            query["filter"] = "field_of_view=360"
        page = self._http_client.get_json("search", _SearchResponse, query)
        items = list(page.features)
        # STAC paginates by links, and any page may be empty. Panoramax's search has no such link, and truncates.
        for _ in range(_MAX_PAGES):
            next_url = _find_link(page.links, "next")
            if next_url is None:
                return items, len(page.features) >= PAGE_LIMIT
            page = self._http_client.get_json(next_url, _SearchResponse)
            items += page.features
        raise ProviderError(f"Panoramax returned more than {_MAX_PAGES} pages for one search.")

    def _parse_item(self, item: Any) -> ImageRecord | None:
        stac_item = _StacItem.model_validate(item)
        properties = stac_item.properties
        file_url = _find_file_url(stac_item)
        if properties.field_of_view != 360 or file_url is None:
            return None
        producers = [provider.name for provider in stac_item.providers if "producer" in provider.roles]
        credited_names = filter(None, [properties.producer, *producers, "Panoramax"])
        lon, lat = stac_item.geometry.coordinates[:2]
        return ImageRecord(
            id=stac_item.id,
            lat=lat,
            lon=lon,
            captured_at=properties.captured_at.astimezone(UTC).replace(tzinfo=None),
            heading=properties.azimuth,
            credit=", ".join(dict.fromkeys(credited_names)),
            licence=properties.license or _find_link(stac_item.links, "license"),
            url=_find_link(stac_item.links, "self"),
            download_location=file_url,
        )


def _find_file_url(item: _StacItem) -> str | None:
    return next((asset.href for role in _ASSET_ROLES for asset in item.assets.values() if role in asset.roles), None)


def _find_link(links: list[_Link], relation: str) -> str | None:
    return next((link.href for link in links if link.rel == relation), None)
