"""The shipped collision module's training recipe: from scene embeddings to a cross-validated module."""

from dataclasses import replace

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from streetrisk.arrays import BoolArray, FloatArray, IntArray
from streetrisk.inference.dino.config import CollisionConfig
from streetrisk.inference.dino.pcpm import CollisionModule
from streetrisk.progress import ProgressCallback
from streetrisk.risk.metrics import compute_capture_rate, compute_deviance_explained, compute_rmse, compute_wmae
from streetrisk.training.pcpm.examples import Examples
from streetrisk.training.pcpm.loop import PcpmTrainingConfig, StageConfig, match_level, predict_counts, train_module

SCENE_TRAINING_CONFIG = PcpmTrainingConfig(
    head_stage=None,
    full_stage=StageConfig(epochs=6, batch_size=128, learning_rate=5e-4, decay_after_epoch=4),
    dropout=0.1,
    visual_noise=2,
)


def train_scene_module(
    config: CollisionConfig, examples: Examples, training_config: PcpmTrainingConfig = SCENE_TRAINING_CONFIG
) -> CollisionModule:
    """Train on standardised visual features, and fold the standardisation into the module's visual layer."""
    visual = examples.visual.astype(np.float32)
    mean = visual[examples.row_indices].mean(0)
    std = visual[examples.row_indices].std(0).clip(1e-3)
    module = train_module(config, replace(examples, visual=(visual - mean) / std), training_config)
    if module.visual:
        module.visual.weight.div_(torch.from_numpy(std))
        module.visual.bias.sub_(module.visual.weight @ torch.from_numpy(mean))
    # The training noise biases the level, because the output is exponential.
    match_level(module, examples)
    return module


def predict_out_of_fold(
    config: CollisionConfig,
    examples: Examples,
    folds: IntArray,
    progress: ProgressCallback,
    training_config: PcpmTrainingConfig = SCENE_TRAINING_CONFIG,
) -> FloatArray:
    """Predict each example with a module that was trained on the other `folds`."""
    predicted = np.empty(len(examples))
    fold_ids = np.unique(folds)
    for index, fold in enumerate(fold_ids):
        progress("Cross-validating", index / len(fold_ids))
        test_mask: BoolArray = folds == fold
        module = train_scene_module(config, examples[~test_mask], training_config)
        predicted[test_mask] = predict_counts(module, examples[test_mask])
    return predicted


def compute_scores(predicted: FloatArray, observed: FloatArray) -> dict[str, float]:
    scores = {
        "top10": compute_capture_rate(predicted, observed),
        "d2": compute_deviance_explained(predicted, observed),
        "rmse": compute_rmse(predicted, observed),
        "wmae": compute_wmae(predicted, observed),
        "auc": roc_auc_score(observed > 0, predicted),
        "level": predicted.sum() / observed.sum(),
    }
    return {name: round(float(value), 3) for name, value in scores.items()}
