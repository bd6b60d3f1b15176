"""Scoring of one video, with no storage. The model code is imported on use, because it loads torch and FFmpeg."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import IO

from streetrisk.progress import ProgressCallback
from streetrisk.service.clips.schemas import ClipAnalysis
from streetrisk.service.context import Context
from streetrisk.service.models.clip_scorers import load_scorer


def analyse_clip(
    context: Context,
    file: IO[bytes],
    report_progress: ProgressCallback,
    annotated_video_path: Path | None = None,
    model_directory: Path | None = None,
) -> ClipAnalysis:
    """Score the video in `file` with the model in `model_directory`, or else the active model."""
    from streetrisk.inference.clips.drawing import write_annotated_video
    from streetrisk.inference.clips.results import summarise_frames
    from streetrisk.inference.clips.video.reader import open_video

    video = open_video(file)
    report_fraction = partial(report_progress, "Scoring")
    report_fraction(0)
    scorer = load_scorer(context, model_directory)
    frame_results = scorer.score_video(video, report_fraction)
    if annotated_video_path is not None:
        frame_results = write_annotated_video(frame_results, annotated_video_path, scorer.card, video.duration_s)
    result = summarise_frames(frame_results, scorer.card.threshold, (video.width, video.height))
    return ClipAnalysis(
        **asdict(result),
        width=video.width,
        height=video.height,
        duration_s=video.duration_s,
        threshold=scorer.card.threshold,
        model=scorer.card.version,
    )


def render_score_plot(analysis: ClipAnalysis) -> bytes:
    """Plot the score against time, as a PNG."""
    from streetrisk.inference.clips.drawing import render_plot_png

    curve = [(frame.time_s, frame.score) for frame in analysis.frames]
    return render_plot_png(curve, analysis.duration_s, analysis.threshold, analysis.accident_time_s)
