"""An area's fit: one set of site estimates, aggregated into cells and corridors."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from streetrisk.arrays import BoolArray, FloatArray, IntArray, sum_by_group
from streetrisk.errors import ConflictError
from streetrisk.geo.cell_arrays import get_cell_centres, lonlat_to_cells
from streetrisk.geo.crashes.records import CrashRecords
from streetrisk.geo.streets.network import Network
from streetrisk.geo.streets.sites import find_corridors, list_site_lines, list_site_streets, name_sites
from streetrisk.risk.aggregation import SEVERITY_SHARES, aggregate_sites, compute_total, sum_by_pair
from streetrisk.risk.covariates import compute_site_covariates
from streetrisk.risk.crash_matching import MatchedCrashes, get_positions, match_crashes
from streetrisk.risk.data_quality import describe_data_gaps
from streetrisk.risk.empirical_bayes import (
    SiteRates,
    compute_prior_rates,
    estimate_severity_shares,
    fit_site_rates,
    load_builtin_street_prior,
)
from streetrisk.risk.factor_serialisation import SEPARATOR
from streetrisk.risk.factors import describe_factors
from streetrisk.risk.imagery import PanoramaFeatures
from streetrisk.risk.planning import find_high_injury_network
from streetrisk.risk.prior import TransferModel
from streetrisk.risk.schemas import (
    Evidence,
    FitSettings,
    FitStatistics,
    HighInjuryNetwork,
    ImageryUsage,
    ModelSettings,
)

MODEL_NAME = "site-eb-2"
PRIOR_COUNTED = "pedestrian crashes"
# The fractions of a piece's length that are assigned to the cells of its start, middle and end.
_PIECE_POINT_FRACTIONS = (0.25, 0.5, 0.25)


@dataclass(frozen=True)
class AreaFit:
    sites: pd.DataFrame  # `site` is the rank by estimate, from 1; `geometry` is the site's streets
    cells: pd.DataFrame
    corridors: pd.DataFrame
    statistics: FitStatistics

    def build_corridor_geometries(self, corridor_numbers: pd.Series) -> np.ndarray:
        """Return a MultiLineString for each of the ascending `corridor_numbers`.

        They duplicate the sites' geometries, so they are built on demand.
        """
        members = self.sites.loc[self.sites["corridor"].isin(corridor_numbers), ["corridor", "geometry"]]
        members = members.sort_values("corridor", kind="stable")
        lines, member_indices = shapely.get_parts(members["geometry"].to_numpy(), return_index=True)
        corridor_indices, _ = pd.factorize(members["corridor"])
        return np.asarray(shapely.multilinestrings(lines, indices=corridor_indices[member_indices]))


class StreetCells(NamedTuple):
    h3: IntArray  # the cells that contain a street, in ascending order
    piece_cells: IntArray  # [pieces, 3]: the indices into `h3` of each piece's start, middle and end

    @property
    def piece_midpoint_cells(self) -> IntArray:
        return self.piece_cells[:, 1]


@dataclass(frozen=True)
class FitContext:
    """A network, with the inputs and cached values that are common to its fits and backtests."""

    network: Network
    prior: TransferModel
    settings: ModelSettings
    panorama_features: PanoramaFeatures | None

    @classmethod
    def from_network(
        cls, network: Network, prior: TransferModel | None = None, *, panorama_features: PanoramaFeatures | None = None
    ) -> Self:
        return cls(network, prior or load_builtin_street_prior(), ModelSettings(), panorama_features)

    @cached_property
    def prior_rates(self) -> SiteRates:
        return compute_prior_rates(compute_site_covariates(self.network), self.prior)

    @cached_property
    def street_cells(self) -> StreetCells:
        network = self.network
        start_fractions, end_fractions = network.piece_fractions.T
        start_cells = lonlat_to_cells(network.interpolate_along_links(start_fractions))
        middle_cells = lonlat_to_cells(network.piece_lon_lat)
        end_cells = lonlat_to_cells(network.interpolate_along_links(end_fractions))
        cell_indices, h3 = pd.factorize(np.column_stack([start_cells, middle_cells, end_cells]).ravel(), sort=True)
        return StreetCells(h3, cell_indices.reshape(-1, 3))

    def find_crash_cells(self, crashes: pd.DataFrame) -> IntArray:
        """Return each crash's index into `street_cells.h3`. If its cell has no street, use the cell of its piece."""
        street_cells = self.street_cells
        crash_h3 = lonlat_to_cells(get_positions(crashes))
        cell_indices = np.minimum(np.searchsorted(street_cells.h3, crash_h3), len(street_cells.h3) - 1)
        has_street = street_cells.h3[cell_indices] == crash_h3
        return np.where(has_street, cell_indices, street_cells.piece_midpoint_cells[crashes["piece"]])

    def count_pedestrian_crashes(self, matched_crashes: MatchedCrashes) -> FloatArray:
        """Return the number of pedestrian crashes in each of `street_cells`."""
        crashes = matched_crashes.crashes
        return sum_by_group(self.find_crash_cells(crashes), crashes["pedestrian"].to_numpy(), len(self.street_cells.h3))


