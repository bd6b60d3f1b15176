"""A multi-object tracker: it matches detections on key frames, and propagates boxes by patch motion between them."""

import copy
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from streetrisk.arrays import FloatArray
from streetrisk.inference.boxes import compute_areas, compute_pairwise_iou
from streetrisk.inference.clips.detection.key_frames import detect_on_key_frames
from streetrisk.inference.clips.detection.road_users import (
    DUPLICATE_IOU,
    LABELS,
    PERSON_LABEL_ID,
    RoadUserDetections,
    RoadUserDetector,
)
from streetrisk.inference.clips.tracking.camera_motion import estimate_camera_motion
from streetrisk.inference.clips.tracking.patch_motion import (
    ImagePyramid,
    PatchMotion,
    build_pyramid,
    estimate_patch_motion,
)
from streetrisk.inference.clips.tracking.state import STATE_DTYPE, StateArray, TrackSnapshot
from streetrisk.inference.clips.video.frames import Frame

# A detection that scores between these two starts a track only if it is moving.
_MIN_START_SCORE = 0.4
_CONFIDENT_SCORE = 0.7
_MIN_SIZE_PX = 9
_MAX_TRACK_COUNT = 64
_TRACK_TIMEOUT_S = 1.1
_MIN_MATCH_AFFINITY = 0.2
# The weight of a detection with a score of 1, when it corrects a propagated box.
_CORRECTION_GAIN = 0.8
_MAX_BACKFILL_STEPS = 6
_MIN_BACKFILL_CORRELATION = 0.6
# In box sizes.
_SEARCH_RADIUS = 0.6
_SEARCH_RADIUS_WITHOUT_VELOCITY = 1.2


@dataclass(eq=False)
class _Track:
    id: int
    box: FloatArray
    score: float = 0
    last_detection_s: float = 0
    label_votes: FloatArray = field(default_factory=lambda: np.zeros(len(LABELS)))
    hit_count: int = 0
    velocity: FloatArray | None = None
    """In pixels per second, relative to the background."""
    motion: PatchMotion | None = None
    """The latest patch motion, with its deformations per second."""
    residual_px: float = 0

    @property
    def centre(self) -> FloatArray:
        return (self.box[:2] + self.box[2:]) / 2

    @property
    def label_id(self) -> int:
        return int(self.label_votes.argmax())

    @property
    def is_moving(self) -> bool:
        """Whether the speed exceeds half the box size per second."""
        return self.velocity is not None and bool((self.velocity**2).sum() > compute_areas(self.box) / 4)

    def is_in_frame(self, frame: Frame) -> bool:
        centre = self.centre
        return bool(((centre > 0) & (centre < frame.size)).all())

    def is_expired(self, time_s: float) -> bool:
        # A track with a single detection is usually a false positive.
        timeout_s = _TRACK_TIMEOUT_S if self.hit_count > 1 else _TRACK_TIMEOUT_S / 2
        return time_s - self.last_detection_s >= timeout_s

    def record_detection(self, detections: RoadUserDetections, index: int, time_s: float) -> None:
        self.score = float(detections.scores[index])
        self.last_detection_s = time_s
        self.label_votes[detections.label_ids[index]] += self.score
        self.hit_count += 1

    def to_state(self, time_s: float, *, is_backfilled: bool = False) -> tuple[object, ...]:
        """Return a record of `STATE_DTYPE`."""
        motion = self.motion or PatchMotion(np.zeros(2))
        return (
            self.box,
            (np.nan, np.nan) if self.velocity is None else self.velocity,
            motion.rotation,
            motion.expansion,
            motion.shear,
            motion.flow_error,
            motion.correlation,
            self.residual_px,
            self.score,
            time_s - self.last_detection_s,
            self.label_id,
            is_backfilled,
        )


@dataclass(frozen=True)
class _PreparedFrame:
    frame: Frame
    pyramid: ImagePyramid
    camera_transform: FloatArray | None
    """`[2, 3]`, from the previous distinct frame. None at the start of a scene."""
    interval_s: float
    """The time since the previous distinct frame was captured."""


