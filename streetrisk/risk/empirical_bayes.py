"""Each site's crash rate: a regression on its covariates, combined with its crash history by empirical Bayes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.sparse import coo_array, eye_array

from streetrisk.arrays import BoolArray, FloatArray
from streetrisk.geo.geodesy import compute_kernel_sums
from streetrisk.geo.streets.network import Network
from streetrisk.risk.covariates import get_covariate_group
from streetrisk.risk.crash_matching import MatchedCrashes
from streetrisk.risk.cross_validation import BlockCrossValidator
from streetrisk.risk.imagery import PanoramaFeatures, estimate_imagery_effect
from streetrisk.risk.prior import TransferModel
from streetrisk.risk.regression import fit_negative_binomial, fit_shape
from streetrisk.risk.schemas import ImageryValidation, ModelSettings

_SEVERITY_TOPICS = ("junction", "density", "class", "lanes", "speed")
_POISSON_SHAPE = 1e6  # a negative binomial with this shape is in effect a Poisson distribution
_MIN_COVARIATE_SCALE = 0.25


@dataclass(frozen=True)
class SiteRates:
    """Pedestrian crashes per year at each site, and the regression that gives `predicted`."""

    predicted: FloatArray  # from the covariates alone
    expected: FloatArray  # the posterior mean, given the site's crash history
    variance: FloatArray  # of `expected`
    level_variance: float  # the relative variance of the area's overall rate
    covariates: dict[str, FloatArray]
    coefficients: dict[str, float]
    penalty: float | None = None  # None for the prior
    imagery: ImageryValidation | None = None  # None for the prior, and if the area has no panoramas


@cache
def load_builtin_street_prior() -> TransferModel:
    return TransferModel.load_builtin("streets")


def compute_prior_rates(covariates: dict[str, FloatArray], prior: TransferModel) -> SiteRates:
    subset_model = prior.get_subset_model(map(get_covariate_group, covariates))
    rates = subset_model.predict_rate_per_year(covariates)
    return SiteRates(
        predicted=rates,
        expected=rates,
        variance=rates**2 / subset_model.shape,
        level_variance=prior.level_variance,
        covariates=covariates,
        coefficients=subset_model.coefficients,
    )


def fit_site_rates(
    network: Network,
    prior_rates: SiteRates,
    matched_crashes: MatchedCrashes,
    exposure_years: float,
    settings: ModelSettings,
    panorama_features: PanoramaFeatures | None,
) -> SiteRates:
    """Fit the area's regression, and combine its predictions with each site's crash count.

    The regression is penalised towards the prior, so sparse records change little but the overall rate.
    """
    observed = matched_crashes.count_pedestrian_crashes()
    is_covered = matched_crashes.is_covered
    is_junction = prior_rates.covariates["junction"]
    crash_covariates = _compute_crash_covariates(network, matched_crashes, observed, is_junction, settings)
    covariates = prior_rates.covariates | crash_covariates
    log_prior = np.log(prior_rates.predicted)
    design, scales = _build_standardised_design({"prior": log_prior} | covariates, is_covered)
    offset = log_prior + np.log(observed.sum() / prior_rates.predicted[is_covered].sum())

    validator = BlockCrossValidator.from_sites(network.site_lon_lat, is_covered, observed, offset)
    penalty = _select_penalty(validator, design, settings)
    penalties = _build_penalties(design, penalty, settings)
    fit = fit_negative_binomial(design[is_covered], observed[is_covered], offset[is_covered], penalties)
    mean = np.exp(offset + design @ fit.coefficients)
    mean *= observed.sum() / mean[is_covered].sum()

    # Undo the standardisation and add the prior's coefficients, so that factors can use the raw covariates.
    prior_weight, *adjustments = fit.coefficients[1:] / scales
    coefficients = {
        name: adjustment + (1 + prior_weight) * prior_rates.coefficients.get(name, 0)
        for name, adjustment in zip(covariates, adjustments, strict=True)
    }

    imagery = None
    if panorama_features:
        imagery_effect, imagery = estimate_imagery_effect(network, panorama_features, is_covered, observed, mean)
        if imagery_effect is not None:
            mean *= np.exp(imagery_effect)
            covariates["imagery"] = imagery_effect
            coefficients["imagery"] = 1.0

    shape = (mean / np.average(mean[is_covered], weights=mean[is_covered])) ** settings.shape_power
    shape *= fit_shape(observed[is_covered], mean[is_covered], scale=shape[is_covered])
    expected = compute_posterior_mean(mean, shape, observed) / exposure_years
    return SiteRates(
        predicted=mean / exposure_years,
        expected=expected,
        variance=expected**2 / (shape + observed),
        level_variance=1 / observed.sum(),
        covariates=covariates,
        coefficients=coefficients,
        penalty=penalty,
        imagery=imagery,
    )


def compute_posterior_mean(mean: FloatArray, shape: FloatArray | float, observed: FloatArray) -> FloatArray:
    """Return the empirical Bayes estimate of each count, from a gamma prior with this `mean` and `shape`."""
    return np.asarray(mean * (shape + observed) / (shape + mean))


def _select_penalty(validator: BlockCrossValidator | None, design: FloatArray, settings: ModelSettings) -> float:
    if validator is None:
        return settings.thin_penalty

    def compute_held_out_likelihood(penalty: float) -> float:
        return float(validator.compute_block_likelihoods(design, _build_penalties(design, penalty, settings)).sum())

    return max(settings.penalties, key=compute_held_out_likelihood)


def _build_penalties(design: FloatArray, penalty: float, settings: ModelSettings) -> FloatArray:
    """Return the penalty of each column of `design`: the intercept, the log prior, and then the covariates."""
    covariate_count = design.shape[1] - 2
    return np.append([0, settings.prior_penalty], np.full(covariate_count, penalty))


def _compute_crash_covariates(
    network: Network,
    matched_crashes: MatchedCrashes,
    observed: FloatArray,
    is_junction: FloatArray,
    settings: ModelSettings,
) -> dict[str, FloatArray]:
    """Return covariates from other modes' crashes, and from the pedestrian crashes of neighbouring sites.

    A site's `observed` count is in none of its covariates, because the posterior mean already uses it.
    """
    crashes = matched_crashes.crashes
    is_other_mode = ~crashes["pedestrian"]
    other_counts = matched_crashes.count_by_site(is_other_mode)
    injury_counts = matched_crashes.count_by_site(is_other_mode & (crashes["severity"] > "none"))
    covariates = {
        "traffic": np.log1p(other_counts),
        "traffic:heavy": np.log(np.maximum(other_counts + 1, 4) / 4),
        "traffic:at_junction": np.log1p(other_counts) * is_junction,
        "traffic:injuries": np.log1p(injury_counts),
    }
    counts = np.column_stack([observed, other_counts])
    kernel_sums = {
        str(bandwidth_m): compute_kernel_sums(network.site_xyz, counts, bandwidth_m)
        for bandwidth_m in settings.bandwidths_m
    }
    for name, sums in (kernel_sums | _sum_adjacent_sites(network, counts)).items():
        covariates[f"neighbours:{name}"], covariates[f"traffic:{name}"] = np.log1p(sums).T
    return covariates


def _sum_adjacent_sites(network: Network, counts: FloatArray) -> dict[str, FloatArray]:
    """Return each site's sums of `counts`, [sites, k], over the other sites within one and two steps along streets."""
    site_count = network.site_count
    pairs = network.adjacent_site_pairs
    adjacency = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(site_count, site_count))
    within_one_step = (adjacency + adjacency.T + eye_array(site_count, dtype=bool)).tocsr()
    within_two_steps = within_one_step @ within_one_step
    return {"next": within_one_step @ counts - counts, "next_but_one": within_two_steps @ counts - counts}


