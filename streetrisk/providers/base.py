"""The provider interface, and the ranking of a provider's images around a position."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

import numpy as np

from streetrisk.errors import UnavailableError
from streetrisk.geo.bounds import Bounds, pad_bounds
from streetrisk.geo.geodesy import to_xyz

# Distances that differ by less than a camera's GPS error are ties, which the newer image wins.
_GPS_TOLERANCE_M = 5.0


class ProviderError(UnavailableError):
    """One search or download failed after its retries. Others may succeed."""

    default_code = "provider_failed"


class FatalProviderError(UnavailableError):
    """All requests will fail until the operator changes a setting, or a long rate limit ends."""

    default_code = "provider_unusable"


@dataclass(frozen=True)
class ImageRecord:
    """A provider's record of one 360° image."""

    id: str
    lat: float
    lon: float
    captured_at: datetime | None = None
    """A naive datetime."""
    heading: float | None = None
    """Of the image's centre, in degrees clockwise from north."""
    credit: str | None = None
    licence: str | None = None
    url: str | None = None
    """The image's public page or record."""
    download_location: str = field(default="", repr=False)
    """The URL or path of the file, if `download_image` needs more than the id."""


class Provider(Protocol):
    """A source of panoramas. Its methods must be thread-safe."""

    name: str
    origin: str
    """The server or directory, which distinguishes two providers with the same `name`."""

    def search_images(self, bounds: Bounds, since: datetime) -> Iterable[ImageRecord]:
        """Return at least all 360° images in `bounds` captured after `since`. `bounds` never crosses 180°."""

    def download_image(self, record: ImageRecord) -> bytes:
        """Return the image file's content. Raise `InvalidInputError` if it is permanently unusable."""

    def close(self) -> None:
        """Release connections, and interrupt any wait between retries."""


def find_nearby_images(
    provider: Provider, lat: float, lon: float, radius_m: float, since: datetime
) -> list[ImageRecord]:
    """Return the images within `radius_m` captured after `since`, nearest first and the newest among ties.

    The provider's filters and order are not relied on.
    """
    search_bounds = pad_bounds(Bounds(lon, lat, lon, lat), radius_m)
    records_by_id = {
        record.id: record
        for bounds in search_bounds.split_at_antimeridian()
        for record in provider.search_images(bounds, since)
    }
    records = [record for record in records_by_id.values() if (record.captured_at or since) >= since]
    xyz = to_xyz(np.array([(lon, lat), *((record.lon, record.lat) for record in records)]))
    distances_m: dict[ImageRecord, float] = dict(
        zip(records, np.linalg.norm(xyz[1:] - xyz[0], axis=1).tolist(), strict=True)
    )
    tie_distance_m = min(distances_m.values(), default=0) + _GPS_TOLERANCE_M

    def get_sort_key(record: ImageRecord) -> tuple[float, int, float, str]:
        capture_day = (record.captured_at or since).toordinal()
        return max(distances_m[record], tie_distance_m), -capture_day, distances_m[record], record.id

    return sorted((record for record in records if distances_m[record] <= radius_m), key=get_sort_key)
