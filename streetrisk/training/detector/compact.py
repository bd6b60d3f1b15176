"""The compact detector's training task: a small DINO on frozen DINOv2 features of synthesised windows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from streetrisk.errors import InvalidInputError
from streetrisk.inference.dino.config import DinoConfig
from streetrisk.inference.dino.dinov2_adapter import Dinov2Backbone
from streetrisk.inference.dino.model import Dino
from streetrisk.inference.runtime import autocast_bfloat16, normalise_images
from streetrisk.training.detector.datasets import LABELS
from streetrisk.training.detector.loss import LossConfig, compute_dino_losses
from streetrisk.training.detector.synthesis.canvas import MASK_IGNORE_INDEX, MASK_SIDE_PX
from streetrisk.training.detector.targets import MicroBatch, Targets
from streetrisk.training.detector.window_cache import WindowCache

# DINOv2 is itself a transformer encoder, so this configuration has no encoder layers.
COMPACT_MODEL_CONFIG = DinoConfig(
    "dinov2", logits=len(LABELS), width=128, points=2, feedforward=512, encoder_layers=0, decoder_layers=3, queries=120
)
_LOSS_CONFIG = LossConfig(denoising_pairs=30, quality_targets=True, dense_proposals=True)
_MASK_LOSS_WEIGHT = 4
_WARM_UP_STEPS = 100
_LR_DECAY_STEP_FRACTION = 0.4
_SAMPLING_POOL_SIZE = 1500


@dataclass(frozen=True)
class CompactTrainingConfig:
    """The settings of `train detector --set`. The defaults suit two CPU cores."""

    windows: int = 3000
    """The number of distinct training windows: square crops of synthesised scenes, at the model's input size."""
    steps: int = 4000
    batch: int = 6
    learning_rate: float = 1.5e-3
    seed: int = 0

    def sample_window_indices(self, step: int) -> list[int]:
        """Sample from a pool that advances with `step`, so that new windows are synthesised evenly through the run."""
        rng = np.random.default_rng([self.seed, step])
        offsets = rng.integers(min(self.windows, _SAMPLING_POOL_SIZE), size=self.batch)
        pool_start = step * self.windows // self.steps
        return [int(pool_start + offset) % self.windows for offset in offsets]


class _ModelWithLoss(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = Dino(COMPACT_MODEL_CONFIG)
        # Masks give far more supervision per frame than boxes. This auxiliary head is not saved with the model.
        self.segmenter = nn.Linear(COMPACT_MODEL_CONFIG.width, len(LABELS) + 1)

    def forward(self, micro_batch: MicroBatch) -> dict[str, Tensor]:
        backbone = self.model.backbone
        assert isinstance(backbone, Dinov2Backbone)
        images = normalise_images(micro_batch["pixels"].permute(0, 3, 1, 2))
        with autocast_bfloat16(images.device):
            if "features" in micro_batch:
                dtype = torch.bfloat16 if torch.is_autocast_enabled(images.device.type) else torch.float32
                pyramid = backbone.adapt_features(images, micro_batch["features"].to(dtype).permute(0, 3, 1, 2))
            else:
                pyramid = backbone(images)
            losses = compute_dino_losses(self.model, pyramid, Targets.from_micro_batch(micro_batch), _LOSS_CONFIG)
            finest_tokens = pyramid.tokens[:, : MASK_SIDE_PX**2]
            mask_logits = self.segmenter(finest_tokens).float().flatten(0, 1)
        mask_targets = micro_batch["mask"].flatten().long()
        pixel_losses = functional.cross_entropy(
            mask_logits, mask_targets, ignore_index=MASK_IGNORE_INDEX, reduction="none"
        )
        return losses | {"masks": _MASK_LOSS_WEIGHT * pixel_losses.mean()}


class CompactTrainingTask:
    """A `TrainingTask` with one micro-batch for each process."""

    def __init__(self, config: CompactTrainingConfig, cache: WindowCache, process_count: int = 1) -> None:
        if config.batch < process_count:
            raise InvalidInputError(
                f"batch={config.batch} is smaller than the number of processes, {process_count}. Increase batch."
            )
        torch.manual_seed(config.seed)
        model_with_loss = _ModelWithLoss()
        self.module: nn.Module = model_with_loss
        self.model = model_with_loss.model
        self.step_count = config.steps
        self.micro_batch_count = process_count
        self._config = config
        self._cache = cache

    def __getitem__(self, step_and_index: tuple[int, int]) -> MicroBatch:
        step, micro_batch_index = step_and_index
        window_indices = self._config.sample_window_indices(step)[micro_batch_index :: self.micro_batch_count]
        windows = [self._cache.load_window(index) for index in window_indices]
        boxes = [window.pop("boxes") for window in windows]
        label_ids = [window.pop("label_ids") for window in windows]
        stacked = {name: torch.stack([window[name] for window in windows]) for name in windows[0]}
        return stacked | Targets.from_lists(boxes, label_ids, stacked["exhaustive"]).to_micro_batch()

    def build_optimisers(self) -> list[torch.optim.Optimizer]:
        named_parameters = list(self.module.named_parameters())
        hidden_matrices = [weight for name, weight in named_parameters if _is_hidden_layer_matrix(name, weight)]
        other_parameters = [weight for name, weight in named_parameters if not _is_hidden_layer_matrix(name, weight)]
        learning_rate = self._config.learning_rate
        return [
            _build_muon(hidden_matrices, learning_rate),
            torch.optim.AdamW(other_parameters, learning_rate, weight_decay=0.0, fused=True),
        ]

    def compute_lr_factor(self, step: int) -> float:
        warm_up_factor = (step + 1) / _WARM_UP_STEPS
        decay_factor = (1 - step / self.step_count) / _LR_DECAY_STEP_FRACTION
        return min(warm_up_factor, 1, decay_factor)


def _build_muon(weights: list[nn.Parameter], learning_rate: float) -> torch.optim.Optimizer:
    """Build Muon, which needs fewer steps than AdamW. It accepts only matrices, so it updates 2-D views of kernels."""
    views = [weight.detach().flatten(1) for weight in weights]

    def assign_view_gradients(*_: Any) -> None:
        for weight, view in zip(weights, views, strict=True):
            view.grad = None if weight.grad is None else weight.grad.flatten(1)

    muon = torch.optim.Muon(views, learning_rate, weight_decay=0.05, adjust_lr_fn="match_rms_adamw")
    muon.register_step_pre_hook(assign_view_gradients)
    return muon


def _is_hidden_layer_matrix(name: str, weight: Tensor) -> bool:
    """Whether Muon updates the weight. Output heads, which have under 32 rows, are left to AdamW."""
    is_embedding = "content" in name
    is_sampling_projection = "sampling_offsets" in name or "attention_weights" in name
    return weight.ndim > 1 and len(weight) >= 32 and not is_embedding and not is_sampling_projection
