"""`streetrisk train detector`, and the `evaluate` commands for detectors and for STRIDE's tables."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from streetrisk.cli.console import JsonOption, open_context, print_json, print_table, show_progress_bars

StrideDirectoryArgument = Annotated[
    Path,
    Argument(metavar="data", exists=True, file_okay=False, help="STRIDE's directory, with images/ and annotations/."),
]
FoldOption = Annotated[int, Option("--fold", min=1, max=2, help="The training fold. The other fold is evaluated.")]
ImagesOption = Annotated[
    Path | None, Option("--images", exists=True, file_okay=False, help="The image directory, if it is not images/.")
]
CacheOption = Annotated[
    Path | None, Option("--work", help="The directory for caches. By default, training/ in the data directory.")
]


def train_detector(
    dataset_path: Annotated[
        Path,
        Argument(
            metavar="data", exists=True, help="The directory of the label sets, STRIDE's directory, or a COCO file."
        ),
    ],
    output_directory: Annotated[
        Path,
        Argument(
            metavar="out", file_okay=False, help="The directory for the weights, card, checkpoint and loss curves."
        ),
    ],
    preset: Annotated[
        Literal["compact", "paper", "deformable-detr"] | None,
        Option(help="By default compact for the label sets, and otherwise paper."),
    ] = None,
    steps: Annotated[int | None, Option(help="The number of training steps, for the compact preset.")] = None,
    epochs: Annotated[int | None, Option(help="The number of epochs, for the other presets.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Override a setting, such as batch=8 or strip_rows=900."),
    ] = None,
    fold_number: FoldOption = 1,
    validation_path: Annotated[
        Path | None, Option("--validation", exists=True, help="The COCO file to validate on.")
    ] = None,
    image_directory: ImagesOption = None,
    initial_model_path: Annotated[
        Path | None, Option("--init", exists=True, help="A model directory or checkpoint with the initial weights.")
    ] = None,
    unreported_labels: Annotated[
        list[str] | None, Option("--unclaimed", help="A class to train on but never report.")
    ] = None,
    cache_directory: CacheOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a panorama detector. After an interruption, run the same command to resume."""
    from streetrisk.service.training import detector as detector_training

    request = detector_training.TrainingRequest(
        dataset_path=dataset_path,
        output_directory=output_directory,
        preset=preset,
        overrides=_parse_overrides(steps, epochs, settings or []),
        cache_directory=cache_directory,
        unreported_labels=unreported_labels or (),
        fold_number=fold_number,
        image_directory=image_directory,
        validation_path=validation_path,
        initial_model_path=initial_model_path,
    )
    with open_context() as context, show_progress_bars() as progress:
        card = detector_training.train_detector(context, request, progress)
    if card is None:
        return
    if as_json:
        print_json(card)
        return
    split = "test" if "test" in card.measured else "validation"
    rows = [
        (label, metrics["ap50"], "yes" if label in card.thresholds else "no")
        for label, metrics in card.measured[split]["classes"].items()
    ]
    print_table(("class", f"{split} AP50", "reported"), rows)
    print(f"Saved {card.version}. To use it: streetrisk models import {output_directory}")


def evaluate_detector(
    dataset_directory: Annotated[
        Path, Argument(metavar="labels", exists=True, file_okay=False, help="The directory of the label sets.")
    ],
    split: Literal["validation", "test"] = "test",
    as_json: JsonOption = False,
) -> None:
    """Evaluate the active detector on the label sets."""
    from streetrisk.service.training.detector import evaluate_active_detector

    with open_context() as context, show_progress_bars() as progress:
        summary = evaluate_active_detector(context, dataset_directory, split, progress)
    if as_json:
        print_json(summary)
        return
    rows = [(label, metrics["ap50"], metrics["boxes"]) for label, metrics in summary["classes"].items()]
    print_table(("class", "AP50", "boxes"), [*rows, ("mean of reported", summary["mean_ap50_of_claimed"], "")])


def evaluate_controls(
    dataset_directory: StrideDirectoryArgument, fold_number: FoldOption = 1, as_json: JsonOption = False
) -> None:
    """Evaluate STRIDE's constant controls: one fold's mode, median and mean count, on the other fold."""
    from streetrisk.training.stride import controls

    errors_by_constant = controls.evaluate_controls(dataset_directory, fold_number)
    if as_json:
        print_json(errors_by_constant)
        return
    rows = [(name, f"{errors['rmse']:.2f}", f"{errors['wmae']:.2f}") for name, errors in errors_by_constant.items()]
    print_table(("constant", "RMSE", "WMAE"), rows)


def evaluate_stride(
    dataset_directory: StrideDirectoryArgument,
    models: Annotated[
        list[Path], Argument(exists=True, help="A detector's directory or checkpoint, or one for each fold.")
    ],
    table_numbers: Annotated[
        list[int] | None, Option("--table", min=1, max=5, help="A table to compute. By default, all.")
    ] = None,
    fold_number: Annotated[
        int, Option("--fold", min=1, max=2, help="The first model's training fold, if its card names none.")
    ] = 1,
    test_path: Annotated[
        Path | None, Option("--test", exists=True, help="The test set's annotations, for Table 5.")
    ] = None,
    image_directory: ImagesOption = None,
    output_directory: Annotated[
        Path | None,
        Option("--out", file_okay=False, help="Save the first model with its collision module in this directory."),
    ] = None,
    cache_directory: CacheOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compute Tables 1 to 5 of the STRIDE paper."""
    from streetrisk.service.training.stride import EvaluationRequest, compute_paper_tables

    request = EvaluationRequest(
        dataset_directory=dataset_directory,
        model_paths=models,
        table_numbers=table_numbers or (),
        first_fold_number=fold_number,
        test_path=test_path,
        image_directory=image_directory,
        cache_directory=cache_directory,
        output_directory=output_directory,
    )
    with open_context() as context, show_progress_bars() as progress:
        tables = compute_paper_tables(context, request, progress)
    if as_json:
        print_json(tables)
        return
    for table_name, metrics_by_row in tables.items():
        columns = list(next(iter(metrics_by_row.values())))
        rows = [
            (row_name, *(_format_metric(column, metrics.get(column)) for column in columns))
            for row_name, metrics in metrics_by_row.items()
        ]
        print_table((table_name.replace("_", " ").capitalize(), *columns), rows)
        typer.echo()


def _parse_overrides(steps: int | None, epochs: int | None, settings: list[str]) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    if steps is not None:
        overrides["steps"] = steps
    if epochs is not None:
        overrides["epochs"] = epochs
    for setting in settings:
        name, _, value = setting.partition("=")
        overrides[name.replace("-", "_")] = value
    return overrides


def _format_metric(name: str, statistics: dict[str, Any] | None) -> str:
    """Format a metric's mean and standard deviation. AP is in per cent, as in the paper."""
    if statistics is None or statistics["mean"] is None:
        return ""
    scale = 100 if name.startswith("ap") else 1
    text = f"{statistics['mean'] * scale:.2f}"
    if statistics["deviation"] is not None:
        text += f" ±{statistics['deviation'] * scale:.2f}"
    return text
