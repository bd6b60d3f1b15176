"""The `streetrisk models` commands for detectors and collision modules."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streetrisk.cli.console import (
    AreaOption,
    JsonOption,
    open_context,
    print_json,
    print_result,
    print_table,
    show_progress_bars,
)

if TYPE_CHECKING:
    from streetrisk.service.models.detectors import ModelInfo


def list_models(as_json: JsonOption = False) -> None:
    """List the detectors."""
    from streetrisk.service.models import detectors

    with open_context() as context:
        models = detectors.list_models(context)
    if as_json:
        print_json(models)
        return
    rows = [
        (model.name, "yes" if model.active else "", len(model.classes), _describe_method(model), model.version)
        for model in models
    ]
    print_table(("name", "active", "classes", "method", "version"), rows)


def import_model(
    file: Annotated[
        Path, typer.Argument(exists=True, help="A STRIDE checkpoint, or the output directory of `train detector`.")
    ],
    name: Annotated[str | None, typer.Option(help="Default: `stride`, or the name on the directory's card.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Store a detector and activate it."""
    from streetrisk.service.models import detectors

    with open_context() as context:
        model = detectors.import_model(context, file, name)
    _print_active_model(model, as_json=as_json)


def use_model(name: str, as_json: JsonOption = False) -> None:
    """Activate a detector. A running service switches at its next job."""
    from streetrisk.service.models import detectors

    with open_context() as context:
        model = detectors.activate_model(context, name)
    _print_active_model(model, as_json=as_json)


def drop_pcpm(area: AreaOption = "default", as_json: JsonOption = False) -> None:
    """Deactivate the collision module that an area trained for the active detector."""
    from streetrisk.service.panoramas.rescoring import drop_module

    with open_context() as context, show_progress_bars() as progress:
        rescored_count = drop_module(context, area, progress)
    message = f"Dropped the collision module of {area}, and rescored {rescored_count:,} stored panoramas."
    print_result({"area": area, "rescored": rescored_count}, message, as_json=as_json)


def rescore_panoramas(as_json: JsonOption = False) -> None:
    """Score all stored panoramas again with the active models. Exits with 1 if any panorama was skipped."""
    from streetrisk.service.panoramas.rescoring import rescore_all_panoramas

    with open_context() as context, show_progress_bars() as progress:
        report = rescore_all_panoramas(context, progress)
    for skipped in report.skipped:
        print(f"Skipped {skipped.file}: {skipped.reason}", file=sys.stderr)
    print_result(report, f"{report.rescored:,} rescored, {len(report.skipped):,} skipped.", as_json=as_json)
    raise typer.Exit(1 if report.skipped else 0)


def _print_active_model(model: ModelInfo, *, as_json: bool) -> None:
    message = f"{model.version} is active: {len(model.classes)} classes, crash rate by {_describe_method(model)}."
    print_result(model, message, as_json=as_json)


def _describe_method(model: ModelInfo) -> str:
    """Describe which model estimates the crash rate of the detector's panoramas."""
    if model.shipped_module:
        return "pcpm"
    if not model.has_collision_module:
        return "inventory"
    regions = ", ".join(module.area for module in model.area_modules) or "its region"
    return f"pcpm in {regions}, else inventory"
