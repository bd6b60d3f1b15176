"""Fit each city's early years and score its cells on later crashes, beside the baselines in backtest.csv.

Each city is excluded from the prior's training data, so the figures are those of a new city.
"""

import numpy as np
import pandas as pd
from cities import BACKTEST_CITIES, load_cities, parse_cities_directory
from scipy.stats import nbinom

from streetrisk.geo.cell_arrays import format_cells, lonlat_to_cells
from streetrisk.risk.backtest import predict_standard_method
from streetrisk.risk.fit import FitContext, compute_estimates
from streetrisk.risk.metrics import compute_capture_rate, compute_deviance_explained
from streetrisk.training.prior import build_site_observations, train_street_prior

BOOTSTRAP_SAMPLES = 200


def sum_by_cell(cells, values, cell_index):
    series = pd.Series(np.asarray(values), format_cells(np.asarray(cells)))
    return series.groupby(level=0).sum().reindex(cell_index).fillna(0).to_numpy()


def compute_interval_coverage(mean, variance, observed):
    """Return the fraction of `observed` counts inside their 90% predictive interval, in the top 10% of cells."""
    is_top = mean > np.quantile(mean, 0.9)
    shape = mean[is_top] ** 2 / variance[is_top]
    scaled_mean = mean[is_top] * observed.sum() / mean.sum()
    distribution = nbinom(shape, shape / (shape + scaled_mean))
    lower_cdf = distribution.cdf(observed[is_top] - 1)
    upper_cdf = distribution.cdf(observed[is_top])
    # Counts are integers, so a count at the end of the interval is only partly inside it.
    mass_inside = upper_cdf.clip(0.05, 0.95) - lower_cdf.clip(0.05, 0.95)
    return round(np.mean(mass_inside / np.maximum(upper_cdf - lower_cdf, 1e-300)), 3)


def add_forecasts(forecasts, city, prior, observed):
    """Add streetrisk's forecasts and two more baselines to `forecasts`, and print the interval coverage."""
    fit_context = FitContext.from_network(city.network, prior)
    cells = compute_estimates(fit_context, city.records).cells
    mean = sum_by_cell(cells["h3"], cells["expected_per_year"], forecasts.index)
    variance = sum_by_cell(cells["h3"], cells["variance"], forecasts.index)
    print(city.name, "interval coverage", compute_interval_coverage(mean, variance, observed))
    forecasts["streetrisk"] = mean

    standard_counts = predict_standard_method(fit_context, cells.index.to_numpy(), cells["observed"].to_numpy())
    standard_rates = standard_counts / city.records.coverage.period.years
    forecasts["built-in spf_eb"] = sum_by_cell(cells["h3"], standard_rates, forecasts.index)

    prior_cells = compute_estimates(fit_context, None).cells
    forecasts["streets alone"] = sum_by_cell(prior_cells["h3"], prior_cells["expected_per_year"], forecasts.index)

    nodes = city.network.streets.points_of_interest.query("kind in ['signal', 'crossing', 'transit_stop']")
    node_lon_lat = nodes[["lon", "lat"]].drop_duplicates().to_numpy()
    if len(node_lon_lat):
        node_cells = lonlat_to_cells(node_lon_lat)
        forecasts["node count"] = sum_by_cell(node_cells, np.ones(len(node_cells)), forecasts.index)


def score_forecasts(forecasts, observed):
    resamples = np.random.default_rng(0).integers(len(observed), size=(BOOTSTRAP_SAMPLES, len(observed)))
    for method, column in forecasts.items():
        values = column.to_numpy()
        yield {
            "method": method,
            "top10": compute_capture_rate(values, observed),
            "top10 deviation": np.std([compute_capture_rate(values[rows], observed[rows]) for rows in resamples]),
            "d2": compute_deviance_explained(values, observed),
            "level": values.sum() / forecasts["history"].sum(),
        }


def main():
    directory = parse_cities_directory(__doc__)
    cities = load_cities(directory)
    sites_by_city = {name: build_site_observations(city) for name, city in cities.items()}
    rows = []
    for name in BACKTEST_CITIES:
        forecasts = pd.read_csv(directory / name / "backtest.csv", index_col="h3")
        observed = forecasts.pop("later").to_numpy()
        prior = train_street_prior([sites for other_name, sites in sites_by_city.items() if other_name != name])
        add_forecasts(forecasts, cities[name], prior, observed)
        rows += [{"city": name, **scores} for scores in score_forecasts(forecasts, observed)]
    table = pd.DataFrame(rows)
    print(table.round(4).to_string(index=False))
    print(table.query("method != 'node count'").groupby("method")[["top10", "d2"]].mean().round(4))


if __name__ == "__main__":
    main()
