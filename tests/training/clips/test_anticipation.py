import math

import numpy as np
import pytest
import torch

from streetrisk.training.clips.anticipation import (
    Window,
    compute_anticipation_metrics,
    compute_chance_metrics,
    compute_exponential_loss,
    sample_windows,
)

POSITIVE_WINDOW = Window(0, 100, accident_step=90)
NEGATIVE_WINDOW = Window(100, 200, accident_step=None)


def make_curve(scores_by_step):
    curve = np.zeros(100)
    curve[list(scores_by_step)] = list(scores_by_step.values())
    return curve


def test_exponential_loss_matches_a_worked_example():
    scores = torch.tensor([0.5, 0.5, 0.8, 0.8, 0.25, 0.9])
    time_to_accident_s = torch.tensor([2, 1, 0, -1, math.inf, math.inf])
    mask = torch.tensor([1, 1, 1, 1, 1, 0])
    expected_sum = (math.exp(-2) + math.exp(-1)) * math.log(2) + 2 * math.log(1 / 0.8) + math.log(1 / 0.75)
    assert compute_exponential_loss(scores.logit(), time_to_accident_s, mask).item() == pytest.approx(expected_sum / 5)


def test_anticipation_metrics_match_a_worked_example():
    # Threshold 0.9 detects the first positive, 1 s ahead. Threshold 0.6 detects both, 3 s and 0.5 s ahead, with one
    # false alarm. The score of 1.0 comes after the accident.
    curves = [make_curve(scores) for scores in ({30: 0.6, 70: 0.9}, {80: 0.6, 95: 1.0}, {10: 0.7}, {10: 0.2})]
    windows = [POSITIVE_WINDOW, POSITIVE_WINDOW, NEGATIVE_WINDOW, NEGATIVE_WINDOW]
    assert compute_anticipation_metrics(curves, windows, rate_hz=20) == pytest.approx(
        {"ap": (1 + 2 / 3) / 2, "mean_tta_s": (1 + 1.75) / 2, "tta_at_80_s": 1.75, "false_alarms_at_80": 0.5}
    )


def test_random_scores_have_positive_time_to_accident():
    metrics = compute_chance_metrics([POSITIVE_WINDOW, NEGATIVE_WINDOW] * 100, rate_hz=20, trial_count=5)
    assert metrics["ap"] == pytest.approx(0.5, abs=0.05)
    assert metrics["false_alarms_at_80"] == pytest.approx(0.8, abs=0.08)
    assert metrics["mean_tta_s"] > 2


@pytest.mark.parametrize(
    ("step_count", "expected_positive", "expected_negative_count"),
    [(400, Window(110, 210, 200), 1), (150, Window(0, 40, 30), 1), (120, Window(6, 106, 96), 0)],
)
def test_negative_window_has_the_same_length_and_no_overlap(step_count, expected_positive, expected_negative_count):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        positive, *negatives = sample_windows(step_count, expected_positive.accident_step, 20, rng)
        assert positive == expected_positive
        assert len(negatives) == expected_negative_count
        for negative in negatives:
            assert negative.stop - negative.start == positive.stop - positive.start
            assert 0 <= negative.start < negative.stop <= step_count
            assert negative.stop <= positive.start or positive.stop <= negative.start