@dataclass(frozen=True)
class Estimates:
    rates: SiteRates
    matched_crashes: MatchedCrashes | None
    sites: pd.DataFrame  # every site of the network; an estimate is valid only where `is_covered`
    cells: pd.DataFrame  # the cells of covered sites, indexed by their position in `FitContext.street_cells`
    is_covered: BoolArray


def compute_estimates(context: FitContext, records: CrashRecords | None) -> Estimates:
    """Estimate the rates of sites and cells. With no `records`, they are the prior's."""
    network = context.network
    rates = context.prior_rates
    matched_crashes = None
    is_covered = np.ones(network.site_count, bool)
    crash_columns: dict[str, FloatArray | float] = dict.fromkeys([*SEVERITY_SHARES, "observed"], np.nan)
    if records:
        matched_crashes = match_crashes(network, records)
        if not matched_crashes.crashes["pedestrian"].any():
            raise ConflictError(
                f"No pedestrian crash of {records.coverage.period} is on the area's streets.",
                code="no_pedestrian_crashes",
            )
        is_covered = matched_crashes.is_covered
        exposure_years = records.coverage.period.years * records.coverage.fraction
        rates = fit_site_rates(
            network, rates, matched_crashes, exposure_years, context.settings, context.panorama_features
        )
        crash_columns.update(estimate_severity_shares(rates, matched_crashes, context.settings))
        crash_columns["observed"] = matched_crashes.count_pedestrian_crashes()
    rate_columns = {
        "expected_per_year": rates.expected,
        "predicted_per_year": rates.predicted,
        "variance": rates.variance,
    }
    sites = pd.DataFrame(rate_columns | crash_columns)
    cells = _aggregate_cells(context, sites, rates, matched_crashes, is_covered)
    return Estimates(rates, matched_crashes, sites, cells, is_covered)


def _aggregate_cells(
    context: FitContext,
    sites: pd.DataFrame,
    rates: SiteRates,
    matched_crashes: MatchedCrashes | None,
    is_covered: BoolArray,
) -> pd.DataFrame:
    """Divide each site's estimate between its cells. A cell's `site` is the site that contributes most to it."""
    h3 = context.street_cells.h3
    site_indices, cell_indices, weights = _compute_cell_weights(context, matched_crashes, is_covered)
    site_weights = sum_by_group(site_indices, weights, len(sites))[site_indices]
    # The mean and the variance of a Dirichlet distribution with these weights.
    fractions = weights / site_weights
    fraction_variances = fractions * (1 - fractions) / (site_weights + 1)
    cells = aggregate_sites(
        sites,
        site_indices,
        cell_indices,
        len(h3),
        rates.level_variance,
        fractions=fractions,
        fraction_variances=fraction_variances,
    )
    observed = context.count_pedestrian_crashes(matched_crashes) if matched_crashes else np.nan
    cells = cells.assign(h3=h3, observed=observed)
    dominant_pairs = pd.Series(fractions * rates.expected[site_indices]).groupby(cell_indices).idxmax()
    return cells.loc[dominant_pairs.index].assign(site=site_indices[dominant_pairs.to_numpy()])


