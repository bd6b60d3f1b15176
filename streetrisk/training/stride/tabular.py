"""The tabular baseline of the STRIDE paper's Table 3. A scikit-learn grid search replaces the paper's H2O AutoML."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from streetrisk.arrays import FloatArray
from streetrisk.errors import InvalidInputError

_INNER_FOLD_COUNT = 3
_MIN_ROW_COUNT = 6
_PARAMETER_GRID = [
    {"model": [Ridge()], "model__alpha": [1, 100, 10_000]},
    {
        "model": [ExtraTreesRegressor(60, max_features=0.5, random_state=0)],
        "model__min_samples_leaf": [2, 5, 15],
    },
    {
        "model": [HistGradientBoostingRegressor(learning_rate=0.05, random_state=0)],
        "model__max_leaf_nodes": [4, 12, 31],
    },
]


def count_objects(labels_by_image: Sequence[Sequence[str]], classes: Sequence[str]) -> FloatArray:
    """Return the number of objects `[images, classes]`."""
    return np.array([[labels.count(label) for label in classes] for labels in labels_by_image], float)


def search_regressor(features: FloatArray, counts: FloatArray) -> Any:
    """Return the regressor with the lowest cross-validated squared error on these rows, refitted to all of them."""
    if len(counts) < _MIN_ROW_COUNT:
        raise InvalidInputError(
            f"The model search needs at least {_MIN_ROW_COUNT} images with a count, and the fold has {len(counts)}."
        )
    pipeline = Pipeline([("scale", StandardScaler()), ("model", Ridge())])
    splitter = KFold(_INNER_FOLD_COUNT, shuffle=True, random_state=0)
    return GridSearchCV(pipeline, _PARAMETER_GRID, scoring="neg_mean_squared_error", cv=splitter).fit(features, counts)
