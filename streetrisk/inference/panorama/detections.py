"""The detections of one image, as columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streetrisk.arrays import FloatArray


@dataclass(frozen=True)
class Detections:
    labels: NDArray[np.str_]
    scores: FloatArray
    boxes_xyxy: FloatArray
    """`[N, 4]` in image pixels. If a box crosses a panorama's seam, x2 exceeds the image's width."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: NDArray[Any]) -> "Detections":
        return Detections(self.labels[rows], self.scores[rows], self.boxes_xyxy[rows])


def compute_wrap_offsets(target_xyxy: FloatArray, boxes_xyxy: FloatArray, period_px: float | None) -> FloatArray:
    """Return the offsets `[..., 4]` that move each box nearest to `target_xyxy`, by multiples of `period_px` in x.

    `period_px` is the width of a 360° panorama. With None, the offsets are 0.
    """
    distances = (target_xyxy[..., 0] + target_xyxy[..., 2] - boxes_xyxy[..., 0] - boxes_xyxy[..., 2]) / 2
    x_offsets = np.round(distances / period_px) * period_px if period_px else np.zeros_like(distances)
    return np.asarray(x_offsets[..., None] * [1, 0, 1, 0])
