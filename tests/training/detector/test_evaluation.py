import numpy as np
import pytest

from streetrisk.training.detector.datasets import LABEL_SETS, LabelledImage
from streetrisk.training.detector.evaluation import compute_class_metrics
from tests.support.detections import make_detections


def test_average_precision_matches_its_analytic_value(tmp_path):
    label_set = next(label_set for label_set in LABEL_SETS if label_set.name == "crosswalks_italy")
    true_boxes = np.array([[0, 0, 10, 10], [20, 0, 30, 10]], np.float32)
    image = LabelledImage(label_set, tmp_path, "test", true_boxes, ("crosswalk",) * 2)
    # A true, a false and a true positive. This label set does not annotate trees.
    detections = make_detections(
        ("crosswalk", 0.9, [0, 0, 10, 9]),
        ("crosswalk", 0.5, [40, 0, 50, 10]),
        ("crosswalk", 0.4, [20, 0, 30, 10]),
        ("trees", 0.9, [0, 0, 5, 5]),
    )
    metrics = compute_class_metrics([image], [detections])
    assert list(metrics) == ["crosswalk"]
    assert metrics["crosswalk"].ap50 == pytest.approx((51 + 50 * 2 / 3) / 101, abs=1e-3)
    assert metrics["crosswalk"].best_threshold == 0.4
