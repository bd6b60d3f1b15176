"""The base class of HTTP providers, which parses search results and subdivides truncated searches."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from streetrisk.geo.bounds import Bounds
from streetrisk.providers.base import ImageRecord, ProviderError
from streetrisk.providers.http_client import HttpClient, get_origin

_MAX_SPLIT_DEPTH = 4


class GeoJsonPoint(BaseModel):
    coordinates: Annotated[list[FiniteFloat], Field(min_length=2)]


class CatalogueProvider(ABC):
    name: str

    def __init__(self, http_client: HttpClient) -> None:
        self._http_client = http_client
        self.origin = get_origin(http_client.base_url)

    def search_images(self, bounds: Bounds, since: datetime, split_depth: int = 0) -> Iterator[ImageRecord]:
        """Yield the images in `bounds`. The services truncate results silently, so a full page is subdivided."""
        items, is_truncated = self._request_items(bounds, since)
        if is_truncated and split_depth < _MAX_SPLIT_DEPTH:
            for quadrant in _split_into_quadrants(bounds):
                yield from self.search_images(quadrant, since, split_depth + 1)
        else:
            yield from self._parse_items(items)

    def close(self) -> None:
        self._http_client.close()

    @abstractmethod
    def _request_items(self, bounds: Bounds, since: datetime) -> tuple[Sequence[Any], bool]:
        """Return `(items, is_truncated)` for the images in `bounds` captured after `since`.

        The items are unparsed JSON. `is_truncated` is true if the response reached the page limit.
        """

    @abstractmethod
    def _parse_item(self, item: Any) -> ImageRecord | None:
        """Convert one JSON item. Return None if its image is not 360°."""

    def _parse_items(self, items: Sequence[Any]) -> list[ImageRecord]:
        """Convert `items`, and skip malformed ones."""
        records = []
        for item in items:
            with suppress(ValidationError, OverflowError):
                records.append(self._parse_item(item))
        if items and not records:
            # The API has probably changed, and an empty result would be reported as "no imagery".
            raise ProviderError(f"None of the {len(items)} records from {self.name} has the documented format.")
        return [record for record in records if record and abs(record.lat) <= 90 and abs(record.lon) <= 180]


def format_bbox(bounds: Bounds) -> str:
    """Return `west,south,east,north` for a query string."""
    return ",".join(f"{degrees:.7f}" for degrees in bounds)


def format_timestamp(utc_time: datetime) -> str:
    return f"{utc_time:%Y-%m-%dT%H:%M:%SZ}"


def _split_into_quadrants(bounds: Bounds) -> list[Bounds]:
    centre_lon = (bounds.west + bounds.east) / 2
    centre_lat = (bounds.south + bounds.north) / 2
    return [
        Bounds(west, south, east, north)
        for west, east in ((bounds.west, centre_lon), (centre_lon, bounds.east))
        for south, north in ((bounds.south, centre_lat), (centre_lat, bounds.north))
    ]
