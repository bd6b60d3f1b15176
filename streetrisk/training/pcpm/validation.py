"""Spatial cross-validation of a collision module against baselines that need no training."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree

from streetrisk.arrays import BoolArray, FloatArray, IntArray, sum_by_group
from streetrisk.geo.geodesy import to_xyz
from streetrisk.inference.dino.config import CollisionConfig
from streetrisk.inference.dino.pcpm import CollisionModule
from streetrisk.progress import ProgressCallback
from streetrisk.risk.cross_validation import is_significant_gain
from streetrisk.risk.metrics import compute_poisson_deviances, compute_rmse, compute_wmae
from streetrisk.risk.regression import fit_shape
from streetrisk.training.pcpm.examples import Examples
from streetrisk.training.pcpm.loop import PcpmTrainingConfig, predict_counts, train_module

FOLD_COUNT = 4
BUFFER_M = 100.0
# One in this many training blocks is held out for early stopping.
_EARLY_STOPPING_FOLD_COUNT = 5
_NEIGHBOUR_COUNTS = (10, 30, 100, 300)
# The weight of the overall mean in the coordinates baseline, as a number of neighbours.
_PRIOR_NEIGHBOUR_COUNT = 5
_MIN_PREDICTED_COUNT = 1e-6
_SCORE_DECIMALS = 4


@dataclass(frozen=True)
class HeldOutScores:
    d2: float
    """The fraction of the constant baseline's Poisson deviance that is explained."""
    rmse: float
    wmae: float


@dataclass(frozen=True)
class CrossValidationResult:
    scores: dict[str, HeldOutScores]
    """For `pcpm`, `constant`, `coordinates` and each given baseline."""
    beats_baseline: dict[str, bool]
    """Whether the module's deviance is significantly lower than each baseline's."""
    rate_shape: float
    """The gamma shape of true rates around the held-out predictions."""


