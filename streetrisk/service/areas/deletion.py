"""Deletion of an area, or of one of its crash files."""

from streetrisk.errors import NotFoundError
from streetrisk.service.areas.imports import refresh_crash_layer
from streetrisk.service.areas.queries import require_area
from streetrisk.service.clips.storage import delete_clip
from streetrisk.service.context import Context
from streetrisk.service.jobs.lifecycle import cancel_area_jobs
from streetrisk.service.models.collision_modules import delete_area_modules
from streetrisk.service.panoramas.storage import delete_panorama
from streetrisk.service.validation import check_area_name
from streetrisk.store.queries import areas as area_queries
from streetrisk.store.queries import clips as clip_queries
from streetrisk.store.queries import fits as fit_queries


def remove_crash_file(context: Context, area: str, id_or_name: str) -> None:
    """Remove one crash file from the area. Its fit is unchanged until it is fitted again."""
    with context.database.write() as connection:
        require_area(connection, area)
        rows = area_queries.list_crash_files(connection, area)
        matching_ids = [row["id"] for row in rows if id_or_name in (row["id"], row["name"])]
        if len(matching_ids) != 1:
            valid_ids = ", ".join(f"{row['id']} ({row['name']})" for row in rows) or "none"
            raise NotFoundError(
                f"{id_or_name[:80]!r} matches {len(matching_ids)} crash files of {area}. Valid ids: {valid_ids}.",
                code="crash_file_not_found",
            )
        area_queries.delete_crash_file(connection, area, matching_ids[0])
        refresh_crash_layer(connection, area)


def delete_area(context: Context, area: str) -> None:
    """Cancel the area's open jobs, and delete its streets, crashes, fit, panoramas, clips and collision modules."""
    cancelled_job_count = cancel_area_jobs(context, check_area_name(area))
    with context.database.read() as connection:
        panorama_ids = area_queries.list_panorama_ids(connection, area)
        clip_ids = clip_queries.list_ids_in_area(connection, area)
        # Panoramas, clips and jobs can name an area that has no row in `areas`.
        if not (panorama_ids or clip_ids or cancelled_job_count):
            require_area(connection, area)
    for panorama_id in panorama_ids:
        delete_panorama(context, panorama_id)
    for clip_id in clip_ids:
        delete_clip(context, clip_id)
    with context.database.write() as connection:
        fit_queries.delete_fit(connection, area)
        area_queries.delete_area(connection, area)
        delete_area_modules(context, area)
