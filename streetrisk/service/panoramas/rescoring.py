"""New results for stored panoramas, after an upgrade or a change of detector or collision module."""

from collections.abc import Sequence
from contextlib import closing
from itertools import batched
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field

from streetrisk.errors import InvalidInputError, NotFoundError
from streetrisk.geo.bounds import Bounds
from streetrisk.inference.dino.config import Region
from streetrisk.progress import ProgressCallback
from streetrisk.service.context import Context
from streetrisk.service.models import collision_modules
from streetrisk.service.models.detectors import load_active_detector
from streetrisk.service.panoramas.collisions import CollisionEstimator
from streetrisk.service.panoramas.imports import SkippedFile
from streetrisk.service.panoramas.pipeline import PreparedItem, score_panoramas
from streetrisk.service.panoramas.storage import prepare_stored_panorama, refresh_cell, to_rate_columns
from streetrisk.service.validation import check_area_name
from streetrisk.store.queries import panoramas as panorama_queries

if TYPE_CHECKING:
    from streetrisk.inference.panorama.detector import Detector

_PANORAMAS_PER_WRITE = 100
_PANORAMAS_PER_PROGRESS_REPORT = 10


class RescoringReport(BaseModel):
    rescored: int
    skipped: list[SkippedFile] = Field(description="The panoramas, by id, that keep their earlier result.")


def rescore_all_panoramas(context: Context, progress: ProgressCallback) -> RescoringReport:
    """Give every stored panorama the result that an upload would get now. An interrupted run can be repeated."""
    detector = load_active_detector(context)
    with context.database.read() as connection:
        panorama_ids = panorama_queries.list_ids(connection)
    errors_by_id = refresh_embeddings(context, detector, panorama_ids, progress)
    rescored_ids = [panorama_id for panorama_id in panorama_ids if panorama_id not in errors_by_id]
    _rescore_from_embeddings(context, detector, rescored_ids, progress)
    skipped = [SkippedFile(file=panorama_id, reason=error) for panorama_id, error in errors_by_id.items()]
    return RescoringReport(rescored=len(rescored_ids), skipped=skipped)


def refresh_embeddings(
    context: Context, detector: Detector, panorama_ids: Sequence[str], progress: ProgressCallback
) -> dict[str, str]:
    """Run `detector` on the panoramas that lack its embeddings. Return the error of each that it can't score."""

    def prepare_item(panorama_id: str) -> PreparedItem[str]:
        try:
            return "", prepare_stored_panorama(context, detector, panorama_id)
        except (InvalidInputError, NotFoundError) as error:
            return str(error), None

    errors_by_id = {}
    with closing(score_panoramas(context, detector, panorama_ids, prepare_item)) as results:
        for index, (error, _) in enumerate(results):
            if error:
                errors_by_id[panorama_ids[index]] = error
            if index % _PANORAMAS_PER_PROGRESS_REPORT == 0:
                progress("Scoring panoramas with the active detector", index / len(panorama_ids))
    return errors_by_id


def rescore_panoramas(
    context: Context, detector: Detector, area: str, region: Region, progress: ProgressCallback
) -> int:
    """Rescore the detector's panoramas that are in `region`, or were scored by any module of `area`.

    Return their number.
    """
    model = detector.card.version
    module_name = collision_modules.format_module_name(area)
    with context.database.read() as connection:
        panoramas = panorama_queries.list_panoramas_in_bounds(connection, Bounds(*region.bounds), model)
        module_ids = panorama_queries.list_ids_by_count_model(connection, module_name, model)
    panorama_ids = list(dict.fromkeys([*(panorama.id for panorama in panoramas), *module_ids]))
    _rescore_from_embeddings(context, detector, panorama_ids, progress)
    return len(panorama_ids)


def _rescore_from_embeddings(
    context: Context, detector: Detector, panorama_ids: Sequence[str], progress: ProgressCallback
) -> None:
    estimator = CollisionEstimator(context, detector)
    rescored_count = 0
    for batch_ids in batched(panorama_ids, _PANORAMAS_PER_WRITE, strict=False):
        _rescore_batch(context, estimator, batch_ids, detector.card.version)
        rescored_count += len(batch_ids)
        progress("Rescoring stored panoramas", rescored_count / len(panorama_ids))


def drop_module(context: Context, area: str, progress: ProgressCallback) -> int:
    """Deactivate the area's module for the active detector. Return the number of rescored panoramas."""
    detector = load_active_detector(context)
    record = collision_modules.find_area_module(context, detector.card, check_area_name(area))
    if record is None:
        raise NotFoundError(
            f"Area {area} has no collision module for detector {detector.card.name}.", code="no_collision_module"
        )
    with context.database.write():
        collision_modules.deactivate_module(context, detector.card, area)
    return rescore_panoramas(context, detector, area, record.config.region, progress)


def _rescore_batch(context: Context, estimator: CollisionEstimator, panorama_ids: Sequence[str], model: str) -> None:
    with context.database.read() as connection:
        rows = list(panorama_queries.iter_embeddings(connection, panorama_ids, model))
    rates_by_id = {}
    cells = set()
    for _, panorama, embeddings in rows:
        position = (panorama.lat, panorama.lon)
        collisions = estimator.estimate_collisions(position, panorama.coverage_deg, panorama.counts, embeddings)
        rates_by_id[panorama.id] = to_rate_columns(collisions)
        cells.add(panorama.h3)
    with context.database.write() as connection:
        panorama_queries.update_rates(connection, rates_by_id, model)
        for cell in cells:
            refresh_cell(connection, cell)