@dataclass(frozen=True)
class PcpmCrossValidator:
    config: CollisionConfig
    examples: Examples
    """All rows of its arrays."""
    blocks: IntArray
    """The spatial block of each row, numbered from 0."""
    training_config: PcpmTrainingConfig
    device: torch.device
    initial_module: CollisionModule | None = None
    image_indices: IntArray | None = None
    """The image of each row, if rows are views. An image is scored by the mean of its views' predictions."""

    def train_on_rows(self, mask: BoolArray, progress: ProgressCallback) -> CollisionModule:
        """Train a module on the rows in `mask`, with some of their blocks held out for early stopping."""
        validation_mask = mask & (self.blocks // FOLD_COUNT % _EARLY_STOPPING_FOLD_COUNT == 0)
        training_examples = self.examples[mask & ~validation_mask]
        validation_examples = self.examples[validation_mask]
        if len(training_examples) == 0 or len(validation_examples) == 0:
            training_examples = validation_examples = self.examples[mask]
        return train_module(
            self.config,
            training_examples,
            self.training_config,
            validation_examples=validation_examples,
            initial_module=self.initial_module,
            device=self.device,
            progress=progress,
        )

    def cross_validate(
        self, baseline_rates: Mapping[str, FloatArray], progress: ProgressCallback
    ) -> CrossValidationResult:
        """Score the module and the baselines. `baseline_rates` holds other models' rates for each row, by name."""
        counts, weights = self.examples.get_counts_and_weights()
        predictions = self._predict_held_out(baseline_rates, progress)
        block_deviances = {
            name: sum_by_group(self.blocks, weights * _compute_deviances(predicted, counts), 0)
            for name, predicted in predictions.items()
        }
        scores = {}
        for name, predicted in predictions.items():
            deviance_ratio = float(block_deviances[name].sum() / block_deviances["constant"].sum())
            scores[name] = HeldOutScores(
                d2=round(1 - deviance_ratio, _SCORE_DECIMALS),
                rmse=round(compute_rmse(predicted, counts, weights), _SCORE_DECIMALS),
                wmae=round(compute_wmae(predicted, counts, weights), _SCORE_DECIMALS),
            )
        return CrossValidationResult(
            scores=scores,
            beats_baseline={
                name: is_significant_gain(block_deviances[name] - block_deviances["pcpm"])
                for name in predictions
                if name != "pcpm"
            },
            rate_shape=fit_shape(counts, predictions["pcpm"].clip(_MIN_PREDICTED_COUNT), weights),
        )

    def _predict_held_out(
        self, baseline_rates: Mapping[str, FloatArray], progress: ProgressCallback
    ) -> dict[str, FloatArray]:
        """Return the out-of-fold predictions of the module and of each baseline."""
        counts, weights = self.examples.get_counts_and_weights()
        xyz = to_xyz(self.examples.lon_lat)
        predictions = {name: np.empty(len(counts)) for name in ("pcpm", "constant", *baseline_rates, "coordinates")}
        for fold, (train_mask, test_mask) in enumerate(iter_spatial_splits(xyz, self.blocks)):

            def report_fold_progress(stage: str, fraction: float, fold: int = fold) -> None:
                progress(stage, (fold + fraction) / FOLD_COUNT)

            module = self.train_on_rows(train_mask, report_fold_progress)
            mean_count = np.average(counts[train_mask], weights=weights[train_mask])
            predictions["pcpm"][test_mask] = predict_counts(module, self.examples[test_mask])
            predictions["constant"][test_mask] = mean_count
            for name, rates in baseline_rates.items():
                # Scaled to the local mean, so that the baseline does not lose on calibration alone.
                mean_rate = np.average(rates[train_mask], weights=weights[train_mask])
                predictions[name][test_mask] = rates[test_mask] * mean_count / mean_rate
            predictions["coordinates"][test_mask] = _predict_from_position(
                xyz, counts, self.blocks, train_mask, test_mask
            )
        if self.image_indices is not None:
            image_means = np.bincount(self.image_indices, predictions["pcpm"]) / np.bincount(self.image_indices)
            predictions["pcpm"] = image_means[self.image_indices]
        return predictions


def iter_spatial_splits(xyz: FloatArray, blocks: IntArray) -> Iterator[tuple[BoolArray, BoolArray]]:
    """Yield `(train_mask, test_mask)` for each fold. `xyz` is `[N, 3]`, in metres.

    A panorama within `BUFFER_M` of a test panorama shows the same street, so it is excluded from training.
    """
    for fold in range(FOLD_COUNT):
        test_mask = blocks % FOLD_COUNT == fold
        distances_m, _ = KDTree(xyz[test_mask]).query(xyz, distance_upper_bound=BUFFER_M)
        yield np.isinf(distances_m), test_mask


def _compute_deviances(predicted: FloatArray, counts: FloatArray) -> FloatArray:
    return compute_poisson_deviances(predicted.clip(_MIN_PREDICTED_COUNT), counts)


def _predict_from_position(
    xyz: FloatArray, counts: FloatArray, blocks: IntArray, train_mask: BoolArray, test_mask: BoolArray
) -> FloatArray:
    """Predict the mean count of the nearest training rows. Their number is tuned on a part of the training blocks."""

    def average_neighbours(source_mask: BoolArray, target_mask: BoolArray, neighbour_count: int) -> FloatArray:
        source_counts = counts[source_mask]
        ranks = np.arange(1, min(neighbour_count, len(source_counts)) + 1)
        _, neighbour_indices = KDTree(xyz[source_mask]).query(xyz[target_mask], ranks)
        totals = source_counts[neighbour_indices].sum(axis=1) + _PRIOR_NEIGHBOUR_COUNT * source_counts.mean()
        return np.asarray(totals / (len(ranks) + _PRIOR_NEIGHBOUR_COUNT))

    tuning_mask = train_mask & (blocks // FOLD_COUNT % FOLD_COUNT == 0)
    reference_mask = train_mask & ~tuning_mask

    def compute_tuning_deviance(neighbour_count: int) -> float:
        predicted = average_neighbours(reference_mask, tuning_mask, neighbour_count)
        return float(_compute_deviances(predicted, counts[tuning_mask]).sum())

    can_tune = tuning_mask.any() and reference_mask.any()
    neighbour_count = min(_NEIGHBOUR_COUNTS, key=compute_tuning_deviance) if can_tune else max(_NEIGHBOUR_COUNTS)
    return average_neighbours(train_mask, test_mask, neighbour_count)
