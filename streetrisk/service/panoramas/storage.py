"""Storing, reading and deleting panoramas, and updating the totals of their cells."""

import io
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np
import sqlalchemy as sa

from streetrisk.errors import InvalidInputError
from streetrisk.geo.bounds import Bounds
from streetrisk.geo.cells import format_cell_wkt, get_cell_centre, parse_cell
from streetrisk.inference.image.drawing import draw_detections
from streetrisk.inference.image.reader import SourceImage, parse_image
from streetrisk.inference.image.sphere import MIN_PANORAMA_FOV_DEG, Projection
from streetrisk.risk.inventory import sum_spots
from streetrisk.service import validation
from streetrisk.service.context import Context
from streetrisk.service.panoramas.analysis import analyse_panorama, extract_embeddings, open_image
from streetrisk.service.panoramas.schemas import Collisions, Panorama, Source
from streetrisk.store.queries import panoramas as panorama_queries
from streetrisk.store.queries.panoramas import PanoramaLocation, RateColumns

if TYPE_CHECKING:
    from streetrisk.inference.panorama.detector import Detector, DetectorOutput, PreprocessedImage

_JPEG_QUALITY = 85


@dataclass(frozen=True)
class PanoramaUpload:
    """The parameters of an upload. Its position, heading and projection override the image's metadata."""

    file_name: str | None = None
    lat: float | None = None
    lon: float | None = None
    heading: float | None = None
    area: str = "default"
    projection: Projection | None = None
    fov_deg: float | None = None


@dataclass(frozen=True)
class PreparedPanorama:
    """A validated and decoded upload, ready for the detector."""

    id: str
    preprocessed: PreprocessedImage
    upload: PanoramaUpload
    source: Source | None


def open_geotagged_image(content: bytes, upload: PanoramaUpload) -> SourceImage:
    """Validate `upload`, and parse its image, which must have a position."""
    validation.check_area_name(upload.area)
    image = open_image(content, upload.lat, upload.lon, upload.heading, upload.projection, upload.fov_deg)
    if image.metadata.lat_lon is None:
        raise InvalidInputError(
            "The image has no usable GPS position in its EXIF tags. Set `lat` and `lon`.",
            code="missing_position",
            parameters=["lat", "lon"],
        )
    validation.reject_zero_position(image.metadata.lat_lon)
    return image


def prepare_panorama(
    context: Context, detector: Detector, content: bytes, upload: PanoramaUpload, source: Source | None = None
) -> PreparedPanorama | Panorama:
    """Decode an upload for `detector`, or return the stored panorama if it needs no scoring.

    The content and the position identify a panorama. It is scored again only if its detector output would change.
    """
    image = open_geotagged_image(content, upload)
    panorama_id = validation.compute_upload_id(image.content, image.metadata.lat_lon)
    with context.database.read() as connection:
        existing_row = panorama_queries.find_panorama(connection, panorama_id)
        is_current = has_current_embeddings(connection, detector, panorama_id)
    if existing_row:
        existing = Panorama.from_row(existing_row)
        has_same_projection = (existing_row["projection"], existing_row["fov_deg"]) == (
            upload.projection,
            upload.fov_deg,
        )
        if is_current and has_same_projection and existing.heading == image.metadata.heading:
            return existing
        source = source or existing.source
        upload = replace(upload, area=existing.area)
    if source and source.captured_at:
        image = replace(image, metadata=replace(image.metadata, captured_at=source.captured_at))
    return PreparedPanorama(panorama_id, detector.preprocess_image(image), upload, source)


def prepare_stored_panorama(context: Context, detector: Detector, panorama_id: str) -> PreparedPanorama | Panorama:
    """Decode a stored panorama for `detector`, or return it unchanged if its embeddings are current."""
    with context.database.read() as connection:
        row = _get_panorama_row(connection, panorama_id)
        if has_current_embeddings(connection, detector, panorama_id):
            return Panorama.from_row(row)
    upload = PanoramaUpload(
        row["file_name"], row["lat"], row["lon"], row["heading"], row["area"], row["projection"], row["fov_deg"]
    )
    return prepare_panorama(context, detector, context.files.read(_get_image_key(panorama_id)), upload)


def has_current_embeddings(connection: sa.Connection, detector: Detector, panorama_id: str) -> bool:
    """Check that `detector` scored the panorama, and that all the embeddings that it gives are stored."""
    rows = panorama_queries.iter_embeddings(connection, [panorama_id], detector.card.version)
    return any("scene_visual" in embeddings or not detector.card.has_scene_embeddings for _, _, embeddings in rows)


