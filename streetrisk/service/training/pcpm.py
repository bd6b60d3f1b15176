"""Training of an area's pedestrian collision prediction module (PCPM) from stored panoramas and crash records."""

import tempfile
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel, Field

from streetrisk.errors import ConflictError
from streetrisk.geo.bounds import compute_search_bounds
from streetrisk.geo.crashes.coverage import Period
from streetrisk.inference.dino.config import CollisionConfig, CollisionLoss
from streetrisk.progress import ProgressCallback, ProgressReporter
from streetrisk.risk.crash_matching import match_crashes
from streetrisk.risk.panorama_matching import PanoramaMatches, match_to_intersections
from streetrisk.service.areas.inputs import load_inputs
from streetrisk.service.areas.jobs import require_existing_or_pending_area
from streetrisk.service.areas.queries import require_area
from streetrisk.service.context import Context
from streetrisk.service.imagery.jobs import IMAGERY_JOB
from streetrisk.service.jobs.lifecycle import Job, JobType, RunningJob, submit_job
from streetrisk.service.models import collision_modules
from streetrisk.service.models.detectors import get_active_card, load_active_detector
from streetrisk.service.panoramas.rescoring import refresh_embeddings, rescore_panoramas
from streetrisk.service.panoramas.storage import list_full_panoramas
from streetrisk.service.training.pcpm_examples import read_examples
from streetrisk.store.queries import panoramas as panorama_queries
from streetrisk.store.queries.panoramas import PanoramaLocation
from streetrisk.training.pcpm.examples import Examples

if TYPE_CHECKING:
    from streetrisk.inference.dino.pcpm import CollisionModule

# The upper limit of the paper's sigmoid output, relative to the largest observed count.
_MAX_COUNT_HEADROOM = 1.05
_REQUIRED_BASELINES = ("constant", "inventory")


class PcpmOptions(BaseModel):
    loss: CollisionLoss = "negative_binomial"
    years: str | None = Field(default=None, description="For example 2019-2023. Default: all years of the records.")


class PcpmJobParameters(PcpmOptions):
    area: str


class Scores(BaseModel):
    d2: float = Field(description="The fraction of the constant baseline's Poisson deviance that is explained.")
    rmse: float = Field(description="Root mean squared error, in crashes per intersection over the period.")
    wmae: float = Field(description="Mean absolute error in the same unit, weighted by the observed count plus 1.")


class TrainingReport(BaseModel):
    area: str
    detector: str
    loss: CollisionLoss
    period: str
    panoramas: int
    crossings: int = Field(description="Intersections with at least one panorama.")
    crashes: int
    blocks: int = Field(description="The spatial blocks of the cross-validation.")
    held_out: dict[str, Scores] = Field(
        description="Scores of `pcpm`, `constant`, `inventory`, `coordinates` and any `shipped` module."
    )
    beats: dict[str, bool] = Field(description="Whether the module is significantly better than each baseline.")
    activated: bool = False
    model: str | None = Field(default=None, description="The new module's version, if it was activated.")
    rescored: int = Field(default=0, description="The number of stored panoramas that were rescored.")


def submit_pcpm_job(context: Context, area: str, options: PcpmOptions) -> Job:
    require_existing_or_pending_area(context, area)
    parameters = PcpmJobParameters(area=area, loss=options.loss, years=options.years)
    return submit_job(context, PCPM_JOB, parameters, area=area)


def run_pcpm_job(context: Context, job: RunningJob[PcpmJobParameters]) -> TrainingReport:
    return train_pcpm(context, job.parameters.area, job.parameters, job)


PCPM_JOB = JobType(
    name="pcpm",
    parameters_model=PcpmJobParameters,
    queue="models-bulk",
    after=("streets", "crashes", IMAGERY_JOB.name, "pcpm"),
    handler=run_pcpm_job,
)


