"""Negative binomial regression with a ridge penalty, and intervals of rates."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import gammaln, ndtri, xlogy

from streetrisk.arrays import FloatArray

_MAX_ITERATIONS = 100
# These three are changes of the log mean in one iteration.
_MAX_STEP = 2
_SHAPE_UPDATE_STEP = 0.5
_CONVERGENCE_STEP = 1e-4
_LOG_SHAPE_BOUNDS = (-4, 5)


@dataclass(frozen=True)
class NegativeBinomialFit:
    coefficients: FloatArray
    shape: float  # of the gamma distribution of true rates around the prediction; smaller is more dispersed


def fit_negative_binomial(
    design: FloatArray,
    counts: FloatArray,
    offset: FloatArray,
    penalty: FloatArray,
    *,
    weights: FloatArray | None = None,
    shape: float | None = None,
) -> NegativeBinomialFit:
    """Fit log E[counts] = offset + design @ coefficients by Newton's method.

    `design` is [n, k]. `penalty`, [k], is the precision of each coefficient's zero-mean normal prior. The shape is
    estimated unless `shape` fixes it.
    """
    weights = np.ones(len(counts)) if weights is None else weights
    coefficients = np.zeros(design.shape[1])
    fitted_shape = shape or 1.0
    for _ in range(_MAX_ITERATIONS):
        mean = np.exp(offset + design @ coefficients)
        damping = weights * fitted_shape / (fitted_shape + mean)
        curvature = damping * mean * (fitted_shape + counts) / (fitted_shape + mean)
        gradient = design.T @ (damping * (counts - mean)) - penalty * coefficients
        hessian = (design.T * curvature) @ design + np.diag(penalty + 1e-9)
        step = np.linalg.solve(hessian, gradient)
        step_size = float(np.abs(design @ step).max())
        # Far from the optimum, a full Newton step on a log scale overshoots.
        coefficients += step * min(1.0, _MAX_STEP / max(step_size, 1e-12))
        if shape is None and step_size < _SHAPE_UPDATE_STEP:
            fitted_shape = fit_shape(counts, mean, weights)
        if step_size < _CONVERGENCE_STEP:
            break
    return NegativeBinomialFit(coefficients, fitted_shape)


def compute_log_likelihoods(counts: FloatArray, mean: FloatArray, shape: FloatArray | float) -> FloatArray:
    """Return the negative binomial log likelihood of each count, without the term that depends only on the count."""
    shape_terms = gammaln(counts + shape) - gammaln(shape) - shape * np.log1p(mean / shape)
    return np.asarray(shape_terms + xlogy(counts, mean / (shape + mean)))


def fit_shape(
    counts: FloatArray, mean: FloatArray, weights: FloatArray | float = 1.0, *, scale: FloatArray | float = 1.0
) -> float:
    """Return the maximum a posteriori shape, given that each count's shape is `scale` times the result.

    A standard normal prior on the log shape stabilises the estimate on sparse data.
    """

    def compute_loss(log_shape: float) -> float:
        log_likelihoods = compute_log_likelihoods(counts, mean, np.exp(log_shape) * scale)
        return float(log_shape**2 / 2 - np.sum(weights * log_likelihoods))

    optimum = minimize_scalar(compute_loss, bounds=_LOG_SHAPE_BOUNDS, method="bounded", options={"xatol": 1e-4})
    return float(np.exp(optimum.x))


def compute_rate_interval(
    mean: FloatArray, variance: FloatArray, level_variance: FloatArray | float = 0.0
) -> tuple[FloatArray, FloatArray]:
    """Return the lower and upper bounds of the 90% interval of a lognormal rate with this `mean` and `variance`.

    A gamma distribution with a large variance would put the lower bound at 0. `level_variance` is the relative variance
    of the area's overall rate. It is common to all sites, so it does not shrink in sums.
    """
    log_variance = np.log1p(variance / np.maximum(mean, 1e-150) ** 2) + np.log1p(level_variance)
    median = mean * np.exp(-log_variance / 2)
    factor = np.exp(ndtri(0.95) * np.sqrt(log_variance))
    return median / factor, np.maximum(median * factor, mean)
