import subprocess
import sys

import numpy as np
import pytest

from streetrisk.risk.metrics import (
    compute_capture_rate,
    compute_deviance_explained,
    compute_poisson_deviances,
    compute_rmse,
    compute_wmae,
)

OBSERVED = np.array([0.0, 1, 3])


@pytest.mark.parametrize("predicted", [1.0, np.ones(3)], ids=["scalar", "array"])
def test_unweighted_errors_match_their_definitions(predicted):
    assert compute_rmse(predicted, OBSERVED) == pytest.approx(np.sqrt(5 / 3))
    assert compute_wmae(predicted, OBSERVED) == pytest.approx((1 * 1 + 4 * 2) / (1 + 2 + 4))
    assert compute_poisson_deviances(predicted, OBSERVED) == pytest.approx([2, 0, 2 * (3 * np.log(3) - 2)])


@pytest.mark.parametrize("compute_error", [compute_rmse, compute_wmae])
def test_weights_are_equivalent_to_repeated_rows(compute_error):
    weights = np.array([2, 0, 1])
    assert compute_error(1.0, OBSERVED, weights) == pytest.approx(compute_error(1.0, np.repeat(OBSERVED, weights)))


def test_tied_rows_divide_their_crashes_evenly():
    observed = np.array([4.0, 0, 0, 0, 2, 0, 0, 0, 0, 2])
    assert compute_capture_rate(np.ones(10), observed) == pytest.approx(0.1)
    assert compute_capture_rate(observed, observed) == 0.5
    assert compute_deviance_explained(np.ones(10), observed) == pytest.approx(0)


def test_import_loads_no_library_that_a_training_host_lacks():
    libraries = {"pydantic", "pandas", "pyproj", "shapely"}
    script = f"import sys, streetrisk.risk.metrics; sys.exit(bool({libraries} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
