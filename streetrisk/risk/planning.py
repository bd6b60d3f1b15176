"""Planning calculations on fitted sites: the High Injury Network, zone totals and countermeasure savings."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import shapely

from streetrisk.arrays import FloatArray, IntArray
from streetrisk.errors import InvalidInputError
from streetrisk.risk.aggregation import FittedSites, aggregate_sites, compute_total
from streetrisk.risk.schemas import CountermeasureSavings, HighInjuryNetwork, SiteSavings

_HIGH_INJURY_CRASH_FRACTION = 0.5
# A fit with lower precedence is used for a zone only if it has this many times the street length in the zone.
_MIN_STREET_LENGTH_RATIO = 1.25
_MAX_CMF = 10
_MAX_COST = 1e15
_MAX_LIFE_YEARS = 100


def find_high_injury_network(sites: pd.DataFrame) -> tuple[pd.Series, HighInjuryNetwork]:
    """Return whether each site is in the High Injury Network, and the network's size.

    Complete corridors are added in order of expected crashes per metre, until they have half of the expected crashes.
    A site with no corridor is ranked by itself.
    """
    unit_ids = sites["corridor"].where(sites["corridor"] >= 0, -sites["site"])
    units = sites.groupby(unit_ids)[["expected_per_year", "length_m"]].sum()
    units = units.iloc[np.argsort(-units["expected_per_year"] / units["length_m"], kind="stable")]
    cumulative_fractions = units.cumsum() / units.sum()
    last_index = int(np.searchsorted(cumulative_fractions["expected_per_year"], _HIGH_INJURY_CRASH_FRACTION))
    crash_fraction, length_fraction = map(float, cumulative_fractions.iloc[last_index])
    network = HighInjuryNetwork(
        length_share=length_fraction,
        crash_share=crash_fraction,
        headline=f"{length_fraction:.1%} of street length, {crash_fraction:.0%} of expected crashes",
    )
    return unit_ids.isin(units.index[: last_index + 1]), network


def compute_zone_totals(polygons: np.ndarray, fits: Iterable[FittedSites]) -> pd.DataFrame:
    """Return each polygon's totals from the fit with the most street length in it. The earlier fit wins a near tie."""
    best = pd.DataFrame({"expected_per_year": np.nan, "street_km": 0.0, "calibrated": False}, range(len(polygons)))
    for fit in fits:
        totals = compute_polygon_totals(fit.sites, polygons, fit.level_variance)
        totals = totals.assign(area=fit.area, years=fit.years, calibrated=fit.calibrated, counted=fit.counted)
        is_better = totals["street_km"] > _MIN_STREET_LENGTH_RATIO * best["street_km"]
        best = pd.concat([totals[is_better], best[~is_better]]).sort_index()
    return best.infer_objects()


def compute_polygon_totals(sites: pd.DataFrame, polygons: np.ndarray, level_variance: float) -> pd.DataFrame:
    """Return each polygon's totals, or NaN if it contains no street. A site on a boundary is divided by length."""
    polygon_count = len(polygons)
    polygon_indices, site_indices, fractions = _intersect_sites(sites["geometry"].to_numpy(), polygons)
    totals = aggregate_sites(sites, site_indices, polygon_indices, polygon_count, level_variance, fractions=fractions)
    totals = totals.drop(columns="variance")
    lengths_m = sites["length_m"].to_numpy()[site_indices]
    street_km = np.bincount(polygon_indices, fractions * lengths_m, polygon_count) / 1000
    observed = sites["observed"].to_numpy(np.float64, na_value=np.nan)[site_indices]
    totals["observed"] = np.bincount(polygon_indices, fractions * observed, polygon_count).round(1)
    return totals.where(pd.Series(street_km > 0), axis=0).assign(street_km=street_km)


def _intersect_sites(site_geometries: np.ndarray, polygons: np.ndarray) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the (polygon, site) pairs that intersect, and the fraction of the site's length in the polygon."""
    polygons = shapely.make_valid(polygons)
    shapely.prepare(polygons)
    polygon_indices, site_indices = shapely.STRtree(site_geometries).query(polygons, "intersects")
    is_partial = ~shapely.contains_properly(polygons[polygon_indices], site_geometries[site_indices])
    partial_sites = site_geometries[site_indices[is_partial]]
    partial_polygons = polygons[polygon_indices[is_partial]]
    intersections = shapely.intersection(partial_sites, partial_polygons)

    # Zones are often bounded by streets. A street on the boundary counts half, so adjacent zones sum to the total.
    boundaries = shapely.boundary(polygons)[polygon_indices[is_partial]]
    has_boundary = shapely.get_type_id(partial_polygons) != shapely.GeometryType.GEOMETRYCOLLECTION
    boundary_lengths = np.where(has_boundary, shapely.length(shapely.intersection(intersections, boundaries)), 0)
    inside_lengths = shapely.length(intersections) - boundary_lengths / 2
    fractions = np.ones(len(site_indices))
    fractions[is_partial] = inside_lengths / np.maximum(shapely.length(partial_sites), 1e-15)
    return polygon_indices, site_indices, fractions


def compute_countermeasure_savings(
    sites: pd.DataFrame, level_variance: float, *, cmf: float, cost: float, life_years: float
) -> CountermeasureSavings:
    """Return the crashes prevented at `sites` by a countermeasure with the crash modification factor `cmf`.

    `cost` is per site. The baseline is the expected rate and not the observed count, so that regression to the mean is
    not counted as a saving.
    """
    _check_countermeasure(cmf, cost, life_years)
    reduction = 1 - cmf
    total = compute_total(sites, level_variance)
    saved_per_year = float(total["expected_per_year"]) * reduction
    saved_in_life = saved_per_year * life_years
    # A negative reduction reverses the bounds.
    saved_low, saved_high = sorted([total["interval_low"] * reduction, total["interval_high"] * reduction])
    severe_fraction = float(total["fatal_or_serious_share"])
    total_cost = cost * len(sites)
    return CountermeasureSavings(
        expected_per_year=total["expected_per_year"],
        saved_per_year=saved_per_year,
        saved_interval=(saved_low, saved_high),
        fatal_or_serious_saved_per_year=None if np.isnan(severe_fraction) else saved_per_year * severe_fraction,
        saved_in_life=saved_in_life,
        total_cost=total_cost,
        cost_per_crash_saved=total_cost / saved_in_life if saved_per_year > 0 else None,
        sites=[
            SiteSavings(site=int(site.site), name=site.name, saved_per_year=site.expected_per_year * reduction)
            for site in sites.itertuples()
        ],
    )


def _check_countermeasure(cmf: float, cost: float, life_years: float) -> None:
    if not 0 <= cmf <= _MAX_CMF:
        raise InvalidInputError(
            f"Invalid `cmf={cmf:g}`. Expected a CMF from 0 to {_MAX_CMF}; 0.7 prevents 30% of crashes.",
            parameters=["cmf"],
        )
    if not 0 <= cost < _MAX_COST:
        raise InvalidInputError(
            f"Invalid `cost={cost:g}`. Expected at least 0 and less than {_MAX_COST:g}.", parameters=["cost"]
        )
    if not 0 < life_years <= _MAX_LIFE_YEARS:
        raise InvalidInputError(
            f"Invalid `life_years={life_years:g}`. Expected more than 0 and at most {_MAX_LIFE_YEARS}.",
            parameters=["life_years"],
        )
