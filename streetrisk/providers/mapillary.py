"""The provider for Mapillary's Graph API, version 4."""

from datetime import datetime, timedelta
from typing import Any

from pydantic import AliasPath, BaseModel, Field, FiniteFloat, ValidationError

from streetrisk.errors import InvalidInputError
from streetrisk.geo.bounds import Bounds
from streetrisk.providers.base import FatalProviderError, ImageRecord
from streetrisk.providers.catalogue import CatalogueProvider, GeoJsonPoint, format_bbox, format_timestamp
from streetrisk.providers.http_client import HttpClient
from streetrisk.settings import Settings

GRAPH_API_URL = "https://graph.mapillary.com"
PAGE_LIMIT = 2000
_MAX_BBOX_SIDE_DEG = 0.01
_IMAGE_FIELDS = "id,captured_at,is_pano,creator,geometry,computed_geometry,compass_angle,computed_compass_angle"
_UNIX_EPOCH = datetime(1970, 1, 1)
# Error codes of the Graph API. All come with a misleading HTTP status.
_RATE_LIMIT_CODE = 4
_QUERY_TIMEOUT_CODE = -2
_INVALID_TOKEN_CODE = 190


class _SearchResponse(BaseModel):
    data: list[Any]


class _Image(BaseModel):
    id: str = Field(pattern=r"^\d+$", coerce_numbers_to_str=True)
    captured_at: int
    is_pano: bool
    username: str | None = Field(None, validation_alias=AliasPath("creator", "username"))
    geometry: GeoJsonPoint
    computed_geometry: GeoJsonPoint | None = None
    compass_angle: FiniteFloat | None = None
    computed_compass_angle: FiniteFloat | None = None


class _ImageUrls(BaseModel):
    id: str | int
    thumb_original_url: str | None = None
    thumb_2048_url: str | None = None


class _ErrorResponse(BaseModel):
    code: int | None = Field(default=None, validation_alias=AliasPath("error", "code"))
    is_transient: bool = Field(default=False, validation_alias=AliasPath("error", "is_transient"))


class MapillaryProvider(CatalogueProvider):
    name = "mapillary"

    def __init__(self, settings: Settings) -> None:
        if settings.imagery_token is None:
            raise FatalProviderError("Mapillary needs a client token. Set STREETRISK_IMAGERY_TOKEN.")
        http_client = HttpClient(
            settings,
            service_name="Mapillary",
            default_url=GRAPH_API_URL,
            token_scheme="OAuth",
            is_transient_error=_is_transient_error,
            is_token_error=_is_token_error,
        )
        super().__init__(http_client)

    def download_image(self, record: ImageRecord) -> bytes:
        # File URLs expire, so they are not requested with the search.
        query = {"fields": "id,thumb_original_url,thumb_2048_url"}
        urls = self._http_client.get_json(record.id, _ImageUrls, query)
        file_url = urls.thumb_original_url or urls.thumb_2048_url
        if file_url is None:
            raise InvalidInputError(f"Mapillary has no file for image {record.id}.")
        return self._http_client.download_file(file_url)

    def _request_items(self, bounds: Bounds, since: datetime) -> tuple[list[Any], bool]:
        # A bbox search has a maximum size and no pagination. Reporting truncation makes the caller subdivide it.
        if max(bounds.east - bounds.west, bounds.north - bounds.south) >= _MAX_BBOX_SIDE_DEG:
            return [], True
        query = {
            "bbox": format_bbox(bounds),
            "is_pano": "true",
            "start_captured_at": format_timestamp(since),
            "fields": _IMAGE_FIELDS,
            "limit": PAGE_LIMIT,
        }
        items = self._http_client.get_json("images", _SearchResponse, query).data
        return items, len(items) >= PAGE_LIMIT

    def _parse_item(self, item: Any) -> ImageRecord | None:
        image = _Image.model_validate(item)
        if not image.is_pano:
            return None
        # The computed values come from image matching, and are more accurate than the camera's sensors.
        lon, lat = (image.computed_geometry or image.geometry).coordinates[:2]
        return ImageRecord(
            id=image.id,
            lat=lat,
            lon=lon,
            captured_at=_UNIX_EPOCH + timedelta(milliseconds=image.captured_at),
            heading=image.compass_angle if image.computed_compass_angle is None else image.computed_compass_angle,
            credit=", ".join(filter(None, [image.username, "Mapillary"])),
            licence="CC-BY-SA-4.0",
            url=f"https://www.mapillary.com/app/?pKey={image.id}",
        )


def _parse_error(body: bytes) -> _ErrorResponse:
    try:
        return _ErrorResponse.model_validate_json(body)
    except ValidationError:
        return _ErrorResponse()


def _is_transient_error(body: bytes) -> bool:
    error = _parse_error(body)
    return error.is_transient or error.code in (_RATE_LIMIT_CODE, _QUERY_TIMEOUT_CODE)


def _is_token_error(body: bytes) -> bool:
    return _parse_error(body).code == _INVALID_TOKEN_CODE
