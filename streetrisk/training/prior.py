"""Training of the two models for areas with no crash records: the inventory model and the street prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.spatial import KDTree

from streetrisk.arrays import FloatArray
from streetrisk.errors import ConflictError
from streetrisk.geo.crashes.records import CrashRecords
from streetrisk.geo.geodesy import count_within_radius, to_xyz
from streetrisk.geo.streets.network import Network
from streetrisk.risk.covariates import compute_site_covariates, get_covariate_group, group_points_of_interest
from streetrisk.risk.crash_matching import get_positions, match_crashes
from streetrisk.risk.inventory import OBJECT_LABELS, SPOT_DIAMETER_M, SPOT_RADIUS_M, VISIBILITY_RADIUS_M
from streetrisk.risk.prior import SubsetModel, TransferModel, format_subset_name
from streetrisk.risk.regression import fit_negative_binomial

_STREET_LAYOUT_TOPICS = ("length", "junction", "density")
_STREET_EVIDENCE_TOPICS = ("class", "signal", "crossing", "transit_stop")
# A few cities cannot measure the variation between cities, so its standard deviation is at least a factor of 2.
_MIN_LOG_LEVEL_STD = np.log(2)
_INVENTORY_PENALTY = 4.0
_STREET_PENALTY = 30.0
_DECIMALS = 4


@dataclass(frozen=True)
class City:
    name: str
    network: Network
    records: CrashRecords


@dataclass(frozen=True)
class Observations:
    """One city's training rows, which are either spots or sites."""

    city: str
    covariates: dict[str, FloatArray]
    crashes: FloatArray  # the number of pedestrian crashes of each row
    years: float
    # Whether the records contain all crashes. A sample or a register of deaths informs the slopes, but not the level.
    is_complete: bool

    @property
    def topics(self) -> set[str]:
        return set(map(get_covariate_group, self.covariates))


def build_spot_observations(city: City) -> Observations:
    """Sample spots along the streets, and record which kinds of mapped object are visible from each."""
    network = city.network
    matched_crashes = match_crashes(network, city.records)
    is_piece_covered = matched_crashes.is_covered[network.piece_site]
    spots = _sample_spots(to_xyz(network.piece_lon_lat[is_piece_covered]), network.piece_length_m[is_piece_covered])
    points_by_kind = group_points_of_interest(network)
    indicators = {
        kind: (count_within_radius(spots, points_by_kind[kind], VISIBILITY_RADIUS_M) > 0).astype(np.float64)
        for kind in OBJECT_LABELS
        if kind in points_by_kind
    }
    crashes = matched_crashes.crashes
    crash_xyz = to_xyz(get_positions(crashes[crashes["pedestrian"]]))
    crash_counts = count_within_radius(spots, crash_xyz, SPOT_RADIUS_M).astype(np.float64)
    return _build_observations(city, indicators, crash_counts)


def _sample_spots(piece_xyz: FloatArray, piece_lengths_m: FloatArray) -> FloatArray:
    """Return a deterministic sample of `piece_xyz`, [n, 3], as far apart as the spots of averaged panoramas are."""
    # Sorting exponential variates samples the pieces without replacement, in proportion to their length.
    order = np.argsort(np.random.default_rng(0).exponential(1 / piece_lengths_m))
    tree = KDTree(piece_xyz)
    is_available = np.ones(len(piece_xyz), bool)
    selected_indices = []
    for index in order:
        if is_available[index]:
            selected_indices.append(index)
            is_available[tree.query_ball_point(piece_xyz[index], SPOT_DIAMETER_M)] = False
    return piece_xyz[selected_indices]


def build_site_observations(city: City) -> Observations:
    matched_crashes = match_crashes(city.network, city.records)
    is_covered = matched_crashes.is_covered
    covariates = {name: values[is_covered] for name, values in compute_site_covariates(city.network).items()}
    return _build_observations(city, covariates, matched_crashes.count_pedestrian_crashes()[is_covered])


