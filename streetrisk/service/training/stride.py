"""The use case that computes the STRIDE paper's tables from a user's copy of its data set."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from streetrisk.errors import InvalidInputError
from streetrisk.inference.dino.model import Dino
from streetrisk.inference.panorama.card import DetectorCard
from streetrisk.inference.runtime import select_device
from streetrisk.progress import ProgressCallback
from streetrisk.service.context import Context
from streetrisk.service.training.detector import get_cache_directory, load_model, save_model
from streetrisk.training.stride.dataset import Fold, get_fold_path, read_fold
from streetrisk.training.stride.predictions import Predictions, predict_fold
from streetrisk.training.stride.tables import Experiment


@dataclass(frozen=True, kw_only=True)
class EvaluationRequest:
    dataset_directory: Path
    model_paths: Sequence[Path]
    table_numbers: Collection[int] = ()
    """By default, all tables that the data allows."""
    first_fold_number: int = 1
    """The first model's training fold, if its card names none. The folds of further models alternate."""
    test_path: Path | None = None
    image_directory: Path | None = None
    cache_directory: Path | None = None
    output_directory: Path | None = None
    """Where to save the first model with its collision module."""


def compute_paper_tables(context: Context, request: EvaluationRequest, progress: ProgressCallback) -> dict[str, Any]:
    """Return the `mean`, `deviation` and `runs` of each metric over the models, by table, row and metric name."""
    default_numbers = (1, 2, 3, 4, 5) if request.test_path else (1, 2, 3, 4)
    table_numbers = sorted(set(request.table_numbers or default_numbers))
    if 5 in table_numbers and not request.test_path:
        raise InvalidInputError("Table 5 needs `test`, the annotation file of the test set.", parameters=["test"])
    folds = [read_fold(get_fold_path(request.dataset_directory, number), request.image_directory) for number in (1, 2)]
    test_fold = read_fold(request.test_path, request.image_directory) if request.test_path else None
    device = select_device(context.settings.device)
    runs = []
    for model_index, path in enumerate(request.model_paths):
        model, card = load_model(path)
        if card.framing != "strip":
            raise InvalidInputError(
                f"{path} takes windows as input, not the paper's strips. Evaluate it with `evaluate detector`."
            )
        train_index = _find_train_fold_index(card, folds, default=(request.first_fold_number - 1 + model_index) % 2)
        cache_directory = get_cache_directory(context, request.cache_directory) / card.digest
        predict = partial(_predict_with_cache, model, card, cache_directory, device, progress)
        experiment = Experiment(folds[train_index], folds[1 - train_index], test_fold, predict, device, progress)
        runs.append({f"table_{number}": experiment.compute_table(number) for number in table_numbers})
        if request.output_directory and model_index == 0:
            _save_with_collision_module(model, card, experiment, request.output_directory)
    return _aggregate_runs(runs)


def _find_train_fold_index(card: DetectorCard, folds: list[Fold], default: int) -> int:
    """Prefer the fold that the card records, so that a model is never evaluated on its training data."""
    train_digests = {source.get("digest") for source in card.data}
    return next((index for index, fold in enumerate(folds) if fold.digest in train_digests), default)


def _predict_with_cache(
    model: Dino,
    card: DetectorCard,
    cache_directory: Path,
    device: torch.device,
    progress: ProgressCallback,
    fold: Fold,
) -> Predictions:
    fold.check_images_exist()
    return predict_fold(model, card.logit_labels, fold, device, progress, cache_directory / fold.digest)


def _save_with_collision_module(
    model: Dino, card: DetectorCard, experiment: Experiment, output_directory: Path
) -> None:
    module_errors = experiment.evaluate_module("attention_visual")
    constant_errors = experiment.compute_table(2)["mean"]
    if module_errors["rmse"] >= constant_errors["rmse"]:
        raise InvalidInputError(
            f"The collision module's RMSE of {module_errors['rmse']:.2f} is no better than the constant mean's "
            f"{constant_errors['rmse']:.2f}, so it was not saved. Omit `out` to see the tables.",
            code="model_below_threshold",
            parameters=["out"],
        )
    module = experiment.get_or_train_module("attention_visual")
    model.collision_module = module
    config = replace(card.config, collisions=module.config)
    measured = card.measured | {"collisions": {"module": module_errors, "constant": constant_errors}}
    save_model(model, replace(card, config=config, measured=measured), output_directory)


def _aggregate_runs(runs: list[Any]) -> dict[str, Any]:
    """Merge nested dicts, and replace each leaf with its mean, sample standard deviation and values over `runs`."""
    if isinstance(runs[0], dict):
        keys = dict.fromkeys(key for run in runs for key in run)
        return {key: _aggregate_runs([run[key] for run in runs if key in run]) for key in keys}
    values = [value for value in runs if value is not None]
    return {
        "mean": float(np.mean(values)) if values else None,
        "deviation": float(np.std(values, ddof=1)) if len(values) > 1 else None,
        "runs": runs,
    }