class Tracker:
    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._track_ids = itertools.count(1)
        # One entry for each recent step of this scene. A duplicate frame repeats the same object.
        self._recent_frames: deque[_PreparedFrame] = deque(maxlen=_MAX_BACKFILL_STEPS + 2)

    def process_frame(self, frame: Frame, detections: RoadUserDetections | None) -> TrackSnapshot:
        """Advance all tracks to `frame`. `detections` is None between key frames."""
        is_scene_start = self._advance_tracks(frame)
        backfilled_states = {}
        if detections is not None:
            for track in self._apply_detections(detections, frame.time_s):
                backfilled_states[track.id] = self._backfill_track(track, frame.time_s)
                if track.score < _CONFIDENT_SCORE and not track.is_moving:
                    self._tracks.remove(track)
        self._tracks = [track for track in self._tracks if track.is_in_frame(frame)]
        track_ids = [track.id for track in self._tracks]
        return TrackSnapshot(
            np.array(track_ids, np.int64),
            np.array([track.to_state(frame.time_s) for track in self._tracks], STATE_DTYPE),
            is_scene_start,
            {track_id: states for track_id, states in backfilled_states.items() if track_id in track_ids},
        )

    def _advance_tracks(self, frame: Frame) -> bool:
        """Propagate the tracks to `frame`, or drop them if it starts a scene. Return whether it does."""
        previous = self._recent_frames[-1] if self._recent_frames else None
        if previous is not None and frame.capture_time_s <= previous.frame.capture_time_s:
            self._recent_frames.append(previous)
            return False
        current = _prepare_frame(frame, previous)
        if previous is None or current.camera_transform is None:
            self._tracks = []
            self._recent_frames.clear()
        else:
            for track in self._tracks:
                _propagate_track(track, previous, current)
        self._recent_frames.append(current)
        return current.camera_transform is None

    def _backfill_track(self, track: _Track, time_s: float) -> StateArray:
        """Track a new road user backward, and return its states before this step, newest first.

        This also initialises the velocity and motion of `track`.
        """
        backward_track = copy.copy(track)
        states = []
        for later, earlier in itertools.pairwise(reversed(self._recent_frames)):
            later_box = backward_track.box
            if later is not earlier:
                _propagate_track(backward_track, earlier, later, is_backward=True)
            motion = backward_track.motion
            if track.motion is None:
                track.motion = motion
                track.velocity = backward_track.velocity
            is_lost = motion is not None and motion.correlation < _MIN_BACKFILL_CORRELATION
            if is_lost or not backward_track.is_in_frame(earlier.frame):
                break
            states.append(replace(backward_track, box=later_box).to_state(time_s, is_backfilled=True))
        # The first state belongs to the current step.
        return np.array(states[1:], STATE_DTYPE)

    def _apply_detections(self, detections: RoadUserDetections, time_s: float) -> list[_Track]:
        """Correct the matched tracks, drop the expired ones, and return the tracks that start at this step."""
        boxes = detections.boxes_xyxy.astype(np.float64)
        can_start_track = (compute_areas(boxes) >= _MIN_SIZE_PX**2) & (detections.scores >= _MIN_START_SCORE)
        for track, index in self._match_detections(boxes, detections):
            residual = boxes[index] - track.box
            track.residual_px = float(np.abs(residual).mean())
            track.box = track.box + residual * _CORRECTION_GAIN * detections.scores[index]
            track.record_detection(detections, index, time_s)
            can_start_track[index] = False
        self._tracks = _drop_duplicate_tracks([track for track in self._tracks if not track.is_expired(time_s)])

        new_tracks = []
        free_capacity = _MAX_TRACK_COUNT - len(self._tracks)
        for index in np.flatnonzero(can_start_track)[:free_capacity].tolist():
            track = _Track(next(self._track_ids), boxes[index])
            track.record_detection(detections, index, time_s)
            new_tracks.append(track)
        self._tracks += new_tracks
        return new_tracks

    def _match_detections(self, boxes: FloatArray, detections: RoadUserDetections) -> list[tuple[_Track, int]]:
        """Return each matched track with the index of its detection."""
        track_boxes = _stack_boxes(self._tracks)
        is_person_track = np.array([track.label_id == PERSON_LABEL_ID for track in self._tracks], bool)
        is_compatible = is_person_track[:, None] == (detections.label_ids == PERSON_LABEL_ID)
        # Enlarged boxes still overlap where the box of a fast vehicle was propagated inaccurately.
        enlarged_iou = compute_pairwise_iou(_enlarge_boxes(track_boxes), _enlarge_boxes(boxes))
        affinity = (compute_pairwise_iou(track_boxes, boxes) + enlarged_iou) / 2
        affinity *= is_compatible * (0.5 + detections.scores / 2)
        affinity[affinity < _MIN_MATCH_AFFINITY] = 0
        rows, columns = linear_sum_assignment(affinity**2, maximize=True)
        return [(self._tracks[row], column) for row, column in zip(rows, columns, strict=True) if affinity[row, column]]


