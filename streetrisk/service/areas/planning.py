"""Planning outputs from stored fits: the report, scored street files, zone totals and countermeasure savings."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
import sqlalchemy as sa

from streetrisk.arrays import FloatArray
from streetrisk.errors import InvalidInputError, NotFoundError
from streetrisk.geo.bounds import compute_search_bounds
from streetrisk.geo.crs import to_wgs84
from streetrisk.geo.io.reader import read_features
from streetrisk.geo.io.writer import add_columns, parse_output_format, write_features
from streetrisk.geo.streets.network import build_network
from streetrisk.geo.streets.reader import read_streets
from streetrisk.geo.tabular.columns import format_values
from streetrisk.progress import ProgressReporter
from streetrisk.risk.aggregation import SEVERITY_SHARES, FittedSites
from streetrisk.risk.network_scoring import score_features
from streetrisk.risk.planning import compute_countermeasure_savings, compute_zone_totals
from streetrisk.service.areas.inputs import NamedFile
from streetrisk.service.areas.queries import load_fit_summary, require_fit
from streetrisk.service.areas.report import MAX_DRAWN_SITES, TOP_CORRIDOR_COUNT, render_report
from streetrisk.service.areas.schemas import CountermeasureReport, FitSummary, NetworkScoringReport, ZoneSummaryReport
from streetrisk.service.context import Context
from streetrisk.store.dataframes import read_dataframe
from streetrisk.store.queries import fits as fit_queries


def render_area_report(context: Context, area: str) -> str:
    """Return the area's report as an HTML page."""
    with context.database.read() as connection:
        summary = load_fit_summary(connection, area)
        sites_query = fit_queries.build_ranking_query("sites", area).limit(MAX_DRAWN_SITES)
        corridors_query = fit_queries.build_ranking_query("corridors", area).limit(TOP_CORRIDOR_COUNT)
        sites = read_dataframe(connection, sites_query)
        corridors = read_dataframe(connection, corridors_query)
    return render_report(area, summary, sites, corridors)


def score_network(
    context: Context,
    file: NamedFile,
    output_path: Path,
    reporter: ProgressReporter,
    *,
    area: str | None = None,
    crs: str | None = None,
    layer: str | None = None,
) -> NetworkScoringReport:
    """Write the features of `file`, in their order and with their columns, and add an estimate to each street."""
    parse_output_format(output_path.name)  # Rejects an unsupported extension before the slow steps.
    reporter.report_progress("Reading streets", 0.02)
    with file.prefix_errors_with_file_name():
        features, streets = read_streets(file.path, crs=crs, layer=layer)
        reporter.report_progress("Building the network", 0.2)
        network = build_network(streets)
    reporter.report_progress("Scoring", 0.4)
    with context.database.read() as connection:
        fits = _iter_fits_near(connection, network.links.lon_lat, area, ["factors"])
        scores = score_features(network, fits, len(features))
    # Free their memory before the writer copies the features.
    del network, streets, fits
    reporter.report_progress("Writing", 0.8)
    write_features(add_columns(features, scores), output_path, layer="streets")
    is_scored = scores["expected_per_year"].notna()
    return NetworkScoringReport(
        features=len(features),
        by_area=scores["area"].value_counts().to_dict(),
        by_prior=int((is_scored & scores["area"].isna()).sum()),
        not_streets=int((~is_scored).sum()),
    )


def summarise_zones(
    context: Context,
    file: NamedFile,
    output_path: Path,
    reporter: ProgressReporter,
    *,
    area: str | None = None,
    crs: str | None = None,
    layer: str | None = None,
) -> ZoneSummaryReport:
    """Write the polygons of `file`, with their columns, and add the totals of the fitted streets in each."""
    parse_output_format(output_path.name)  # Rejects an unsupported extension before the slow steps.
    reporter.report_progress("Reading polygons", 0.05)
    with file.prefix_errors_with_file_name():
        features = read_features(file.path, geometry="Polygon", layer=layer, crs=crs)
        geometries = to_wgs84(features.geometry).to_numpy()
        has_area = shapely.area(shapely.make_valid(geometries)) > 0
        polygons = np.where(has_area, geometries, np.array(None))
        vertices = shapely.get_coordinates(polygons)
        if not len(vertices):
            raise InvalidInputError("The file has no polygons. Buffer points or lines first.", code="no_polygons")
    reporter.report_progress("Adding up", 0.3)
    with context.database.read() as connection:
        fits = _iter_fits_near(connection, vertices, area, ["observed", "predicted_per_year", *SEVERITY_SHARES])
        totals = compute_zone_totals(polygons, fits)
    write_features(add_columns(features, totals), output_path, layer="zones")
    return ZoneSummaryReport(features=len(features), unknown=int(totals["expected_per_year"].isna().sum()))


def _iter_fits_near(
    connection: sa.Connection, lon_lat: FloatArray, area: str | None, extra_columns: Sequence[str]
) -> Iterator[FittedSites]:
    """Lazily load the sites near `lon_lat` from the fit of `area`, or from every fit in order of precedence."""
    bounds = compute_search_bounds(lon_lat)
    fit_rows = [require_fit(connection, area)] if area else fit_queries.list_overlapping_fits(connection, bounds)
    for row in fit_rows:
        query = fit_queries.build_sites_in_bounds_query(row["area"], bounds, extra_columns)
        summary = FitSummary.model_validate(row["summary"])
        yield FittedSites.from_statistics(row["area"], summary, read_dataframe(connection, query))


def evaluate_countermeasure(
    context: Context, area: str, site_numbers: Sequence[int], *, cmf: float, cost: float, life_years: float
) -> CountermeasureReport:
    """Return the crashes that a countermeasure would prevent at the sites. `cost` is per site."""
    with context.database.read() as connection:
        summary = load_fit_summary(connection, area)
        invalid_numbers = [number for number in site_numbers if not 1 <= number <= summary.sites]
        if invalid_numbers:
            raise NotFoundError(
                f"There is no site {format_values(invalid_numbers)}. The sites of {area} are 1 to {summary.sites}.",
                code="site_not_found",
            )
        sites = pd.DataFrame(fit_queries.get_sites_by_number(connection, area, site_numbers))
    savings = compute_countermeasure_savings(sites, summary.level_variance, cmf=cmf, cost=cost, life_years=life_years)
    return CountermeasureReport(area=area, counted=summary.counted, calibrated=summary.calibrated, **dict(savings))
