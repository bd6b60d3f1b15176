import pandas as pd
import pytest

from streetrisk.risk.aggregation import FittedSites
from streetrisk.risk.network_scoring import score_features
from tests.support.synthetic_city import make_grid, make_lines, make_network


def test_scoring_uses_the_fit_inside_its_area_and_the_prior_outside(fit):
    grid = make_grid()
    reversed_first_street = grid.set_geometry(grid.reverse())[:1]
    distant_street_and_footway = make_lines([(9000, 0), (9300, 0)], [(0, 20), (50, 20)], highway=["primary", "footway"])
    features = pd.concat([grid, reversed_first_street, distant_street_and_footway], ignore_index=True)
    fits = [FittedSites.from_statistics("town", fit.statistics, fit.sites)]

    scores = score_features(make_network(features), fits, len(features))

    rates = scores["expected_per_year"]
    assert rates[:25].sum() == pytest.approx(fit.statistics.expected_per_year)
    assert rates[0] == pytest.approx(rates[24])
    assert rates.idxmax() == 5
    assert list(scores["basis"][24:]) == ["streets crashes", "streets", ""]
    assert list(scores["calibrated"][24:]) == [True, False, False]
    assert list(rates[24:] > 0) == [True, True, False]
