"""The state of each track at each step. Coordinates are pixels of the working frame."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from streetrisk.arrays import IntArray
from streetrisk.inference.clips.detection.road_users import LABELS
from streetrisk.inference.clips.video.frames import compute_working_size

# All fields are float32, so that NaN can mark an absent track.
STATE_DTYPE = np.dtype(
    [
        ("box", "f4", 4),
        # In pixels per second, relative to the background. NaN until the track spans two distinct frames.
        ("velocity", "f4", 2),
        # The fields of `PatchMotion`. The first four are per second.
        ("rotation", "f4"),
        ("expansion", "f4"),
        ("shear", "f4"),
        ("flow_error", "f4"),
        ("correlation", "f4"),
        # Of the last matched detection: its mean distance from the propagated box, its score and its age.
        ("residual_px", "f4"),
        ("score", "f4"),
        ("detection_age_s", "f4"),
        ("label_id", "f4"),
        # 1 if the state was computed later, by tracking a new road user backward in time.
        ("is_backfilled", "f4"),
    ]
)
StateArray = NDArray[np.void]
"""An array of `STATE_DTYPE`."""


@dataclass(frozen=True)
class RoadUser:
    label: str
    track: int
    box: tuple[float, ...]
    """xyxy, in pixels of the upright video."""


@dataclass(frozen=True)
class TrackSnapshot:
    """All tracks at one step."""

    track_ids: IntArray
    states: StateArray
    is_scene_start: bool
    """Whether this is the first step of the video or follows a cut. No track continues across a cut."""
    backfilled_states: dict[int, StateArray] = field(default_factory=dict)
    """For each track that starts at this step, its states at the preceding steps, newest first."""

    def get_state(self, track_id: int) -> np.void:
        state: np.void = self.states[self.track_ids == track_id][0]
        return state

    def get_road_user(self, track_id: int, video_size: tuple[int, int]) -> RoadUser:
        """Return the track with its box scaled and clipped to `video_size` (width, height)."""
        state = self.get_state(track_id)
        working_extent = np.tile(compute_working_size(*video_size), 2)
        video_extent = np.tile(video_size, 2)
        box = (state["box"] / working_extent * video_extent).clip(0, video_extent).round(1)
        return RoadUser(LABELS[int(state["label_id"])], track_id, tuple(box.tolist()))


def create_absent_states(*shape: int) -> StateArray:
    """Return states of the specified shape whose fields are all NaN."""
    value_count = STATE_DTYPE.itemsize // np.dtype(np.float32).itemsize
    return np.full((*shape, value_count), np.nan, np.float32).view(STATE_DTYPE)[..., 0]


def build_state_table(snapshots: Sequence[TrackSnapshot]) -> tuple[IntArray, StateArray]:
    """Return the sorted track ids `[N]`, and their states `[T, N]`, which are NaN where a track is absent."""
    track_ids = np.unique(np.concatenate([snapshot.track_ids for snapshot in snapshots]))
    table = create_absent_states(len(snapshots), len(track_ids))
    for step, snapshot in enumerate(snapshots):
        table[step, np.searchsorted(track_ids, snapshot.track_ids)] = snapshot.states
        for track_id, states in snapshot.backfilled_states.items():
            step_count = min(step, len(states))
            table[step - step_count : step, np.searchsorted(track_ids, track_id)] = states[:step_count][::-1]
    return track_ids, table
