"""Cross-validated training and windowed evaluation of both types of forecaster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np
import torch
from torch import nn

from streetrisk.arrays import Float32Array
from streetrisk.errors import InvalidInputError
from streetrisk.inference.clips.card import ForecasterConfig
from streetrisk.inference.clips.detection.cadp import CadpDetector
from streetrisk.inference.clips.detection.road_users import RoadUserDetector
from streetrisk.inference.clips.scorer import ClipScorer
from streetrisk.progress import ProgressCallback
from streetrisk.training.clips.anticipation import (
    Window,
    compute_anticipation_metrics,
    compute_chance_metrics,
    sample_windows,
)
from streetrisk.training.clips.appearance_forecaster import (
    AppearanceFeatures,
    predict_appearance_scores,
    train_appearance_forecaster,
)
from streetrisk.training.clips.curve_metrics import LabelledCurve, select_threshold
from streetrisk.training.clips.datasets import LabelledClip
from streetrisk.training.clips.feature_cache import extract_appearance_features, track_clip
from streetrisk.training.clips.motion_forecaster import MotionTrainer, predict_motion_scores


class FoldModel(NamedTuple):
    """A model and a threshold that were both fitted without one fold."""

    model: nn.Module
    threshold: float


@dataclass(frozen=True)
class TrainedForecaster:
    model: nn.Module
    """Trained on all clips."""
    threshold: float
    """Selected from all held-out curves."""
    held_out_curves: list[LabelledCurve]
    """Each clip's curve, from the model that excludes its fold."""
    fold_models: dict[int, FoldModel]
    """By the excluded fold."""


class WindowEvaluation(TypedDict):
    model: dict[str, float | None]
    chance: dict[str, float | None]
    windows: dict[str, int]
    """The counts of `positive` and `negative` windows."""


def train_forecaster(
    clips: Sequence[LabelledClip],
    config: ForecasterConfig,
    detector: RoadUserDetector,
    cache_directory: Path,
    effort: float,
    device: torch.device,
    report_progress: ProgressCallback,
) -> TrainedForecaster:
    """Train one model for each excluded fold, and one on all `clips`. `effort` scales the number of training steps."""
    fold_count = len({clip.fold for clip in clips if clip.accident_s is not None})
    if fold_count < 2:
        raise InvalidInputError(f"Training needs accidents in at least two folds, and the clips have {fold_count}.")

    def map_clips[Output](process_clip: Callable[[LabelledClip], Output]) -> list[Output]:
        outputs = []
        for clip in clips:
            outputs.append(process_clip(clip))
            report_progress("Detecting", len(outputs) / len(clips))
        return outputs

    if config.cues == "motion":
        tracked_clips = map_clips(lambda clip: track_clip(clip, detector, config.detect_every, cache_directory))
        trainer = MotionTrainer(effort, report_progress)
        return _cross_validate(
            clips,
            [trainer.prepare_example(tracked_clip) for tracked_clip in tracked_clips],
            trainer.fine_tune,
            lambda model, example: predict_motion_scores(model, example.clip),
            config.rate_hz,
            report_progress,
        )

    def extract_example(clip: LabelledClip) -> AppearanceFeatures:
        assert isinstance(detector, CadpDetector)
        features = extract_appearance_features(clip, detector, config.rate_hz, cache_directory)
        return AppearanceFeatures(features, clip.compute_accident_step(config.rate_hz))

    return _cross_validate(
        clips,
        map_clips(extract_example),
        partial(train_appearance_forecaster, config=config, effort=effort, device=device),
        predict_appearance_scores,
        config.rate_hz,
        report_progress,
    )


def _cross_validate[Example, Model: nn.Module](
    clips: Sequence[LabelledClip],
    examples: Sequence[Example],
    fit_model: Callable[[Sequence[Example]], Model],
    predict_scores: Callable[[Model, Example], Float32Array],
    rate_hz: int,
    report_progress: ProgressCallback,
) -> TrainedForecaster:
    """`examples` has one element for each of `clips`."""
    folds = sorted({clip.fold for clip in clips})

    def exclude_fold[Item](items: Sequence[Item], fold: int) -> list[Item]:
        return [item for clip, item in zip(clips, items, strict=True) if clip.fold != fold]

    models = {}
    for index, fold in enumerate(folds):
        report_progress("Training", index / (len(folds) + 1))
        models[fold] = fit_model(exclude_fold(examples, fold))
    curves = []
    for clip, example in zip(clips, examples, strict=True):
        scores = predict_scores(models[clip.fold], example).astype(float).round(4)
        curves.append(LabelledCurve(scores, rate_hz, clip.accident_s))
    fold_models = {fold: FoldModel(models[fold], select_threshold(exclude_fold(curves, fold))) for fold in folds}
    final_model = fit_model(examples)
    report_progress("Training", 1)
    return TrainedForecaster(final_model, select_threshold(curves), curves, fold_models)


def evaluate_windows(
    scorer: ClipScorer, clips: Sequence[LabelledClip], report_progress: ProgressCallback
) -> WindowEvaluation:
    """Compute the paper's metrics and their chance level. The serving pipeline scores each window from a new state."""
    assert scorer.card.forecaster
    rate_hz = scorer.card.forecaster.rate_hz
    rng = np.random.default_rng(0)
    curves = []
    windows: list[Window] = []
    for completed_count, clip in enumerate(clips, start=1):
        step_count = sum(1 for _ in clip.iter_frames(rate_hz))
        for window in sample_windows(step_count, clip.compute_accident_step(rate_hz), rate_hz, rng):
            frames = islice(clip.iter_frames(rate_hz), window.start, window.stop)
            curves.append(np.array([result.score for result in scorer.score_frames(frames)]))
            windows.append(window)
        report_progress("Scoring", completed_count / len(clips))
    positive_count = sum(window.accident_step is not None for window in windows)
    negative_count = len(windows) - positive_count
    if positive_count == 0 or negative_count == 0:
        raise InvalidInputError(
            f"The clips yield {positive_count} windows with an accident and {negative_count} without. "
            "Evaluation needs at least one of each."
        )
    return WindowEvaluation(
        model=compute_anticipation_metrics(curves, windows, rate_hz),
        chance=compute_chance_metrics(windows, rate_hz),
        windows={"positive": positive_count, "negative": negative_count},
    )
