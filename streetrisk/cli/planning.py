"""The commands `export`, `report`, `score`, `summary` and `countermeasure`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from streetrisk.cli.console import (
    AreaOption,
    CrsOption,
    JsonOption,
    LayerOption,
    open_context,
    open_context_with_progress,
    print_json,
    print_result,
    print_table,
)
from streetrisk.errors import InvalidInputError

_OutputFileArgument = Annotated[
    Path, typer.Argument(metavar="OUT", dir_okay=False, help="A .gpkg, .geojson, .parquet, .csv or .zip (shapefile).")
]
_AreaFilterOption = Annotated[
    str | None, typer.Option(help="Use only this area's fit. By default, any fit that covers the features.")
]


def export_layer(
    layer: Literal["cells", "sites", "corridors", "crashes", "panoramas"],
    output_path: Annotated[
        Path,
        typer.Argument(metavar="OUT", dir_okay=False, help="A .gpkg, .geojson, .parquet, .csv, .pmtiles or .zip file."),
    ],
    area: AreaOption = "default",
    as_json: JsonOption = False,
) -> None:
    """Write one layer of an area to a file, the highest estimate first."""
    from streetrisk.service.layers import exports

    with open_context() as context:
        feature_count = exports.export_layer(context, area, layer, output_path)
    message = f"Wrote {feature_count:,} {layer} to {output_path}."
    print_result({"file": str(output_path), "features": feature_count}, message, as_json=as_json)


def write_report(
    output_path: Annotated[Path, typer.Argument(metavar="OUT", dir_okay=False, help="An .html file.")],
    area: AreaOption = "default",
    as_json: JsonOption = False,
) -> None:
    """Write a printable report with the map, the top sites, a backtest and the data's limitations."""
    from streetrisk.service.areas import planning

    if output_path.suffix.lower() not in (".html", ".htm"):
        raise InvalidInputError(
            f"Invalid output file {output_path}. Expected the extension .html; a browser can print the page as PDF."
        )
    if not output_path.parent.is_dir():
        raise InvalidInputError(f"The output directory {output_path.parent} does not exist.")
    with open_context() as context:
        output_path.write_text(planning.render_area_report(context, area), encoding="utf-8")
    print_result({"file": str(output_path)}, f"Wrote {output_path}.", as_json=as_json)


def _check_distinct_files(input_path: Path, output_path: Path) -> None:
    if output_path.exists() and output_path.samefile(input_path):
        raise InvalidInputError(f"The output would overwrite the input {input_path}. Choose another output file.")


def score_network(
    network: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A street file.")],
    output_path: _OutputFileArgument,
    area: _AreaFilterOption = None,
    crs: CrsOption = None,
    layer: LayerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add an estimate to every street of a file. Nothing is stored."""
    from streetrisk.service.areas import planning
    from streetrisk.service.areas.inputs import NamedFile

    _check_distinct_files(network, output_path)
    file = NamedFile.from_path(network)
    with open_context_with_progress() as (context, reporter):
        report = planning.score_network(context, file, output_path, reporter, area=area, crs=crs, layer=layer)
    if as_json:
        print_json(report)
        return
    source_counts = [
        *report.by_area.items(),
        ("the uncalibrated prior", report.by_prior),
        ("none: not a street", report.not_streets),
    ]
    print_table(("estimate from", "features"), [(source, count) for source, count in source_counts if count])
    print(f"Wrote {output_path}.")


def summarise_zones(
    polygons: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="Wards, school zones or any polygons.")],
    output_path: _OutputFileArgument,
    area: _AreaFilterOption = None,
    crs: CrsOption = None,
    layer: LayerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Sum the estimates of the fitted streets in each polygon of a file."""
    from streetrisk.service.areas import planning
    from streetrisk.service.areas.inputs import NamedFile

    _check_distinct_files(polygons, output_path)
    file = NamedFile.from_path(polygons)
    with open_context_with_progress() as (context, reporter):
        report = planning.summarise_zones(context, file, output_path, reporter, area=area, crs=crs, layer=layer)
    message = f"Wrote {report.features:,} polygons to {output_path}; {report.unknown:,} contain no fitted street."
    print_result(report, message, as_json=as_json)


def evaluate_countermeasure(
    sites: Annotated[list[int], typer.Argument(help="Site numbers, as in the report and the export.")],
    cmf: Annotated[float, typer.Option(help="The crash modification factor: 0.7 prevents 30% of crashes.")],
    cost: Annotated[float, typer.Option(help="The cost per site, in any currency.")],
    life_years: Annotated[float, typer.Option(help="The service life of the countermeasure.")] = 10,
    area: AreaOption = "default",
    as_json: JsonOption = False,
) -> None:
    """Estimate the crashes that a countermeasure would prevent at the selected sites."""
    from streetrisk.service.areas import planning

    with open_context() as context:
        report = planning.evaluate_countermeasure(context, area, sites, cmf=cmf, cost=cost, life_years=life_years)
    if as_json:
        print_json(report)
        return
    rows = [(site.site, site.name, f"{site.saved_per_year:.2g}") for site in report.sites]
    print_table(("site", "name", "saved a year"), rows)
    low, high = report.saved_interval
    print(f"\nSaved a year: {report.saved_per_year:.3g} (90%: {low:.2g} to {high:.2g}) {report.counted}.")
    if report.cost_per_crash_saved is not None:
        print(f"Cost for each crash saved in {life_years:g} years: {report.cost_per_crash_saved:,.0f}")
    if not report.calibrated:
        print("The fit is uncalibrated, so these figures can be several times too high or too low.")
