"""The CADP paper's protocol for forecasters: window sampling, the exponential loss, AP and time-to-accident (TTA)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from streetrisk.errors import InvalidInputError

# At the paper's 20 frames per second, a positive window has its accident at frame 90 of 100.
_BEFORE_ACCIDENT_S = 4.5
_AFTER_ACCIDENT_S = 0.5


@dataclass(frozen=True)
class Window:
    """A range of a clip's steps. All three indices count from the start of the clip."""

    start: int
    stop: int
    accident_step: int | None
    """None for a negative window."""


def sample_windows(step_count: int, accident_step: int | None, rate_hz: int, rng: Generator) -> list[Window]:
    """Return the positive window of a clip, if any, and a random negative window that does not overlap it, if one fits.

    The paper pads an early accident with dummy frames, which then occur only in positives. Here the positive window is
    shortened instead, and so is its negative, so that the length does not leak the label either.
    """
    steps_before = round(_BEFORE_ACCIDENT_S * rate_hz)
    steps_after = round(_AFTER_ACCIDENT_S * rate_hz)
    if accident_step is None:
        length = steps_before + steps_after
        start = int(rng.integers(max(step_count - length, 0) + 1))
        return [Window(start, min(start + length, step_count), None)]
    if accident_step >= step_count:
        raise InvalidInputError(
            f"An accident is labelled at {accident_step / rate_hz} s, but its clip lasts {step_count / rate_hz} s."
        )
    positive = Window(max(accident_step - steps_before, 0), min(accident_step + steps_after, step_count), accident_step)
    length = positive.stop - positive.start
    negative_starts = [*range(positive.start - length + 1), *range(positive.stop, step_count - length + 1)]
    if not negative_starts:
        return [positive]
    start = int(rng.permutation(negative_starts)[0])
    return [positive, Window(start, start + length, None)]


def compute_exponential_loss(logits: Tensor, time_to_accident_s: Tensor, mask: Tensor, decay_s: float = 1) -> Tensor:
    """Return the mean loss over the steps in `mask`. `time_to_accident_s` is infinite in a negative window."""
    positive_loss = (-time_to_accident_s.clamp(min=0) / decay_s).exp() * functional.softplus(-logits)
    loss = torch.where(time_to_accident_s.isinf(), functional.softplus(logits), positive_loss)
    return (loss * mask).sum() / mask.sum()


def compute_anticipation_metrics(
    curves: Sequence[NDArray[np.floating]], windows: Sequence[Window], rate_hz: float
) -> dict[str, float | None]:
    """Compute AP and TTA from the score curve of each window.

    A window raises an alarm at its first step that reaches the threshold, and a positive window only before its
    accident. Precision and TTA are measured at the same threshold: the highest that gives each recall.
    `false_alarms_at_80` is the fraction of negative windows that raise an alarm at the threshold of `tta_at_80_s`.
    """
    positive_curves = []
    negative_peaks = []
    for curve, window in zip(curves, windows, strict=True):
        if window.accident_step is not None:
            positive_curves.append(curve[: window.accident_step - window.start])
        else:
            # Truncated, so that a negative has no more steps in which to raise an alarm than a positive.
            negative_peaks.append(curve[: max(len(curve) - round(_AFTER_ACCIDENT_S * rate_hz), 1)].max())
    positive_peaks = np.array([curve.max(initial=-np.inf) for curve in positive_curves])

    precisions = []
    mean_ttas_s = []
    false_alarm_counts = []
    for threshold in np.sort(positive_peaks[np.isfinite(positive_peaks)])[::-1]:
        detected_curves = [positive_curves[index] for index in np.flatnonzero(positive_peaks >= threshold)]
        false_alarm_count = int(np.count_nonzero(np.array(negative_peaks) >= threshold))
        false_alarm_counts.append(false_alarm_count)
        precisions.append(len(detected_curves) / (len(detected_curves) + false_alarm_count))
        lead_steps = [len(curve) - np.argmax(curve >= threshold) for curve in detected_curves]
        mean_ttas_s.append(float(np.mean(lead_steps)) / rate_hz)

    index_at_80 = math.ceil(4 * len(positive_curves) / 5) - 1
    has_80_recall = 0 <= index_at_80 < len(precisions)
    return {
        "ap": sum(precisions) / len(positive_curves),
        "mean_tta_s": float(np.mean(mean_ttas_s)) if mean_ttas_s else None,
        "tta_at_80_s": mean_ttas_s[index_at_80] if has_80_recall else None,
        "false_alarms_at_80": (
            false_alarm_counts[index_at_80] / len(negative_peaks) if has_80_recall and negative_peaks else None
        ),
    }


def compute_chance_metrics(windows: Sequence[Window], rate_hz: float, trial_count: int = 50) -> dict[str, float | None]:
    """Average the anticipation metrics of uniform random scores over `trial_count` trials."""
    rng = np.random.default_rng(0)
    trials = []
    for _ in range(trial_count):
        curves = [rng.random(window.stop - window.start) for window in windows]
        trials.append(compute_anticipation_metrics(curves, windows, rate_hz))
    return {
        name: None if value is None else sum(trial[name] or 0 for trial in trials) / trial_count
        for name, value in trials[0].items()
    }