def _compute_cell_weights(
    context: FitContext, matched_crashes: MatchedCrashes | None, is_covered: BoolArray
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the (site, cell) pairs of covered sites, and each pair's weight from its street length and its crashes."""
    network = context.network
    settings = context.settings
    piece_weights = settings.length_weight * network.piece_length_m / network.site_length_m[network.piece_site]
    contributions = [
        sum_by_pair(network.piece_site, point_cells, piece_weights * fraction)
        for point_cells, fraction in zip(context.street_cells.piece_cells.T, _PIECE_POINT_FRACTIONS, strict=True)
    ]
    if matched_crashes:
        crashes = matched_crashes.crashes
        crash_weights = np.where(crashes["pedestrian"], 1, settings.other_crash_weight)
        contributions.append((crashes["site"].to_numpy(), context.find_crash_cells(crashes), crash_weights))
    site_indices: IntArray = np.concatenate([sites for sites, _, _ in contributions])
    cell_indices: IntArray = np.concatenate([cells for _, cells, _ in contributions])
    weights: FloatArray = np.concatenate([weights for _, _, weights in contributions])
    keep_mask: BoolArray = is_covered[site_indices]
    return sum_by_pair(site_indices[keep_mask], cell_indices[keep_mask], weights[keep_mask])


def fit_area(context: FitContext, records: CrashRecords | None) -> AreaFit:
    """Fit an area to `records`, or apply the prior if there are none. The result is deterministic."""
    estimates = compute_estimates(context, records)
    sites, corridor_names = _build_site_table(context.network, estimates)
    cells = _build_cell_table(estimates.cells, sites)
    site_indices = sites.index.to_numpy()
    sites = sites.reset_index(drop=True)
    sites["high_injury"], high_injury_network = find_high_injury_network(sites)
    corridors, sites["corridor"] = _build_corridor_table(sites, corridor_names, estimates.rates.level_variance)
    for table in (sites, cells, corridors):
        table["observed"] = table["observed"].astype("Int64")
        if records is None:
            table["excess_per_year"] = np.nan
    statistics = _compute_statistics(context, records, estimates, high_injury_network, len(corridors))
    # Geometries use the most memory, so they are built after the covariates are freed.
    del estimates
    sites["geometry"] = context.network.build_site_geometries()[site_indices]
    return AreaFit(sites, cells, corridors, statistics)


def _build_site_table(network: Network, estimates: Estimates) -> tuple[pd.DataFrame, pd.Series]:
    """Return the covered sites in rank order, indexed as in `network`, and the name of each corridor."""
    site_lines = list_site_lines(network)
    site_streets = list_site_streets(site_lines)
    corridor_indices, corridor_names = find_corridors(network, site_streets)
    site_indices = np.arange(network.site_count)
    rates = aggregate_sites(
        estimates.sites, site_indices, site_indices, network.site_count, estimates.rates.level_variance
    )
    sites = name_sites(network, site_lines, site_streets).join(rates)
    sites = sites.assign(
        observed=estimates.sites["observed"],
        factors=describe_factors(estimates.rates, estimates.is_covered),
        street_ids=_join_street_ids(site_lines, network.site_count),
        corridor=corridor_indices,
        length_m=network.site_length_m,
        lon=network.site_lon_lat[:, 0],
        lat=network.site_lon_lat[:, 1],
    )
    sites = sites[estimates.is_covered].sort_values("expected_per_year", ascending=False, kind="stable")
    return sites.assign(site=np.arange(1, len(sites) + 1), percentile=_compute_percentiles(sites)), corridor_names


def _join_street_ids(site_lines: pd.DataFrame, site_count: int) -> pd.Series:
    """Return the ids of each site's streets as one string. `site_lines` must be sorted by site."""
    ids = site_lines.dropna(subset="id").drop_duplicates(["site", "id"])
    offsets = np.searchsorted(ids["site"], np.arange(site_count + 1))
    id_lists = pa.ListArray.from_arrays(offsets, pa.array(ids["id"].tolist(), pa.string()))
    return pc.binary_join(id_lists, SEPARATOR).to_pandas()


def _build_cell_table(cell_estimates: pd.DataFrame, sites: pd.DataFrame) -> pd.DataFrame:
    """Give each cell the rank and the factors of its site. `sites` is indexed as in the network."""
    site_indices = cell_estimates["site"]
    cells = cell_estimates.assign(
        site=sites["site"][site_indices].to_numpy(),
        factors=sites["factors"][site_indices].array,
        percentile=_compute_percentiles(cell_estimates),
    )
    cells[["lon", "lat"]] = get_cell_centres(cells["h3"].to_numpy())
    return cells.reset_index(drop=True)


def _compute_percentiles(table: pd.DataFrame) -> pd.Series:
    return (100 * table["expected_per_year"].rank(pct=True)).round(2)


def _build_corridor_table(
    sites: pd.DataFrame, corridor_names: pd.Series, level_variance: float
) -> tuple[pd.DataFrame, pd.Series]:
    """Return the corridors in rank order, and the rank of each site's corridor."""
    members = sites[sites["corridor"] >= 0]
    rates = aggregate_sites(
        sites, members.index.to_numpy(), members["corridor"].to_numpy(), len(corridor_names), level_variance
    )
    groups = members.groupby("corridor")
    corridors = groups.agg(sites=("site", "size"), length_m=("length_m", "sum"), high_injury=("high_injury", "any"))
    corridors = corridors.join(rates.assign(name=corridor_names))
    corridors["observed"] = groups["observed"].sum(min_count=1)
    corridors["expected_per_km_year"] = 1000 * corridors["expected_per_year"] / corridors["length_m"]
    corridors = corridors.sort_values("expected_per_year", ascending=False, kind="stable")
    corridors["corridor"] = np.arange(1, len(corridors) + 1)
    return corridors.reset_index(drop=True), sites["corridor"].map(corridors["corridor"]).astype("Int64")


def _compute_statistics(
    context: FitContext,
    records: CrashRecords | None,
    estimates: Estimates,
    high_injury_network: HighInjuryNetwork,
    corridor_count: int,
) -> FitStatistics:
    rates = estimates.rates
    matched_crashes = estimates.matched_crashes
    total = compute_total(estimates.sites[estimates.is_covered], rates.level_variance)
    imagery: ImageryUsage | None = rates.imagery
    if context.panorama_features and records is None:
        note = "Panoramas are not used: there are no crash records to validate them against."
        imagery = ImageryUsage(used=False, note=note)
    gaps = describe_data_gaps(context.network, rates.covariates, records, matched_crashes)
    if imagery:
        gaps.append(imagery.note)
    basis: list[Evidence] = ["streets", "crashes"] if records else ["streets"]
    if imagery and imagery.used:
        basis.insert(0, "imagery")
    return FitStatistics(
        model=f"{MODEL_NAME}+{context.prior.version}" if records else context.prior.version,
        basis=basis,
        imagery=imagery,
        # The sampling fraction is the user's claim and cannot be verified, so a sample does not calibrate the level.
        calibrated=records is not None and records.coverage.subset != "sample",
        counted=records.coverage.description if records else PRIOR_COUNTED,
        period=str(records.coverage.period) if records else None,
        years=round(records.coverage.period.years, 4) if records else None,
        observed=int(matched_crashes.crashes["pedestrian"].sum()) if matched_crashes else None,
        off_street=int(matched_crashes.off_street["pedestrian"].sum()) if matched_crashes else None,
        other_crashes=int((~matched_crashes.crashes["pedestrian"]).sum()) if matched_crashes else None,
        expected_per_year=total["expected_per_year"],
        interval=(total["interval_low"], total["interval_high"]),
        street_km=round(float(context.network.site_length_m[estimates.is_covered].sum()) / 1000, 2),
        sites=int(estimates.is_covered.sum()),
        cells=len(estimates.cells),
        corridors=corridor_count,
        high_injury_network=high_injury_network,
        gaps=gaps,
        crash_files=list(records.file_names) if records else [],
        settings=FitSettings(**dict(context.settings), penalty=rates.penalty),
        level_variance=rates.level_variance,
    )
