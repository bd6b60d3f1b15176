"""The commands `fit`, `backtest`, `train prior` and `areas`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streetrisk.cli.area_imports import print_crash_file
from streetrisk.cli.console import (
    AreaOption,
    JsonOption,
    open_context,
    open_context_with_progress,
    print_json,
    print_result,
    print_table,
)
from streetrisk.errors import format_flags

if TYPE_CHECKING:
    from streetrisk.risk.schemas import BacktestResult, Score
    from streetrisk.service.areas.schemas import AreaInfo, FitReport

_CrashSubsetOption = Annotated[
    Literal["all", "sample", "severe", "fatal"] | None,
    typer.Option(help="Use the crash files that contain this subset. By default, the most complete."),
]
_AreaArgument = Annotated[str, typer.Argument(help="The area's name.")]
_TOP_SITE_COUNT = 10
# The parameters that the messages in `FitReport.gaps` can name.
_DATA_QUALITY_NOTE_PARAMETERS = ("period", "years")


def fit_area(
    area: AreaOption = "default",
    years: Annotated[
        str | None, typer.Option(help="The period to fit, such as 2012-2014. By default, all that the records cover.")
    ] = None,
    holds: _CrashSubsetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Estimate the crash rate of every cell, site and corridor of an area."""
    from streetrisk.service.areas import fitting, queries

    with open_context_with_progress() as (context, reporter):
        report = fitting.run_fit(context, area, reporter, years=years, holds=holds)
        _, sites = queries.list_sites(context, area, order="expected", offset=0, limit=_TOP_SITE_COUNT)
    if as_json:
        print_json(report)
        return
    _print_fit(report)
    print()
    rows = [(site.site, site.name, f"{site.lat:.5f},{site.lon:.5f}", f"{site.expected_per_year:.2f}") for site in sites]
    print_table(("site", "name", "lat,lon", "a year"), rows)


def _print_fit(fit: FitReport) -> None:
    calibration = "calibrated" if fit.calibrated else "uncalibrated"
    low, high = fit.interval
    observed = f"; {fit.observed:,} observed in {fit.period}" if fit.period else ""
    print(f"{fit.area}: {fit.expected_per_year:,.1f} a year (90%: {low:,.1f} to {high:,.1f}), {calibration}")
    print(f"Counted: {fit.counted}{observed}")
    print(f"{fit.sites:,} sites, {fit.corridors:,} corridors, {fit.cells:,} cells")
    print(f"High Injury Network: {fit.high_injury_network.headline}")
    for gap in fit.gaps:
        print(f"- {format_flags(gap, _DATA_QUALITY_NOTE_PARAMETERS)}")


def backtest_area(
    area: AreaOption = "default",
    fit: Annotated[str | None, typer.Option(help="The fit period, such as 2012-2014.")] = None,
    test: Annotated[str | None, typer.Option(help="The test period. By default, the last third of the years.")] = None,
    holds: _CrashSubsetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit early years and score later years, compared with crash history and the standard method."""
    from streetrisk.service.areas import fitting

    with open_context_with_progress() as (context, reporter):
        result = fitting.run_backtest(context, area, reporter, fit=fit, test=test, holds=holds)
    if as_json:
        print_json(result)
    else:
        _print_backtest(result)


def _print_backtest(result: BacktestResult) -> None:
    from streetrisk.risk.backtest import METHOD_LABELS
    from streetrisk.risk.schemas import BaselineScores

    print(f"Fitted on {result.fit}; scored on {result.test_crashes:,} pedestrian crashes of {result.test}.")
    print("top10 is their share in the top tenth of cells, and d2 the deviance explained, with 90% intervals.\n")
    method_rows = []
    for method, scores in result.methods:
        gain = _format_score(scores.streetrisk_gain.top10) if isinstance(scores, BaselineScores) else ""
        method_rows.append((METHOD_LABELS[method], _format_score(scores.top10), f"{scores.d2.value:.3f}", gain))
    print_table(("method", "top10", "d2", "streetrisk's top10 lead"), method_rows)
    print()
    band_rows = [(band.cells, band.forecast, band.observed) for band in result.calibration]
    print_table(("cells by rank", "forecast", "observed"), band_rows)


def _format_score(score: Score) -> str:
    low, high = score.interval
    return f"{score.value:.3f} ({low:.3f} to {high:.3f})"


def train_prior(
    areas: Annotated[list[str], typer.Option("--area", help="An area with streets and crashes. Repeat for each city.")],
    output_directory: Annotated[
        Path, typer.Option("--out", file_okay=False, help="The directory for inventory.json and streets.json.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Train the inventory model and the street prior, which give estimates where there are no crash records."""
    from streetrisk.service.training.prior import train_priors

    with open_context_with_progress() as (context, reporter):
        models = train_priors(context, areas, output_directory, reporter).items()
    if as_json:
        print_json(
            [{"file": str(path), "version": model.version, "evidence": model.evidence} for path, model in models]
        )
    else:
        rows = [(path, model.version, ", ".join(model.evidence)) for path, model in models]
        print_table(("file", "version", "evidence"), rows)


def list_areas(as_json: JsonOption = False) -> None:
    """List the areas."""
    from streetrisk.service.areas import queries

    with open_context() as context:
        areas = queries.list_areas(context)
    if as_json:
        print_json(areas)
        return
    rows = [
        (area.name, area.streets.street_km if area.streets else "", len(area.crash_files), _describe_fit_status(area))
        for area in areas
    ]
    print_table(("area", "street km", "crash files", "fit"), rows)


def _describe_fit_status(area: AreaInfo) -> str:
    if area.fit is None:
        return "none"
    return "current" if area.fit_is_current else "older than its files"


def show_area(area: _AreaArgument = "default", as_json: JsonOption = False) -> None:
    """Show an area's files and its fit."""
    from streetrisk.service.areas import queries

    with open_context() as context:
        area_info = queries.get_area(context, area)
    if as_json:
        print_json(area_info)
        return
    streets = area_info.streets
    print(f"Streets: {streets.file}, {streets.street_km:,.1f} km" if streets else "No streets.")
    for file_report in area_info.crash_files:
        print_crash_file(file_report)
    if area_info.fit:
        _print_fit(area_info.fit)
    if not area_info.fit_is_current:
        print(f"Run `streetrisk fit --area {area}` to use these files.")


def remove_crashes(
    area: _AreaArgument,
    file: Annotated[str, typer.Argument(help="The imported file's name or id.")],
    as_json: JsonOption = False,
) -> None:
    """Remove one imported crash file from an area."""
    from streetrisk.service.areas import deletion

    with open_context() as context:
        deletion.remove_crash_file(context, area, file)
    message = f"Removed. Run `streetrisk fit --area {area}` to update the map."
    print_result({"area": area, "removed": file}, message, as_json=as_json)


def delete_area(area: _AreaArgument, as_json: JsonOption = False) -> None:
    """Delete an area with its streets, crashes, fit, panoramas and clips."""
    from streetrisk.service.areas import deletion

    with open_context() as context:
        deletion.delete_area(context, area)
    print_result({"deleted": area}, f"Deleted {area}.", as_json=as_json)
