"""The STRIDE paper's Tables 1 to 5, for one detector and the fold that it was trained on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import torch

from streetrisk.arrays import FloatArray
from streetrisk.inference.dino.config import BOGOTA_2015_2021, CollisionDesign
from streetrisk.inference.dino.pcpm import CollisionModule
from streetrisk.inference.panorama.model_files import STRIDE_THRESHOLD
from streetrisk.progress import ProgressCallback
from streetrisk.training.pcpm.examples import Examples
from streetrisk.training.pcpm.loop import PAPER_TRAINING_CONFIG, predict_counts, train_module
from streetrisk.training.stride.controls import CountErrors, compute_control_errors, compute_count_errors
from streetrisk.training.stride.dataset import Fold
from streetrisk.training.stride.detection_metrics import compute_average_precisions
from streetrisk.training.stride.predictions import Predictions
from streetrisk.training.stride.tabular import count_objects, search_regressor

# The position, the number of detected objects of each class, and the number of annotated ones.
_FeatureGroup = Literal["coordinates", "detected", "annotated"]
_FeatureSet = tuple[_FeatureGroup, ...]
_TABLE_3_FEATURE_SETS: tuple[_FeatureSet, ...] = (
    ("coordinates",), ("detected",), ("coordinates", "detected"), ("annotated",), ("coordinates", "annotated"),
)  # fmt: skip
# The paper's best feature set that needs no annotations.
_TABLE_5_FEATURE_SET: _FeatureSet = ("coordinates", "detected")


@dataclass
class _Split:
    """A fold, with the detector's predictions for it, which are computed on first use."""

    fold: Fold
    predict_fold: Callable[[Fold], Predictions]

    @cached_property
    def predictions(self) -> Predictions:
        return self.predict_fold(self.fold)

    @cached_property
    def observed_counts(self) -> FloatArray:
        return self.fold.get_observed_counts()

    def build_examples(self) -> Examples:
        return Examples(
            self.predictions.queries,
            self.predictions.visual,
            self.fold.get_positions(),
            self.fold.get_counts(),
            selected_rows=self.fold.find_counted_indices(),
        )

    def build_features(self, feature_set: _FeatureSet, classes: tuple[str, ...]) -> FloatArray:
        """Return the tabular features `[N, columns]` of the samples that have a count."""
        features = np.hstack([self._build_feature_group(group, classes) for group in feature_set])
        return features[self.fold.find_counted_indices()]

    def _build_feature_group(self, group: _FeatureGroup, classes: tuple[str, ...]) -> FloatArray:
        if group == "coordinates":
            return self.fold.get_positions()
        if group == "annotated":
            return count_objects([sample.labels for sample in self.fold.samples], classes)
        detected_labels = [
            detections.labels[detections.scores >= STRIDE_THRESHOLD].tolist()
            for detections in self.predictions.detections
        ]
        return count_objects(detected_labels, classes)


class Experiment:
    """The models and tables for one detector. Every model is fitted once, and on `train_fold` only."""

    def __init__(
        self,
        train_fold: Fold,
        validation_fold: Fold,
        test_fold: Fold | None,
        predict_fold: Callable[[Fold], Predictions],
        device: torch.device,
        progress: ProgressCallback,
    ) -> None:
        self._train = _Split(train_fold, predict_fold)
        self._validation = _Split(validation_fold, predict_fold)
        self._test = _Split(test_fold, predict_fold) if test_fold else None
        self._device = device
        self._progress = progress
        self._modules: dict[CollisionDesign, CollisionModule] = {}
        self._regressors: dict[_FeatureSet, Any] = {}

    def compute_table(self, number: int) -> dict[str, Any]:
        """Return the table's metrics by row name and metric name. Table 5 needs a `test_fold`."""
        validation = self._validation
        if number == 1:
            metrics = compute_average_precisions(validation.fold, validation.predictions)
            metrics_by_class = metrics.pop("classes")
            return {"all": metrics, **metrics_by_class}
        if number == 2:
            return compute_control_errors(self._train.fold, validation.fold)
        if number == 3:
            return {
                " + ".join(feature_set): self._evaluate_regressor(feature_set, validation)
                for feature_set in _TABLE_3_FEATURE_SETS
            }
        if number == 4:
            return {design: self.evaluate_module(design, validation) for design in get_args(CollisionDesign)}
        assert self._test
        return {
            "tabular": self._evaluate_regressor(_TABLE_5_FEATURE_SET, self._test),
            "attention_visual": self.evaluate_module("attention_visual", self._test),
        }

    def get_or_train_module(self, design: CollisionDesign) -> CollisionModule:
        if design not in self._modules:
            examples = self._train.build_examples()
            config = replace(BOGOTA_2015_2021, design=design, region=examples.compute_region())
            self._modules[design] = train_module(
                config, examples, PAPER_TRAINING_CONFIG, device=self._device, progress=self._progress
            )
        return self._modules[design]

    def evaluate_module(self, design: CollisionDesign, split: _Split | None = None) -> CountErrors:
        """Evaluate a collision module on `split`, by default the validation fold."""
        split = split or self._validation
        predicted = predict_counts(self.get_or_train_module(design), split.build_examples())
        return compute_count_errors(predicted, split.observed_counts)

    def _evaluate_regressor(self, feature_set: _FeatureSet, split: _Split) -> CountErrors:
        classes = self._train.fold.labels
        if feature_set not in self._regressors:
            train_features = self._train.build_features(feature_set, classes)
            self._regressors[feature_set] = search_regressor(train_features, self._train.observed_counts)
            completed_count = _TABLE_3_FEATURE_SETS.index(feature_set) + 1
            self._progress("Searching tabular models", completed_count / len(_TABLE_3_FEATURE_SETS))
        predicted = self._regressors[feature_set].predict(split.build_features(feature_set, classes))
        return compute_count_errors(predicted.clip(0), split.observed_counts)
