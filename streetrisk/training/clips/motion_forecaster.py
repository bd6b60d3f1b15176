"""Training of the motion forecaster: pre-training on simulated tracks, then fine-tuning on real ones."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from streetrisk.arrays import BoolArray, Float32Array
from streetrisk.errors import InvalidInputError
from streetrisk.inference.clips.forecasting.motion import (
    ENSEMBLE_SIZE,
    IMPACT_OUTPUT,
    MlpEnsemble,
    MotionForecaster,
    SmoothingState,
)
from streetrisk.inference.clips.forecasting.motion_features import FEATURE_COUNT, compute_motion_features
from streetrisk.inference.clips.video.frames import FRAME_RATE_HZ
from streetrisk.progress import ProgressCallback
from streetrisk.training.clips.loop import ClipTrainingConfig, train_model
from streetrisk.training.clips.simulation import simulate_clips
from streetrisk.training.clips.tracked_clips import TrackedClip, augment_clip

# At an effort of 1.
_SIMULATED_SCENE_COUNT = 4000
_PRETRAINING = ClipTrainingConfig(step_count=1500, batch_size=192, learning_rate=4e-3, weight_decay=0.1)
_FINE_TUNING = ClipTrainingConfig(step_count=250, batch_size=96, learning_rate=2e-3, weight_decay=0.1)
_HARD_NEGATIVE_TUNING = replace(_FINE_TUNING, step_count=500)
# Added at any effort, so that the simulation always has collisions.
_BASE_SCENE_COUNT = 50
_AUGMENTATION_COUNT = 8
# The intervals, in seconds from first contact, in which an involved road user is a positive for each output.
_WARNING_INTERVAL_S = (-2.0, -0.4)
_IMPACT_INTERVAL_S = (0.05, 1.0)
# Only rows at least this long before contact are negatives for the impact output.
_IMPACT_MARGIN_S = 0.25
_POSITIVE_WEIGHT = 3
_BAG_COUNT = 4
# The standard deviation of the input noise, as a fraction of each feature's.
_NOISE_SCALE = 0.4
_NOISE_OFFSET_COUNT = 4096


@dataclass(frozen=True)
class MotionFeatures:
    """The training rows of one clip: one for each moving road user at each step."""

    features: Tensor
    """`[N, F]`."""
    is_present: Tensor
    """`[T, K]`, with one true element for each row."""
    is_involved: Tensor
    """`[N]`."""
    time_to_accident_s: Tensor
    """`[T]`. Infinite in a normal clip."""


@dataclass(frozen=True)
class MotionExample:
    clip: TrackedClip
    variants: list[MotionFeatures]
    """The features of the clip, then those of its augmentations."""


class MotionTrainer:
    """A trainer that pre-trains an ensemble on construction, and fine-tunes a copy of it for each set of clips."""

    def __init__(self, effort: float, report_progress: ProgressCallback) -> None:
        torch.manual_seed(0)
        self._effort = effort
        self._rng = np.random.default_rng(0)
        report_progress("Simulating", 0)
        simulated_clips = simulate_clips(self._scale_count(_SIMULATED_SCENE_COUNT) + _BASE_SCENE_COUNT, self._rng)
        self._simulated_rows = _RowSampler([_extract_features(clip) for clip in simulated_clips])
        self._pretrained = MlpEnsemble()
        self._pretrained.mean = self._simulated_rows.features.mean(0)
        self._pretrained.std = self._simulated_rows.features.std(0) + 0.05
        report_fraction = partial(report_progress, "Simulating")
        _train_ensemble(self._pretrained, [self._simulated_rows], self._scale_config(_PRETRAINING), report_fraction)

    def prepare_example(self, clip: TrackedClip) -> MotionExample:
        if clip.accident_s is not None and clip.is_involved is None:
            clip = replace(clip, is_involved=self._predict_involved_tracks(clip))
        augmented_clips = [augment_clip(clip, self._rng) for _ in range(_AUGMENTATION_COUNT)]
        return MotionExample(clip, [_extract_features(variant) for variant in (clip, *augmented_clips)])

    def fine_tune(self, examples: Sequence[MotionExample]) -> MotionForecaster:
        """Train with bagging: each member excludes one bag of clips, which decorrelates the members' errors."""
        torch.manual_seed(0)
        model = MotionForecaster()
        model.ensemble = copy.deepcopy(self._pretrained)
        variants = [variant for example in examples for variant in example.variants]
        bag_indices = (torch.randperm(len(examples)) % _BAG_COUNT).repeat_interleave(1 + _AUGMENTATION_COUNT)
        is_out_of_bag = bag_indices[:, None] == torch.arange(ENSEMBLE_SIZE) % _BAG_COUNT
        real_rows = _RowSampler(variants, is_out_of_bag)
        samplers = [real_rows, self._simulated_rows]
        _train_ensemble(model.ensemble, samplers, self._scale_config(_FINE_TUNING))
        real_rows.upweight_hard_negatives(model.ensemble)
        _train_ensemble(model.ensemble, samplers, self._scale_config(_HARD_NEGATIVE_TUNING))
        return model.eval()

    def _predict_involved_tracks(self, clip: TrackedClip) -> BoolArray:
        """Pseudo-label the pair of tracks with the pre-trained ensemble's highest impact score after contact."""
        rows = _extract_features(clip)
        _, column_pairs = compute_motion_features(clip.table, clip.frame_size)
        is_candidate = rows.is_present & _is_in_interval(rows.time_to_accident_s, _IMPACT_INTERVAL_S)[:, None]
        if not is_candidate.any():
            return np.zeros(clip.table.shape[1], bool)
        impact_scores = self._pretrained.score_road_users(rows.features, rows.is_present)[..., IMPACT_OUTPUT].detach()
        # The offset ranks a candidate with a score of 0 above every non-candidate.
        top_pair = column_pairs.reshape(-1, 2)[((impact_scores + 1) * is_candidate).argmax()]
        return np.isin(np.arange(clip.table.shape[1]), top_pair)

    def _scale_count(self, count: int) -> int:
        return max(round(count * self._effort), 1)

    def _scale_config(self, config: ClipTrainingConfig) -> ClipTrainingConfig:
        return replace(config, step_count=self._scale_count(config.step_count))


