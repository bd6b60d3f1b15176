"""The training task of the STRIDE paper's detectors."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torchvision.ops import box_convert
from torchvision.transforms.functional import pil_to_tensor

from streetrisk.inference.dino.decoder import DecoderLayer
from streetrisk.inference.dino.encoder import EncoderLayer
from streetrisk.inference.dino.model import Dino
from streetrisk.inference.dino.resnet import Bottleneck
from streetrisk.inference.runtime import autocast_bfloat16, normalise_images
from streetrisk.training.detector.loss import LossConfig, compute_dino_losses
from streetrisk.training.detector.targets import MicroBatch, Targets
from streetrisk.training.stride.dataset import Fold
from streetrisk.training.stride.strips import read_strip

_PRETRAINED_PREFIXES = ("backbone.conv1.", "backbone.layer")
_ALWAYS_FROZEN_PREFIXES = ("backbone.conv1.", "backbone.layer1.")
_WEIGHT_DECAY = 1e-4
_LR_DECAY_FACTOR = 0.1


@dataclass(frozen=True)
class StrideTrainingConfig:
    """The settings of `train detector --set`. The defaults are the paper's: one image on each of four GPUs."""

    epochs: int = 50
    decay_after: int = 12
    """The number of epochs after which the learning rates are divided by 10."""
    batch: int = 4
    learning_rate: float = 1e-4
    backbone_rate: float = 1e-5
    """The ResNet's learning rate. 0 freezes it."""
    seed: int = 0
    augment: bool = True
    mixed_precision: bool = True
    checkpointing: bool = True
    """Activation checkpointing: recompute each layer in the backward pass, and hold only one layer's activations."""


class _ModelWithLoss(nn.Module):
    def __init__(self, model: Dino, *, mixed_precision: bool) -> None:
        super().__init__()
        self.model = model
        self._mixed_precision = mixed_precision

    def forward(self, micro_batch: MicroBatch) -> dict[str, Tensor]:
        images = normalise_images(micro_batch["pixels"])
        targets = Targets.from_micro_batch(micro_batch)
        with autocast_bfloat16(images.device, enabled=self._mixed_precision):
            return compute_dino_losses(self.model, self.model.backbone(images), targets, LossConfig())


class StrideTrainingTask:
    """A `TrainingTask` with one image in each micro-batch, so that no image is padded."""

    def __init__(self, model: Dino, fold: Fold, config: StrideTrainingConfig) -> None:
        self.model = model
        self.module: nn.Module = _ModelWithLoss(model, mixed_precision=config.mixed_precision)
        self.step_count = math.ceil(config.epochs * len(fold.samples) / config.batch)
        self.micro_batch_count = config.batch
        self._fold = fold
        self._config = config
        self._decay_step = config.decay_after * len(fold.samples) / config.batch
        frozen_prefixes = _ALWAYS_FROZEN_PREFIXES if config.backbone_rate else _PRETRAINED_PREFIXES
        for name, weight in model.named_parameters():
            weight.requires_grad_(not name.startswith(frozen_prefixes))
        if config.checkpointing:
            _enable_activation_checkpointing(model)

    def __getitem__(self, step_and_index: tuple[int, int]) -> MicroBatch:
        step, micro_batch_index = step_and_index
        samples = self._fold.samples
        seed = self._config.seed
        epoch, index_in_epoch = divmod(step * self.micro_batch_count + micro_batch_index, len(samples))
        sample_order = np.random.default_rng([seed, epoch]).permutation(len(samples))
        sample = samples[sample_order[index_in_epoch]]
        rng = np.random.default_rng([seed, epoch, index_in_epoch, 1]) if self._config.augment else None
        strip = read_strip(sample, self.model.config.strip_rows, rng)
        keep_mask = strip.is_visible & ~sample.is_crowd
        boxes = box_convert(torch.from_numpy(strip.boxes_xyxy[keep_mask]).float(), "xyxy", "cxcywh")
        # Logit 0 is unused, as in the authors' model.
        label_ids = torch.tensor([1 + self._fold.labels.index(label) for label in sample.labels], dtype=torch.long)
        is_exhaustive = torch.ones(1, self.model.config.logits, dtype=torch.bool)
        targets = Targets.from_lists([boxes], [label_ids[torch.from_numpy(keep_mask)]], is_exhaustive)
        return {"pixels": pil_to_tensor(strip.image)[None]} | targets.to_micro_batch()

    def build_optimisers(self) -> list[torch.optim.Optimizer]:
        named_parameters = list(self.model.named_parameters())
        pretrained_weights = [weight for name, weight in named_parameters if name.startswith(_PRETRAINED_PREFIXES)]
        new_weights = [weight for name, weight in named_parameters if not name.startswith(_PRETRAINED_PREFIXES)]
        parameter_groups = [
            {"params": new_weights, "lr": self._config.learning_rate},
            {"params": pretrained_weights, "lr": self._config.backbone_rate},
        ]
        return [torch.optim.AdamW(parameter_groups, weight_decay=_WEIGHT_DECAY, fused=True)]

    def compute_lr_factor(self, step: int) -> float:
        return 1 if step < self._decay_step else _LR_DECAY_FACTOR


def _enable_activation_checkpointing(model: Dino) -> None:
    for layer in model.modules():
        if isinstance(layer, Bottleneck | EncoderLayer | DecoderLayer):
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)  # type: ignore[method-assign]