def track_frames(
    frames: Iterable[Frame], detector: RoadUserDetector, key_frame_interval: int
) -> Iterator[tuple[Frame, TrackSnapshot]]:
    tracker = Tracker()
    for frame, detections in detect_on_key_frames(frames, detector, key_frame_interval):
        yield frame, tracker.process_frame(frame, detections)


def _prepare_frame(frame: Frame, previous: _PreparedFrame | None) -> _PreparedFrame:
    pyramid = build_pyramid(frame.rgb)
    if previous is None:
        return _PreparedFrame(frame, pyramid, None, 0)
    camera_transform = estimate_camera_motion(previous.frame.rgb, frame.rgb)
    return _PreparedFrame(frame, pyramid, camera_transform, frame.capture_time_s - previous.frame.capture_time_s)


def _propagate_track(
    track: _Track, earlier: _PreparedFrame, later: _PreparedFrame, *, is_backward: bool = False
) -> None:
    """Move `track` from `earlier` to `later`, or the reverse. Its velocity and motion always point forward in time."""
    transform = later.camera_transform
    assert transform is not None
    camera_shift_px = transform[:, :2] @ track.centre + transform[:, 2] - track.centre
    if track.velocity is None:
        predicted_shift_px = camera_shift_px
        search_radius = _SEARCH_RADIUS_WITHOUT_VELOCITY
    else:
        predicted_shift_px = camera_shift_px + track.velocity * later.interval_s
        search_radius = _SEARCH_RADIUS
    source, target = (later, earlier) if is_backward else (earlier, later)
    direction = -1 if is_backward else 1
    motion = estimate_patch_motion(
        source.pyramid, target.pyramid, track.box, direction * predicted_shift_px, search_radius
    )
    rate_hz = 1 / later.interval_s
    track.velocity = (direction * motion.shift_px - camera_shift_px) / later.interval_s
    track.box = track.box + np.tile(motion.shift_px, 2)
    track.motion = motion._replace(
        rotation=motion.rotation * direction * rate_hz,
        expansion=motion.expansion * direction * rate_hz,
        shear=motion.shear * rate_hz,
        flow_error=motion.flow_error * rate_hz,
    )


def _drop_duplicate_tracks(tracks: list[_Track]) -> list[_Track]:
    """Drop each track that has drifted onto a more recently detected one, which would look like a collision."""
    boxes = _stack_boxes(tracks)
    last_detections_s = np.array([track.last_detection_s for track in tracks])
    is_older = last_detections_s[:, None] < last_detections_s
    duplicate_mask = ((compute_pairwise_iou(boxes, boxes) > DUPLICATE_IOU) & is_older).any(1)
    return list(itertools.compress(tracks, ~duplicate_mask))


def _stack_boxes(tracks: list[_Track]) -> FloatArray:
    return np.array([track.box for track in tracks]).reshape(-1, 4)


def _enlarge_boxes(boxes: FloatArray) -> FloatArray:
    """Double the width and height of each box about its centre."""
    half_sides = (boxes[:, 2:] - boxes[:, :2]) / 2
    return np.asarray(boxes + np.hstack([-half_sides, half_sides]))