def train_pcpm(context: Context, area: str, options: PcpmOptions, reporter: ProgressReporter) -> TrainingReport:
    """Cross-validate a module. If it beats the required baselines, train it on all data and activate it.

    With the negative binomial loss, training starts from the detector's shipped module if it has one.
    """
    reporter.report_progress("Matching panoramas to intersections", 0)
    has_shipped_module = collision_modules.find_shipped_card(get_active_card(context)) is not None
    is_fine_tuning = has_shipped_module and options.loss == "negative_binomial"
    panoramas, matches, period = _match_panoramas(context, area, options.years, include_photos=is_fine_tuning)

    # Imported after the input checks, because torch is slow to load.
    from streetrisk.inference.runtime import select_device
    from streetrisk.training.pcpm.loop import FINE_TUNING_CONFIG, PcpmTrainingConfig
    from streetrisk.training.pcpm.validation import PcpmCrossValidator

    detector = load_active_detector(context)
    shipped = collision_modules.load_shipped_module(context, detector)
    initial_module = shipped.module if shipped and is_fine_tuning else None
    panorama_ids = [panorama.id for panorama in panoramas]
    if errors_by_id := refresh_embeddings(context, detector, panorama_ids, _scale_progress(reporter, 0, 0.1)):
        panorama_id, error = errors_by_id.popitem()
        raise ConflictError(f"Panorama {panorama_id} can't be scored again. Delete it, and retry. {error}")
    with tempfile.TemporaryFile(dir=context.data_dir) as queries_file:
        examples, image_indices, baseline_rates = read_examples(
            context, detector, panorama_ids, matches, queries_file, scene_views=initial_module is not None
        )
        config = _build_module_config(examples, options.loss, period, initial_module)
        validator = PcpmCrossValidator(
            config,
            examples,
            matches.blocks[image_indices],
            FINE_TUNING_CONFIG if initial_module else PcpmTrainingConfig(options.loss),
            select_device(context.settings.device),
            initial_module,
            image_indices,
        )
        validation = validator.cross_validate(baseline_rates, _scale_progress(reporter, 0.1, 0.7))
        report = TrainingReport(
            area=area,
            detector=detector.card.version,
            loss=options.loss,
            period=str(period),
            panoramas=len(panoramas),
            crossings=matches.intersection_count,
            crashes=matches.crash_count,
            blocks=int(matches.blocks.max()) + 1,
            held_out={name: Scores(**asdict(scores)) for name, scores in validation.scores.items()},
            beats=validation.beats_baseline,
        )
        # A fine-tuned module need not rank better than the shipped one: it adds the area's level.
        required_baselines = _REQUIRED_BASELINES if initial_module else {*_REQUIRED_BASELINES, *baseline_rates}
        if not all(validation.beats_baseline[name] for name in required_baselines):
            return report
        module = validator.train_on_rows(np.ones(len(examples), bool), _scale_progress(reporter, 0.7, 0.85))
    # Use the dispersion on held-out blocks, which is larger than on the training data.
    module.config = replace(module.config, rate_shape=validation.rate_shape)

    reporter.disable_cancellation()
    measured = report.model_dump(exclude={"area", "activated", "model", "rescored"})
    with context.database.write() as connection:
        require_area(connection, area)
        record = collision_modules.save_module(context, detector.card, area, module, measured)
    report.activated = True
    report.model = record.version
    report.rescored = rescore_panoramas(context, detector, area, config.region, _scale_progress(reporter, 0.85, 1))
    return report


def _match_panoramas(
    context: Context, area: str, years: str | None, *, include_photos: bool
) -> tuple[list[PanoramaLocation], PanoramaMatches, Period]:
    """Return the panoramas near the area's intersections, their crash counts, and the period of those counts."""
    inputs = load_inputs(context, area)
    records = inputs.select_crash_records(Period.parse(years) if years else None)
    if records.coverage.subset != "all":
        raise ConflictError(
            f"The records of {area} count {records.coverage.description}. A panorama's estimate is of all pedestrian "
            "crashes, so training needs a complete file.",
            code="incomplete_crash_records",
        )
    list_images = panorama_queries.list_panoramas_in_bounds if include_photos else list_full_panoramas
    with context.database.read() as connection:
        panoramas = list_images(connection, compute_search_bounds(inputs.network.site_lon_lat))
    lon_lat = np.array([(panorama.lon, panorama.lat) for panorama in panoramas]).reshape(-1, 2)
    matches = match_to_intersections(inputs.network, match_crashes(inputs.network, records), lon_lat)
    return [panoramas[index] for index in matches.panorama_indices], matches, records.coverage.period


def _scale_progress(reporter: ProgressReporter, start: float, end: float) -> ProgressCallback:
    """Return a callback that maps a stage's progress from [0, 1] to [`start`, `end`]."""
    return lambda stage, fraction: reporter.report_progress(stage, start + fraction * (end - start))


def _build_module_config(
    examples: Examples, loss: CollisionLoss, period: Period, initial_module: CollisionModule | None
) -> CollisionConfig:
    if initial_module:
        return replace(initial_module.config, region=examples.compute_region(), years=period.years)
    return CollisionConfig(
        region=examples.compute_region(),
        max_count=_MAX_COUNT_HEADROOM * examples.counts.max() if loss == "squared_error" else None,
        years=period.years,
        rate_shape=1,
        queries=examples.queries.shape[1],
    )
