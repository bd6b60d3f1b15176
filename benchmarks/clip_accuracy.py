"""The held-out metrics of a clip model with bootstrap intervals, and the sensitivity of its scores to re-encoding.

The input is the output of `streetrisk train forecaster CLIPS MODEL`. Re-encoding needs ffmpeg.
"""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from streetrisk.inference.clips.card import ClipCard
from streetrisk.inference.clips.detection.detr import DetrDetector
from streetrisk.inference.clips.forecasting.motion import MOTION_CONFIG
from streetrisk.inference.clips.model_files import deserialise_forecaster
from streetrisk.training.clips.curve_metrics import LabelledCurve, compute_curve_metrics
from streetrisk.training.clips.datasets import read_clips
from streetrisk.training.clips.feature_cache import track_clip
from streetrisk.training.clips.motion_forecaster import predict_motion_scores

VIDEO_FILTERS = ("fps=12", "scale=trunc(iw/3)*2:-2", "fps=24", "scale=iw*2:-2")


def read_held_out_results(clips_directory, held_out_directory):
    """Return the table of labels, with each clip's held-out `curve` and `threshold`."""
    clips = pd.read_csv(clips_directory / "labels.csv")
    curves = []
    thresholds = []
    for file, accident_s in zip(clips.file, clips.accident_time_s, strict=True):
        result = json.loads((held_out_directory / file).with_suffix(".json").read_text())
        scores = np.array([frame["score"] for frame in result["frames"]])
        curves.append(LabelledCurve(scores, MOTION_CONFIG.rate_hz, None if np.isnan(accident_s) else accident_s))
        thresholds.append(result["threshold"])
    return clips.assign(curve=curves, threshold=thresholds)


def compute_metrics(clips):
    """Compute the model card's metrics. The short clips start at contact, so they count only for classification."""

    def compute_subset_metrics(subset):
        return compute_curve_metrics(list(subset.curve), list(subset.threshold))

    is_short = clips.file.str.startswith("short/")
    overall_metrics = compute_subset_metrics(clips)
    metrics = compute_subset_metrics(clips[~is_short])
    metrics |= {name: overall_metrics[name] for name in ("clip_auc", "found", "false_alarms")}
    metrics["short_auc"] = compute_subset_metrics(clips[is_short])["clip_auc"]
    return metrics


def bootstrap_metrics(clips, sample_count=300):
    """Resample by camera, because the clips of one camera are correlated."""
    rng = np.random.default_rng(0)
    rows_by_camera = list(clips.groupby("camera_group").indices.values())
    samples = []
    for _ in range(sample_count):
        camera_indices = rng.integers(len(rows_by_camera), size=len(rows_by_camera))
        samples.append(compute_metrics(clips.iloc[np.concatenate([rows_by_camera[index] for index in camera_indices])]))
    quantiles = pd.DataFrame(samples).quantile([0.05, 0.95])
    columns = {"held out": compute_metrics(clips), "5%": quantiles.loc[0.05], "95%": quantiles.loc[0.95]}
    return pd.DataFrame(columns).round(3)


def reencode_clips(clips, source_directory, output_directory):
    """Write a data set in which each clip has passed through one of `VIDEO_FILTERS`."""
    for index, file in enumerate(clips.file):
        output_path = output_directory / file
        if not output_path.exists():
            output_path.parent.mkdir(parents=True, exist_ok=True)
            options = ("-vf", VIDEO_FILTERS[index % len(VIDEO_FILTERS)], "-preset", "veryfast", "-threads", "1")
            subprocess.run(["ffmpeg", "-v", "error", "-i", source_directory / file, *options, output_path], check=True)
    clips[["file", "accident_time_s", "fold"]].to_csv(output_directory / "labels.csv", index=False)


def report_reencoding_changes(clips, reencoded_directory, held_out_directory):
    detector = DetrDetector(torch.device("cpu"))
    fold_models = {
        fold: deserialise_forecaster(*ClipCard.read_directory(held_out_directory / f"fold-{fold}"))
        for fold in set(clips.fold)
    }
    reencoded_peaks = np.empty(len(clips))
    for index, clip in enumerate(read_clips(reencoded_directory, "")):
        tracked_clip = track_clip(clip, detector, MOTION_CONFIG.detect_every, reencoded_directory / "cache")
        reencoded_peaks[index] = predict_motion_scores(fold_models[clip.fold], tracked_clip).max()
    original_peaks = np.array([curve.peak for curve in clips.curve])
    changes = abs(reencoded_peaks - original_peaks)
    crosses_threshold = (reencoded_peaks >= clips.threshold) != (original_peaks >= clips.threshold)
    print(f"Of {len(clips)} re-encoded clips, {(changes < 0.15).sum()} change by less than 0.15.")
    print(f"{crosses_threshold.sum()} cross the threshold.")
    print(f"The median change is {np.median(changes):.3f}, and the maximum is {changes.max():.3f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--reencode", type=Path, help="a directory for the re-encoded clips and their detections")
    parser.add_argument("--every", dest="clip_stride", type=int, default=3, help="re-encode every Nth clip")
    arguments = parser.parse_args()
    held_out_directory = arguments.model / "held_out"
    clips = read_held_out_results(arguments.clips, held_out_directory)
    print(bootstrap_metrics(clips))
    if arguments.reencode:
        selected_clips = clips[:: arguments.clip_stride]
        reencode_clips(selected_clips, arguments.clips, arguments.reencode)
        report_reencoding_changes(selected_clips, arguments.reencode, held_out_directory)


if __name__ == "__main__":
    main()
