import numpy as np
import pandas as pd
import pytest

from streetrisk.errors import ConflictError
from streetrisk.risk.prior import TransferModel
from streetrisk.training.prior import (
    City,
    Observations,
    build_site_observations,
    build_spot_observations,
    train_inventory,
    train_street_prior,
)
from tests.support.synthetic_city import (
    BLOCK_LENGTH_M,
    CRASH_TABLE,
    make_crash_records,
    make_grid,
    make_network,
    to_lon_lat,
)

YEAR_COUNT = 5


def make_observations(name, level, *, kinds=("signal", "crossing"), is_complete=True):
    """Return synthetic spots where a signal triples the rate and a crossing has no effect."""
    generator = np.random.default_rng(len(name))
    indicators = {kind: generator.binomial(1, 0.3, 30_000).astype(float) for kind in ("signal", "crossing")}
    crash_counts = generator.poisson(YEAR_COUNT * level * 3 ** indicators["signal"]).astype(float)
    return Observations(name, {kind: indicators[kind] for kind in kinds}, crash_counts, YEAR_COUNT, is_complete)


def test_training_recovers_true_ratios_and_ignores_the_level_of_a_sample():
    model = train_inventory([make_observations("a", 0.1), make_observations("sample", 0.005, is_complete=False)])
    full_model = model.get_subset_model(["signal", "crossing"])
    assert np.exp([full_model.intercept, *full_model.coefficients.values()]) == pytest.approx([0.1, 3, 1], rel=0.08)
    assert np.exp(model.get_subset_model([]).intercept) == pytest.approx(0.1 * (0.7 + 0.3 * 3), rel=0.05)
    assert TransferModel.from_json(model.to_json()) == model


def test_city_with_no_mapped_objects_does_not_bias_the_ratios():
    model = train_inventory([make_observations("a", 0.1), make_observations("bare", 0.1, kinds=())])
    assert np.exp(model.get_subset_model(["signal"]).coefficients["signal"]) == pytest.approx(3, rel=0.08)


def test_different_city_levels_increase_the_level_variance():
    equal_levels_model = train_inventory([make_observations("a", 0.1), make_observations("bb", 0.1)])
    different_levels_model = train_inventory([make_observations("a", 0.1), make_observations("bb", 0.01)])
    assert different_levels_model.level_variance > 3 * equal_levels_model.level_variance > 0


def test_training_on_only_samples_is_rejected():
    with pytest.raises(ConflictError, match="level"):
        train_inventory([make_observations("sample", 0.1, is_complete=False)])


def test_spots_count_no_crash_twice_and_sites_count_every_crash():
    lon, lat = to_lon_lat([(column * BLOCK_LENGTH_M, BLOCK_LENGTH_M) for column in range(12)]).T
    signals = pd.DataFrame({"lon": lon, "lat": lat, "kind": "signal"})
    city = City("grid", make_network(make_grid(), signals), make_crash_records(CRASH_TABLE))
    spots = build_spot_observations(city)
    sites = build_site_observations(city)
    crash_count = (CRASH_TABLE["mode"] == "pedestrian").sum()
    assert 0.4 * crash_count < spots.crashes.sum() <= crash_count == sites.crashes.sum()
    assert list(spots.covariates) == ["signal"]
    assert train_inventory([spots]).get_subset_model(["signal"]).coefficients["signal"] > 0.5
    assert train_street_prior([sites]).evidence == ("class", "signal")
