"""The commands `streetrisk import imagery` and `streetrisk train pcpm`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streetrisk.cli.console import (
    AreaOption,
    JsonOption,
    open_context,
    open_context_with_progress,
    print_json,
    print_table,
    show_progress_bars,
)

if TYPE_CHECKING:
    from streetrisk.service.training.pcpm import TrainingReport


def import_imagery(
    area: AreaOption = "default",
    spacing_m: Annotated[
        float, typer.Option(min=10, max=10_000, help="The distance between points along a street.")
    ] = 100,
    intersections_only: Annotated[
        bool, typer.Option("--intersections-only", help="Sample no points between intersections.")
    ] = False,
    radius_m: Annotated[
        float, typer.Option(min=1, max=250, help="The maximum distance from a point to its panorama.")
    ] = 30,
    max_age_years: Annotated[float, typer.Option(min=0.01, max=50, help="The maximum age of a panorama.")] = 5,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count the points, and send no request to the provider.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Fetch and score the provider's panoramas for an area. Run it again to resume. Exits with 1 if a point failed."""
    from streetrisk.service.imagery.collection import ImageryOptions, collect_imagery

    options = ImageryOptions(
        spacing_m=spacing_m,
        intersections_only=intersections_only,
        radius_m=radius_m,
        max_age_years=max_age_years,
        dry_run=dry_run,
    )
    with open_context_with_progress() as (context, reporter):
        report = collect_imagery(context, area, options, reporter)
    for message, point_count in report.failures.items():
        print(f"Failed at {point_count:,} points: {message}", file=sys.stderr)
    if as_json:
        print_json(report)
    elif dry_run:
        print(f"{report.points:,} points, {report.intersections:,} of them intersections.")
    else:
        print(
            f"{report.pictures:,} panoramas cover {report.covered:,} of {report.points:,} points "
            f"({report.coverage:.0%}), and {report.covered_intersections:,} of {report.intersections:,} "
            f"intersections. {report.without_imagery:,} points have no imagery, and {report.failed:,} failed."
        )
    raise typer.Exit(1 if report.failed else 0)


def train_pcpm(
    area: AreaOption = "default",
    loss: Annotated[
        Literal["negative_binomial", "squared_error"], typer.Option(help="The STRIDE paper uses squared_error.")
    ] = "negative_binomial",
    years: Annotated[str | None, typer.Option(help="For example 2019-2023. Default: all years of the records.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Train a collision module for an area. It is activated only if it beats the baselines on held-out blocks."""
    from streetrisk.service.training import pcpm as pcpm_training

    options = pcpm_training.PcpmOptions(loss=loss, years=years)
    with open_context_with_progress() as (context, reporter):
        report = pcpm_training.train_pcpm(context, area, options, reporter)
    if as_json:
        print_json(report)
    else:
        _print_training_report(report)


def _print_training_report(report: TrainingReport) -> None:
    print(
        f"{report.panoramas:,} panoramas at {report.crossings:,} intersections, with {report.crashes:,} pedestrian "
        f"crashes in {report.period}. On {report.blocks} held-out blocks:\n"
    )
    comparisons = {name: "yes" if is_beaten else "no" for name, is_beaten in report.beats.items()}
    rows = [
        (name, f"{scores.d2:.3f}", f"{scores.rmse:.3f}", f"{scores.wmae:.3f}", comparisons.get(name, ""))
        for name, scores in report.held_out.items()
    ]
    print_table(("model", "d2", "rmse", "wmae", "beaten by pcpm"), rows)
    if report.activated:
        print(f"\n{report.model} is active, and rescored {report.rescored:,} stored panoramas.")
    else:
        print(
            "\nNot activated: the module must be significantly better than the constant, the inventory model, "
            "and the shipped module unless it started from that."
        )


def train_scene_pcpm(
    table: Annotated[
        Path,
        typer.Argument(exists=True, dir_okay=False, help="A CSV with path, lat, lon, pedestrian_crashes and fold."),
    ],
    images: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="The directory that `path` is in.")],
    out: Annotated[Path, typer.Argument(file_okay=False, help="The directory for the weights and their card.")],
    years: Annotated[float, typer.Option(min=0.1, help="The length of the period that the crashes cover.")],
    credit: Annotated[str, typer.Option(help="The sources of the photos and the crashes, for the card.")],
    terms: Annotated[str, typer.Option(help="Their licence terms, for the card.")],
    cache_directory: Annotated[
        Path | None, typer.Option("--work", file_okay=False, help="The cache. Default: in the data directory.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Reproduce the shipped collision module from street photos. For your own city, use `train pcpm`."""
    from streetrisk.service.training import scene_pcpm

    with open_context() as context, show_progress_bars() as progress:
        card = scene_pcpm.train_scene_pcpm(
            context,
            table,
            images,
            out,
            years=years,
            credit=credit,
            terms=terms,
            cache_directory=cache_directory or context.data_dir / "training",
            progress=progress,
        )
    if as_json:
        print_json(asdict(card))
    else:
        print(f"Wrote {card.version} to {out}. Out of fold:\n")
        print_table(("metric", "value"), card.measured["out_of_fold"].items())
