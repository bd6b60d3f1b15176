"""The STRIDE paper's Table 2: the errors of constant predictions. It needs no images and no torch."""

from pathlib import Path
from typing import TypedDict

import numpy as np

from streetrisk.arrays import FloatArray
from streetrisk.risk.metrics import compute_rmse, compute_wmae
from streetrisk.training.stride.dataset import Fold, get_fold_path, get_other_fold_number, read_fold


class CountErrors(TypedDict):
    """The paper's two metrics for predicted collision counts."""

    rmse: float
    wmae: float


def compute_count_errors(predicted: FloatArray | float, observed: FloatArray) -> CountErrors:
    return {"rmse": compute_rmse(predicted, observed), "wmae": compute_wmae(predicted, observed)}


def compute_control_errors(train_fold: Fold, test_fold: Fold) -> dict[str, CountErrors]:
    """Evaluate the mode, median and mean of `train_fold` on `test_fold`. Of tied modes, the smallest is used."""
    train_counts = train_fold.get_observed_counts()
    test_counts = test_fold.get_observed_counts()
    values, frequencies = np.unique(train_counts, return_counts=True)
    constants = {"mode": values[frequencies.argmax()], "median": np.median(train_counts), "mean": train_counts.mean()}
    return {name: compute_count_errors(float(value), test_counts) for name, value in constants.items()}


def evaluate_controls(dataset_directory: Path, train_fold_number: int) -> dict[str, CountErrors]:
    """Compute the controls from one fold of a data set in STRIDE's layout, and evaluate them on the other."""
    train_fold = read_fold(get_fold_path(dataset_directory, train_fold_number))
    test_fold = read_fold(get_fold_path(dataset_directory, get_other_fold_number(train_fold_number)))
    return compute_control_errors(train_fold, test_fold)
