"""The job that scores and stores an uploaded panorama."""

import io
from collections.abc import Callable

from streetrisk.inference.image.stitching import validate_pixels
from streetrisk.service.context import Context
from streetrisk.service.jobs.lifecycle import Job, JobType, RunningJob, submit_job
from streetrisk.service.models.detectors import load_active_detector
from streetrisk.service.panoramas.schemas import Panorama
from streetrisk.service.panoramas.storage import PanoramaUpload, open_geotagged_image, prepare_panorama, store_panorama


def submit_panorama(context: Context, content: bytes, upload: PanoramaUpload) -> Job:
    """Validate an upload completely, so that nothing is stored for an invalid one, and queue its job."""
    validate_pixels(open_geotagged_image(content, upload))
    return submit_job(context, PANORAMA_JOB, upload, [io.BytesIO(content)], area=upload.area)


def run_panorama_job(context: Context, job: RunningJob[PanoramaUpload]) -> Panorama:
    job.report_progress("Detecting", 0.1)
    with job.open_upload() as file:
        content = file.read()
    return add_panorama(context, content, job.parameters, before_storing=job.disable_cancellation)


def add_panorama(
    context: Context, content: bytes, upload: PanoramaUpload, before_storing: Callable[[], None] = lambda: None
) -> Panorama:
    """Score and store an image in the calling process."""
    detector = load_active_detector(context)
    prepared = prepare_panorama(context, detector, content, upload)
    if isinstance(prepared, Panorama):
        return prepared
    output = detector.detect_preprocessed(prepared.preprocessed)
    before_storing()
    return store_panorama(context, detector, prepared, output)


PANORAMA_JOB = JobType(name="panorama", parameters_model=PanoramaUpload, queue="models", handler=run_panorama_job)
