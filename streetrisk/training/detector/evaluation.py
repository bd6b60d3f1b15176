"""Evaluation of a detector on labelled images, through the same pipeline that serves requests."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from streetrisk.errors import InvalidInputError
from streetrisk.inference.image.reader import SourceImage
from streetrisk.inference.panorama.detections import Detections
from streetrisk.inference.panorama.detector import Detector
from streetrisk.training.detector.coco_matching import CocoBox, match_boxes, to_coco_box
from streetrisk.training.detector.datasets import LABELS, LabelledImage

MIN_REPORTED_AP50 = 0.2
_MIN_THRESHOLD = 0.25
_MAX_THRESHOLD = 0.6


@dataclass(frozen=True)
class ClassMetrics:
    ap50: float
    box_count: int
    best_threshold: float
    """The score threshold with the highest F1, clipped to the range 0.25 to 0.6."""


def detect_in_images(
    detector: Detector, images: Sequence[LabelledImage], report_fraction: Callable[[float], None]
) -> list[Detections]:
    detections_by_image = []
    for image in images:
        # The labelled images are all perspective photos, whatever their aspect ratio.
        source_image = SourceImage(image.path.read_bytes(), *image.load_rgb().size)
        detections_by_image.append(detector.detect_objects(source_image).detections)
        report_fraction(len(detections_by_image) / len(images))
    return detections_by_image


def compute_class_metrics(
    images: Sequence[LabelledImage], detections_by_image: Sequence[Detections]
) -> dict[str, ClassMetrics]:
    """Compute each class's COCO AP at IoU 0.5, pooled over the label sets that annotate it, with all their boxes."""
    true_boxes = defaultdict(list)
    predicted_boxes = defaultdict(list)
    for index, (image, detections) in enumerate(zip(images, detections_by_image, strict=True)):
        for label_id, true_box in zip(image.label_ids, image.boxes_xyxy, strict=True):
            true_boxes[LABELS[label_id]].append(to_coco_box(index, true_box))
        for label, score, box in zip(detections.labels, detections.scores, detections.boxes_xyxy, strict=True):
            if label in image.label_set.class_labels.values():
                predicted_boxes[str(label)].append(to_coco_box(index, box) | {"score": float(score)})
    return {
        label: _compute_metrics(true_boxes[label], predicted_boxes[label], len(images))
        for label in LABELS
        if true_boxes[label]
    }


def select_reported_classes(ap50_by_label: Mapping[str, float]) -> list[str]:
    """Return the classes whose validation AP50 is high enough for a model to report them."""
    if labels := [label for label, ap50 in ap50_by_label.items() if ap50 >= MIN_REPORTED_AP50]:
        return labels
    raise InvalidInputError(
        f"No class reached an AP50 of {MIN_REPORTED_AP50} in validation, so no model was saved. Run again with more "
        "`steps` or `epochs`: training resumes from its last checkpoint.",
        code="model_below_threshold",
        parameters=["steps", "epochs"],
    )


def _compute_metrics(true_boxes: list[CocoBox], predicted_boxes: list[CocoBox], image_count: int) -> ClassMetrics:
    if not predicted_boxes:
        return ClassMetrics(0.0, len(true_boxes), _MAX_THRESHOLD)
    curves = match_boxes(true_boxes, predicted_boxes, image_count)
    precision = curves.precision[0, :, 0, 0]
    f1_scores = 2 * precision * curves.recalls / np.maximum(precision + curves.recalls, 1e-9)
    best_threshold = np.clip(curves.scores[0, f1_scores.argmax(), 0, 0], _MIN_THRESHOLD, _MAX_THRESHOLD)
    return ClassMetrics(round(float(precision.mean()), 3), len(true_boxes), round(float(best_threshold), 2))
