"""The result of each frame, and its streaming reduction to the result of a clip."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np

from streetrisk.arrays import FloatArray
from streetrisk.inference.clips.conflicts import Conflict, ConflictDetector
from streetrisk.inference.clips.tracking.state import RoadUser, TrackSnapshot
from streetrisk.inference.clips.video.frames import Frame

# The threshold crossing that belongs to a peak is at most this long before it.
_MAX_RISE_S = 2.0
# The score crosses the threshold this long after first contact, once the impact shows in the motion.
_ALARM_DELAY_S = 0.4
# About one in ten 2 s windows of normal traffic reaches this fraction of the threshold.
_WARNING_FRACTION = 0.88
_MAX_WARNING_LEAD_S = 3.0
# A conflict of an involved road user within this time of the accident is part of the accident.
_ACCIDENT_MARGIN_S = 3.0


@dataclass(frozen=True)
class FrameResult:
    frame: Frame
    snapshot: TrackSnapshot
    score: float
    involved_track_ids: tuple[int, ...]
    """The tracks, at most two, that caused the score."""


class CurvePoint(TypedDict):
    time_s: float
    score: float


@dataclass(frozen=True)
class ClipResult:
    """The model's outputs for a clip. The fields have the names and meanings of the API's `ClipAnalysis`."""

    score: float
    accident_time_s: float | None
    first_warning_s: float | None
    frames: list[CurvePoint]
    involved: list[RoadUser]
    conflicts: list[Conflict]
    cuts_s: list[float]


class AccidentTimes(NamedTuple):
    contact_s: float
    first_warning_s: float


class _TimedSnapshot(NamedTuple):
    time_s: float
    snapshot: TrackSnapshot


def locate_accident(times_s: FloatArray, scores: FloatArray, threshold: float) -> AccidentTimes | None:
    """Return the times of the highest-scoring accident, or None if all `scores` are below `threshold`."""
    peak_index = int(scores.argmax())
    if scores[peak_index] < threshold:
        return None
    is_alarm = (scores >= threshold) & (times_s >= times_s[peak_index] - _MAX_RISE_S)
    alarm_s = float(times_s[is_alarm.argmax()])
    is_warning = (scores >= _WARNING_FRACTION * threshold) & (times_s >= alarm_s - _MAX_WARNING_LEAD_S)
    return AccidentTimes(round(max(alarm_s - _ALARM_DELAY_S, 0), 2), float(times_s[is_warning.argmax()]))


def summarise_frames(results: Iterable[FrameResult], threshold: float, video_size: tuple[int, int]) -> ClipResult:
    """Reduce `results` in one pass, without retaining their images. `video_size` is (width, height) in pixels."""
    times_s: list[float] = []
    scores: list[float] = []
    cuts_s: list[float] = []
    conflict_detector = ConflictDetector(video_size)
    recent_snapshots: deque[_TimedSnapshot] = deque()
    peak_score = -1.0
    involved_track_ids: tuple[int, ...] = ()
    snapshots_before_peak: list[_TimedSnapshot] = []
    for result in results:
        time_s = round(result.frame.time_s, 3)
        score = round(result.score, 4)
        times_s.append(time_s)
        scores.append(score)
        if result.snapshot.is_scene_start and time_s > 0:
            cuts_s.append(time_s)
        conflict_detector.add_snapshot(time_s, result.snapshot)
        recent_snapshots.append(_TimedSnapshot(time_s, result.snapshot))
        if time_s - recent_snapshots[0].time_s > 2 * _MAX_RISE_S:
            recent_snapshots.popleft()
        if score > peak_score:
            peak_score = score
            involved_track_ids = result.involved_track_ids
            snapshots_before_peak = list(recent_snapshots)

    curve = [CurvePoint(time_s=time_s, score=score) for time_s, score in zip(times_s, scores, strict=True)]
    conflicts = conflict_detector.collect_conflicts()
    accident = locate_accident(np.array(times_s), np.array(scores), threshold)
    if accident is None:
        return ClipResult(peak_score, None, None, curve, [], conflicts, cuts_s)
    involved = [
        _find_nearest_snapshot(snapshots_before_peak, track_id, accident.contact_s).get_road_user(track_id, video_size)
        for track_id in involved_track_ids
    ]
    conflicts = [
        conflict for conflict in conflicts if not _is_part_of_accident(conflict, accident.contact_s, involved_track_ids)
    ]
    return ClipResult(peak_score, accident.contact_s, accident.first_warning_s, curve, involved, conflicts, cuts_s)


def _find_nearest_snapshot(snapshots: Sequence[_TimedSnapshot], track_id: int, time_s: float) -> TrackSnapshot:
    """Return the snapshot that contains `track_id` and is nearest to `time_s`."""
    candidates = (timed for timed in snapshots if track_id in timed.snapshot.track_ids)
    return min(candidates, key=lambda timed: abs(timed.time_s - time_s)).snapshot


def _is_part_of_accident(conflict: Conflict, contact_s: float, involved_track_ids: tuple[int, ...]) -> bool:
    has_involved_track = any(road_user.track in involved_track_ids for road_user in conflict.road_users)
    return has_involved_track and abs(conflict.time_s - contact_s) <= _ACCIDENT_MARGIN_S