@torch.inference_mode()
def predict_motion_scores(model: MotionForecaster, clip: TrackedClip) -> Float32Array:
    features, column_pairs = map(torch.from_numpy, compute_motion_features(clip.table, clip.frame_size))
    scores = []
    state = SmoothingState()
    for step, columns in enumerate(column_pairs[..., 0]):
        if step in clip.cut_steps:
            state = SmoothingState()
        score, state = model(features[step], columns, state)
        scores.append(score)
    return np.array(scores, np.float32)


def _extract_features(clip: TrackedClip) -> MotionFeatures:
    features, column_pairs = compute_motion_features(clip.table, clip.frame_size)
    columns = column_pairs[..., 0]
    is_present = columns >= 0
    involved_columns = np.flatnonzero([] if clip.is_involved is None else clip.is_involved)
    accident_s = np.inf if clip.accident_s is None else clip.accident_s
    return MotionFeatures(
        features=torch.from_numpy(features[is_present]),
        is_present=torch.from_numpy(is_present),
        is_involved=torch.from_numpy(np.isin(columns[is_present], involved_columns)),
        time_to_accident_s=accident_s - torch.arange(len(features)) / FRAME_RATE_HZ,
    )


def _is_in_interval(time_to_accident_s: Tensor, interval_s: tuple[float, float]) -> Tensor:
    time_since_contact_s = -time_to_accident_s
    return (time_since_contact_s > interval_s[0]) & (time_since_contact_s < interval_s[1])