def _build_observations(city: City, covariates: dict[str, FloatArray], crash_counts: FloatArray) -> Observations:
    coverage = city.records.coverage
    return Observations(city.name, covariates, crash_counts, coverage.period.years, coverage.subset == "all")


def train_inventory(spot_observations: Sequence[Observations]) -> TransferModel:
    return _train_transfer_model("inventory", spot_observations, (), tuple(OBJECT_LABELS), _INVENTORY_PENALTY)


def train_street_prior(site_observations: Sequence[Observations]) -> TransferModel:
    return _train_transfer_model(
        "streets", site_observations, _STREET_LAYOUT_TOPICS, _STREET_EVIDENCE_TOPICS, _STREET_PENALTY
    )


def _train_transfer_model(
    name: str,
    cities: Sequence[Observations],
    required_topics: Sequence[str],
    optional_topics: Sequence[str],
    penalty: float,
) -> TransferModel:
    cities = [city for city in cities if city.crashes.any()]
    complete_cities = [city for city in cities if city.is_complete]
    if not complete_cities:
        raise ConflictError(
            "No area has complete records of pedestrian crashes, so the level cannot be estimated.",
            code="no_complete_records",
        )
    # Each subset needs a complete city that maps all of its topics, so the evidence is that of the best-mapped one.
    mapped_topics = max((city.topics & set(optional_topics) for city in complete_cities), key=len)
    evidence = tuple(topic for topic in optional_topics if topic in mapped_topics)
    subset_models = {}
    log_level_std = _MIN_LOG_LEVEL_STD
    for size in range(len(evidence) + 1):
        for subset in combinations(evidence, size):
            eligible_cities = [city for city in cities if city.topics >= set(subset)]
            subset_model, log_levels = _fit_subset(eligible_cities, {*required_topics, *subset}, penalty)
            subset_models[format_subset_name(subset)] = subset_model
            if len(log_levels) > 1:
                log_level_std = max(log_level_std, log_levels.std(ddof=1))
    level_variance = round(float(np.expm1(log_level_std**2)), _DECIMALS)
    return TransferModel(name, tuple(city.city for city in cities), evidence, level_variance, subset_models)


def _fit_subset(cities: Sequence[Observations], topics: set[str], penalty: float) -> tuple[SubsetModel, FloatArray]:
    """Fit common slopes and an intercept for each city. Return the model and the log levels of the complete cities."""
    names = [name for name in cities[0].covariates if get_covariate_group(name) in topics]
    city_indices = np.repeat(np.arange(len(cities)), [len(city.crashes) for city in cities])
    crash_counts = np.concatenate([city.crashes for city in cities])
    columns = [np.concatenate([city.covariates[name] for city in cities]) for name in names]
    # The reshape gives the right shape if there are no columns.
    covariates = np.array(columns).reshape(-1, len(city_indices)).T
    city_totals = np.bincount(city_indices, crash_counts)
    # A compromise between equal weights for crashes and for cities, so that the largest city does not dominate.
    city_weights = np.sqrt(city_totals.mean() / city_totals)
    fit = fit_negative_binomial(
        design=np.column_stack([covariates, np.eye(len(cities))[city_indices]]),
        counts=crash_counts,
        offset=np.log(city_totals / np.bincount(city_indices))[city_indices],
        penalty=np.concatenate([np.full(len(names), penalty), np.zeros(len(cities))]),
        weights=city_weights[city_indices],
    )
    slopes = fit.coefficients[: len(names)]
    exposures = np.bincount(city_indices, np.exp(covariates @ slopes)) * [city.years for city in cities]
    levels = (city_totals / exposures)[[city.is_complete for city in cities]]
    model = SubsetModel(
        intercept=round(float(np.log(levels.mean())), _DECIMALS),
        coefficients={name: round(float(slope), _DECIMALS) for name, slope in zip(names, slopes, strict=True)},
        shape=round(fit.shape, _DECIMALS),
    )
    return model, np.log(levels)
