"""Training and evaluation of the clip models. Data sets and models are local directories."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from streetrisk.errors import InvalidInputError
from streetrisk.inference.clips.card import ClipCard, FeatureType, ForecasterConfig, RoadUserConfig
from streetrisk.inference.clips.detection.cadp import CadpDetector
from streetrisk.inference.clips.detection.detr import DETR_REPOSITORY, DetrDetector
from streetrisk.inference.clips.detection.road_users import RoadUserDetector
from streetrisk.inference.clips.forecasting.motion import MOTION_CONFIG
from streetrisk.inference.clips.model_files import deserialise_detector, save_model
from streetrisk.inference.runtime import select_device
from streetrisk.progress import ProgressCallback
from streetrisk.service.context import Context
from streetrisk.service.models.clip_scorers import load_scorer
from streetrisk.training.clips import forecasting
from streetrisk.training.clips.cadp import LabelledFrame, read_cadp
from streetrisk.training.clips.cadp_detectors import (
    get_backbone_repository,
    load_pretrained_backbone,
    train_cadp_detector,
)
from streetrisk.training.clips.curve_metrics import LabelledCurve, compute_curve_metrics
from streetrisk.training.clips.datasets import read_clips
from streetrisk.training.clips.detection_metrics import evaluate_detector
from streetrisk.training.clips.loop import ClipTrainingConfig

_HELD_OUT_DIRECTORY = "held_out"
_TRAINING_SPLIT = "trainval"
_TERMS = "Those of the training data and the pretrained weights."
_DETR_CARD = ClipCard(
    "detr", "", _TERMS, RoadUserConfig("detr"), data=[{"name": DETR_REPOSITORY, "terms": "Apache-2.0"}]
)


def train_road_users(
    context: Context,
    cadp_directory: Path,
    output_directory: Path,
    config: RoadUserConfig,
    training_config: ClipTrainingConfig,
    report_progress: ProgressCallback,
) -> ClipCard:
    """Train a road-user detector on CADP, and save it in `output_directory`."""
    frames = _read_frames(cadp_directory, _TRAINING_SPLIT, frame_stride=1)
    # Created first, so that an unwritable path fails before the training does any work.
    output_directory.mkdir(parents=True, exist_ok=True)
    device = select_device(context.settings.device)
    backbone = load_pretrained_backbone(config.backbone)
    model = train_cadp_detector(frames, config, backbone, training_config, device, report_progress)
    card = ClipCard(
        name=output_directory.resolve().name,
        description=f"A road-user detector ({config.variant}), trained for {training_config.step_count} steps.",
        terms=_TERMS,
        road_users=config,
        data=[
            {"name": get_backbone_repository(config.backbone)},
            {"name": f"{len(frames)} frames of {cadp_directory.resolve().name}"},
        ],
    )
    return save_model(output_directory, card, detector=model, forecaster=None)


def evaluate_road_users(
    context: Context,
    cadp_directory: Path,
    model_directories: Sequence[Path],
    split: str,
    frame_stride: int,
    report_progress: ProgressCallback,
) -> dict[str, dict[str, float]]:
    """Return the average precisions of each of `model_directories`, or of DETR if there is none."""
    frames = _read_frames(cadp_directory, split, frame_stride)
    metrics = {}
    for directory in model_directories or (None,):
        _, detector = _load_detector(context, directory)
        metrics[str(directory or DETR_REPOSITORY)] = evaluate_detector(detector, frames, report_progress)
    return metrics


def train_forecaster(
    context: Context,
    dataset_directory: Path,
    output_directory: Path,
    *,
    detector_directory: Path | None,
    feature_type: FeatureType | None,
    contacts_path: Path | None,
    effort: float,
    report_progress: ProgressCallback,
) -> ClipCard:
    """Train a forecaster and save it in `output_directory`, with its fold models and results in `held_out/`.

    The default detector is DETR. The default `feature_type` is motion with DETR, and appearance otherwise.
    """
    clips = read_clips(dataset_directory, _TRAINING_SPLIT, contacts_path)
    output_directory.mkdir(parents=True, exist_ok=True)
    detector_card, detector = _load_detector(context, detector_directory)
    feature_type = feature_type or ("motion" if detector_directory is None else "appearance")
    config = _build_forecaster_config(feature_type, detector_card.road_users)
    cache_directory = context.data_dir / "cache" / "clips" / (detector_card.digest or "detr")
    device = select_device(context.settings.device)
    trained = forecasting.train_forecaster(clips, config, detector, cache_directory, effort, device, report_progress)

    held_out_directory = output_directory / _HELD_OUT_DIRECTORY
    thresholds = [trained.fold_models[clip.fold].threshold for clip in clips]
    for clip, curve, threshold in zip(clips, trained.held_out_curves, thresholds, strict=True):
        _write_held_out_result((held_out_directory / clip.name).with_suffix(".json"), curve, threshold)
    card = replace(
        detector_card,
        name=output_directory.resolve().name,
        description=f"A forecaster on {feature_type} features, with the {detector_card.road_users.variant} detector.",
        forecaster=config,
        threshold=trained.threshold,
        data=[*detector_card.data, {"name": f"{len(clips)} clips of {dataset_directory.resolve().name}"}],
        measured={"held_out": compute_curve_metrics(trained.held_out_curves, thresholds)},
    )
    detector_model = detector.model if isinstance(detector, CadpDetector) else None
    for fold, fold_model in trained.fold_models.items():
        fold_card = replace(card, name=f"{card.name}-without-fold-{fold}", threshold=fold_model.threshold)
        save_model(held_out_directory / f"fold-{fold}", fold_card, detector_model, fold_model.model)
    return save_model(output_directory, card, detector_model, trained.model)


def evaluate_forecaster(
    context: Context,
    dataset_directory: Path,
    model_directories: Sequence[Path],
    split: str,
    report_progress: ProgressCallback,
) -> dict[str, forecasting.WindowEvaluation]:
    """Return the anticipation metrics of each of `model_directories`, or of the active model if there is none."""
    clips = read_clips(dataset_directory, split)
    evaluations = {}
    for directory in model_directories or (None,):
        scorer = load_scorer(context, directory)
        evaluations[str(directory or scorer.card.name)] = forecasting.evaluate_windows(scorer, clips, report_progress)
    return evaluations


def _build_forecaster_config(feature_type: FeatureType, detector_config: RoadUserConfig) -> ForecasterConfig:
    if feature_type == "motion":
        return MOTION_CONFIG
    if detector_config.variant in ("detr", "ssd"):
        raise InvalidInputError(
            f"Appearance features need a Faster R-CNN, and the detector is {detector_config.variant}. "
            "Set `road_users` to a Faster R-CNN, or use `cues=motion`.",
            code="incompatible_detector",
            parameters=["road_users", "cues"],
        )
    return ForecasterConfig(frame_features=detector_config.features, object_features=detector_config.features)


def _write_held_out_result(path: Path, curve: LabelledCurve, threshold: float) -> None:
    """Write the curve as JSON, with the field names of `ClipAnalysis`."""
    result = {
        "score": curve.peak,
        "accident_time_s": curve.predict_accident_time_s(threshold),
        "frames": [
            {"time_s": time_s, "score": score} for time_s, score in zip(curve.times_s, curve.scores, strict=True)
        ],
        "threshold": threshold,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(result))


def _load_detector(context: Context, directory: Path | None) -> tuple[ClipCard, RoadUserDetector]:
    """Load the detector in `directory`, or DETR if it is None."""
    device = select_device(context.settings.device)
    if directory is None:
        return _DETR_CARD, DetrDetector(device)
    card, weights = ClipCard.read_directory(directory)
    return card, deserialise_detector(card, weights, device)


def _read_frames(cadp_directory: Path, split: str, frame_stride: int) -> list[LabelledFrame]:
    frames = [frame for video in read_cadp(cadp_directory, split) for frame in video.frames[::frame_stride]]
    if not any(len(frame.label_ids) for frame in frames):
        raise InvalidInputError(f"The annotations of the split {split!r} have no road-user boxes.")
    return frames
