import numpy as np
import pytest

from streetrisk.inference.panorama.filtering import drop_implausible
from streetrisk.inference.panorama.merging import drop_nested, merge_views
from streetrisk.inference.panorama.views import build_strip_views, build_window_views
from tests.support.detections import PANORAMA, make_detections


def simulate_detections(view, label, box, rng):
    """Return a perfect detector's output for one object in one view of `PANORAMA`."""
    rows = []
    for offset in (-3600, 0, 3600):
        shifted_box = np.add(box, [offset, 0, offset, 0])
        top_left = np.maximum(shifted_box[:2], view.region[:2])
        bottom_right = np.minimum(shifted_box[2:], view.region[2:])
        if (bottom_right - top_left > 1).all():
            rows.append((label, rng.uniform(0.5, 0.9), [*top_left, *bottom_right]))
    return make_detections(*rows)


def test_empty_views_merge_to_no_detections():
    merged = merge_views([(view, make_detections()) for view in build_window_views(PANORAMA)], PANORAMA, is_strip=False)
    assert len(drop_nested(drop_implausible(merged, PANORAMA), PANORAMA)) == 0


@pytest.mark.parametrize("is_strip", [False, True])
def test_object_of_any_size_and_position_merges_to_one_complete_box(is_strip):
    rng = np.random.default_rng(0)
    views = build_strip_views(PANORAMA) if is_strip else build_window_views(PANORAMA)
    for crosses_seam in [False, True] * 100:
        width = np.exp(rng.uniform(np.log(20), np.log(2000)))
        top = rng.uniform(500, 1000)
        left = 3600 - width * rng.uniform(0.2, 0.8) if crosses_seam else rng.uniform(0, 3600)
        box = [left, top, left + width, top + rng.uniform(20, 300)]
        view_detections = [(view, simulate_detections(view, "crosswalk", box, rng)) for view in views]
        merged = merge_views(view_detections, PANORAMA, is_strip=is_strip)
        assert merged.boxes_xyxy.tolist() == [pytest.approx(box, abs=2)]


def test_windows_keep_adjacent_objects_and_suppress_a_second_sign_class():
    detections = make_detections(
        ("parked_vehicles", 0.9, [100, 900, 300, 1000]),
        ("parked_vehicles", 0.8, [250, 900, 450, 1000]),
        ("crossing_sign", 0.7, [500, 800, 530, 830]),
        ("traffic_sign", 0.6, [501, 800, 530, 831]),
    )
    window = build_window_views(PANORAMA)[0]
    assert merge_views([(window, detections)], PANORAMA, is_strip=False).scores.tolist() == [0.9, 0.8, 0.7]
    (strip,) = build_strip_views(PANORAMA)
    assert len(merge_views([(strip, detections)], PANORAMA, is_strip=True)) == 4


def test_tree_nested_across_the_seam_is_dropped():
    detections = make_detections(
        ("trees", 0.5, [3400, 500, 3900, 900]),
        ("trees", 0.9, [50, 600, 200, 800]),
        ("traffic_sign", 0.8, [50, 600, 70, 620]),
    )
    assert drop_nested(detections, PANORAMA).scores.tolist() == [0.5, 0.8]


def test_lane_marking_inside_a_crosswalk_is_dropped():
    detections = make_detections(
        ("crosswalk", 0.5, [100, 1000, 500, 1100]),
        ("lane_marking", 0.9, [120, 1010, 160, 1090]),
        ("lane_marking", 0.8, [450, 1000, 700, 1300]),
    )
    assert drop_nested(detections, PANORAMA).scores.tolist() == [0.5, 0.8]
