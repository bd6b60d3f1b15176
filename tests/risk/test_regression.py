import numpy as np
import pytest
from scipy.stats import nbinom

from streetrisk.risk.regression import fit_negative_binomial


def test_regression_recovers_the_true_coefficients_and_shape():
    generator = np.random.default_rng(0)
    design = np.column_stack([np.ones(20_000), generator.normal(size=20_000)])
    mean = np.exp(design @ [-0.5, 0.8])
    counts = nbinom.rvs(2, 2 / (2 + mean), random_state=generator).astype(float)
    fit = fit_negative_binomial(design, counts, offset=np.zeros(len(counts)), penalty=np.zeros(2))
    assert [*fit.coefficients, fit.shape] == pytest.approx([-0.5, 0.8, 2], rel=0.08)
