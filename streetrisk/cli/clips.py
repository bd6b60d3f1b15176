"""The commands `streetrisk clip` and `streetrisk models use-clips`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streetrisk.cli.console import JsonOption, open_context, print_json, print_result, print_table, show_progress_bars
from streetrisk.errors import InvalidInputError

if TYPE_CHECKING:
    from streetrisk.service.clips.schemas import ClipAnalysis, RoadUser

_VIDEO_SUFFIX = ".mp4"
_PLOT_SUFFIX = ".png"


def score_clip(
    video_path: Annotated[
        Path, typer.Argument(metavar="VIDEO", exists=True, dir_okay=False, help="MP4, MOV, AVI, MKV or WebM.")
    ],
    output_paths: Annotated[
        list[Path] | None,
        typer.Option("--draw", dir_okay=False, help="Save an annotated video (.mp4) or the score plot (.png)."),
    ] = None,
    model_directory: Annotated[
        Path | None,
        typer.Option("--model", exists=True, file_okay=False, help="An output directory of `train forecaster`."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Detect whether and when a crash occurs in a fixed-camera video, and who is involved. Nothing is stored."""
    from streetrisk.service.clips.analysis import analyse_clip, render_score_plot

    paths_by_suffix = _check_output_paths(output_paths or [], video_path)
    with open_context() as context, show_progress_bars() as report_progress, video_path.open("rb") as file:
        analysis = analyse_clip(context, file, report_progress, paths_by_suffix.get(_VIDEO_SUFFIX), model_directory)
    if _PLOT_SUFFIX in paths_by_suffix:
        paths_by_suffix[_PLOT_SUFFIX].write_bytes(render_score_plot(analysis))
    if as_json:
        print_json(analysis)
    else:
        _print_analysis(analysis)


def use_clip_model(
    model_directory: Annotated[
        Path | None,
        typer.Argument(
            metavar="[DIRECTORY]",
            exists=True,
            file_okay=False,
            help="An output directory of `train forecaster`. Omit it to restore the shipped model.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Store a clip model and make it the active one. A running service switches at its next job."""
    from streetrisk.service.models.clip_scorers import activate_model

    with open_context() as context:
        card = activate_model(context, model_directory)
    print_result(card, f"The active clip model is {card.version}.", as_json=as_json)


def _check_output_paths(paths: list[Path], video_path: Path) -> dict[str, Path]:
    """Validate the values of `--draw`, and return them by lower-case suffix."""
    paths_by_suffix: dict[str, Path] = {}
    for path in paths:
        suffix = path.suffix.lower()
        if suffix not in (_VIDEO_SUFFIX, _PLOT_SUFFIX) or suffix in paths_by_suffix:
            raise InvalidInputError(f"Invalid --draw {path}: expected at most one .mp4 file and one .png file.")
        if not path.parent.is_dir():
            raise InvalidInputError(f"Invalid --draw {path}: the directory {path.parent} does not exist.")
        if path.exists() and path.samefile(video_path):
            raise InvalidInputError(f"Invalid --draw {path}: it would overwrite the input video.")
        paths_by_suffix[suffix] = path
    return paths_by_suffix


def _print_analysis(analysis: ClipAnalysis) -> None:
    score_text = f"score {analysis.score:.2f}, threshold {analysis.threshold:.2f}"
    if analysis.accident_time_s is None:
        print(f"No crash detected in {analysis.duration_s:.1f} s ({score_text}).")
    else:
        involved_text = _format_road_users(analysis.involved) or "unknown"
        print(f"Crash at {analysis.accident_time_s:.1f} s ({score_text}).")
        print(f"First warning at {analysis.first_warning_s:.1f} s. Involved: {involved_text}.")
    if analysis.conflicts:
        rows = [
            (conflict.time_s, conflict.time_to_collision_s, _format_road_users(conflict.road_users))
            for conflict in analysis.conflicts
        ]
        print_table(("near miss at (s)", "time to collision (s)", "between"), rows)


def _format_road_users(road_users: list[RoadUser]) -> str:
    return " and ".join(f"{road_user.label.replace('_', '-')} {road_user.track}" for road_user in road_users)
