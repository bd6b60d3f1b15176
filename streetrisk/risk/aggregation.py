"""Sums of site estimates, with their uncertainty, for cells, corridors, polygons and street features."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from streetrisk.arrays import FloatArray, IntArray, sum_by_group
from streetrisk.risk.regression import compute_rate_interval
from streetrisk.risk.schemas import Evidence, FitStatistics

SEVERITY_SHARES = ("fatal_share", "fatal_or_serious_share")


@dataclass(frozen=True)
class FittedSites:
    """Site estimates and their source: an area's fit, or the prior if `area` is None."""

    area: str | None
    model: str
    basis: list[Evidence]
    calibrated: bool
    counted: str
    years: float | None
    level_variance: float
    sites: pd.DataFrame  # `expected_per_year`, `variance`, `length_m`, `factors` and `geometry`

    @classmethod
    def from_statistics(cls, area: str, statistics: FitStatistics, sites: pd.DataFrame) -> Self:
        return cls(
            area=area,
            model=statistics.model,
            basis=statistics.basis,
            calibrated=statistics.calibrated,
            counted=statistics.counted,
            years=statistics.years,
            level_variance=statistics.level_variance,
            sites=sites,
        )


def aggregate_sites(
    sites: pd.DataFrame,
    site_indices: IntArray,
    group_indices: IntArray,
    group_count: int,
    level_variance: float,
    *,
    fractions: FloatArray | float = 1.0,
    fraction_variances: FloatArray | float = 0.0,
) -> pd.DataFrame:
    """Sum the estimates of `sites` into one row for each of `group_count` groups.

    `site_indices` and `group_indices` list each (site, group) pair once. `fractions` is the fraction of the site that
    is in the group, and `fraction_variances` is its variance.
    """

    def get_column(name: str) -> FloatArray:
        return np.asarray(sites[name].to_numpy(np.float64)[site_indices])

    def sum_groups(values: FloatArray) -> FloatArray:
        return sum_by_group(group_indices, values, group_count)

    expected = get_column("expected_per_year")
    variance = get_column("variance")
    total = sum_groups(expected * fractions)
    total_variance = sum_groups(variance * fractions**2 + (variance + expected**2) * fraction_variances)
    low, high = compute_rate_interval(total, total_variance, level_variance)
    totals = {"expected_per_year": total, "interval_low": low, "interval_high": high, "variance": total_variance}
    if "predicted_per_year" in sites:
        totals["predicted_per_year"] = sum_groups(get_column("predicted_per_year") * fractions)
        totals["excess_per_year"] = total - totals["predicted_per_year"]
    for name in SEVERITY_SHARES:
        if name in sites:
            severe_total = sum_groups(get_column(name) * expected * fractions)
            totals[name] = severe_total / np.where(total > 0, total, np.nan)
    return pd.DataFrame(totals)


def compute_total(sites: pd.DataFrame, level_variance: float) -> pd.Series:
    """Sum all of `sites` into one row, with the columns of `aggregate_sites`."""
    site_indices = np.arange(len(sites))
    return aggregate_sites(sites, site_indices, np.zeros_like(site_indices), 1, level_variance).iloc[0]


def sum_by_pair(first: IntArray, second: IntArray, values: FloatArray) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the distinct (first, second) pairs as two arrays, and the sum of `values` for each pair."""
    base = int(second.max(initial=0)) + 1
    keys, pair_indices = np.unique(first * base + second, return_inverse=True)
    return keys // base, keys % base, sum_by_group(pair_indices, values, len(keys))
