"""The command `streetrisk risk`."""

from typing import Annotated

import typer

from streetrisk.cli.console import JsonOption, describe_rate, open_context, print_json


def show_risk(
    lat: Annotated[float, typer.Option(help="Latitude, in degrees north.")],
    lon: Annotated[float, typer.Option(help="Longitude, in degrees east.")],
    as_json: JsonOption = False,
) -> None:
    """Show the risk estimate at a point."""
    from streetrisk.service.estimates.point import get_point_estimate

    with open_context() as context:
        estimate = get_point_estimate(context, lat, lon)
    if as_json:
        print_json(estimate)
        return
    print(f"Cell {estimate.h3}")
    if estimate.expected_per_year is not None and estimate.interval:
        print(describe_rate(estimate.expected_per_year, estimate.interval, estimate.calibrated))
        print(f"Evidence: {', '.join(estimate.basis)}")
    if estimate.site:
        print(f"Site {estimate.site.site} of {estimate.area}: {estimate.site.name}")
        for factor in estimate.factors:
            print(f"  ×{factor.ratio:g} {factor.text}")
    print(estimate.note)
    if estimate.clips:
        accident_count = sum(clip.accident_time_s is not None for clip in estimate.clips)
        print(f"Clips, which no estimate counts: {len(estimate.clips)}, of which {accident_count} with an accident.")
