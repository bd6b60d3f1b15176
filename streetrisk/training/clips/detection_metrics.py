"""The mAP@0.5 of a road-user detector on CADP's boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streetrisk.arrays import Float32Array
from streetrisk.inference.boxes import compute_pairwise_iou
from streetrisk.inference.clips.detection.road_users import LABELS, RoadUserDetections, RoadUserDetector
from streetrisk.progress import ProgressCallback
from streetrisk.training.clips.cadp import LabelledFrame

_MIN_IOU = 0.5


class _Match(NamedTuple):
    score: float
    is_true_positive: bool


def evaluate_detector(
    detector: RoadUserDetector, frames: Sequence[LabelledFrame], report_progress: ProgressCallback
) -> dict[str, float]:
    predictions = []
    for frame in frames:
        predictions.append(detector.detect_road_users(frame.read_image()))
        report_progress("Detecting", len(predictions) / len(frames))
    return compute_average_precisions(frames, predictions)


def compute_average_precisions(
    frames: Sequence[LabelledFrame], predictions: Sequence[RoadUserDetections]
) -> dict[str, float]:
    """Return the PASCAL VOC AP, as in the paper, of each class that has ground truth, and their mean as `all`."""
    average_precisions = {}
    for label_id, label in enumerate(LABELS):
        ground_truth_count = sum(int((frame.label_ids == label_id).sum()) for frame in frames)
        if ground_truth_count == 0:
            continue
        matches = []
        for frame, detections in zip(frames, predictions, strict=True):
            matches += _match_detections(frame, detections, label_id)
        matches.sort(key=lambda match: match.score, reverse=True)
        is_true_positive = np.array([match.is_true_positive for match in matches], bool)
        precisions = np.cumsum(is_true_positive) / np.arange(1, len(matches) + 1)
        interpolated_precisions = np.maximum.accumulate(precisions[::-1])[::-1]
        average_precisions[label] = float(interpolated_precisions[is_true_positive].sum() / ground_truth_count)
    return {"all": float(np.mean(list(average_precisions.values()))), **average_precisions}


def _match_detections(frame: LabelledFrame, detections: RoadUserDetections, label_id: int) -> list[_Match]:
    """Greedily match one class's detections to the ground truth. An unmatched one in an ignore region is omitted."""
    ground_truth_boxes = frame.boxes_xyxy[frame.label_ids == label_id]
    is_in_class = detections.label_ids == label_id
    scores = detections.scores[is_in_class]
    boxes = detections.boxes_xyxy[is_in_class]
    ious = compute_pairwise_iou(boxes, ground_truth_boxes)
    matches = []
    matched_indices = set()
    for index in np.argsort(-scores, kind="stable"):
        score = float(scores[index])
        if ious[index].max(initial=0) >= _MIN_IOU:
            ground_truth_index = int(ious[index].argmax())
            matches.append(_Match(score, is_true_positive=ground_truth_index not in matched_indices))
            matched_indices.add(ground_truth_index)
        elif not _is_centre_in_regions(boxes[index], frame.ignore_regions_xyxy):
            matches.append(_Match(score, is_true_positive=False))
    return matches


def _is_centre_in_regions(box: Float32Array, regions: Float32Array) -> bool:
    centre = (box[:2] + box[2:]) / 2
    return bool(((regions[:, :2] <= centre) & (centre <= regions[:, 2:])).all(1).any())
