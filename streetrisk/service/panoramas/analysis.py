"""The detections and the crash estimate of one image. Nothing is stored."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from streetrisk.errors import InvalidInputError
from streetrisk.geo.cells import format_cell, latlon_to_cell
from streetrisk.inference.image.drawing import draw_detections
from streetrisk.inference.image.reader import SourceImage, parse_image, read_image_bytes
from streetrisk.inference.image.sphere import Projection
from streetrisk.inference.image.stitching import validate_pixels
from streetrisk.service.context import Context
from streetrisk.service.models.detectors import load_active_detector
from streetrisk.service.panoramas.collisions import CollisionEstimator
from streetrisk.service.panoramas.schemas import Detection, PanoramaAnalysis
from streetrisk.service.validation import check_optional_position
from streetrisk.store.queries.panoramas import Embeddings

if TYPE_CHECKING:
    from streetrisk.inference.panorama.detector import Detector, DetectorOutput

_DRAWING_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")


def analyse_image_file(
    context: Context,
    image_path: Path,
    *,
    lat: float | None = None,
    lon: float | None = None,
    heading: float | None = None,
    projection: Projection | None = None,
    fov_deg: float | None = None,
    drawing_path: Path | None = None,
) -> PanoramaAnalysis:
    """Analyse an image with the active detector, and optionally save it with its boxes to `drawing_path`."""
    if drawing_path:
        _check_drawing_path(drawing_path, image_path)
    image = open_image(read_image_bytes(image_path), lat, lon, heading, projection, fov_deg)
    validate_pixels(image)
    detector = load_active_detector(context)
    analysis = analyse_panorama(context, detector, image, detector.detect_objects(image))
    if drawing_path:
        draw_detections(image, analysis.detections).save(drawing_path)
    return analysis


def open_image(
    content: bytes,
    lat: float | None,
    lon: float | None,
    heading: float | None = None,
    projection: Projection | None = None,
    fov_deg: float | None = None,
) -> SourceImage:
    """Parse an image file. The other parameters override its metadata."""
    position = check_optional_position(lat, lon)
    if heading is not None and not -360 <= heading <= 360:
        raise InvalidInputError(
            f"Invalid `heading={heading:g}`. Expected degrees clockwise from north, between -360 and 360.",
            code="invalid_heading",
            parameters=["heading"],
        )
    image = parse_image(content, projection, fov_deg)
    metadata = image.metadata
    if heading is not None:
        metadata = replace(metadata, heading=heading % 360)
    if position is not None:
        metadata = replace(metadata, lat_lon=position)
    return replace(image, metadata=metadata)


def extract_embeddings(output: DetectorOutput) -> Embeddings:
    """Return the embeddings at their stored precision, so that rescoring reproduces the estimate."""
    embeddings = Embeddings(queries=output.queries.astype(np.float16), visual=output.visual)
    if output.scene_queries is not None and output.scene_visual is not None:
        embeddings["scene_queries"] = output.scene_queries.astype(np.float16)
        embeddings["scene_visual"] = output.scene_visual.astype(np.float16)
    return embeddings


def analyse_panorama(
    context: Context, detector: Detector, image: SourceImage, output: DetectorOutput
) -> PanoramaAnalysis:
    """Convert the detector's `output` for `image` into a result, with its crash estimate."""
    position = image.metadata.lat_lon
    coverage_deg = round(image.extent.span_deg, 1) if image.extent else None
    object_counts = {label: int((output.detections.labels == label).sum()) for label in detector.card.thresholds}
    estimator = CollisionEstimator(context, detector)
    return PanoramaAnalysis(
        lat=position[0] if position else None,
        lon=position[1] if position else None,
        h3=format_cell(latlon_to_cell(*position)) if position else None,
        heading=image.metadata.heading,
        captured_at=image.metadata.captured_at,
        width=image.width,
        height=image.height,
        coverage_deg=coverage_deg,
        model=detector.card.version,
        detections=_list_detections(image, output),
        counts=object_counts,
        collisions=estimator.estimate_collisions(position, coverage_deg, object_counts, extract_embeddings(output)),
    )


def _check_drawing_path(drawing_path: Path, image_path: Path) -> None:
    if drawing_path.suffix.lower() not in _DRAWING_SUFFIXES or not drawing_path.parent.is_dir():
        raise InvalidInputError(
            f"Invalid `draw={drawing_path}`. Expected a file in an existing directory, with one of the extensions "
            f"{', '.join(_DRAWING_SUFFIXES)}.",
            code="invalid_output_path",
            parameters=["draw"],
        )
    if drawing_path.exists() and drawing_path.samefile(image_path):
        raise InvalidInputError(
            f"`draw={drawing_path}` would overwrite the input image. Name another file.",
            code="invalid_output_path",
            parameters=["draw"],
        )


def _list_detections(image: SourceImage, output: DetectorOutput) -> list[Detection]:
    labels = output.detections.labels.tolist()
    scores = output.detections.scores.tolist()
    boxes_xyxy = output.detections.boxes_xyxy.round(1).tolist()
    bearings = [image.compute_bearing((x1 + x2) / 2, (y1 + y2) / 2) for x1, y1, x2, y2 in boxes_xyxy]
    return [
        Detection(label=label, score=round(score, 3), box=box, bearing=bearing)
        for label, score, box, bearing in zip(labels, scores, boxes_xyxy, bearings, strict=True)
    ]