def store_panorama(
    context: Context, detector: Detector, prepared: PreparedPanorama, output: DetectorOutput
) -> Panorama:
    """Store the image, its result and its embeddings, and update its cell."""
    image = prepared.preprocessed.image
    file_name = prepared.upload.file_name
    panorama = Panorama(
        **dict(analyse_panorama(context, detector, image, output)),
        id=prepared.id,
        area=prepared.upload.area,
        file_name=file_name and validation.sanitise_file_name(file_name),
        created_at=datetime.now(UTC),
        source=prepared.source,
    )
    serialised_embeddings = panorama_queries.serialise_embeddings(extract_embeddings(output))
    with context.database.write() as connection:
        panorama_queries.replace_panorama(connection, _to_row(panorama, prepared.upload), serialised_embeddings)
        refresh_cell(connection, parse_cell(panorama.h3))
        # Written last and under the write lock: a failure rolls back the rows, and no deletion can interleave.
        context.files.write(_get_image_key(prepared.id), image.content)
    return panorama


def get_panorama(context: Context, panorama_id: str) -> Panorama:
    with context.database.read() as connection:
        return Panorama.from_row(_get_panorama_row(connection, panorama_id))


def list_panoramas(context: Context, after_id: str, limit: int) -> list[Panorama]:
    with context.database.read() as connection:
        return [Panorama.from_row(row) for row in panorama_queries.fetch_page(connection, after_id, limit)]


def list_full_panoramas(connection: sa.Connection, bounds: Bounds, model: str | None = None) -> list[PanoramaLocation]:
    """Return the 360° panoramas in `bounds`, optionally only those that detector version `model` scored."""
    return panorama_queries.list_panoramas_in_bounds(connection, bounds, model, min_coverage_deg=MIN_PANORAMA_FOV_DEG)


def render_annotated_jpeg(context: Context, panorama_id: str, *, boxes: bool = True) -> bytes:
    with context.database.read() as connection:
        row = _get_panorama_row(connection, panorama_id)
    panorama = Panorama.from_row(row)
    image = parse_image(context.files.read(_get_image_key(panorama_id)), row["projection"], row["fov_deg"])
    jpeg = io.BytesIO()
    draw_detections(image, panorama.detections if boxes else []).save(jpeg, "JPEG", quality=_JPEG_QUALITY)
    return jpeg.getvalue()


def delete_panorama(context: Context, panorama_id: str) -> None:
    with context.database.write() as connection:
        cell = _get_panorama_row(connection, panorama_id)["h3"]
        panorama_queries.delete_panorama(connection, panorama_id)
        refresh_cell(connection, cell)
        context.files.delete(_get_image_key(panorama_id))


def refresh_cell(connection: sa.Connection, cell: int) -> None:
    """Recompute a cell's total from its panoramas, or delete the cell if it has none."""
    rates = panorama_queries.list_rates_in_cell(connection, cell)
    if not rates:
        panorama_queries.replace_cell(connection, cell, None)
        return
    total = sum_spots(
        np.array([(rate.lat, rate.lon) for rate in rates]),
        np.array([(rate.expected_per_year, rate.low, rate.high) for rate in rates]),
    )
    low, high = total.interval
    lat, lon = get_cell_centre(cell)
    values = {
        "expected_per_year": total.expected_per_year,
        "low": low,
        "high": high,
        "spots": total.spot_count,
        "calibrated": all(rate.calibrated for rate in rates),
        "model": ", ".join(sorted({rate.model for rate in rates})),
        "wkt": format_cell_wkt(cell),
        "lat": lat,
        "lon": lon,
    }
    panorama_queries.replace_cell(connection, cell, values)


def to_rate_columns(collisions: Collisions) -> RateColumns:
    low, high = collisions.interval
    return RateColumns(
        expected_per_year=collisions.expected_per_year,
        low=low,
        high=high,
        method=collisions.method,
        calibrated=collisions.calibrated,
        count_model=collisions.model,
        pcpm_per_year=collisions.pcpm_per_year,
    )


def _to_row(panorama: Panorama, upload: PanoramaUpload) -> dict[str, Any]:
    return {
        **panorama.model_dump(exclude={"collisions"}),
        **to_rate_columns(panorama.collisions),
        "h3": parse_cell(panorama.h3),
        "projection": upload.projection,
        "fov_deg": upload.fov_deg,
        "source": panorama.source.model_dump(mode="json") if panorama.source else None,
    }


def _get_panorama_row(connection: sa.Connection, panorama_id: str) -> sa.RowMapping:
    return validation.get_row_or_raise(panorama_queries.find_panorama, connection, panorama_id, "panorama")


def _get_image_key(panorama_id: str) -> str:
    return f"panoramas/{panorama_id[:2]}/{panorama_id}"
