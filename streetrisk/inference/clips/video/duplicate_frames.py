"""Detection of duplicate frames from greyscale thumbnails.

Most web and CCTV video duplicates frames to reach its nominal frame rate.
"""

import numpy as np
from numpy.typing import NDArray

Thumbnail = NDArray[np.int16]

THUMBNAIL_SIZE = (160, 96)
# At one distinct frame per second the tracker loses every vehicle, and a crash would be a false negative.
MAX_FRAME_INTERVAL_S = 0.55
_NOISE_LEVELS = 4
# A frame is a duplicate if its change is below this fraction of the neighbouring changes.
_DUPLICATE_CHANGE_FRACTION = 0.15
_MAX_DUPLICATE_DURATION_S = 0.35
# Motion must exceed both codec noise and one changing digit of a timestamp overlay.
_MIN_MOTION_LEVELS = 24
_MIN_MOTION_PIXELS = 16
_SHORT_VIDEO_DURATION_S = 3


class DuplicateFrameDetector:
    """An estimator of capture times. Without them, duplicates would look like alternating stops and jumps."""

    def __init__(self) -> None:
        self._reference = _create_black_thumbnail()
        self._recent_changes = (0, 0)
        self._capture_time_s = 0.0

    def estimate_capture_time_s(self, thumbnail: Thumbnail, time_s: float) -> float:
        """Consume the frame at `time_s`, and return the time at which its image first appeared."""
        change = int((np.abs(thumbnail - self._reference) - _NOISE_LEVELS).clip(0).sum())
        has_changed = change >= _DUPLICATE_CHANGE_FRACTION * min(self._recent_changes)
        if has_changed or time_s - self._capture_time_s > _MAX_DUPLICATE_DURATION_S:
            self._reference = thumbnail
            self._recent_changes = (self._recent_changes[1], change)
            self._capture_time_s = time_s
        return self._capture_time_s


class LowFrameRateDetector:
    """A detector of videos whose image is static for over `MAX_FRAME_INTERVAL_S` and then jumps."""

    def __init__(self) -> None:
        self._reference = _create_black_thumbnail()
        self._reference_time_s: float | None = None
        self._previous = _create_black_thumbnail()
        self._previous_time_s = 0.0
        self._jump_count = 0
        self._continuous_change_count = 0

    def add_frame(self, thumbnail: Thumbnail, time_s: float) -> None:
        if self._reference_time_s is None:
            self._set_reference(thumbnail, time_s)
        elif _count_changed_pixels(thumbnail, self._reference) >= _MIN_MOTION_PIXELS:
            earlier_change = _count_changed_pixels(self._previous, self._reference)
            latest_change = _count_changed_pixels(thumbnail, self._previous)
            is_sudden = earlier_change <= _DUPLICATE_CHANGE_FRACTION * latest_change
            if is_sudden and time_s - self._reference_time_s > MAX_FRAME_INTERVAL_S:
                self._jump_count += 1
            else:
                self._continuous_change_count += 1
            self._set_reference(thumbnail, time_s)
        self._previous = thumbnail
        self._previous_time_s = time_s

    @property
    def is_frame_rate_too_low(self) -> bool:
        # In a longer video, a single jump may be a light that is switched on in a static scene.
        tolerated_jump_count = 1 if self._previous_time_s > _SHORT_VIDEO_DURATION_S else 0
        return self._jump_count > max(self._continuous_change_count, tolerated_jump_count)

    def _set_reference(self, thumbnail: Thumbnail, time_s: float) -> None:
        self._reference = thumbnail
        self._reference_time_s = time_s


def _create_black_thumbnail() -> Thumbnail:
    width, height = THUMBNAIL_SIZE
    return np.zeros((height, width), np.int16)


def _count_changed_pixels(first: Thumbnail, second: Thumbnail) -> int:
    return int(np.count_nonzero(np.abs(first - second) > _MIN_MOTION_LEVELS))
