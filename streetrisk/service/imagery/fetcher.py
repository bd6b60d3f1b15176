"""Fetching of a provider's best image for a position. No image is downloaded twice."""

import hashlib
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field

from streetrisk.errors import InvalidInputError, NotFoundError
from streetrisk.providers.base import ImageRecord, Provider, ProviderError, find_nearby_images
from streetrisk.service.context import Context
from streetrisk.service.jobs.lifecycle import get_uploads_prefix
from streetrisk.service.panoramas.schemas import Panorama, Source
from streetrisk.service.panoramas.storage import (
    PanoramaUpload,
    PreparedPanorama,
    prepare_panorama,
    prepare_stored_panorama,
)
from streetrisk.service.validation import sanitise_file_name
from streetrisk.store.queries import imagery as imagery_queries

if TYPE_CHECKING:
    from streetrisk.inference.panorama.detector import Detector

_MAX_CANDIDATES = 3
_IMAGE_KEY_LENGTH = 32
_DAYS_PER_YEAR = 365.25
# An invalid download may come from a transient provider error, so a rejection expires.
_REJECTION_TTL = timedelta(days=30)


class SearchOptions(BaseModel):
    radius_m: float = Field(default=30, ge=1, le=250, description="The maximum distance from the point to a panorama.")
    max_age_years: float = Field(default=5, gt=0, le=50, description="The maximum age of a panorama.")


@dataclass(frozen=True)
class FetchedImage:
    """An image that is ready for the detector, or already scored."""

    key: str
    panorama: PreparedPanorama | Panorama


@dataclass(frozen=True)
class DuplicateImage:
    """An image that the same fetcher has returned as a `FetchedImage` for another position."""

    key: str


@dataclass(frozen=True)
class NoUsableImage:
    """The provider has no image near the position, or only invalid ones."""

    rejection_reason: str | None = None


@dataclass(frozen=True)
class FetchFailure:
    """The provider failed, so it is unknown whether the position has an image."""

    message: str


type FetchResult = FetchedImage | DuplicateImage | NoUsableImage | FetchFailure


class ImageFetcher:
    """A thread-safe fetcher of one provider's images."""

    def __init__(
        self, context: Context, detector: Detector, provider: Provider, options: SearchOptions, area: str
    ) -> None:
        self._context = context
        self._detector = detector
        self._provider = provider
        self._area = area
        self._radius_m = options.radius_m
        max_age = timedelta(days=_DAYS_PER_YEAR * options.max_age_years)
        self._min_capture_time = datetime.now(UTC).replace(tzinfo=None) - max_age
        self._results_by_key: dict[str, Future[FetchResult]] = {}
        self._results_lock = threading.Lock()

    def fetch_nearest(self, lat: float, lon: float) -> FetchResult:
        """Fetch the best usable image near a position. Call `mark_stored` after storing a `FetchedImage`."""
        try:
            candidates = find_nearby_images(self._provider, lat, lon, self._radius_m, self._min_capture_time)
        except (ProviderError, InvalidInputError) as error:
            return FetchFailure(str(error))
        fallback: FetchResult = NoUsableImage()
        for candidate in candidates[:_MAX_CANDIDATES]:
            result = self._fetch_once(candidate)
            if isinstance(result, FetchedImage | DuplicateImage):
                return result
            # A failure outranks a rejection, because the failed candidate may be usable.
            if not isinstance(fallback, FetchFailure):
                fallback = result
        return fallback

    def mark_stored(self, image_key: str, panorama: Panorama) -> None:
        """Record the panorama that an image became, and delete its download."""
        with self._context.database.transaction() as connection:
            imagery_queries.upsert_fetched_image(connection, image_key, panorama_id=panorama.id)
        self._context.files.delete(_get_download_prefix(image_key))

    def _fetch_once(self, record: ImageRecord) -> FetchResult:
        """Fetch an image, or wait for the result of the first call for the same image."""
        image_key = self._compute_image_key(record)
        new_future: Future[FetchResult] = Future()
        with self._results_lock:
            future = self._results_by_key.setdefault(image_key, new_future)
        if future is not new_future:
            return future.result()
        try:
            result = self._fetch_image(record, image_key)
        except BaseException as error:
            future.set_exception(error)
            raise
        # The future lives as long as the fetcher, so it must not hold the decoded image.
        future.set_result(DuplicateImage(image_key) if isinstance(result, FetchedImage) else result)
        return result

    def _compute_image_key(self, record: ImageRecord) -> str:
        identity = (self._provider.name, self._provider.origin, record.id)
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:_IMAGE_KEY_LENGTH]

    def _fetch_image(self, record: ImageRecord, image_key: str) -> FetchResult:
        with self._context.database.read() as connection:
            previous = imagery_queries.find_fetched_image(connection, image_key)
        if previous and previous.rejection_reason and datetime.now(UTC) - previous.fetched_at < _REJECTION_TTL:
            return NoUsableImage(previous.rejection_reason)
        try:
            return FetchedImage(
                image_key, self._prepare_image(record, image_key, previous.panorama_id if previous else None)
            )
        except ProviderError as error:
            return FetchFailure(str(error))
        except InvalidInputError as error:
            with self._context.database.transaction() as connection:
                imagery_queries.upsert_fetched_image(connection, image_key, rejection_reason=str(error))
            self._context.files.delete(_get_download_prefix(image_key))
            return NoUsableImage(str(error))

    def _prepare_image(
        self, record: ImageRecord, image_key: str, panorama_id: str | None
    ) -> PreparedPanorama | Panorama:
        if panorama_id:
            with suppress(NotFoundError):  # The panorama was deleted, so its image is downloaded again.
                return prepare_stored_panorama(self._context, self._detector, panorama_id)
        content = self._download_image(record, image_key)
        upload = PanoramaUpload(lat=record.lat, lon=record.lon, heading=record.heading, area=self._area)
        return prepare_panorama(self._context, self._detector, content, upload, self._build_source(record))

    def _download_image(self, record: ImageRecord, image_key: str) -> bytes:
        """Return the image's content. The file store holds it until it is scored, in case the process is killed."""
        file_key = f"{_get_download_prefix(image_key)}/0"
        with suppress(NotFoundError):
            return self._context.files.read(file_key)
        content = self._provider.download_image(record)
        self._context.files.write(file_key, content)
        return content

    def _build_source(self, record: ImageRecord) -> Source:
        # Clients show the URL as a link, and anyone can publish to a catalogue.
        web_url = record.url if record.url and record.url.startswith(("https://", "http://")) else None
        return Source(
            provider=self._provider.name,
            id=sanitise_file_name(record.id),
            credit=record.credit and sanitise_file_name(record.credit),
            licence=record.licence and sanitise_file_name(record.licence),
            url=web_url and sanitise_file_name(web_url),
            captured_at=record.captured_at,
        )


def _get_download_prefix(image_key: str) -> str:
    """Return a prefix under the job uploads, where worker maintenance deletes orphaned files."""
    return get_uploads_prefix(f"fetched-{image_key}")
