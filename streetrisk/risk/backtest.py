"""Backtests: the accuracy of a fit to early years on later years, compared with two baseline methods."""

from itertools import pairwise

import numpy as np
import pandas as pd

from streetrisk.arrays import FloatArray, IntArray, sum_by_group
from streetrisk.errors import ConflictError, InvalidInputError
from streetrisk.geo.crashes.coverage import Period
from streetrisk.geo.crashes.records import CrashRecords
from streetrisk.risk.covariates import get_piece_ranks
from streetrisk.risk.crash_matching import match_crashes
from streetrisk.risk.empirical_bayes import compute_posterior_mean
from streetrisk.risk.fit import FitContext, compute_estimates
from streetrisk.risk.metrics import compute_capture_curve, compute_capture_rate, compute_deviance_explained
from streetrisk.risk.regression import fit_negative_binomial
from streetrisk.risk.schemas import (
    BacktestMethods,
    BacktestResult,
    BaselineScores,
    CalibrationBand,
    CaptureCurves,
    MethodScores,
    Score,
)

METHOD_LABELS = {"streetrisk": "streetrisk", "spf_eb": "Standard method", "history": "History alone"}
_MIN_CRASHES = 20
_BOOTSTRAP_SAMPLE_COUNT = 200
_STANDARD_METHOD_PENALTY = 0.1
_CURVE_FRACTIONS = np.linspace(0, 0.5, 51)
_BAND_EDGES = np.array([0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1])


def split_period(period: Period) -> tuple[Period, Period]:
    """Return the default fit and test periods. The test period is the last third of the calendar years."""
    first_year = period.date_ranges[0][0].year
    last_year = period.date_ranges[-1][1].year
    if first_year == last_year:
        raise ConflictError(
            f"The records cover only {period}. A backtest needs two calendar years.", code="too_few_years"
        )
    test_year_count = max(round((last_year - first_year + 1) / 3), 1)
    last_fit_year = last_year - test_year_count
    fit_years = Period.parse(f"{first_year}-{last_fit_year}")
    test_years = Period.parse(f"{last_fit_year + 1}-{last_year}")
    return period & fit_years, period & test_years


def backtest_fit_period(context: FitContext, records: CrashRecords | None) -> tuple[BacktestResult | None, str | None]:
    """Backtest on the default split of `records`. Return `(result, None)`, or `(None, reason)` if it is impossible."""
    if records is None:
        return None, "There are no crash records to test against."
    try:
        fit_records, test_records = map(records.clip_to_period, split_period(records.coverage.period))
        if fit_records.crashes.empty or test_records.crashes.empty:
            return None, "The fit period or the test period has no crash."
        return compute_backtest(context, fit_records, test_records), None
    except (ConflictError, InvalidInputError) as error:
        return None, str(error)


def compute_backtest(context: FitContext, fit_records: CrashRecords, test_records: CrashRecords) -> BacktestResult:
    """Fit each method to `fit_records`, and score its ranking of cells on `test_records`."""
    fit_period = fit_records.coverage.period
    test_period = test_records.coverage.period
    if fit_period.date_ranges[-1][1] >= test_period.date_ranges[0][0]:
        raise InvalidInputError(
            f"The `test` period ({test_period}) must come after the `fit` period ({fit_period}).",
            code="overlapping_periods",
            parameters=["fit", "test"],
        )
    estimates = compute_estimates(context, fit_records)
    cell_indices = estimates.cells.index.to_numpy()
    observed_train = estimates.cells["observed"].to_numpy()
    observed_test = context.count_pedestrian_crashes(match_crashes(context.network, test_records))[cell_indices]
    if min(observed_train.sum(), observed_test.sum()) < _MIN_CRASHES:
        raise ConflictError(
            f"A backtest needs {_MIN_CRASHES} pedestrian crashes in each period; {fit_period} has "
            f"{observed_train.sum():.0f} and {test_period} has {observed_test.sum():.0f}.",
            code="too_few_crashes",
        )
    forecast = estimates.cells["expected_per_year"].to_numpy() * test_period.years * test_records.coverage.fraction
    forecasts = {
        "streetrisk": forecast,
        "spf_eb": predict_standard_method(context, cell_indices, observed_train),
        "history": observed_train,
    }
    curves = {
        method: compute_capture_curve(method_forecast, observed_test, _CURVE_FRACTIONS).round(4).tolist()
        for method, method_forecast in forecasts.items()
    }
    return BacktestResult(
        fit=str(fit_period),
        test=str(test_period),
        cells=len(cell_indices),
        fit_crashes=int(observed_train.sum()),
        test_crashes=int(observed_test.sum()),
        forecast_crashes=forecast.sum(),
        methods=_score_methods(forecasts, observed_test),
        curves=CaptureCurves(share_of_cells=_CURVE_FRACTIONS.round(2).tolist(), **curves),
        calibration=_compute_calibration(forecast, observed_test),
    )


