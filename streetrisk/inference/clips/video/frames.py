"""The fixed frame rate and size of the models' input, which prevent a model from identifying a clip's source."""

import math
from dataclasses import dataclass

from streetrisk.arrays import UInt8Array

FRAME_RATE_HZ = 10
FRAME_AREA_PX = 640 * 360


@dataclass(frozen=True)
class Frame:
    time_s: float
    """A multiple of the sampling interval."""
    capture_time_s: float
    """When the image first appeared in the video. At most `time_s`."""
    rgb: UInt8Array
    """`[H, W, 3]`."""

    @property
    def size(self) -> tuple[int, int]:
        """(width, height) in pixels."""
        return self.rgb.shape[1], self.rgb.shape[0]


def compute_working_size(width: float, height: float) -> tuple[int, int]:
    """Scale a size to `FRAME_AREA_PX` at the same aspect ratio, and round each side to a multiple of 8."""
    scale = math.sqrt(FRAME_AREA_PX / (width * height))
    return 8 * round(width * scale / 8), 8 * round(height * scale / 8)