class _RowSampler:
    """A weighted sampler of feature rows with their two targets. An ambiguous target has a loss weight of 0."""

    def __init__(self, clips: Sequence[MotionFeatures], is_out_of_bag: Tensor | None = None) -> None:
        """`is_out_of_bag` is `[clips, ENSEMBLE_SIZE]`."""
        self.features = torch.cat([clip.features for clip in clips])
        is_involved = torch.cat([clip.is_involved for clip in clips])
        time_to_accident_s = torch.cat(
            [clip.time_to_accident_s.repeat_interleave(clip.is_present.sum(1)) for clip in clips]
        )
        is_warning = is_involved & _is_in_interval(time_to_accident_s, _WARNING_INTERVAL_S)
        is_impact = is_involved & _is_in_interval(time_to_accident_s, _IMPACT_INTERVAL_S)
        if not is_impact.any():
            raise InvalidInputError(
                "No moving road user was detected at any accident. Check the accident times and the detector."
            )
        self._targets = torch.stack([is_warning, is_impact], 1).float()

        is_before_warning = time_to_accident_s > -_WARNING_INTERVAL_S[0]
        is_warning_negative = is_before_warning | (~is_involved & (time_to_accident_s > 0))
        # The paper's exponential loss: the nearer the accident, the more a missed warning costs.
        warning_weights = torch.where(is_warning, _POSITIVE_WEIGHT * (-time_to_accident_s).exp(), is_warning_negative)
        impact_weights = torch.where(is_impact, _POSITIVE_WEIGHT, time_to_accident_s > _IMPACT_MARGIN_S)
        weights = torch.stack([warning_weights, impact_weights], 1)
        # A row's larger weight is applied by sampling, and the ratio of its two weights in the loss.
        self._sampling_weights = weights.amax(1).expand(ENSEMBLE_SIZE, -1)
        self._loss_weights = weights / weights.amax(1, keepdim=True).clamp(min=1e-6)
        if is_out_of_bag is not None:
            row_counts = torch.tensor([len(clip.features) for clip in clips])
            # Not exactly 0, so that a member can still sample if all clips are out of its bag.
            bag_factors = 1 - 0.9999 * is_out_of_bag.repeat_interleave(row_counts, 0).T
            self._sampling_weights = self._sampling_weights * bag_factors

    @torch.no_grad()
    def upweight_hard_negatives(self, ensemble: MlpEnsemble) -> None:
        """Sample negatives in proportion to their predicted probability, since a clip's score is its maximum."""
        logits = torch.cat([ensemble.compute_mean_logits(chunk) for chunk in self.features.split(1024)])
        hardness = (logits.sigmoid() * self._loss_weights).amax(1) + 0.02
        is_negative = self._targets.sum(1) == 0
        factors = torch.where(is_negative, hardness / hardness[is_negative].mean(), 1)
        self._sampling_weights = self._sampling_weights * factors

    def iter_batches(self, config: ClipTrainingConfig) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield the features, targets and loss weights of each step, all `[ENSEMBLE_SIZE, batch_size, ...]`."""
        row_indices = torch.multinomial(self._sampling_weights, config.step_count * config.batch_size, replacement=True)
        for batch_indices in row_indices.split(config.batch_size, 1):
            yield self.features[batch_indices], self._targets[batch_indices], self._loss_weights[batch_indices]


def _train_ensemble(
    ensemble: MlpEnsemble,
    samplers: list[_RowSampler],
    config: ClipTrainingConfig,
    report_fraction: Callable[[float], None] | None = None,
) -> None:
    """Train on the concatenation of one batch from each of `samplers`, with Gaussian input noise."""
    batches = zip(*(sampler.iter_batches(config) for sampler in samplers), strict=True)
    row_count = len(samplers) * config.batch_size
    # Generated once and sliced at random offsets, because new noise would cost more than the network does.
    noise = _NOISE_SCALE * ensemble.std * torch.randn(ENSEMBLE_SIZE, _NOISE_OFFSET_COUNT + row_count, FEATURE_COUNT)

    def compute_batch_loss() -> Tensor:
        features, targets, weights = (torch.cat(tensors, 1) for tensors in zip(*next(batches), strict=True))
        noise_offset = int(torch.randint(_NOISE_OFFSET_COUNT, ()))
        logits = ensemble(features + noise.narrow(1, noise_offset, row_count))
        return functional.binary_cross_entropy_with_logits(logits, targets, weights)

    train_model(ensemble, compute_batch_loss, config, report_fraction)