def predict_standard_method(context: FitContext, cell_indices: IntArray, observed: FloatArray) -> FloatArray:
    """Return the conventional network screening estimate of the cells at `cell_indices` of `context.street_cells`.

    It is a negative binomial regression on street length by road class and on junction count, then empirical Bayes.
    """
    network = context.network
    street_cells = context.street_cells
    piece_ranks = get_piece_ranks(network)
    piece_lengths = network.piece_length_m / 100
    junctions_per_m = (network.arm_counts >= 3)[network.piece_site] / network.site_length_m[network.piece_site]
    piece_covariates = [piece_lengths * (piece_ranks == rank) for rank in np.unique(piece_ranks)]
    piece_covariates += [piece_lengths, network.piece_length_m * junctions_per_m]
    cell_covariates = [
        np.log1p(sum_by_group(street_cells.piece_midpoint_cells, values, len(street_cells.h3))[cell_indices])
        for values in piece_covariates
    ]
    design = np.column_stack([np.ones(len(cell_indices)), *cell_covariates])
    offset = np.full(len(cell_indices), np.log(observed.mean()))
    penalties = np.append(0, np.full(len(cell_covariates), _STANDARD_METHOD_PENALTY))
    fit = fit_negative_binomial(design, observed, offset, penalties)
    mean = np.exp(offset + design @ fit.coefficients)
    return compute_posterior_mean(mean, fit.shape, observed)


def _score_methods(forecasts: dict[str, FloatArray], observed: FloatArray) -> BacktestMethods:
    metrics = {method: _bootstrap_metrics(forecast, observed) for method, forecast in forecasts.items()}

    def score_baseline(method: str) -> BaselineScores:
        gain = _summarise_metrics(metrics["streetrisk"] - metrics[method])
        return BaselineScores(**dict(_summarise_metrics(metrics[method])), streetrisk_gain=gain)

    return BacktestMethods(
        streetrisk=_summarise_metrics(metrics["streetrisk"]),
        spf_eb=score_baseline("spf_eb"),
        history=score_baseline("history"),
    )


def _bootstrap_metrics(forecast: FloatArray, observed: FloatArray) -> FloatArray:
    """Return top5, top10 and d2, [1 + samples, 3]: first on all cells, and then on each bootstrap sample.

    The seed is fixed, so every method gets the same samples and the interval of a difference is paired.
    """
    generator = np.random.default_rng(0)
    rows = [_compute_metrics(forecast, observed)]
    for _ in range(_BOOTSTRAP_SAMPLE_COUNT):
        sample = generator.integers(len(observed), size=len(observed))
        rows.append(_compute_metrics(forecast[sample], observed[sample]))
    return np.array(rows)


def _compute_metrics(forecast: FloatArray, observed: FloatArray) -> tuple[float, float, float]:
    return (
        compute_capture_rate(forecast, observed, 0.05),
        compute_capture_rate(forecast, observed, 0.1),
        compute_deviance_explained(forecast, observed),
    )


def _summarise_metrics(metrics: FloatArray) -> MethodScores:
    """Convert a result of `_bootstrap_metrics` to values with 90% intervals."""
    intervals = np.quantile(metrics[1:], [0.05, 0.95], axis=0).T.round(4).tolist()
    top5, top10, d2 = (
        Score(value=round(value, 4), interval=interval)
        for value, interval in zip(metrics[0].tolist(), intervals, strict=True)
    )
    return MethodScores(top5=top5, top10=top10, d2=d2)


def _compute_calibration(forecast: FloatArray, observed: FloatArray) -> list[CalibrationBand]:
    rank_fractions = (pd.Series(-forecast).rank(method="first").to_numpy() - 0.5) / len(forecast)
    band_indices = np.searchsorted(_BAND_EDGES, rank_fractions) - 1
    totals = sum_by_group(band_indices, np.column_stack([forecast, observed]), len(_BAND_EDGES) - 1).tolist()
    return [
        CalibrationBand(
            cells=f"{low * 100:g}–{high:.0%}", forecast=round(band_forecast, 1), observed=int(band_observed)
        )
        for (low, high), (band_forecast, band_observed) in zip(pairwise(_BAND_EDGES), totals, strict=True)
    ]
