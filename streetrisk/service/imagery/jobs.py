"""The jobs that fetch a provider's panoramas: for one position, or for an area."""

from dataclasses import replace

from pydantic import BaseModel

from streetrisk.errors import NotFoundError, StreetriskError, UnavailableError
from streetrisk.geo.cells import check_position
from streetrisk.providers.registry import open_provider, require_provider_name
from streetrisk.service.areas.jobs import require_existing_or_pending_area
from streetrisk.service.context import Context
from streetrisk.service.imagery.collection import ImageryOptions, ImageryReport, collect_imagery
from streetrisk.service.imagery.fetcher import (
    FetchedImage,
    FetchFailure,
    FetchResult,
    ImageFetcher,
    NoUsableImage,
    SearchOptions,
)
from streetrisk.service.jobs.lifecycle import Job, JobType, RunningJob, submit_job
from streetrisk.service.models.detectors import load_active_detector
from streetrisk.service.panoramas.schemas import Panorama
from streetrisk.service.panoramas.storage import PreparedPanorama, store_panorama
from streetrisk.service.validation import check_area_name


class SearchJobParameters(BaseModel):
    lat: float
    lon: float
    area: str
    search: SearchOptions


class ImageryJobParameters(BaseModel):
    area: str
    survey: ImageryOptions


def submit_search_job(context: Context, lat: float, lon: float, area: str, options: SearchOptions) -> Job:
    check_position(lat, lon)
    require_provider_name(context.settings)
    parameters = SearchJobParameters(lat=lat, lon=lon, area=check_area_name(area), search=options)
    return submit_job(context, SEARCH_JOB, parameters, area=area)


def run_search_job(context: Context, job: RunningJob[SearchJobParameters]) -> Panorama:
    """Fetch, score and store the provider's best panorama near one position."""
    parameters = job.parameters
    job.report_progress("Searching", 0.1)
    with open_provider(context.settings, interactive=True) as provider:
        detector = load_active_detector(context)
        fetcher = ImageFetcher(context, detector, provider, parameters.search, parameters.area)
        result = fetcher.fetch_nearest(parameters.lat, parameters.lon)
    if not isinstance(result, FetchedImage):
        raise _build_search_error(result, provider.name, parameters)
    panorama = result.panorama
    if isinstance(panorama, PreparedPanorama):
        job.report_progress("Detecting", 0.4)
        output = detector.detect_preprocessed(panorama.preprocessed)
        job.disable_cancellation()
        panorama = store_panorama(context, detector, panorama, output)
    fetcher.mark_stored(result.key, panorama)
    return panorama


def submit_imagery_job(context: Context, area: str, options: ImageryOptions) -> Job:
    require_existing_or_pending_area(context, area)
    if options.dry_run:
        # A dry run needs no provider and no model, so it does not wait for other imagery jobs.
        job_type = replace(IMAGERY_JOB, queue="light", after=("streets",))
    else:
        require_provider_name(context.settings)
        job_type = IMAGERY_JOB
    return submit_job(context, job_type, ImageryJobParameters(area=area, survey=options), area=area)


def run_imagery_job(context: Context, job: RunningJob[ImageryJobParameters]) -> ImageryReport:
    return collect_imagery(context, job.parameters.area, job.parameters.survey, job)


def _build_search_error(result: FetchResult, provider_name: str, parameters: SearchJobParameters) -> StreetriskError:
    if isinstance(result, FetchFailure):
        return UnavailableError(result.message, code="provider_failed")
    message = (
        f"Provider {provider_name} has no usable 360° panorama from the last {parameters.search.max_age_years:g} years "
        f"within {parameters.search.radius_m:g} m of lat {parameters.lat}, lon {parameters.lon}. "
        "Increase `radius_m` or `max_age_years`, or upload an image."
    )
    if isinstance(result, NoUsableImage) and result.rejection_reason:
        message += f" A nearby image was rejected: {result.rejection_reason}"
    return NotFoundError(message, code="no_imagery", parameters=["radius_m", "max_age_years"])


SEARCH_JOB = JobType(
    name="panorama_search", parameters_model=SearchJobParameters, queue="models", handler=run_search_job
)
IMAGERY_JOB = JobType(
    name="imagery",
    parameters_model=ImageryJobParameters,
    queue="models-bulk",
    after=("streets", "imagery"),
    handler=run_imagery_job,
)
