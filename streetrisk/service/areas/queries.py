"""Read operations on areas: their files, their fits, and their ranked sites and corridors."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, Literal

import sqlalchemy as sa

from streetrisk.errors import ConflictError, NotFoundError
from streetrisk.geo.cells import parse_cell
from streetrisk.geo.tabular.columns import normalise_name
from streetrisk.risk.schemas import BacktestResult
from streetrisk.service.areas.schemas import AreaInfo, Corridor, FitReport, FitSummary, Site, SiteKind
from streetrisk.service.context import Context
from streetrisk.service.validation import check_area_name
from streetrisk.store.queries import areas as area_queries
from streetrisk.store.queries import fits as fit_queries

SortOrder = Literal["expected", "excess"]
_MAX_SEARCH_RESULTS = 10
_MAX_SUGGESTED_AREAS = 20


def list_areas(context: Context) -> list[AreaInfo]:
    with context.database.read() as connection:
        return [_load_area_info(connection, area) for area in area_queries.list_area_names(connection)]


def get_area(context: Context, area: str) -> AreaInfo:
    with context.database.read() as connection:
        require_area(connection, area)
        return _load_area_info(connection, area)


def _load_area_info(connection: sa.Connection, area: str) -> AreaInfo:
    streets_row = area_queries.find_streets(connection, area)
    crash_file_rows = area_queries.list_crash_files(connection, area)
    fit_row = fit_queries.find_fit(connection, area)
    fit = build_fit_report(fit_row) if fit_row else None
    return AreaInfo(
        name=area,
        streets=streets_row["report"] if streets_row else None,
        crash_files=[row["report"] for row in crash_file_rows],
        fit=fit,
        fit_is_current=bool(streets_row and fit and fit.inputs == list_input_digests(streets_row, crash_file_rows)),
    )


def list_input_digests(streets_row: sa.RowMapping, crash_file_rows: Sequence[sa.RowMapping]) -> list[str]:
    return [streets_row["id"], *sorted(row["digest"] for row in crash_file_rows)]


def build_fit_report(fit_row: Mapping[Any, Any]) -> FitReport:
    return FitReport(area=fit_row["area"], fitted_at=fit_row["fitted_at"], **fit_row["summary"])


def require_area(connection: sa.Connection, area: str) -> None:
    """Raise `NotFoundError` unless `area` exists."""
    area_names = area_queries.list_area_names(connection)
    if check_area_name(area) in area_names:
        return
    suggestions = ", ".join(area_names[:_MAX_SUGGESTED_AREAS])
    hint = f"Existing areas: {suggestions}." if area_names else "Import its streets first."
    raise NotFoundError(f"There is no area {area!r}. {hint}", code="area_not_found")


def require_fit(connection: sa.Connection, area: str) -> sa.RowMapping:
    """Return the area's row of `fits`. Raise `ConflictError` if the area is not fitted."""
    require_area(connection, area)
    fit_row = fit_queries.find_fit(connection, area)
    if fit_row is None:
        raise ConflictError(
            f"The area {area} is not fitted yet. Fit it with `streetrisk fit` or POST /v1/areas/{area}/fit.",
            code="area_not_fitted",
        )
    return fit_row


def load_fit_summary(connection: sa.Connection, area: str) -> FitSummary:
    return FitSummary.model_validate(require_fit(connection, area)["summary"])


def list_sites(
    context: Context,
    area: str,
    order: SortOrder,
    offset: int,
    limit: int,
    *,
    high_injury: bool | None = None,
    kind: SiteKind | None = None,
    corridor: int | None = None,
) -> tuple[FitReport, list[Site]]:
    """Return the fit and one page of its sites, in descending `order`. A filter that is None is not applied."""
    filters = {"high_injury": high_injury, "kind": kind, "corridor": corridor}
    fit, rows = _fetch_ranked_page(context, "sites", area, order, offset, limit, filters)
    return fit, [Site.from_row(row) for row in rows]


def list_corridors(
    context: Context, area: str, order: SortOrder, offset: int, limit: int, *, high_injury: bool | None = None
) -> tuple[FitReport, list[Corridor]]:
    """Return the fit and one page of its corridors, in descending `order`."""
    fit, rows = _fetch_ranked_page(context, "corridors", area, order, offset, limit, {"high_injury": high_injury})
    return fit, [Corridor.from_row(row) for row in rows]


def _fetch_ranked_page(
    context: Context,
    layer: fit_queries.FitLayer,
    area: str,
    order: SortOrder,
    offset: int,
    limit: int,
    filters: Mapping[str, object],
) -> tuple[FitReport, Sequence[sa.RowMapping]]:
    with context.database.read() as connection:
        fit = build_fit_report(require_fit(connection, area))
        if order == "excess" and fit.years is None:
            raise ConflictError(
                f"`order=excess` needs crash records, and the fit of {area} has none.",
                code="no_crash_records",
                parameters=["order"],
            )
        query = fit_queries.build_ranking_query(layer, area, sort_column=f"{order}_per_year", filters=filters)
        return fit, connection.execute(query.offset(offset).limit(limit)).mappings().all()


def search_sites(context: Context, area: str, text: str) -> list[Site]:
    """Return the highest-ranked sites whose names contain every word of `text`, ignoring case and accents."""
    words = [word for word in map(normalise_name, text.split()) if word]

    def is_match(name: str) -> bool:
        normalised_name = normalise_name(name)
        return all(word in normalised_name for word in words)

    with context.database.read() as connection:
        require_fit(connection, area)
        if not words:
            return []
        with fit_queries.iter_site_names(connection, area) as site_names:
            matches = (number for number, name in site_names if is_match(name))
            site_numbers = list(islice(matches, _MAX_SEARCH_RESULTS))
        rows = fit_queries.get_sites_by_number(connection, area, site_numbers)
    return [Site.from_row(row) for row in rows]


def count_crashes_by_year(context: Context, area: str, h3: str) -> dict[int, int]:
    """Count the pedestrian crashes in a cell. A year that no file covers is omitted: its count is unknown, not 0."""
    from streetrisk.geo.crashes.coverage import Period  # It loads pandas, which the other queries do not need.

    with context.database.read() as connection:
        require_area(connection, area)
        crash_file_rows = area_queries.list_crash_files(connection, area)
        counts = area_queries.count_pedestrian_crashes_by_year(connection, area, parse_cell(h3))
    years = set(counts)
    for row in crash_file_rows:
        for first_day, last_day in Period.parse(row["report"]["period"]).date_ranges:
            years.update(range(first_day.year, last_day.year + 1))
    return {year: counts.get(year, 0) for year in sorted(years)}


def get_stored_backtest(context: Context, area: str) -> BacktestResult:
    with context.database.read() as connection:
        summary = load_fit_summary(connection, area)
    if summary.backtest is None:
        raise ConflictError(f"The fit of {area} has no backtest. {summary.no_backtest}", code="no_backtest")
    return summary.backtest
