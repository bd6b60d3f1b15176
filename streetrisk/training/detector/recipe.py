"""The compact detector's training recipe: from label sets to an evaluated model with its card."""

from collections.abc import Collection
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TypedDict

import numpy as np
import torch

from streetrisk.inference.clips.detection.detr import DETR_REPOSITORY
from streetrisk.inference.dino.dinov2 import DINOV2_REPOSITORY
from streetrisk.inference.dino.model import Dino
from streetrisk.inference.panorama.card import DetectorCard
from streetrisk.inference.panorama.detector import Detector
from streetrisk.progress import ProgressCallback
from streetrisk.training.detector.compact import CompactTrainingConfig, CompactTrainingTask
from streetrisk.training.detector.datasets import LABELS, LabelledImage, Split, read_label_sets
from streetrisk.training.detector.evaluation import (
    ClassMetrics,
    compute_class_metrics,
    detect_in_images,
    select_reported_classes,
)
from streetrisk.training.detector.pseudo_labels import label_vehicles
from streetrisk.training.detector.synthesis.windows import WindowComposer
from streetrisk.training.detector.trainer import Trainer, create_accelerator
from streetrisk.training.detector.window_cache import WindowCache

# AP needs low-scoring predictions too, so evaluation replaces a card's thresholds with this one.
_EVALUATION_THRESHOLD = 0.05


class ClassSummary(TypedDict):
    ap50: float
    boxes: int


class SplitSummary(TypedDict):
    """The metrics of one split, as a card stores them and `evaluate detector` prints them."""

    mean_ap50_of_claimed: float | None
    """The mean over the classes that the model reports."""
    classes: dict[str, ClassSummary]


def train_compact_detector(
    dataset_directory: Path,
    config: CompactTrainingConfig,
    *,
    cache_directory: Path,
    run_directory: Path,
    initial_model: Dino | None,
    unreported_labels: Collection[str],
    device: torch.device,
    progress: ProgressCallback,
) -> tuple[Dino, DetectorCard] | None:
    """Train and evaluate a model. Return None on every process but the main one.

    A second call reuses the windows in `cache_directory`, and resumes from the checkpoint in `run_directory`.
    """
    images = read_label_sets(dataset_directory)
    accelerator = create_accelerator(device)
    with accelerator.main_process_first():
        cache = _open_window_cache(images, cache_directory, config.seed, device, progress)
    task = CompactTrainingTask(config, cache, accelerator.num_processes)
    if initial_model:
        task.model.load_state_dict(initial_model.state_dict())
    trainer = Trainer(task, run_directory, device)
    trainer.train(progress)
    if not trainer.is_main_process:
        return None
    return task.model, _build_evaluated_card(task.model, images, config, unreported_labels, trainer.device, progress)


def evaluate_split(
    model: Dino,
    card: DetectorCard,
    images: list[LabelledImage],
    split: Split,
    device: torch.device,
    progress: ProgressCallback,
) -> dict[str, ClassMetrics]:
    """Compute the metrics of every class on the `images` in `split`, whether or not `card` reports the class."""
    images = [image for image in images if image.split == split]
    detector = Detector(model, replace(card, thresholds=dict.fromkeys(LABELS, _EVALUATION_THRESHOLD)), device)
    detections_by_image = detect_in_images(detector, images, partial(progress, f"Scoring the {split} split"))
    return compute_class_metrics(images, detections_by_image)


def summarise_metrics(metrics_by_label: dict[str, ClassMetrics], card: DetectorCard) -> SplitSummary:
    reported_ap50 = [metrics.ap50 for label, metrics in metrics_by_label.items() if label in card.thresholds]
    return {
        "mean_ap50_of_claimed": round(float(np.mean(reported_ap50)), 3) if reported_ap50 else None,
        "classes": {
            label: {"ap50": metrics.ap50, "boxes": metrics.box_count} for label, metrics in metrics_by_label.items()
        },
    }


def _open_window_cache(
    images: list[LabelledImage], cache_directory: Path, seed: int, device: torch.device, progress: ProgressCallback
) -> WindowCache:
    cache_directory.mkdir(parents=True, exist_ok=True)
    train_images = [image for image in images if image.split == "train"]
    paths = [image.path for image in train_images if image.label_set.needs_vehicle_pseudo_labels]
    vehicle_boxes = label_vehicles(paths, cache_directory / "teacher.jsonl", device, progress)
    composer = WindowComposer(train_images, vehicle_boxes, seed)
    return WindowCache(
        cache_directory / f"windows-{seed}", composer.compose_window, store_features=device.type == "cpu"
    )


def _build_evaluated_card(
    model: Dino,
    images: list[LabelledImage],
    config: CompactTrainingConfig,
    unreported_labels: Collection[str],
    device: torch.device,
    progress: ProgressCallback,
) -> DetectorCard:
    """Select the classes and thresholds on the validation split, and only then evaluate the test split."""
    card = _build_card(model, images)
    validation_metrics = evaluate_split(model, card, images, "validation", device, progress)
    reported_labels = select_reported_classes(
        {label: metrics.ap50 for label, metrics in validation_metrics.items() if label not in unreported_labels}
    )
    card = replace(card, thresholds={label: validation_metrics[label].best_threshold for label in reported_labels})
    test_metrics = evaluate_split(model, card, images, "test", device, progress)
    measured = {
        "schedule": asdict(config),
        "validation": summarise_metrics(validation_metrics, card),
        "test": summarise_metrics(test_metrics, card),
    }
    return replace(card, measured=measured)


def _build_card(model: Dino, images: list[LabelledImage]) -> DetectorCard:
    label_sets = {image.label_set.name: image.label_set for image in images}.values()
    return DetectorCard(
        name="",
        description=(
            f"A compact DINO on frozen {DINOV2_REPOSITORY} features. It was trained on ordinary photos, with synthetic "
            "zebra crossings, synthetic sign plates and pasted signs added. parked_vehicles means any car, van, truck "
            "or bus, moving or not."
        ),
        config=model.config,
        framing="windows",
        logit_labels=LABELS,
        thresholds={},
        terms="The weights are under the terms of their data, below. Treat them as non-commercial if any source is.",
        data=[
            *(
                {"name": label_set.name, "credit": label_set.credit, "terms": label_set.terms}
                for label_set in label_sets
            ),
            {
                "name": DETR_REPOSITORY,
                "credit": "Meta AI; vehicle boxes are model-labelled with it",
                "terms": "Apache-2.0",
            },
            {"name": DINOV2_REPOSITORY, "credit": "Meta AI; downloaded on first use", "terms": "Apache-2.0"},
        ],
    )
