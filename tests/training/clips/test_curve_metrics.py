import numpy as np

from streetrisk.training.clips.curve_metrics import LabelledCurve, compute_curve_metrics, select_threshold


def make_curve(peak, accident_s=None):
    """Return 8 s of scores that are 0.1, except for `peak` at 5.4 s."""
    scores = np.full(80, 0.1)
    scores[54] = peak
    return LabelledCurve(scores, 10, accident_s)


def test_curve_metrics_match_a_worked_example():
    curves = [make_curve(0.9, accident_s=5), make_curve(0.4, accident_s=5), make_curve(0.4), make_curve(0.6)]
    assert compute_curve_metrics(curves, [0.5] * 4) == {
        # Of the four pairs of a crash and a normal clip, two are ranked correctly and one is tied.
        "clip_auc": 0.625,
        # There are ten negative windows. 0.9 exceeds all of them, and 0.4 exceeds eight and ties with one.
        "window_auc": 0.925,
        "found": 0.5,
        "false_alarms": 0.5,
        "located": 0.5,
        "own_clip": 1,
        "warned": 0,
    }


def test_metrics_that_need_a_missing_class_are_none():
    metrics = compute_curve_metrics([make_curve(0.6)], [0.5])
    assert {name for name, value in metrics.items() if value is not None} == {"false_alarms"}


def test_threshold_exceeds_the_normal_clips_and_the_warning_level():
    assert select_threshold([make_curve(0.7), make_curve(0.6), make_curve(0.9, accident_s=5)]) == 0.7001
    assert select_threshold([make_curve(0.2)]) == 0.5
