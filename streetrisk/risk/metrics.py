"""Accuracy metrics of predicted crash counts.

Training code imports this module, so it must run on Python 3.12 with only NumPy and SciPy.
"""

import numpy as np
from scipy.special import kl_div

from streetrisk.arrays import FloatArray

_EPSILON = 1e-12
_UNIFORM_FRACTION = 0.01


def compute_rmse(predicted: FloatArray | float, observed: FloatArray, weights: FloatArray | None = None) -> float:
    """Return the root mean squared error, with optional `weights` for the rows."""
    return float(np.sqrt(np.average((observed - predicted) ** 2, weights=weights)))


def compute_wmae(predicted: FloatArray | float, observed: FloatArray, weights: FloatArray | None = None) -> float:
    """Return STRIDE's weighted mean absolute error: each row has the weight `weights * (observed + 1)`."""
    row_weights = observed + 1 if weights is None else weights * (observed + 1)
    return float(np.average(np.abs(observed - predicted), weights=row_weights))


def compute_poisson_deviances(predicted: FloatArray | float, observed: FloatArray) -> FloatArray:
    """Return the Poisson deviance of each row. It is infinite where `predicted` is 0 and `observed` is not."""
    return np.asarray(2 * kl_div(observed, predicted))


def compute_deviance_explained(predicted: FloatArray, observed: FloatArray) -> float:
    """Return D², the fraction of a uniform rate's Poisson deviance that `predicted` explains.

    `predicted` is first scaled to the observed total, so its level has no effect.
    """
    uniform_rate = max(observed.mean(), _EPSILON)
    scaled = predicted * observed.sum() / max(predicted.sum(), _EPSILON)
    # Without some of the uniform rate, one crash where the prediction is 0 would score minus infinity.
    smoothed = (1 - _UNIFORM_FRACTION) * scaled + _UNIFORM_FRACTION * uniform_rate
    deviance = compute_poisson_deviances(smoothed, observed).sum()
    null_deviance = compute_poisson_deviances(uniform_rate, observed).sum()
    return float(1 - deviance / max(null_deviance, _EPSILON))


def compute_capture_curve(predicted: FloatArray, observed: FloatArray, top_fractions: FloatArray) -> FloatArray:
    """Return the fraction of observed crashes in each of the `top_fractions` of rows, ranked by `predicted`.

    The crashes of tied rows are divided evenly between them.
    """
    _, tie_groups = np.unique(-predicted, return_inverse=True)
    cumulative_rows = np.append(0, np.bincount(tie_groups).cumsum())
    cumulative_crashes = np.append(0, np.bincount(tie_groups, observed).cumsum())
    captured_crashes = np.interp(top_fractions * cumulative_rows[-1], cumulative_rows, cumulative_crashes)
    return np.asarray(captured_crashes / max(cumulative_crashes[-1], _EPSILON))


def compute_capture_rate(predicted: FloatArray, observed: FloatArray, top_fraction: float = 0.1) -> float:
    """Return the fraction of observed crashes in the `top_fraction` of rows, ranked by `predicted`."""
    return float(compute_capture_curve(predicted, observed, np.array([top_fraction]))[0])
