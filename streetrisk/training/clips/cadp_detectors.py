"""Training of the CADP paper's detectors on CADP's boxes."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from streetrisk.arrays import UInt8Array
from streetrisk.inference.clips.card import BackboneName, RoadUserConfig
from streetrisk.inference.clips.detection.cadp import ResNetBackbone, build_cadp_detector
from streetrisk.inference.hub import load_pretrained_weights
from streetrisk.progress import ProgressCallback
from streetrisk.training.clips.cadp import LabelledFrame
from streetrisk.training.clips.loop import ClipTrainingConfig, train_model

_MASK_GREY_LEVEL = 114


def get_backbone_repository(name: BackboneName) -> str:
    """Return the Hugging Face repository of the backbone's ImageNet weights."""
    return f"timm/{name}.a1_in1k"


def load_pretrained_backbone(name: BackboneName) -> ResNetBackbone:
    backbone = ResNetBackbone(name)
    weights = load_pretrained_weights(get_backbone_repository(name))
    backbone.load_state_dict({key: weights[key] for key in backbone.state_dict()})
    return backbone


def train_cadp_detector(
    frames: Sequence[LabelledFrame],
    config: RoadUserConfig,
    backbone: ResNetBackbone,
    training_config: ClipTrainingConfig,
    device: torch.device,
    report_progress: ProgressCallback,
) -> nn.Module:
    torch.manual_seed(training_config.seed)
    rng = np.random.default_rng(training_config.seed)
    model = build_cadp_detector(config, backbone).to(device)

    def compute_batch_loss() -> Tensor:
        images = []
        targets = []
        for index in rng.integers(len(frames), size=training_config.batch_size).tolist():
            image, target = _load_example(frames[index], device, flip=rng.random() < 0.5)
            images.append(image)
            targets.append(target)
        losses = model(images, targets)
        return torch.stack(list(losses.values())).sum()

    train_model(model, compute_batch_loss, training_config, partial(report_progress, "Training the detector"))
    return model


def _load_example(frame: LabelledFrame, device: torch.device, *, flip: bool) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the image and torchvision's target for it. If `flip`, mirror both horizontally."""
    image = torch.from_numpy(_read_masked_image(frame)).to(device).permute(2, 0, 1) / 255
    boxes = torch.tensor(frame.boxes_xyxy, device=device)
    if flip:
        image = image.flip(2)
        boxes[:, [0, 2]] = image.shape[2] - boxes[:, [2, 0]]
    return image, {"boxes": boxes, "labels": torch.tensor(frame.label_ids + 1, device=device)}


def _read_masked_image(frame: LabelledFrame) -> UInt8Array:
    """Fill the ignore regions with grey, so that their unlabelled road users are not learned as background."""
    image = frame.read_image()
    masked_image = image.copy()
    for x1, y1, x2, y2 in frame.ignore_regions_xyxy.clip(0).astype(int):
        masked_image[y1:y2, x1:x2] = _MASK_GREY_LEVEL
    for x1, y1, x2, y2 in frame.boxes_xyxy.clip(0).astype(int):
        masked_image[y1:y2, x1:x2] = image[y1:y2, x1:x2]
    return masked_image
