"""The per-frame pipeline: detection, tracking and forecasting. It is causal: no step reads a later frame."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from streetrisk.inference.boxes import compute_pairwise_iou
from streetrisk.inference.clips.card import ClipCard
from streetrisk.inference.clips.detection.cadp import CadpDetector
from streetrisk.inference.clips.detection.road_users import RoadUserDetector
from streetrisk.inference.clips.forecasting.dsa_lstm import DsaLstm, LstmState
from streetrisk.inference.clips.forecasting.motion import IMPACT_OUTPUT, MotionForecaster, SmoothingState
from streetrisk.inference.clips.forecasting.motion_features import (
    HISTORY_STEPS,
    MAX_OBJECTS,
    compute_box_gap,
    compute_motion_features,
)
from streetrisk.inference.clips.results import FrameResult
from streetrisk.inference.clips.tracking.state import TrackSnapshot, build_state_table
from streetrisk.inference.clips.tracking.tracker import Tracker, track_frames
from streetrisk.inference.clips.video.frames import Frame
from streetrisk.inference.clips.video.reader import Video

_PROGRESS_INTERVAL_STEPS = 10
# The maximum gap between two road users that are both reported as involved, in box widths of the first.
_MAX_CONTACT_GAP = 0.5
# A track receives the attention of the detections that overlap it by more than this.
_MIN_ATTENTION_IOU = 0.5


@dataclass(frozen=True)
class ClipScorer:
    """A detector and a forecaster. The forecaster is small, and runs on the CPU whatever the detector's device."""

    card: ClipCard
    detector: RoadUserDetector
    forecaster: MotionForecaster | DsaLstm

    def score_video(self, video: Video, report_fraction: Callable[[float], None]) -> Iterator[FrameResult]:
        """Yield a result for each step of `video`, and report the completed fraction."""
        assert self.card.forecaster
        frames = video.iter_frames(rate_hz=self.card.forecaster.rate_hz)
        for step, result in enumerate(self.score_frames(frames)):
            if step % _PROGRESS_INTERVAL_STEPS == 0:
                report_fraction(min(result.frame.time_s / video.duration_s, 1))
            yield result
        report_fraction(1)

    def score_frames(self, frames: Iterator[Frame]) -> Iterator[FrameResult]:
        """Yield a result for each of `frames`, which must be sampled at the forecaster's `rate_hz`."""
        assert self.card.forecaster
        if isinstance(self.forecaster, MotionForecaster):
            tracked_frames = track_frames(frames, self.detector, self.card.forecaster.detect_every)
            return _score_by_motion(tracked_frames, self.forecaster)
        assert isinstance(self.detector, CadpDetector)
        return _score_by_appearance(frames, self.detector, self.forecaster)


@torch.inference_mode()
def _score_by_motion(
    tracked_frames: Iterator[tuple[Frame, TrackSnapshot]], forecaster: MotionForecaster
) -> Iterator[FrameResult]:
    recent_snapshots: deque[TrackSnapshot] = deque(maxlen=HISTORY_STEPS)
    state = SmoothingState()
    for frame, snapshot in tracked_frames:
        if snapshot.is_scene_start:
            state = SmoothingState()
        recent_snapshots.append(snapshot)
        track_ids, table = build_state_table(recent_snapshots)
        features, column_pairs = compute_motion_features(table, frame.size, first_step=len(table) - 1)
        # The appended element maps column -1 (no road user) to track id -1.
        track_id_pairs = torch.from_numpy(np.append(track_ids, -1)[column_pairs[0]])
        score, state = forecaster(torch.from_numpy(features[0]), track_id_pairs[:, 0], state)
        top_pair = track_id_pairs[state.scores[:, IMPACT_OUTPUT].argmax()]
        yield FrameResult(frame, snapshot, score, _select_involved_tracks(snapshot, top_pair[top_pair >= 0].tolist()))


@torch.inference_mode()
def _score_by_appearance(frames: Iterator[Frame], detector: CadpDetector, forecaster: DsaLstm) -> Iterator[FrameResult]:
    tracker = Tracker()
    state: LstmState | None = None
    for frame in frames:
        detections, features = detector.extract_features(frame.rgb, MAX_OBJECTS)
        snapshot = tracker.process_frame(frame, detections.suppress_duplicates(min_score=0))
        if snapshot.is_scene_start:
            state = None
        detection_count = len(detections.scores)
        is_present = (torch.arange(MAX_OBJECTS) < detection_count)[None, None]
        logits, attention, state = forecaster(features[None, :1], features[None, None, 1:], is_present, state)

        is_match = compute_pairwise_iou(snapshot.states["box"], detections.boxes_xyxy) > _MIN_ATTENTION_IOU
        attention_weights = is_match @ attention[0, 0, :detection_count].numpy()
        candidate_count = min(2, np.count_nonzero(attention_weights))
        candidate_ids = snapshot.track_ids[np.argsort(-attention_weights)[:candidate_count]].tolist()
        yield FrameResult(frame, snapshot, logits.sigmoid().item(), _select_involved_tracks(snapshot, candidate_ids))


def _select_involved_tracks(snapshot: TrackSnapshot, candidate_ids: list[int]) -> tuple[int, ...]:
    """Return the first of up to two candidates, and the second if it is close enough to be in contact."""
    if len(candidate_ids) < 2:
        return tuple(candidate_ids)
    box, partner_box = (snapshot.get_state(track_id)["box"] for track_id in candidate_ids)
    is_in_contact = compute_box_gap(box, partner_box) < _MAX_CONTACT_GAP * (box[2] - box[0])
    return tuple(candidate_ids if is_in_contact else candidate_ids[:1])
