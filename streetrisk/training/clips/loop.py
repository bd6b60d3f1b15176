"""The training loop of all clip models."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

_WARMUP_FRACTION = 0.05
_MAX_GRADIENT_NORM = 5


@dataclass(frozen=True)
class ClipTrainingConfig:
    step_count: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.05
    seed: int = 0


def train_model(
    model: nn.Module,
    compute_batch_loss: Callable[[], Tensor],
    config: ClipTrainingConfig,
    report_fraction: Callable[[float], None] | None = None,
) -> None:
    """Train `model` with AdamW, a linear warm-up and cosine decay, and leave it in evaluation mode."""

    def compute_learning_rate_factor(step: int) -> float:
        fraction = (step + 1) / (config.step_count + 1)
        return min(fraction / _WARMUP_FRACTION, (1 + math.cos(math.pi * fraction)) / 2)

    model.train()
    optimiser = torch.optim.AdamW(
        model.parameters(), config.learning_rate, weight_decay=config.weight_decay, fused=True
    )
    scheduler = LambdaLR(optimiser, compute_learning_rate_factor)
    for step in range(config.step_count):
        optimiser.zero_grad()
        compute_batch_loss().backward()
        nn.utils.clip_grad_norm_(model.parameters(), _MAX_GRADIENT_NORM)
        optimiser.step()
        scheduler.step()
        if report_fraction:
            report_fraction((step + 1) / config.step_count)
    model.eval()
