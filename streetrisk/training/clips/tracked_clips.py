"""A clip's tracks with its label, and their augmentation."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from streetrisk.arrays import BoolArray, FloatArray
from streetrisk.inference.boxes import compute_areas
from streetrisk.inference.clips.tracking.state import StateArray
from streetrisk.inference.clips.video.frames import FRAME_RATE_HZ

_PER_SECOND_FIELDS = ("velocity", "rotation", "expansion", "shear", "flow_error")


@dataclass(frozen=True)
class TrackedClip:
    table: StateArray
    """`[steps, tracks]`."""
    frame_size: tuple[int, int]
    accident_s: float | None
    is_involved: BoolArray | None = None
    """`[tracks]`: which tracks collide. None if that is not labelled."""
    cut_steps: tuple[int, ...] = ()
    """The steps at which a new scene starts."""


def select_tracks_at_contact(table: StateArray, accident_s: float, contact_point_px: FloatArray) -> BoolArray:
    """Return a mask of the tracks that touch `contact_point_px`, from 0.1 s before the accident to 0.6 s after it."""
    accident_step = min(round(accident_s * FRAME_RATE_HZ), len(table) - 1)
    boxes = table["box"][max(accident_step - 1, 0) : accident_step + 7]
    top_left_gaps = boxes[..., :2] - contact_point_px
    bottom_right_gaps = contact_point_px - boxes[..., 2:]
    gaps = np.maximum(top_left_gaps, bottom_right_gaps)
    distances_px = gaps.max(-1)
    tolerances_px = 0.25 * np.sqrt(compute_areas(boxes)) + 3
    return np.asarray((distances_px < tolerances_px).any(0))


def augment_clip(clip: TrackedClip, rng: Generator) -> TrackedClip:
    """Return a copy of `clip` with a random playback speed, start time, scale and aspect ratio."""
    step_count = len(clip.table)
    speed = np.exp(rng.uniform(-0.3, 0.3))
    max_start_step = step_count / 3 if clip.accident_s is None else clip.accident_s * FRAME_RATE_HZ
    start_step = rng.uniform(0, max_start_step)
    if rng.random() >= 0.5:
        start_step = 0.0
    steps = np.arange(start_step, max(step_count - 0.5, start_step + 0.01), speed)
    table = clip.table[steps.round().astype(int).clip(max=step_count - 1)]
    for name in _PER_SECOND_FIELDS:
        table[name] *= speed

    scale_xy = np.exp(rng.uniform(-0.4, 0.3) + rng.uniform(-0.15, 0.15) * np.array([1, -1]))
    table["box"] *= np.tile(scale_xy, 2)
    table["velocity"] *= scale_xy
    table["residual_px"] *= scale_xy.mean()
    # A tracker has no velocities at the first step.
    table["velocity"][0] = np.nan
    width, height = (clip.frame_size * scale_xy).round().astype(int)
    accident_s = None if clip.accident_s is None else (clip.accident_s - start_step / FRAME_RATE_HZ) / speed
    return replace(clip, table=table, frame_size=(width, height), accident_s=accident_s, cut_steps=())
