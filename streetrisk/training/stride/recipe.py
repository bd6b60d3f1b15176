"""The training recipe of the STRIDE paper's detectors: from a COCO file to an evaluated model with its card."""

from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path

import torch

from streetrisk.inference.dino.config import DinoConfig
from streetrisk.inference.dino.model import Dino
from streetrisk.inference.hub import load_pretrained_weights
from streetrisk.inference.panorama.card import DetectorCard
from streetrisk.inference.panorama.model_files import STRIDE_THRESHOLD
from streetrisk.progress import ProgressCallback
from streetrisk.training.detector.evaluation import select_reported_classes
from streetrisk.training.detector.trainer import Trainer
from streetrisk.training.stride.dataset import Fold
from streetrisk.training.stride.detection_metrics import compute_average_precisions
from streetrisk.training.stride.predictions import predict_fold
from streetrisk.training.stride.task import StrideTrainingConfig, StrideTrainingTask

IMAGENET_RESNET_REPOSITORY = "timm/resnet50.a1_in1k"


def initialise_model(config: DinoConfig, fold: Fold, seed: int, initial_model: Dino | None) -> Dino:
    """Build a model for the classes of `fold`.

    It copies each tensor of `initial_model` whose name and shape match, or without one an ImageNet-pretrained backbone.
    """
    torch.manual_seed(seed)
    model = Dino(replace(config, logits=1 + len(fold.labels)))
    if initial_model is None:
        resnet_state = load_pretrained_weights(IMAGENET_RESNET_REPOSITORY)
        source_state = {f"backbone.{name}": tensor for name, tensor in resnet_state.items()}
    else:
        source_state = initial_model.state_dict()
    state = model.state_dict()
    matching_state = {
        name: tensor for name, tensor in source_state.items() if name in state and tensor.shape == state[name].shape
    }
    model.load_state_dict(state | matching_state)
    return model


def train_stride_detector(
    model: Dino,
    train_fold: Fold,
    validation_fold: Fold,
    config: StrideTrainingConfig,
    *,
    run_directory: Path,
    unreported_labels: Collection[str],
    device: torch.device,
    progress: ProgressCallback,
) -> DetectorCard | None:
    """Train `model` in place, evaluate it, and return its card. Return None on every process but the main one."""
    trainer = Trainer(StrideTrainingTask(model, train_fold, config), run_directory, device)
    trainer.train(progress)
    if not trainer.is_main_process:
        return None
    logit_labels = (None, *train_fold.labels)
    predictions = predict_fold(model, logit_labels, validation_fold, trainer.device, progress)
    metrics = compute_average_precisions(validation_fold, predictions)
    reported_labels = select_reported_classes(
        {label: scores["ap50"] for label, scores in metrics["classes"].items() if label not in unreported_labels}
    )
    architecture = "DINO" if model.config.two_stage else "Deformable DETR"
    return DetectorCard(
        name="",
        description=f"{architecture}, trained on {train_fold.path.name}.",
        config=model.config,
        framing="strip",
        logit_labels=logit_labels,
        thresholds={label: STRIDE_THRESHOLD for label in train_fold.labels if label in reported_labels},
        terms="Those of the data that it was trained on.",
        data=[{"name": train_fold.path.name, "digest": train_fold.digest}],
        measured={"schedule": asdict(config), "scored_on": validation_fold.path.name, "validation": metrics},
    )
