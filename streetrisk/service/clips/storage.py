"""Saving, reading and deleting clips: a database row each, and optionally the original and the annotated video."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import sqlalchemy as sa

from streetrisk.errors import NotFoundError
from streetrisk.geo.cells import format_cell, latlon_to_cell
from streetrisk.service.clips.schemas import Clip, ClipAnalysis, ClipScore, ClipSummary, ClipUpload
from streetrisk.service.context import Context
from streetrisk.service.validation import get_row_or_raise
from streetrisk.store.queries import clips as clip_queries

_ORIGINAL_VIDEO_NAME = "video"
_ANNOTATED_VIDEO_NAME = "annotated.mp4"
# These fields of an analysis have a column each. The others are stored in the JSON column `details`.
_COLUMN_FIELDS = set(ClipScore.model_fields)
_DETAIL_FIELDS = set(ClipAnalysis.model_fields) - _COLUMN_FIELDS


def save_clip(
    context: Context,
    clip_id: str,
    upload: ClipUpload,
    analysis: ClipAnalysis,
    video_file: IO[bytes],
    annotated_video_path: Path | None,
) -> Clip:
    """Insert or replace the clip. `video_file` is stored only if `upload.keep`."""
    annotated_video_key = _build_key(clip_id, _ANNOTATED_VIDEO_NAME)
    with context.database.write() as connection:
        row = _build_row(clip_id, upload, analysis, clip_queries.find_clip(connection, clip_id))
        clip_queries.replace_clip(connection, row)
        # Inside the transaction, so that a failed file write rolls the row back and no delete can interleave.
        if upload.keep:
            video_file.seek(0)
            context.files.write(_build_key(clip_id, _ORIGINAL_VIDEO_NAME), video_file)
        if annotated_video_path is not None:
            with annotated_video_path.open("rb") as annotated_video:
                context.files.write(annotated_video_key, annotated_video)
        elif not row["has_annotated_video"]:
            context.files.delete(annotated_video_key)
    return _to_clip(row)


def find_clip(context: Context, clip_id: str) -> Clip | None:
    with context.database.read() as connection:
        row = clip_queries.find_clip(connection, clip_id)
    return None if row is None else _to_clip(row)


def get_clip(context: Context, clip_id: str) -> Clip:
    with context.database.read() as connection:
        return _to_clip(get_row_or_raise(clip_queries.find_clip, connection, clip_id, "clip"))


def list_clips(context: Context, after_id: str, limit: int) -> list[ClipSummary]:
    with context.database.read() as connection:
        return [_to_summary(row) for row in clip_queries.fetch_page(connection, after_id, limit)]


def list_clips_in_cell(context: Context, cell: int, limit: int) -> list[ClipSummary]:
    """Return the newest `limit` clips in an H3 cell."""
    with context.database.read() as connection:
        return [_to_summary(row) for row in clip_queries.list_newest_in_cell(connection, cell, limit)]


def open_original_video(context: Context, clip_id: str) -> IO[bytes]:
    if not get_clip(context, clip_id).has_video:
        raise NotFoundError(
            f"The video of clip {clip_id} was deleted after scoring. To store it, upload it again with `keep=true`.",
            code="video_not_stored",
            parameters=["keep"],
        )
    return context.files.open(_build_key(clip_id, _ORIGINAL_VIDEO_NAME))


def open_annotated_video(context: Context, clip_id: str) -> IO[bytes]:
    if not get_clip(context, clip_id).has_annotated_video:
        raise NotFoundError(
            f"Clip {clip_id} has no annotated video. To create one, upload the clip again with `draw=true`.",
            code="annotated_video_not_stored",
            parameters=["draw"],
        )
    return context.files.open(_build_key(clip_id, _ANNOTATED_VIDEO_NAME))


def delete_clip(context: Context, clip_id: str) -> None:
    with context.database.write() as connection:
        get_row_or_raise(clip_queries.find_clip, connection, clip_id, "clip")
        clip_queries.delete_clip(connection, clip_id)
        context.files.delete(_build_prefix(clip_id))


def _build_row(
    clip_id: str, upload: ClipUpload, analysis: ClipAnalysis, existing_row: sa.RowMapping | None
) -> dict[str, Any]:
    position = upload.position
    row = analysis.model_dump(include=_COLUMN_FIELDS) | {
        "id": clip_id,
        "area": upload.area,
        "file_name": upload.file_name,
        "lat": upload.lat,
        "lon": upload.lon,
        "h3": None if position is None else latlon_to_cell(*position),
        "conflict_count": len(analysis.conflicts),
        "has_video": upload.keep,
        "has_annotated_video": upload.draw,
        "created_at": datetime.now(UTC),
        "details": analysis.model_dump(include=_DETAIL_FIELDS),
    }
    if existing_row is not None:
        # A repeated upload retains the first area and the stored videos, except an annotation by another model.
        row["area"] = existing_row["area"]
        row["created_at"] = existing_row["created_at"]
        row["has_video"] |= existing_row["has_video"]
        if existing_row["model"] == analysis.model:
            row["has_annotated_video"] |= existing_row["has_annotated_video"]
    return row


def _to_summary(row: Mapping[Any, Any]) -> ClipSummary:
    h3 = None if row["h3"] is None else format_cell(row["h3"])
    return ClipSummary.model_validate({**row, "h3": h3})


def _to_clip(row: Mapping[Any, Any]) -> Clip:
    return Clip(**dict(_to_summary(row)), **row["details"])


def _build_prefix(clip_id: str) -> str:
    return f"clips/{clip_id}"


def _build_key(clip_id: str, file_name: str) -> str:
    return f"{_build_prefix(clip_id)}/{file_name}"
