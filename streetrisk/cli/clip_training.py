"""The `road-users` and `forecaster` commands of `streetrisk train` and `streetrisk evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import typer

from streetrisk.cli.console import JsonOption, open_context, print_json, print_result, print_table, show_progress_bars

CadpArgument = Annotated[
    Path, typer.Argument(metavar="CADP", exists=True, file_okay=False, help="The extracted CADP data set.")
]
DatasetArgument = Annotated[
    Path,
    typer.Argument(
        metavar="DATA", exists=True, file_okay=False, help="CADP, or a directory of videos with a labels.csv."
    ),
]
OutputArgument = Annotated[
    Path, typer.Argument(metavar="OUT", file_okay=False, help="The output directory for the weights and their card.")
]
ModelsOption = Annotated[
    list[Path] | None,
    typer.Option("--model", exists=True, file_okay=False, help="A trained model's directory. Repeat it to compare."),
]
SplitOption = Annotated[str, typer.Option(help="A subdirectory of CADP's annotations/.")]


def train_road_users(
    cadp_directory: CadpArgument,
    output_directory: OutputArgument,
    variant: Annotated[
        Literal["plain", "cm", "acm", "ssd"], typer.Option(help="Faster R-CNN's RoI pooler, or the SSD baseline.")
    ] = "cm",
    backbone: Literal["resnet18", "resnet50"] = "resnet50",
    short_side_px: Annotated[
        int, typer.Option("--side", min=128, max=2048, help="Scale frames to this short side, in pixels.")
    ] = 600,
    context_count: Annotated[
        int,
        typer.Option(
            "--contexts", min=2, max=64, help="Contexts per region. acm takes half as many in each direction."
        ),
    ] = 16,
    step_px: Annotated[int, typer.Option("--step", min=1, max=32, help="The margin between contexts, in pixels.")] = 4,
    feature_count: Annotated[
        int, typer.Option("--features", min=16, max=8192, help="The width of the last hidden layer.")
    ] = 2048,
    step_count: Annotated[int, typer.Option("--steps", min=1, help="The number of training steps.")] = 20_000,
    batch_size: Annotated[int, typer.Option("--batch", min=1, help="The number of frames per step.")] = 4,
    learning_rate: Annotated[float, typer.Option(min=0)] = 2e-4,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: JsonOption = False,
) -> None:
    """Train one of the CADP paper's road-user detectors."""
    from streetrisk.inference.clips.card import RoadUserConfig
    from streetrisk.service.training import clips as clip_training
    from streetrisk.training.clips.loop import ClipTrainingConfig

    config = RoadUserConfig(variant, backbone, short_side_px, context_count, step_px, feature_count)
    training_config = ClipTrainingConfig(step_count, batch_size, learning_rate, seed=seed)
    with open_context() as context, show_progress_bars() as report_progress:
        card = clip_training.train_road_users(
            context, cadp_directory, output_directory, config, training_config, report_progress
        )
    next_command = f"streetrisk evaluate road-users {cadp_directory} --model {output_directory}"
    print_result(card, f"Saved {card.version}. To evaluate it: {next_command}", as_json=as_json)


def train_forecaster(
    dataset_directory: DatasetArgument,
    output_directory: OutputArgument,
    detector_directory: Annotated[
        Path | None,
        typer.Option(
            "--road-users",
            exists=True,
            file_okay=False,
            help="An output directory of `train road-users`. Default: DETR.",
        ),
    ] = None,
    feature_type: Annotated[
        Literal["motion", "appearance"] | None,
        typer.Option("--cues", help="The input features. Default: appearance with --road-users, otherwise motion."),
    ] = None,
    contacts_path: Annotated[
        Path | None,
        typer.Option("--contacts", exists=True, dir_okay=False, help="A CSV of file, contact_x and contact_y."),
    ] = None,
    effort: Annotated[float, typer.Option(min=0.01, max=100, help="A multiplier of the number of training steps.")] = 1,
    as_json: JsonOption = False,
) -> None:
    """Train and cross-validate a crash forecaster. Detections are cached, so a second run is faster."""
    from streetrisk.service.training import clips as clip_training

    with open_context() as context, show_progress_bars() as report_progress:
        card = clip_training.train_forecaster(
            context,
            dataset_directory,
            output_directory,
            detector_directory=detector_directory,
            feature_type=feature_type,
            contacts_path=contacts_path,
            effort=effort,
            report_progress=report_progress,
        )
    if as_json:
        print_json(card)
    else:
        _print_metrics({"held out": card.measured["held_out"]})
        print(f"Saved {card.version}. To serve it: streetrisk models use-clips {output_directory}")


def evaluate_road_users(
    cadp_directory: CadpArgument,
    model_directories: ModelsOption = None,
    split: SplitOption = "test",
    frame_stride: Annotated[int, typer.Option("--every", min=1, help="Evaluate every Nth frame.")] = 1,
    as_json: JsonOption = False,
) -> None:
    """Measure AP@0.5 for each class, and its mean. Without --model, evaluate DETR."""
    from streetrisk.service.training import clips as clip_training

    with open_context() as context, show_progress_bars() as report_progress:
        metrics = clip_training.evaluate_road_users(
            context, cadp_directory, model_directories or [], split, frame_stride, report_progress
        )
    if as_json:
        print_json(metrics)
    else:
        _print_metrics(metrics)


def evaluate_forecaster(
    dataset_directory: DatasetArgument,
    model_directories: ModelsOption = None,
    split: SplitOption = "test",
    as_json: JsonOption = False,
) -> None:
    """Measure AP and time-to-accident, and their chance level. Without --model, evaluate the active model."""
    from streetrisk.service.training import clips as clip_training

    with open_context() as context, show_progress_bars() as report_progress:
        evaluations = clip_training.evaluate_forecaster(
            context, dataset_directory, model_directories or [], split, report_progress
        )
    if as_json:
        print_json(evaluations)
        return
    metrics = {}
    for name, evaluation in evaluations.items():
        metrics[name] = evaluation["model"] | evaluation["windows"]
        metrics[f"chance for {name}"] = evaluation["chance"] | evaluation["windows"]
    _print_metrics(metrics)


def _print_metrics(metrics_by_model: Mapping[str, Mapping[str, float | None]]) -> None:
    """Print a table with one row for each model. All models must have the same metrics."""
    metric_names = next(iter(metrics_by_model.values())).keys()
    rows = [
        [name, *("" if value is None else round(value, 3) for value in metrics.values())]
        for name, metrics in metrics_by_model.items()
    ]
    print_table(("model", *metric_names), rows)
