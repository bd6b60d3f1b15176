"""Detection of near misses: two road users are on a collision course, one brakes or swerves, and they do not touch.

The camera geometry is unknown, so everything is measured in image space. A relative velocity is in box sizes per
second, where a box's size is the square root of its area.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from streetrisk.arrays import BoolArray, Float32Array
from streetrisk.inference.boxes import compute_areas
from streetrisk.inference.clips.detection.road_users import PERSON_LABEL_ID
from streetrisk.inference.clips.tracking.state import RoadUser, StateArray, TrackSnapshot

# The conventional time-to-collision (TTC) limit of a serious conflict.
_MAX_TTC_S = 1.5
# A TTC below this counts as contact.
_CONTACT_TTC_S = 0.1
# A shorter encounter is usually a tracking error.
_MIN_ENCOUNTER_DURATION_S = 0.25
_ENCOUNTER_TIMEOUT_S = 0.8
_SMOOTHING_WINDOW_S = 0.25
# In box sizes per second.
_MIN_CLOSING_SPEED = 1.0
_MIN_EVASIVE_VELOCITY_CHANGE = 0.8
_MIN_DETECTION_SCORE = 0.8
_MAX_SIZE_RATIO = 4
# Offsets of x1, y1, x2 and y2 from a box to its footprint, as fractions of its width and height.
_FOOTPRINT_OFFSETS = np.array([0.1, 0.55, -0.1, 0], np.float32)


@dataclass(frozen=True)
class Conflict:
    time_s: float
    time_to_collision_s: float
    road_users: tuple[RoadUser, RoadUser]


@dataclass
class _Encounter:
    """A period in which a pair of tracks is on a collision course."""

    start_s: float
    end_s: float
    min_ttc_conflict: Conflict
    initial_velocities: Float32Array
    """`[2, 2]`, in box sizes per second."""
    has_evasion: bool = False
    has_contact: bool = False


class ConflictDetector:
    def __init__(self, video_size: tuple[int, int]) -> None:
        self._video_size = video_size
        self._recent_velocities: deque[tuple[float, dict[int, Float32Array]]] = deque()
        self._open_encounters: dict[tuple[int, int], _Encounter] = {}
        self._conflicts: list[Conflict] = []

    def add_snapshot(self, time_s: float, snapshot: TrackSnapshot) -> None:
        track_ids = snapshot.track_ids.tolist()
        boxes = snapshot.states["box"]
        sizes = np.sqrt(compute_areas(boxes))
        velocities = self._smooth_velocities(time_s, snapshot)
        normalised_velocities = velocities / sizes[:, None]
        ttc_s = compute_times_to_collision(_compute_footprints(boxes), velocities)

        for (first_id, second_id), encounter in self._open_encounters.items():
            if first_id in track_ids and second_id in track_ids:
                indices = [track_ids.index(first_id), track_ids.index(second_id)]
                encounter.has_contact |= bool(ttc_s[*indices] < _CONTACT_TTC_S)
                encounter.has_evasion |= _is_evasive(encounter.initial_velocities, normalised_velocities[indices])

        closing_speeds = np.linalg.norm(velocities[:, None] - velocities, axis=-1) / np.maximum(sizes[:, None], sizes)
        is_critical = (ttc_s > 0) & (ttc_s <= _MAX_TTC_S) & (closing_speeds >= _MIN_CLOSING_SPEED)
        is_critical &= _select_eligible_pairs(snapshot.states, sizes)
        for first, second in np.argwhere(np.triu(is_critical, 1)).tolist():
            pair = (track_ids[first], track_ids[second])
            road_users = (
                snapshot.get_road_user(pair[0], self._video_size),
                snapshot.get_road_user(pair[1], self._video_size),
            )
            conflict = Conflict(time_s, round(float(ttc_s[first, second]), 2), road_users)
            if pair not in self._open_encounters:
                self._open_encounters[pair] = _Encounter(
                    time_s, time_s, conflict, normalised_velocities[[first, second]]
                )
            encounter = self._open_encounters[pair]
            encounter.end_s = time_s
            if conflict.time_to_collision_s < encounter.min_ttc_conflict.time_to_collision_s:
                encounter.min_ttc_conflict = conflict

        for pair, encounter in list(self._open_encounters.items()):
            if time_s - encounter.end_s > _ENCOUNTER_TIMEOUT_S:
                self._close_encounter(pair)

    def collect_conflicts(self) -> list[Conflict]:
        """Close the open encounters, and return all conflicts in time order."""
        for pair in list(self._open_encounters):
            self._close_encounter(pair)
        return sorted(self._conflicts, key=lambda conflict: conflict.time_s)

    def _close_encounter(self, pair: tuple[int, int]) -> None:
        encounter = self._open_encounters.pop(pair)
        duration_s = encounter.end_s - encounter.start_s
        if encounter.has_evasion and not encounter.has_contact and duration_s >= _MIN_ENCOUNTER_DURATION_S:
            self._conflicts.append(encounter.min_ttc_conflict)

    def _smooth_velocities(self, time_s: float, snapshot: TrackSnapshot) -> Float32Array:
        """Return the median velocities `[N, 2]` over the smoothing window. NaN for a track younger than the window."""
        track_ids = snapshot.track_ids.tolist()
        self._recent_velocities.append((time_s, dict(zip(track_ids, snapshot.states["velocity"], strict=True))))
        while time_s - self._recent_velocities[0][0] > _SMOOTHING_WINDOW_S:
            self._recent_velocities.popleft()
        missing = np.full(2, np.nan, np.float32)
        history = [
            [velocities.get(track_id, missing) for track_id in track_ids] for _, velocities in self._recent_velocities
        ]
        return np.asarray(np.median(np.reshape(history, (len(history), -1, 2)), 0), np.float32)


def compute_times_to_collision(boxes: Float32Array, velocities: Float32Array) -> Float32Array:
    """Return the time `[N, N]` until each pair of `boxes` overlaps at constant `velocities`.

    It is 0 for boxes that already overlap, and infinite for boxes that never will.
    """
    velocity_differences = velocities[:, None] - velocities
    velocity_differences = np.where(velocity_differences == 0, 1e-6, velocity_differences)
    # For each axis, the times at which the two pairs of opposite edges cross.
    crossing_times = (
        (boxes[:, :2] - boxes[:, None, 2:]) / velocity_differences,
        (boxes[:, 2:] - boxes[:, None, :2]) / velocity_differences,
    )
    entry_times = np.minimum(*crossing_times).max(-1).clip(0)
    exit_times = np.maximum(*crossing_times).min(-1)
    return np.where(entry_times < exit_times, entry_times, np.inf).astype(np.float32)


def _select_eligible_pairs(states: StateArray, sizes: Float32Array) -> BoolArray:
    """Return a mask `[N, N]` of the pairs that are confidently detected, similar in size and not both pedestrians."""
    is_confident = states["score"] >= _MIN_DETECTION_SCORE
    is_pedestrian = states["label_id"] == PERSON_LABEL_ID
    is_eligible = is_confident[:, None] & is_confident
    is_eligible &= ~(is_pedestrian[:, None] & is_pedestrian)
    is_eligible &= sizes[:, None] < _MAX_SIZE_RATIO * sizes
    return np.asarray(is_eligible & is_eligible.T)


def _compute_footprints(boxes: Float32Array) -> Float32Array:
    """Return the lower middle of each box, which is on the road. The rest often occludes traffic behind it."""
    sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    return np.asarray(boxes + sides * _FOOTPRINT_OFFSETS)


def _is_evasive(initial_velocities: Float32Array, velocities: Float32Array) -> bool:
    """Return whether either road user has changed its velocity substantially without accelerating."""
    initial_speeds = np.linalg.norm(initial_velocities, axis=1)
    velocity_changes = np.linalg.norm(velocities - initial_velocities, axis=1)
    is_not_faster = np.linalg.norm(velocities, axis=1) <= 1.1 * initial_speeds
    has_changed = velocity_changes >= np.maximum(_MIN_EVASIVE_VELOCITY_CHANGE, initial_speeds / 2)
    return bool((is_not_faster & has_changed).any())
