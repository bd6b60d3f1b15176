"""The job types of imports, fits, backtests, network scoring and zone totals."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from pydantic import BaseModel

from streetrisk.geo.io.writer import MEDIA_TYPES
from streetrisk.risk.schemas import BacktestResult
from streetrisk.service.areas import fitting, imports, planning
from streetrisk.service.areas.inputs import NamedFile
from streetrisk.service.areas.queries import require_area
from streetrisk.service.areas.schemas import (
    BacktestOptions,
    CrashFilePreview,
    CrashImportOptions,
    CrashReport,
    FitOptions,
    FitReport,
    GisFileOptions,
    ResultFileOptions,
    StreetReport,
)
from streetrisk.service.context import Context
from streetrisk.service.jobs.lifecycle import DOWNLOAD_FIELD, Job, JobType, RunningJob, get_result_key, submit_job
from streetrisk.service.validation import check_area_name, sanitise_file_name
from streetrisk.store.queries import job_queue as job_queue_queries

# The job kinds that create an area.
IMPORT_KINDS = ("streets", "crashes")


class AreaJobParameters[AreaName: str | None, Options: BaseModel](BaseModel):
    """The stored parameters of a job. `AreaName` allows None if the job can run without an area."""

    area: AreaName
    options: Options
    names: list[str]  # of the uploaded files


StreetsParameters = AreaJobParameters[str, GisFileOptions]
CrashesParameters = AreaJobParameters[str, CrashImportOptions]
PreviewParameters = AreaJobParameters[None, GisFileOptions]
FitParameters = AreaJobParameters[str, FitOptions]
BacktestParameters = AreaJobParameters[str, BacktestOptions]
ResultFileParameters = AreaJobParameters[str | None, ResultFileOptions]


def submit_area_job[AreaName: str | None, Options: BaseModel](
    context: Context,
    job_type: JobType[AreaJobParameters[AreaName, Options]],
    area: AreaName,
    options: Options,
    uploads: Sequence[tuple[str, IO[bytes]]] = (),
) -> Job:
    """Queue a job of one of this module's types. `uploads` has the name and the content of each file.

    If `options` is an instance of a subclass, such as a route's query model, its extra fields are not stored.
    """
    if area is not None:
        check_area_name(area)
        if job_type.name not in IMPORT_KINDS:
            require_existing_or_pending_area(context, area)
    file_names = [sanitise_file_name(name) for name, _ in uploads]
    parameters = job_type.parameters_model(area=area, options=options, names=file_names)
    return submit_job(context, job_type, parameters, [content for _, content in uploads], area=area)


def require_existing_or_pending_area(context: Context, area: str) -> None:
    """Raise `NotFoundError` unless `area` exists, or an open import job will create it."""
    with context.database.read() as connection:
        if not job_queue_queries.list_area_job_ids(connection, check_area_name(area), IMPORT_KINDS):
            require_area(connection, area)


@contextmanager
def _download_uploads(job: RunningJob[AreaJobParameters[Any, Any]]) -> Iterator[list[NamedFile]]:
    """Copy the job's uploads to a temporary directory: GDAL needs local files, and the file store may be remote."""
    with tempfile.TemporaryDirectory() as directory:
        files = [NamedFile(Path(directory, str(index)), name) for index, name in enumerate(job.parameters.names)]
        for index, file in enumerate(files):
            with job.open_upload(index) as source, file.path.open("wb") as target:
                shutil.copyfileobj(source, target)
        yield files


def _run_streets_job(context: Context, job: RunningJob[StreetsParameters]) -> StreetReport:
    options = job.parameters.options
    with _download_uploads(job) as (file,):
        return imports.import_streets(context, job.parameters.area, file, job, crs=options.crs, layer=options.layer)


def _run_crashes_job(context: Context, job: RunningJob[CrashesParameters]) -> CrashReport:
    options = job.parameters.options
    with _download_uploads(job) as files:
        return imports.import_crashes(context, job.parameters.area, files, options, job, dry_run=options.dry_run)


def _run_preview_job(context: Context, job: RunningJob[PreviewParameters]) -> CrashFilePreview:
    options = job.parameters.options
    with _download_uploads(job) as (file,):
        return imports.preview_crash_file(file, crs=options.crs, layer=options.layer)


def _run_fit_job(context: Context, job: RunningJob[FitParameters]) -> FitReport:
    options = job.parameters.options
    return fitting.run_fit(context, job.parameters.area, job, years=options.years, holds=options.holds)


def _run_backtest_job(context: Context, job: RunningJob[BacktestParameters]) -> BacktestResult:
    options = job.parameters.options
    return fitting.run_backtest(
        context, job.parameters.area, job, fit=options.fit, test=options.test, holds=options.holds
    )


def _run_score_job(context: Context, job: RunningJob[ResultFileParameters]) -> dict[str, dict[str, str]]:
    return _store_result_file(context, job, planning.score_network)


def _run_summary_job(context: Context, job: RunningJob[ResultFileParameters]) -> dict[str, dict[str, str]]:
    return _store_result_file(context, job, planning.summarise_zones)


def _store_result_file(
    context: Context, job: RunningJob[ResultFileParameters], write_result: Callable[..., object]
) -> dict[str, dict[str, str]]:
    """Apply `write_result` to the job's upload, and store the file that it writes as the job's download."""
    options = job.parameters.options
    with _download_uploads(job) as (file,):
        output_path = file.path.with_name(f"result.{options.format}")
        write_result(context, file, output_path, job, area=job.parameters.area, crs=options.crs, layer=options.layer)
        job.disable_cancellation()
        with output_path.open("rb") as content:
            context.files.write(get_result_key(job.id), content)
    return {DOWNLOAD_FIELD: {"name": output_path.name, "media_type": MEDIA_TYPES[options.format]}}


# A client may post an area's files and its fit without waiting. `after` stops concurrent workers from reordering them.
STREETS_JOB = JobType(
    name="streets", parameters_model=StreetsParameters, queue="light", after=("streets",), handler=_run_streets_job
)
CRASHES_JOB = JobType(
    name="crashes", parameters_model=CrashesParameters, queue="light", after=IMPORT_KINDS, handler=_run_crashes_job
)
PREVIEW_JOB = JobType(name="preview", parameters_model=PreviewParameters, queue="light", handler=_run_preview_job)
FIT_JOB = JobType(
    name="fit", parameters_model=FitParameters, queue="light-bulk", after=(*IMPORT_KINDS, "fit"), handler=_run_fit_job
)
BACKTEST_JOB = JobType(
    name="backtest",
    parameters_model=BacktestParameters,
    queue="light-bulk",
    after=IMPORT_KINDS,
    handler=_run_backtest_job,
)
SCORE_JOB = JobType(
    name="score", parameters_model=ResultFileParameters, queue="light-bulk", after=("fit",), handler=_run_score_job
)
SUMMARY_JOB = JobType(
    name="summary", parameters_model=ResultFileParameters, queue="light", after=("fit",), handler=_run_summary_job
)
