"""Fits and backtests of stored areas."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
import shapely

from streetrisk.errors import InvalidInputError
from streetrisk.geo.bounds import compute_search_bounds
from streetrisk.geo.cells import format_cell_wkt
from streetrisk.geo.crashes.coverage import Period
from streetrisk.geo.crashes.options import CrashSubset
from streetrisk.geo.streets.network import Network
from streetrisk.progress import ProgressReporter
from streetrisk.risk.backtest import backtest_fit_period, compute_backtest, split_period
from streetrisk.risk.fit import AreaFit, FitContext, fit_area
from streetrisk.risk.imagery import PanoramaFeatures
from streetrisk.risk.schemas import BacktestResult
from streetrisk.service.areas.inputs import load_inputs
from streetrisk.service.areas.queries import build_fit_report, require_area
from streetrisk.service.areas.schemas import FitReport, FitSummary
from streetrisk.service.context import Context
from streetrisk.service.models.detectors import get_active_card
from streetrisk.service.panoramas.storage import list_full_panoramas
from streetrisk.store.queries import fits as fit_queries
from streetrisk.store.queries import panoramas as panorama_queries
from streetrisk.store.schema import BOUNDS_COLUMNS

_ROWS_PER_INSERT = 10_000
_COORDINATE_DECIMALS = 8


def run_fit(
    context: Context,
    area: str,
    reporter: ProgressReporter,
    *,
    years: str | None = None,
    holds: CrashSubset | None = None,
) -> FitReport:
    """Fit the area, and replace its stored fit in one transaction. With no crash files, apply the built-in prior."""
    period = Period.parse(years) if years else None
    reporter.report_progress("Building the network", 0.05)
    inputs = load_inputs(context, area)
    records = inputs.select_crash_records(period, holds) if inputs.crash_sets or period or holds else None
    reporter.report_progress("Fitting", 0.3)
    fit_context = _create_fit_context(context, inputs.network)
    fit = fit_area(fit_context, records)
    reporter.report_progress("Backtesting", 0.6)
    backtest, no_backtest_reason = backtest_fit_period(fit_context, records)
    settings = fit.statistics.settings.model_copy(update={"years": years, "holds": holds})
    statistics = fit.statistics.model_copy(update={"settings": settings})
    summary = FitSummary(
        **dict(statistics),
        backtest=backtest,
        no_backtest=no_backtest_reason,
        streets_file=inputs.streets_file,
        inputs=inputs.digests,
    )
    fit_row = _build_fit_row(fit, summary)
    reporter.report_progress("Storing", 0.8)
    reporter.disable_cancellation()
    with context.database.write() as connection:
        # The area may have been deleted during the fit.
        require_area(connection, area)
        fit_queries.replace_fit(connection, area, fit_row, _iter_layer_batches(area, fit))
    return build_fit_report(fit_row | {"area": area})


def run_backtest(
    context: Context,
    area: str,
    reporter: ProgressReporter,
    *,
    fit: str | None = None,
    test: str | None = None,
    holds: CrashSubset | None = None,
) -> BacktestResult:
    """Backtest the area on the periods `fit` and `test`, or on the default split. Store nothing."""
    if bool(fit) != bool(test):
        raise InvalidInputError(
            "Set both `fit` and `test`, or neither.", code="incomplete_periods", parameters=["fit", "test"]
        )
    reporter.report_progress("Building the network", 0.05)
    inputs = load_inputs(context, area)
    coverage = inputs.select_crash_records(subset=holds).coverage
    if fit and test:
        fit_period, test_period = Period.parse(fit), Period.parse(test)
    else:
        fit_period, test_period = split_period(coverage.period)
    reporter.report_progress("Backtesting", 0.3)
    return compute_backtest(
        _create_fit_context(context, inputs.network),
        inputs.select_crash_records(fit_period, coverage.subset),
        inputs.select_crash_records(test_period, coverage.subset),
    )


def _create_fit_context(context: Context, network: Network) -> FitContext:
    return FitContext.from_network(network, panorama_features=_load_panorama_features(context, network))


def _load_panorama_features(context: Context, network: Network) -> PanoramaFeatures | None:
    """Load the active detector's 360° panoramas near `network`, regardless of the area that they belong to."""
    card = get_active_card(context)
    positions = []
    object_counts = []
    visual_embeddings = []
    with context.database.read() as connection:
        rows = list_full_panoramas(connection, compute_search_bounds(network.site_lon_lat), card.version)
        panorama_ids = [row.id for row in rows]
        for _, row, embeddings in panorama_queries.iter_embeddings(connection, panorama_ids, card.version):
            positions.append((row.lon, row.lat))
            object_counts.append([row.counts[label] for label in card.thresholds])
            visual_embeddings.append(embeddings["visual"])
    if not positions:
        return None
    return PanoramaFeatures(
        detector_version=card.version,
        lon_lat=np.array(positions, np.float64),
        object_counts=np.array(object_counts, np.float64),
        visual_embeddings=np.array(visual_embeddings, np.float64),
    )


def _build_fit_row(fit: AreaFit, summary: FitSummary) -> dict[str, Any]:
    bounds = compute_search_bounds(fit.cells[["lon", "lat"]].to_numpy()).to_envelope()
    return bounds._asdict() | {
        "years": summary.years,
        "calibrated": summary.calibrated,
        "counted": summary.counted,
        "model": summary.model,
        "basis": " ".join(summary.basis),
        "summary": summary.model_dump(mode="json"),
        "fitted_at": datetime.now(UTC),
    }


def _iter_layer_batches(area: str, fit: AreaFit) -> Iterator[tuple[fit_queries.FitLayer, list[dict[str, Any]]]]:
    """Yield the rows of the fit's layers in batches, so that only one batch's WKT is in memory at a time."""
    tables: dict[fit_queries.FitLayer, pd.DataFrame] = {
        "cells": fit.cells,
        "sites": fit.sites,
        "corridors": fit.corridors,
    }
    for layer, table in tables.items():
        column_names = fit_queries.LAYER_TABLES[layer].c.keys()
        for start in range(0, len(table), _ROWS_PER_INSERT):
            batch = table.iloc[start : start + _ROWS_PER_INSERT].assign(area=area)
            yield layer, _to_rows(_add_geometry_columns(batch, layer, fit)[column_names])


def _add_geometry_columns(batch: pd.DataFrame, layer: fit_queries.FitLayer, fit: AreaFit) -> pd.DataFrame:
    if layer == "cells":
        # A cell is active until `replace_fit` finds an overlapping fit with higher precedence.
        return batch.assign(wkt=[format_cell_wkt(cell) for cell in batch["h3"].tolist()], answers=True)
    geometries = batch["geometry"].to_numpy() if layer == "sites" else fit.build_corridor_geometries(batch["corridor"])
    batch = batch.assign(wkt=shapely.to_wkt(geometries, rounding_precision=_COORDINATE_DECIMALS))
    batch[list(BOUNDS_COLUMNS)] = shapely.bounds(geometries).round(_COORDINATE_DECIMALS)
    return batch


def _to_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Convert `table` to dictionaries of Python values, with None for missing values."""
    names = list(table.columns)
    columns = (table[name].astype(object).where(table[name].notna(), None).tolist() for name in names)
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]