def _build_standardised_design(covariates: Mapping[str, FloatArray], mask: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return a design of an intercept and the covariates, standardised on the sites in `mask`, and their scales.

    A rare covariate is not scaled up to unit variance, so the penalty keeps its coefficient small.
    """
    design = np.column_stack([np.ones(len(mask)), *covariates.values()])
    scales = np.array([max(values[mask].std(), _MIN_COVARIATE_SCALE) for values in covariates.values()])
    design[:, 1:] -= [values[mask].mean() for values in covariates.values()]
    design[:, 1:] /= scales
    return design, scales


def estimate_severity_shares(
    rates: SiteRates, matched_crashes: MatchedCrashes, settings: ModelSettings
) -> dict[str, FloatArray]:
    """Return the fraction of each site's crashes that are fatal, and fatal or serious. NaN means not recorded."""
    covariates = {
        name: values for name, values in rates.covariates.items() if get_covariate_group(name) in _SEVERITY_TOPICS
    }
    fatal = _estimate_severity_share(covariates, matched_crashes, "fatal", settings.severity_penalty)
    fatal_or_serious = _estimate_severity_share(covariates, matched_crashes, "serious", settings.severity_penalty)
    # The two regressions are independent, so they can disagree. `np.maximum` would propagate a NaN from `fatal`.
    return {"fatal_share": fatal, "fatal_or_serious_share": np.where(fatal > fatal_or_serious, fatal, fatal_or_serious)}


def _estimate_severity_share(
    covariates: Mapping[str, FloatArray], matched_crashes: MatchedCrashes, min_severity: str, penalty: float
) -> FloatArray:
    crashes = matched_crashes.crashes
    has_severity = crashes["pedestrian"] & (crashes["severity"] != "unknown")
    crash_counts = matched_crashes.count_by_site(has_severity)
    severe_counts = matched_crashes.count_by_site(has_severity & (crashes["severity"] >= min_severity))
    # If no crash has exactly this severity, the file does not record it.
    if not ((crashes["severity"] == min_severity).any() and severe_counts.any()):
        return np.full(len(crash_counts), np.nan)
    has_crash = crash_counts > 0
    design, _ = _build_standardised_design(covariates, has_crash)
    area_fraction = severe_counts.sum() / crash_counts.sum()
    offset = np.log(crash_counts[has_crash] * area_fraction)
    penalties = np.append(0, np.full(len(covariates), penalty))
    fit = fit_negative_binomial(design[has_crash], severe_counts[has_crash], offset, penalties, shape=_POISSON_SHAPE)
    return np.asarray(np.minimum(area_fraction * np.exp(design @ fit.coefficients), 1))
