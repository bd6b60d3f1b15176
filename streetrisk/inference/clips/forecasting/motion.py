"""The shipped forecaster: an MLP ensemble that scores each road user's motion for an imminent and a recent impact.

A step's score follows the highest-scoring road user. A warning raises it to just below 0.5, and only an impact raises
it further.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from streetrisk.inference.clips.card import ForecasterConfig
from streetrisk.inference.clips.forecasting.motion_features import FEATURE_COUNT
from streetrisk.inference.clips.video.frames import FRAME_RATE_HZ

ENSEMBLE_SIZE = 8
# Output 0 is the warning (a collision is imminent), and output 1 the impact (a collision has just happened).
_OUTPUT_COUNT = 2
IMPACT_OUTPUT = 1
_HIDDEN_WIDTH = 64
_LAYER_WIDTHS = (FEATURE_COUNT, _HIDDEN_WIDTH, _HIDDEN_WIDTH, _OUTPUT_COUNT)
# A road user's score is 0 at or below this logit, and 1 at logit 0.
_BASELINE_LOGIT = -4.0
# The weight of the previous step in a road user's exponential moving average.
_SMOOTHING_FACTOR = 0.6
_MAX_WARNING_SCORE = 0.49
_WARNING_SCALE = 0.65
# The road-user impact score at which the step's score is 0.5.
_IMPACT_SCALE = 1.4

MOTION_CONFIG = ForecasterConfig(
    cues="motion",
    rate_hz=FRAME_RATE_HZ,
    frame_features=0,
    object_features=FEATURE_COUNT,
    embedding=_HIDDEN_WIDTH,
    hidden=_HIDDEN_WIDTH,
    detect_every=4,
)


class MlpEnsemble(nn.Module):
    """`ENSEMBLE_SIZE` multilayer perceptrons, evaluated as one batch. `mean` and `std` standardise the input."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(FEATURE_COUNT))
        self.register_buffer("std", torch.ones(FEATURE_COUNT))
        self.weights = nn.ParameterList(
            torch.randn(ENSEMBLE_SIZE, in_features, out_features) * (2 * in_features) ** -0.5
            for in_features, out_features in pairwise(_LAYER_WIDTHS)
        )
        self.biases = nn.ParameterList(torch.zeros(ENSEMBLE_SIZE, 1, width) for width in _LAYER_WIDTHS[1:])

    def forward(self, features: Tensor) -> Tensor:
        """Return logits `[ENSEMBLE_SIZE, N, 2]` for each member's separate `features` `[ENSEMBLE_SIZE, N, F]`."""
        activations = (features - self.mean) / self.std
        for layer_index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if layer_index > 0:
                activations = functional.silu(activations)
            activations = torch.baddbmm(bias, activations, weight)
        return activations

    def compute_mean_logits(self, features: Tensor) -> Tensor:
        """Return the members' mean logits `[N, 2]` for `features` `[N, F]`."""
        logits: Tensor = self(features.expand(ENSEMBLE_SIZE, -1, -1))
        return logits.mean(0)

    def score_road_users(self, features: Tensor, is_present: Tensor) -> Tensor:
        """Return scores `[*is_present.shape, 2]`, which are 0 for an absent road user.

        `features` `[N, F]` has one row for each true element of `is_present`.
        """
        scores = features.new_zeros(*is_present.shape, _OUTPUT_COUNT)
        scores[is_present] = (1 - self.compute_mean_logits(features) / _BASELINE_LOGIT).clamp(min=0)
        return scores


class SmoothingState(NamedTuple):
    """The track ids `[K]` and smoothed scores `[K, 2]` of the previous step."""

    track_ids: Tensor = torch.zeros(0, dtype=torch.long)
    scores: Tensor = torch.zeros(0, _OUTPUT_COUNT)


class MotionForecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ensemble = MlpEnsemble()

    def forward(self, features: Tensor, track_ids: Tensor, state: SmoothingState) -> tuple[float, SmoothingState]:
        """Score one step from `features` `[K, F]` and their `track_ids` `[K]`, which are −1 for an empty row."""
        is_present = track_ids >= 0
        scores = self.ensemble.score_road_users(features[is_present], is_present)
        # Smoothed per track: a single-frame outlier is a tracking error, of which a busy scene has many, whereas a
        # collision persists for the same road user.
        previous_scores = (track_ids[:, None] == state.track_ids).float() @ state.scores
        scores = scores.lerp(previous_scores, _SMOOTHING_FACTOR)
        max_warning, max_impact = scores.amax(0).tolist()
        warning_score = _MAX_WARNING_SCORE * math.tanh((max_warning / _WARNING_SCALE) ** 2)
        impact_score = 1 - 0.5 ** ((max_impact / _IMPACT_SCALE) ** 1.5)
        return max(warning_score, impact_score), SmoothingState(track_ids, scores)
