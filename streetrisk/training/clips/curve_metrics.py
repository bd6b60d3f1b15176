"""Threshold selection and metrics for the score curves of full clips: classification, localisation and warning."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score

from streetrisk.arrays import FloatArray
from streetrisk.errors import InvalidInputError
from streetrisk.inference.clips.results import locate_accident

_WINDOW_S = 2.0
_TIME_TOLERANCE_S = 0.5
_TARGET_FALSE_ALARM_RATE = 0.1
# The motion forecaster's warnings stay below this.
_MIN_THRESHOLD = 0.5


@dataclass(frozen=True)
class LabelledCurve:
    scores: FloatArray
    rate_hz: int
    accident_s: float | None
    """The ground-truth time of first contact."""

    @property
    def times_s(self) -> FloatArray:
        return np.arange(len(self.scores)) / self.rate_hz

    @property
    def peak(self) -> float:
        return float(self.scores.max())

    def predict_accident_time_s(self, threshold: float) -> float | None:
        accident = locate_accident(self.times_s, self.scores, threshold)
        return None if accident is None else accident.contact_s

    def compute_window_peak(self, start_s: float) -> float:
        """Return the maximum score in the 2 s window from `start_s`, or 0 if it has no steps."""
        is_in_window = (self.times_s >= start_s) & (self.times_s < start_s + _WINDOW_S)
        return float(self.scores[is_in_window].max(initial=0))

    def compute_negative_peaks(self) -> list[float]:
        """Return the peaks of the consecutive 2 s windows that end at least 2.5 s before any accident."""
        if self.accident_s is None:
            end_s = len(self.scores) / self.rate_hz
        else:
            end_s = self.accident_s - _TIME_TOLERANCE_S - _WINDOW_S
        window_count = int(end_s / _WINDOW_S + 1e-6)
        return [self.compute_window_peak(_WINDOW_S * index) for index in range(window_count)]


def select_threshold(curves: Sequence[LabelledCurve]) -> float:
    """Return a threshold that at most one in ten future normal clips reaches, and that no mere warning reaches.

    CADP has no normal clips, so without any, the negative windows at the start of the accident clips are used.
    """
    peaks = [curve.peak for curve in curves if curve.accident_s is None]
    if not peaks:
        peaks = [max(window_peaks) for curve in curves if (window_peaks := curve.compute_negative_peaks())]
    if not peaks:
        raise InvalidInputError("Selecting a threshold needs normal clips, or accidents at 4.5 s or later.")
    # A new clip is equally likely to take each of the len(peaks) + 1 ranks.
    rank = max(int(_TARGET_FALSE_ALARM_RATE * (len(peaks) + 1)) - 1, 0)
    return max(round(sorted(peaks, reverse=True)[rank] + 1e-4, 4), _MIN_THRESHOLD)


def compute_curve_metrics(curves: Sequence[LabelledCurve], thresholds: Sequence[float]) -> dict[str, float | None]:
    """Compute the metrics of a model card, with one threshold for each curve. An undefined metric is None."""
    crash_peaks = []
    normal_peaks = []
    contact_window_peaks = []
    warning_window_peaks = []
    negative_window_peaks = []
    is_detected = []
    is_located = []
    is_false_alarm = []
    is_highest_in_clip = []
    for curve, threshold in zip(curves, thresholds, strict=True):
        negative_peaks = curve.compute_negative_peaks()
        negative_window_peaks += negative_peaks
        if curve.accident_s is None:
            normal_peaks.append(curve.peak)
            is_false_alarm.append(curve.peak >= threshold)
            continue
        crash_peaks.append(curve.peak)
        contact_peak = curve.compute_window_peak(curve.accident_s - _TIME_TOLERANCE_S)
        contact_window_peaks.append(contact_peak)
        warning_window_peaks.append(curve.compute_window_peak(curve.accident_s - _TIME_TOLERANCE_S - _WINDOW_S))
        predicted_s = curve.predict_accident_time_s(threshold)
        is_detected.append(predicted_s is not None)
        is_located.append(predicted_s is not None and abs(predicted_s - curve.accident_s) <= _TIME_TOLERANCE_S)
        if negative_peaks:
            is_highest_in_clip.append(contact_peak > max(negative_peaks))

    is_warned = []
    if negative_window_peaks:
        warning_threshold = float(np.quantile(negative_window_peaks, 1 - _TARGET_FALSE_ALARM_RATE))
        is_warned = [peak > warning_threshold for peak in warning_window_peaks]
    return {
        "clip_auc": _compute_auc(crash_peaks, normal_peaks),
        "window_auc": _compute_auc(contact_window_peaks, negative_window_peaks),
        "found": _compute_fraction(is_detected),
        "false_alarms": _compute_fraction(is_false_alarm),
        "located": _compute_fraction(is_located),
        "own_clip": _compute_fraction(is_highest_in_clip),
        "warned": _compute_fraction(is_warned),
    }


def _compute_auc(positive_scores: list[float], negative_scores: list[float]) -> float | None:
    if not positive_scores or not negative_scores:
        return None
    labels = [1] * len(positive_scores) + [0] * len(negative_scores)
    return round(float(roc_auc_score(labels, positive_scores + negative_scores)), 3)


def _compute_fraction(flags: Sequence[bool]) -> float | None:
    return round(float(np.mean(flags)), 3) if flags else None
