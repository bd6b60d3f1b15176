"""The STRIDE paper's Table 1: COCO's average precision (AP), with object sizes as fractions of the image's area."""

from typing import Any

from streetrisk.arrays import FloatArray
from streetrisk.errors import InvalidInputError
from streetrisk.inference.boxes import compute_areas
from streetrisk.training.detector.coco_matching import CocoBox, match_boxes, to_coco_box
from streetrisk.training.stride.dataset import Fold
from streetrisk.training.stride.predictions import Predictions

_AREA_RANGES = {"ap": (0, 2), "ap_small": (0, 1e-4), "ap_medium": (1e-4, 0.1), "ap_large": (0.1, 2)}
# Indices on the axes of `PrecisionRecallCurves.precision`.
_IOU_50 = 0
_IOU_75 = 5
_ALL_AREAS = 0


def compute_average_precisions(fold: Fold, predictions: Predictions) -> dict[str, Any]:
    """Return the AP overall, at IoU 0.5 and 0.75, and by size, and under `classes` that of each class.

    An AP is from 0 to 1, or None for a size with no ground truth. Classes are matched by name.
    """
    true_boxes, predicted_boxes = _to_coco_boxes(fold, predictions)
    if not (true_boxes and predicted_boxes):
        raise InvalidInputError(f"{fold.path.name} has no box of a class that the model predicts.")
    area_ranges = list(_AREA_RANGES.values())
    precision = match_boxes(true_boxes, predicted_boxes, len(fold.samples), len(fold.labels), area_ranges).precision
    ap_by_size = {name: _average_precision(precision[..., index]) for index, name in enumerate(_AREA_RANGES)}
    precision = precision[..., _ALL_AREAS]
    ap_by_class = {
        label: {
            "ap": _average_precision(precision[..., index]),
            "ap50": _average_precision(precision[_IOU_50, :, index]),
        }
        for index, label in enumerate(fold.labels)
        if precision[0, 0, index] >= 0
    }
    return {
        "ap": ap_by_size.pop("ap"),
        "ap50": _average_precision(precision[_IOU_50]),
        "ap75": _average_precision(precision[_IOU_75]),
        **ap_by_size,
        "classes": ap_by_class,
    }


def _to_coco_boxes(fold: Fold, predictions: Predictions) -> tuple[list[CocoBox], list[CocoBox]]:
    """Return the visible ground truth, and the predictions of the fold's classes."""
    true_boxes = []
    predicted_boxes = []
    rows = zip(fold.samples, predictions.true_boxes_xyxy, predictions.detections, strict=True)
    for index, (sample, boxes, detections) in enumerate(rows):
        for label, box, is_crowd in zip(sample.labels, boxes, sample.is_crowd, strict=True):
            if compute_areas(box) > 0:
                true_boxes.append(to_coco_box(index, box, fold.labels.index(label)) | {"iscrowd": int(is_crowd)})
        for label, box, score in zip(detections.labels, detections.boxes_xyxy, detections.scores, strict=True):
            if label in fold.labels:
                predicted_boxes.append(to_coco_box(index, box, fold.labels.index(label)) | {"score": float(score)})
    return true_boxes, predicted_boxes


def _average_precision(precision: FloatArray) -> float | None:
    valid_values = precision[precision >= 0]
    return round(float(valid_values.mean()), 4) if len(valid_values) else None
