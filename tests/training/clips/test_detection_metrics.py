from pathlib import Path

import numpy as np
import pytest

from streetrisk.inference.clips.detection.road_users import RoadUserDetections
from streetrisk.training.clips.cadp import LabelledFrame
from streetrisk.training.clips.detection_metrics import compute_average_precisions


def test_average_precision_matches_a_worked_example():
    # Three cars, and a person who is not detected.
    frame = LabelledFrame(
        Path(),
        number=0,
        boxes_xyxy=np.array([[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [0, 50, 5, 60]], np.float32),
        label_ids=np.array([1, 1, 1, 0]),
        ignore_regions_xyxy=np.array([[100, 100, 200, 200]], np.float32),
    )
    car_boxes = [
        [120, 120, 130, 130],  # In the ignore region.
        [0, 0, 10, 10],  # A true positive.
        [1, 0, 10, 10],  # A duplicate.
        [21, 0, 30, 10],  # A true positive.
        [44, 0, 54, 10],  # IoU below 0.5.
    ]
    detections = RoadUserDetections(
        np.array(car_boxes, np.float32), np.array([0.9, 0.8, 0.7, 0.6, 0.5]), np.ones(5, int)
    )
    assert compute_average_precisions([frame], [detections]) == pytest.approx(
        {"car": 5 / 9, "person": 0, "all": 5 / 18}
    )
