"""The detector's outputs for each training clip, cached on disk so that an interrupted run can resume."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from streetrisk.arrays import Float32Array
from streetrisk.atomic_write import write_atomically
from streetrisk.inference.clips.detection.cadp import CadpDetector
from streetrisk.inference.clips.detection.key_frames import detect_on_key_frames
from streetrisk.inference.clips.detection.road_users import RoadUserDetections, RoadUserDetector
from streetrisk.inference.clips.forecasting.motion_features import MAX_OBJECTS
from streetrisk.inference.clips.tracking.state import build_state_table
from streetrisk.inference.clips.tracking.tracker import Tracker
from streetrisk.inference.clips.video.frames import FRAME_RATE_HZ
from streetrisk.training.clips.datasets import LabelledClip
from streetrisk.training.clips.tracked_clips import TrackedClip, select_tracks_at_contact


def track_clip(
    clip: LabelledClip, detector: RoadUserDetector, key_frame_interval: int, cache_directory: Path
) -> TrackedClip:
    """Track the road users of `clip`. Only the detections are cached."""
    detection_rows = _load_or_compute(
        cache_directory / f"{clip.digest}-boxes-{key_frame_interval}.npy",
        lambda: _compute_detection_rows(clip, detector, key_frame_interval),
    )
    tracker = Tracker()
    snapshots = []
    for step, frame in enumerate(clip.iter_frames(FRAME_RATE_HZ)):
        detections = None if step % key_frame_interval else _select_detections(detection_rows, step)
        snapshots.append(tracker.process_frame(frame, detections))
    _, table = build_state_table(snapshots)
    cut_steps = tuple(step for step, snapshot in enumerate(snapshots) if step > 0 and snapshot.is_scene_start)
    is_involved = None
    if clip.accident_s is not None and clip.contact_point is not None:
        is_involved = select_tracks_at_contact(table, clip.accident_s, np.array(clip.contact_point) * frame.size)
    return TrackedClip(table, frame.size, clip.accident_s, is_involved, cut_steps)


def extract_appearance_features(
    clip: LabelledClip, detector: CadpDetector, rate_hz: int, cache_directory: Path
) -> NDArray[np.float16]:
    """Return each step's `CadpDetector.extract_features`, as a memory-mapped array `[T, 1 + MAX_OBJECTS, F]`."""

    def compute_features() -> NDArray[np.float16]:
        outputs = (detector.extract_features(frame.rgb, MAX_OBJECTS) for frame in clip.iter_frames(rate_hz))
        return np.stack([features.half().numpy() for _, features in outputs])

    return _load_or_compute(cache_directory / f"{clip.digest}-features-{rate_hz}.npy", compute_features)


def _compute_detection_rows(clip: LabelledClip, detector: RoadUserDetector, key_frame_interval: int) -> Float32Array:
    """Return one row for each detection: step, x1, y1, x2, y2, score and label id."""
    key_frames = detect_on_key_frames(clip.iter_frames(FRAME_RATE_HZ), detector, key_frame_interval)
    rows = []
    for step, (_, detections) in enumerate(key_frames):
        if detections is not None:
            steps = np.full_like(detections.scores, step)
            rows.append(np.column_stack([steps, detections.boxes_xyxy, detections.scores, detections.label_ids]))
    return np.concatenate(rows).astype(np.float32)


def _select_detections(detection_rows: Float32Array, step: int) -> RoadUserDetections:
    rows = detection_rows[detection_rows[:, 0] == step]
    return RoadUserDetections(boxes_xyxy=rows[:, 1:5], scores=rows[:, 5], label_ids=rows[:, 6].astype(np.int64))


def _load_or_compute[Scalar: np.floating](path: Path, compute: Callable[[], NDArray[Scalar]]) -> NDArray[Scalar]:
    if not path.exists():
        values = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            np.save(temporary_path, values)
    return np.asarray(np.load(path, mmap_mode="r"))
