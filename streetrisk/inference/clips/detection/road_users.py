"""The classes, output type and interface of all road-user detectors."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from streetrisk.arrays import Float32Array, IntArray, UInt8Array
from streetrisk.inference.boxes import compute_pairwise_iou

LABELS = ("person", "car", "bus", "two_wheeler", "three_wheeler", "other")
"""The six classes of the CADP data set."""
PERSON_LABEL_ID = LABELS.index("person")
DUPLICATE_IOU = 0.6
"""Two boxes that overlap by more than this are the same road user."""


@dataclass(frozen=True)
class RoadUserDetections:
    """The detections of one frame, in descending order of score."""

    boxes_xyxy: Float32Array
    """`[N, 4]`, in the frame's pixels."""
    scores: Float32Array
    label_ids: IntArray
    """Indices into `LABELS`."""

    def suppress_duplicates(self, min_score: float) -> Self:
        """Drop detections below `min_score`, and those that overlap a higher-scoring one.

        A person and a vehicle never suppress each other, so a rider and their vehicle remain two detections.
        """
        order = np.argsort(-self.scores, kind="stable")
        order = order[self.scores[order] >= min_score]
        boxes = self.boxes_xyxy[order]
        is_person = self.label_ids[order] == PERSON_LABEL_ID
        is_duplicate = (compute_pairwise_iou(boxes, boxes) > DUPLICATE_IOU) & (is_person[:, None] == is_person)
        selected = order[~np.triu(is_duplicate, 1).any(0)]
        return type(self)(self.boxes_xyxy[selected], self.scores[selected], self.label_ids[selected])


class RoadUserDetector(Protocol):
    def detect_road_users(self, rgb: UInt8Array) -> RoadUserDetections:
        """Detect the road users in an image `[H, W, 3]`."""
