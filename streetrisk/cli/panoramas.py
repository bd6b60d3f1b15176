"""The commands `streetrisk detect` and `streetrisk import panoramas`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streetrisk.cli.console import (
    AreaOption,
    JsonOption,
    describe_rate,
    open_context,
    print_json,
    print_table,
    show_progress_bars,
)
from streetrisk.errors import format_flags

if TYPE_CHECKING:
    from streetrisk.service.panoramas.schemas import PanoramaAnalysis

ProjectionOption = Annotated[
    Literal["perspective", "equirectangular"] | None,
    typer.Option(help="Default: from the image's GPano tags, or else its aspect ratio."),
]
FovOption = Annotated[float | None, typer.Option(help="The horizontal field of view. Needs --projection.")]


def detect(
    image: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A panorama or a perspective image.")],
    lat: Annotated[float | None, typer.Option(help="With --lon, overrides the image's GPS tags.")] = None,
    lon: float | None = None,
    heading: Annotated[
        float | None, typer.Option(help="Of the image's centre, in degrees clockwise from north.")
    ] = None,
    projection: ProjectionOption = None,
    fov_deg: FovOption = None,
    drawing_path: Annotated[
        Path | None, typer.Option("--draw", dir_okay=False, help="Save the image with its boxes to this file.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Detect street objects in one image and estimate its crash rate. Nothing is stored."""
    from streetrisk.service.panoramas.analysis import analyse_image_file

    with open_context() as context:
        analysis = analyse_image_file(
            context,
            image,
            lat=lat,
            lon=lon,
            heading=heading,
            projection=projection,
            fov_deg=fov_deg,
            drawing_path=drawing_path,
        )
    if as_json:
        print_json(analysis)
    else:
        _print_analysis(analysis)


def import_panoramas(
    paths: Annotated[list[Path], typer.Argument(exists=True, help="Images, or directories to search for images.")],
    locations_path: Annotated[
        Path | None,
        typer.Option(
            "--locations",
            exists=True,
            dir_okay=False,
            help="A CSV with file, lat, lon and optionally heading, projection and fov_deg.",
        ),
    ] = None,
    projection: ProjectionOption = None,
    fov_deg: FovOption = None,
    area: AreaOption = "default",
    as_json: JsonOption = False,
) -> None:
    """Score images and store the results. Exits with 1 if any image was skipped."""
    from streetrisk.service.panoramas import imports as panorama_imports

    with open_context() as context, show_progress_bars() as progress:
        report = panorama_imports.import_panoramas(
            context, paths, locations_path, area, progress, projection=projection, fov_deg=fov_deg
        )
    for skipped in report.skipped:
        print(f"Skipped {skipped.file}: {format_flags(skipped.reason, ('projection', 'fov_deg'))}", file=sys.stderr)
    if as_json:
        print_json(report)
    else:
        cells = {imported.h3 for imported in report.imported}
        print(f"{len(report.imported)} stored in {len(cells)} cells, {len(report.skipped)} skipped.")
    raise typer.Exit(1 if report.skipped else 0)


def _print_analysis(analysis: PanoramaAnalysis) -> None:
    collisions = analysis.collisions
    print_table(("class", "count"), analysis.counts.items())
    print(f"\n{describe_rate(collisions.expected_per_year, collisions.interval, collisions.calibrated)}")
    print(f"Method: {collisions.method}. Cell: {analysis.h3 or 'none, because the image has no position'}.")
    if collisions.method != "pcpm" and collisions.pcpm_per_year is not None:
        print(f"The collision module estimates {collisions.pcpm_per_year:.3g} a year, but this is outside its region.")
