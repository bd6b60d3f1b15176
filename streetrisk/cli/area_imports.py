"""The commands `import streets` and `import crashes`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streetrisk.cli.console import (
    AreaOption,
    CrsOption,
    JsonOption,
    LayerOption,
    open_context_with_progress,
    print_json,
)
from streetrisk.errors import format_flags

if TYPE_CHECKING:
    from streetrisk.service.areas.schemas import CrashFileReport

_SUBSET_DESCRIPTIONS = {"all": "all crashes", "severe": "only fatal and serious crashes", "fatal": "only fatal crashes"}
_MAX_LISTED_ROWS = 8


def import_streets(
    file: Annotated[
        Path,
        typer.Argument(
            exists=True, dir_okay=False, help="PBF, GeoPackage, GeoJSON, zipped shapefile, Parquet or GraphML."
        ),
    ],
    area: AreaOption = "default",
    crs: CrsOption = None,
    layer: LayerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import an area's streets, replacing any that it has."""
    from streetrisk.service.areas import imports
    from streetrisk.service.areas.inputs import NamedFile

    with open_context_with_progress() as (context, reporter):
        report = imports.import_streets(context, area, NamedFile.from_path(file), reporter, crs=crs, layer=layer)
    if as_json:
        print_json(report)
        return
    print(f"{report.streets:,} of {report.features:,} features are drivable streets; {report.named_share:.0%} named.")
    print(f"{report.street_km:,.1f} km, {report.intersections:,} intersections, {report.stretches:,} stretches.")
    print(f"Next: import crashes, or run `streetrisk fit --area {area}` without them.")


def import_crashes(
    files: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, help="CSV, Excel or a GIS format.")],
    area: AreaOption = "default",
    crs: CrsOption = None,
    x: Annotated[str | None, typer.Option("--x", help="The column of longitudes or eastings.")] = None,
    y: Annotated[str | None, typer.Option("--y", help="The column of latitudes or northings.")] = None,
    id: Annotated[str | None, typer.Option(help="The column that identifies a crash, or none.")] = None,
    date: Annotated[str | None, typer.Option(help="The column of dates or years.")] = None,
    date_format: Annotated[str | None, typer.Option(help="The strptime format of the dates, such as %d/%m/%Y.")] = None,
    pedestrian: Annotated[
        list[str] | None,
        typer.Option(help="Selects pedestrian crashes: COLUMN=VALUE, COLUMN>NUMBER or all. Repeat to match any rule."),
    ] = None,
    fatal: Annotated[list[str] | None, typer.Option(help="Selects fatal crashes, as for --pedestrian.")] = None,
    serious: Annotated[list[str] | None, typer.Option(help="Selects serious crashes, as for --pedestrian.")] = None,
    sample: Annotated[
        float | None, typer.Option(help="The fraction of all crashes that the file contains, such as 0.05.")
    ] = None,
    only: Annotated[
        Literal["severe", "fatal"] | None, typer.Option(help="The file contains only crashes of this severity.")
    ] = None,
    period: Annotated[
        str | None, typer.Option(help="The period that the file covers, such as 2019-01-01..2021-06-30.")
    ] = None,
    part: Annotated[
        bool, typer.Option("--part", help="The file complements other files of the same period and districts.")
    ] = False,
    layer: LayerOption = None,
    encoding: Annotated[
        str | None, typer.Option(help="The encoding of a text file that is not Unicode or Windows-1252.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show how the files are read, and store nothing.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Add crash records to an area. Only position, date, mode and severity are stored."""
    from streetrisk.geo.crashes.options import CrashOptions
    from streetrisk.service.areas import imports, queries
    from streetrisk.service.areas.inputs import NamedFile

    options = CrashOptions.from_values(
        crs=crs,
        x=x,
        y=y,
        id=id,
        date=date,
        date_format=date_format,
        pedestrian=pedestrian or [],
        fatal=fatal or [],
        serious=serious or [],
        sample=sample,
        only=only,
        period=period,
        part=part,
        layer=layer,
        encoding=encoding,
    )
    named_files = [NamedFile.from_path(file) for file in files]
    with open_context_with_progress() as (context, reporter):
        report = imports.import_crashes(context, area, named_files, options, reporter, dry_run=dry_run)
        areas_with_streets = [area_info.name for area_info in queries.list_areas(context) if area_info.streets]
    if as_json:
        print_json(report)
        return
    for file_report in report.files:
        print_crash_file(file_report)
    outcome = "Nothing is stored. The import would add" if dry_run else "Added"
    print(f"{outcome} {report.new_crashes:,} crashes to {area}, for a total of {report.area_crashes:,}.")
    if area not in areas_with_streets:
        # A missing or misspelt --area creates a new area.
        hint = f" Areas with streets: {', '.join(areas_with_streets)}." if areas_with_streets else ""
        print(f"The area {area} has no streets yet, and a fit needs them.{hint}")
    elif not dry_run:
        print(f"Next: `streetrisk fit --area {area}`.")


def print_crash_file(report: CrashFileReport) -> None:
    from streetrisk.geo.crashes.options import CrashOptions

    columns = report.columns
    first_position = f"lat {report.first_position['lat']}, lon {report.first_position['lon']}"
    severities = ", ".join(f"{count:,} {severity}" for severity, count in report.severities.items())
    subset = _SUBSET_DESCRIPTIONS.get(report.holds, f"a {report.share * 100:g}% sample")
    counts = f"{report.rows:,} rows, {report.crashes:,} crashes, {report.pedestrian_crashes:,} with a pedestrian"
    print(f"{report.file}: {counts}")
    print(f"  position  {columns['x']}, {columns['y']} in {columns['crs']}; first: {first_position}")
    print(f"  date      {columns['date']}, by {report.precision}")
    print(f"  id        {columns['id'] or 'none: each row is a crash'}")
    print(f"  severity  {severities or 'none'}")
    print(f"  covers    {report.period} ({report.years:.3g} years), {subset}")
    if report.off_street:
        print(f"  {report.off_street:,} crashes are more than 50 m from the area's streets")
    for reason, row_numbers in report.skipped.items():
        listed_rows = ", ".join(map(str, row_numbers[:_MAX_LISTED_ROWS]))
        if len(row_numbers) > _MAX_LISTED_ROWS:
            listed_rows += ", …"
        print(
            f"  skipped   {len(row_numbers):,}, {format_flags(reason, CrashOptions.model_fields)}: rows {listed_rows}"
        )
    for note in report.notes:
        print(f"  {format_flags(note, CrashOptions.model_fields)}")
