import numpy as np
import pytest

from streetrisk.training.stride.dataset import read_fold
from streetrisk.training.stride.detection_metrics import compute_average_precisions
from streetrisk.training.stride.predictions import Predictions
from tests.support.detections import make_detections
from tests.support.stride_data import write_coco_file


def test_size_ranges_are_fractions_of_the_image_area(tmp_path):
    fold = read_fold(write_coco_file(tmp_path / "a.json", ("a.jpg", [{}] * 3)))
    # These are 0.0081%, 9% and 16% of the image. The small one is missed, and the large one has an IoU of 0.625.
    true_boxes = np.array([[0, 0, 0.009, 0.009], [0.1, 0.1, 0.4, 0.4], [0.5, 0.5, 0.9, 0.9]])
    detections = make_detections(("brt_station", 0.9, true_boxes[1]), ("brt_station", 0.8, [0.5, 0.5, 0.9, 0.75]))
    metrics = compute_average_precisions(fold, Predictions([detections], [true_boxes], queries=None, visual=None))
    assert (metrics["ap_small"], metrics["ap_medium"], metrics["ap_large"]) == (0, 1, 0.3)
    assert (metrics["ap50"], metrics["ap75"]) == pytest.approx((67 / 101, 34 / 101), abs=1e-4)
    assert list(metrics["classes"]) == ["brt_station"]
