"""Synthetic crosswalks and lane lines, painted on a scene's road in a panorama's projection.

The label sets' real crosswalks are all photographed from the kerb, at close range.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from streetrisk.arrays import BoolArray, FloatArray
from streetrisk.training.detector.datasets import LABELS
from streetrisk.training.detector.synthesis.canvas import CANVAS_PX, Canvas, sample_log_uniform

_MIN_VISIBLE_STRIPES = 3
_MIN_STRIPE_PIXELS = 13
_MIN_DASH_PIXELS = 26
_WHITE_TINT = (1.0, 1.0, 0.98)
_YELLOW_TINT = (1.0, 0.85, 0.35)


class RoadPainter:
    """A projection of a canvas's road pixels to the ground plane, for a random camera height and field of view.

    Ground positions are complex numbers, in metres. All masks have one element for each road pixel.
    """

    def __init__(self, canvas: Canvas, rng: np.random.Generator) -> None:
        self._canvas = canvas
        self._rng = rng
        radians_per_px = np.radians(sample_log_uniform(rng, 40, 110)) / CANVAS_PX
        camera_height_m = rng.uniform(1.8, 3.0)
        rows, columns = np.nonzero(canvas.road_mask)
        is_below_horizon = rows > canvas.horizon_row + 3
        self._rows = rows[is_below_horizon]
        self._columns = columns[is_below_horizon]
        depression_angles = np.minimum((self._rows - canvas.horizon_row) * radians_per_px, 1.4)
        self._distances_m = camera_height_m / np.tan(depression_angles)
        self._positions_m = self._distances_m * np.exp(1j * self._columns * radians_per_px)
        self._is_unmarked = np.ones(len(self._rows), bool)

    def paint_crosswalk(self) -> None:
        rng = self._rng
        positions_m = self._sample_local_positions(4, 24)
        if positions_m is None:
            return
        period_m = rng.uniform(0.8, 1.25)
        stripe_count = rng.integers(5, 15)
        shear = rng.choice([0, 0, rng.normal(0, 0.25)])
        half_length_m = rng.uniform(1.2, 2.4)
        duty_cycle = rng.uniform(0.42, 0.6)
        # The integer part is a stripe's index.
        phases = positions_m.real / period_m + stripe_count / 2
        lengthwise_m = positions_m.imag + positions_m.real * shear
        is_inside = (phases >= 0) & (phases < stripe_count) & (np.abs(lengthwise_m) < half_length_m)
        is_painted = is_inside & (phases % 1 < duty_cycle)
        is_stripe_visible = np.bincount(phases[is_painted].astype(int), minlength=1) >= _MIN_STRIPE_PIXELS
        if is_stripe_visible.sum() >= _MIN_VISIBLE_STRIPES and self._is_unmarked[is_inside].all():
            self._paint_object(is_painted, is_inside, "crosswalk", self._sample_gain())

    def paint_lane_line(self) -> None:
        """Paint a solid or dashed line like a crosswalk's stripe, so that the texture doesn't identify the class."""
        rng = self._rng
        positions_m = self._sample_local_positions(2, 14)
        if positions_m is None:
            return
        half_width_m = rng.uniform(0.06, 0.2)
        is_on_line = (np.abs(positions_m.real) < half_width_m) & self._is_unmarked
        is_solid = rng.random() < 0.4
        dash_count = 1 if is_solid else 4
        length_m = rng.uniform(5, 16) if is_solid else rng.uniform(1, 3)
        gap_m = rng.uniform(1, 4)
        gain = self._sample_gain()
        for dash_index in range(dash_count):
            centre_m = (dash_index - dash_count // 2) * (length_m + gap_m)
            is_painted = is_on_line & (np.abs(positions_m.imag - centre_m) < length_m / 2)
            if is_painted.sum() >= _MIN_DASH_PIXELS:
                self._paint_object(is_painted, is_painted, "lane_marking", gain)

    def _sample_local_positions(self, min_distance_m: float, max_distance_m: float) -> NDArray[np.complex128] | None:
        """Return the road pixels' positions in a frame with a random origin and rotation.

        Return None if there is no unmarked road at the sampled distance from the camera.
        """
        rng = self._rng
        distance_m = sample_log_uniform(rng, min_distance_m, max_distance_m)
        candidate_indices = np.flatnonzero((np.abs(self._distances_m / distance_m - 1) < 0.15) & self._is_unmarked)
        if not len(candidate_indices):
            return None
        origin_m = self._positions_m[rng.choice(candidate_indices)]
        # Most markings are parallel or perpendicular to the viewing direction.
        rotation = np.angle(origin_m) + rng.choice([0, np.pi / 2, np.pi / 2]) + rng.normal(0, 0.5)
        return np.asarray((self._positions_m - origin_m) * np.exp(-1j * rotation))

    def _sample_gain(self) -> FloatArray:
        """Return the RGB factors by which paint is brighter than asphalt."""
        tint = _YELLOW_TINT if self._rng.random() < 0.1 else _WHITE_TINT
        return np.multiply(tint, self._rng.uniform(1.45, 2.5))

    def _paint_object(self, paint_mask: BoolArray, instance_mask: BoolArray, label: str, gain: FloatArray) -> None:
        canvas = self._canvas
        rng = self._rng
        rows = self._rows[paint_mask]
        columns = self._columns[paint_mask]
        smooth_noise = ndimage.map_coordinates(rng.random((170, 70)), [rows / 4, columns / 10], order=1)
        wear = rng.uniform(0, 0.8) * (smooth_noise + 0.5 * rng.random(len(rows))) ** 2
        opacity = (1 - wear).clip(0.1, 1)[:, None]
        # Brightening the asphalt, instead of replacing it, preserves its shadows and texture.
        asphalt = canvas.pixels[rows, columns]
        paint = np.minimum(asphalt * gain + 8, rng.uniform(215, 255))
        canvas.pixels[rows, columns] = asphalt + opacity * (paint - asphalt)
        instance_id = canvas.add_instance(LABELS.index(label))
        canvas.instance_ids[self._rows[instance_mask], self._columns[instance_mask]] = instance_id
        self._is_unmarked &= ~instance_mask
