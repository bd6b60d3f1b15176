"""Collection of a provider's panoramas at sample points on all streets of an area."""

import hashlib
from collections import Counter
from collections.abc import Generator, Mapping
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field

from streetrisk.arrays import FloatArray
from streetrisk.errors import TooLargeError, UnavailableError
from streetrisk.geo.streets.sampling import sample_street_points
from streetrisk.progress import ProgressReporter
from streetrisk.providers.base import Provider
from streetrisk.providers.registry import open_provider
from streetrisk.service.areas.inputs import load_inputs
from streetrisk.service.areas.queries import require_area
from streetrisk.service.context import Context
from streetrisk.service.imagery.fetcher import (
    DuplicateImage,
    FetchedImage,
    FetchFailure,
    FetchResult,
    ImageFetcher,
    SearchOptions,
)
from streetrisk.service.models.detectors import load_active_detector
from streetrisk.service.panoramas.pipeline import PreparedItem, score_panoramas
from streetrisk.store.queries import imagery as imagery_queries

if TYPE_CHECKING:
    from streetrisk.inference.panorama.detector import Detector

MAX_POINTS = 1_000_000
_FETCH_THREAD_COUNT = 4
_MAX_CONSECUTIVE_FAILURES = 20
_PLAN_DIGEST_LENGTH = 32
_CHECKPOINT_TTL = timedelta(days=7)


class ImageryOptions(SearchOptions):
    spacing_m: float = Field(default=100, ge=10, le=10_000, description="The distance between points along a street.")
    intersections_only: bool = False
    dry_run: bool = Field(default=False, description="Count the points, and send no request to the provider.")


class ImageryReport(BaseModel):
    area: str
    provider: str | None = Field(default=None, description="Null in a dry run.")
    points: int
    intersections: int = Field(description="Points that are intersections.")
    covered: int = Field(default=0, description="Points with a scored panorama.")
    covered_intersections: int = 0
    coverage: float = Field(default=0, description="The fraction of points that are covered.")
    without_imagery: int = Field(default=0, description="Points where the provider has no usable image.")
    failed: int = Field(default=0, description="Points where the provider failed. The next run retries only these.")
    failures: dict[str, int] = Field(default={}, description="The number of failed points by error message.")
    pictures: int = Field(default=0, description="Distinct panoramas. Neighbouring points may share one.")


def collect_imagery(context: Context, area: str, options: ImageryOptions, reporter: ProgressReporter) -> ImageryReport:
    """Fetch, score and store a panorama for each sample point of the area's streets.

    Each completed point is recorded, so a run with the same options resumes one that stopped or had failures.
    """
    network = load_inputs(context, area).network
    spacing_m = None if options.intersections_only else options.spacing_m
    lon_lat, intersection_count = sample_street_points(network, spacing_m)
    if len(lon_lat) > MAX_POINTS:
        raise TooLargeError(
            f"Area {area} has {len(lon_lat):,} sample points, and the limit is {MAX_POINTS:,}. Increase `spacing_m`.",
            code="too_many_points",
            parameters=["spacing_m"],
        )
    report = ImageryReport(area=area, points=len(lon_lat), intersections=intersection_count)
    if options.dry_run:
        return report
    with open_provider(context.settings) as provider:
        detector = load_active_detector(context)
        failure_counts = _collect_pending_points(context, detector, provider, area, options, lon_lat, reporter)
    with context.database.transaction() as connection:
        panorama_ids_by_point = imagery_queries.get_finished_points(connection, area, detector.card.version)
        if not failure_counts:
            imagery_queries.delete_points(connection, area)
    report.provider = provider.name
    report.failures = dict(failure_counts)
    _add_totals(report, panorama_ids_by_point)
    return report


def _collect_pending_points(
    context: Context,
    detector: Detector,
    provider: Provider,
    area: str,
    options: ImageryOptions,
    lon_lat: FloatArray,
    reporter: ProgressReporter,
) -> Counter[str]:
    """Process the points that no earlier run completed. Return the number of failed points by error message."""
    point_count = len(lon_lat)
    plan_digest = _compute_plan_digest(provider, options, lon_lat)
    with context.database.transaction() as connection:
        imagery_queries.delete_stale_points(connection, area, plan_digest, datetime.now(UTC) - _CHECKPOINT_TTL)
        finished_points = imagery_queries.get_finished_points(connection, area, detector.card.version)
    pending_indices = [index for index in range(point_count) if index not in finished_points]

    fetcher = ImageFetcher(context, detector, provider, options, area)
    failure_counts: Counter[str] = Counter()
    consecutive_failures = 0
    with closing(_fetch_and_score(context, detector, fetcher, lon_lat[pending_indices])) as results:
        for result_index, result in enumerate(results):
            if isinstance(result, FetchFailure):
                failure_counts[result.message] += 1
                consecutive_failures += 1
                if consecutive_failures == min(_MAX_CONSECUTIVE_FAILURES, point_count):
                    raise UnavailableError(
                        f"{result.message} The scored panoramas are stored. Start the import again to resume.",
                        code="provider_failed",
                    )
            else:
                consecutive_failures = 0
                image_key = result.key if isinstance(result, FetchedImage | DuplicateImage) else None
                with context.database.transaction() as connection:
                    require_area(connection, area)
                    imagery_queries.upsert_point(
                        connection, area, pending_indices[result_index], plan_digest, image_key
                    )
            processed_count = len(finished_points) + result_index + 1
            reporter.report_progress("Finding and scoring panoramas", processed_count / point_count)
    return failure_counts


def _fetch_and_score(
    context: Context, detector: Detector, fetcher: ImageFetcher, lon_lat: FloatArray
) -> Generator[FetchResult]:
    """Yield the fetch result of each position in order, after its panorama is stored."""

    def fetch_point(position: FloatArray) -> PreparedItem[FetchResult]:
        lon, lat = position.tolist()
        result = fetcher.fetch_nearest(lat, lon)
        return result, result.panorama if isinstance(result, FetchedImage) else None

    with closing(score_panoramas(context, detector, lon_lat, fetch_point, _FETCH_THREAD_COUNT)) as results:
        for result, panorama in results:
            if isinstance(result, FetchedImage) and panorama:
                fetcher.mark_stored(result.key, panorama)
            yield result


def _compute_plan_digest(provider: Provider, options: ImageryOptions, lon_lat: FloatArray) -> str:
    """Hash the inputs that two runs must share for one to resume the other."""
    search_settings = (provider.name, provider.origin, options.radius_m, options.max_age_years)
    return hashlib.sha256(repr(search_settings).encode() + lon_lat.tobytes()).hexdigest()[:_PLAN_DIGEST_LENGTH]


def _add_totals(report: ImageryReport, panorama_ids_by_point: Mapping[int, str | None]) -> None:
    covered_indices = [index for index, panorama_id in panorama_ids_by_point.items() if panorama_id]
    report.covered = len(covered_indices)
    # Intersections come first in the sample.
    report.covered_intersections = sum(index < report.intersections for index in covered_indices)
    report.coverage = round(report.covered / max(report.points, 1), 4)
    report.without_imagery = len(panorama_ids_by_point) - report.covered
    report.failed = report.points - len(panorama_ids_by_point)
    report.pictures = len({panorama_ids_by_point[index] for index in covered_indices})
