"""A script for `torchrun` that saves the gradients of one training step: `one_step.py COCO_FILE RUN_DIRECTORY`."""

import sys
from pathlib import Path

import torch

from streetrisk.inference.dino.config import DinoConfig
from streetrisk.inference.dino.model import Dino
from streetrisk.progress import ignore_progress
from streetrisk.training.detector.trainer import Trainer
from streetrisk.training.stride.dataset import read_fold
from streetrisk.training.stride.task import StrideTrainingConfig, StrideTrainingTask


def compute_gradients(annotation_path, run_directory, *, checkpointing):
    """Return the gradients by parameter name, or None on every process but the main one."""
    torch.manual_seed(0)
    model = Dino(
        DinoConfig(logits=3, width=64, feedforward=64, encoder_layers=1, decoder_layers=2, queries=9, strip_rows=64)
    )
    config = StrideTrainingConfig(epochs=1, batch=4, mixed_precision=False, checkpointing=checkpointing)
    trainer = Trainer(StrideTrainingTask(model, read_fold(annotation_path), config), run_directory, torch.device("cpu"))
    trainer.train(ignore_progress)
    if not trainer.is_main_process:
        return None
    return {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}


if __name__ == "__main__":
    annotation_path, run_directory = map(Path, sys.argv[1:])
    if gradients := compute_gradients(annotation_path, run_directory, checkpointing=True):
        torch.save(gradients, run_directory / "gradients.pt")
    torch.distributed.destroy_process_group()
