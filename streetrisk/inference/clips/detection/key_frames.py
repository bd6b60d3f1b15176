"""Scheduling of the detector: it runs only on key frames in which the image has changed."""

from collections.abc import Iterable, Iterator

import cv2

from streetrisk.inference.clips.detection.road_users import RoadUserDetections, RoadUserDetector
from streetrisk.inference.clips.video.frames import Frame

# The smallest road user that is tracked fills one block.
_BLOCK_PX = 8
_NOISE_LEVELS = 10


def detect_on_key_frames(
    frames: Iterable[Frame], detector: RoadUserDetector, key_frame_interval: int
) -> Iterator[tuple[Frame, RoadUserDetections | None]]:
    """Yield each frame with its detections, or with None if it is not a key frame.

    A key frame that is unchanged since the detector last ran reuses those detections.
    """
    reference_blocks = None
    detections = None
    for step, frame in enumerate(frames):
        if step % key_frame_interval:
            yield frame, None
            continue
        blocks = cv2.resize(frame.rgb, None, fx=1 / _BLOCK_PX, fy=1 / _BLOCK_PX, interpolation=cv2.INTER_AREA)
        if reference_blocks is None or cv2.absdiff(blocks, reference_blocks).max() > _NOISE_LEVELS:
            reference_blocks = blocks
            detections = detector.detect_road_users(frame.rgb)
        yield frame, detections
