"""A training window, and the canvas on which one is composed: pixels with an instance segmentation."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter
from scipy import ndimage

from streetrisk.arrays import BoolArray, Float32Array, Int32Array, IntArray, UInt8Array
from streetrisk.inference.panorama.views import WINDOW_PX
from streetrisk.training.detector.datasets import LABELS

# Drawing at a higher resolution than the window's smooths pasted edges, and keeps thin road markings connected.
CANVAS_PX = 672
MASK_SIDE_PX = 64
MASK_IGNORE_INDEX = 255
_MIN_SIDE_PX = {"sidewalk": 16, "trees": 16, "crosswalk": 9, "lane_marking": 8, "parked_vehicles": 7}
_DEFAULT_MIN_SIDE_PX = 5


@dataclass(frozen=True)
class Window:
    """One training example."""

    image: Image.Image
    boxes_xyxy: Float32Array
    label_ids: IntArray
    exhaustive_labels: frozenset[str]
    mask: UInt8Array = field(default_factory=lambda: np.full((MASK_SIDE_PX, MASK_SIDE_PX), MASK_IGNORE_INDEX, np.uint8))
    """For each pixel, 1 + the label id, or 0 for background."""


@dataclass
class Canvas:
    pixels: Float32Array
    instance_ids: Int32Array
    """For each pixel, 1 + an index into `label_ids`, or 0 for background."""
    label_ids: list[int]
    road_mask: BoolArray
    horizon_row: float

    def add_instance(self, label_id: int) -> int:
        """Register an object, and return its instance id."""
        self.label_ids.append(label_id)
        return len(self.label_ids)

    def to_window(self) -> Window:
        """Downscale the canvas, and derive each object's box from its visible pixels."""
        instance_slices = ndimage.find_objects(self.instance_ids)
        visible_indices = [index for index, slices in enumerate(instance_slices) if slices]
        corners = [
            (columns.start, rows.start, columns.stop, rows.stop) for rows, columns in filter(None, instance_slices)
        ]
        boxes = np.array(corners, np.float32).reshape(-1, 4) * np.float32(WINDOW_PX / CANVAS_PX)
        label_ids = np.array(self.label_ids, np.int64)[visible_indices]
        keep_mask = is_large_enough(boxes, label_ids)
        image = Image.fromarray(self.pixels.clip(0, 255).astype(np.uint8))
        mask_values = np.array([0, *(label_id + 1 for label_id in self.label_ids)], np.uint8)
        mask = Image.fromarray(mask_values[self.instance_ids])
        return Window(
            image.resize((WINDOW_PX, WINDOW_PX), Image.Resampling.BILINEAR),
            boxes[keep_mask],
            label_ids[keep_mask],
            frozenset(LABELS),
            np.array(mask.resize((MASK_SIDE_PX, MASK_SIDE_PX), Image.Resampling.NEAREST)),
        )


def is_large_enough(boxes_xyxy: Float32Array, label_ids: IntArray) -> BoolArray:
    """Return which boxes of a window have enough pixels for their class to be recognised."""
    sizes = (boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]).clip(0)
    min_sides = np.array([_MIN_SIDE_PX.get(label, _DEFAULT_MIN_SIDE_PX) for label in LABELS])[label_ids]
    return np.asarray((np.sqrt(sizes.prod(1)) >= min_sides) & (sizes.min(1) >= 2))


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def jitter_colours(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Randomise exposure, white balance, saturation and sharpness, to imitate other cameras and times of day."""
    gamma = sample_log_uniform(rng, 0.65, 1.5)
    gain = rng.uniform(0.55, 1.25)
    tone_curve = np.linspace(0, 1, 256) ** gamma * gain
    channel_curves = [(tone_curve * rng.uniform(0.94, 1.06)).clip(0, 1) * 255 for _ in "RGB"]
    image = image.point(np.concatenate(channel_curves).astype(int).tolist())
    image = ImageEnhance.Color(image).enhance(rng.uniform(0.5, 1.7))
    if rng.random() < 0.15:
        return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.0)))
    return ImageEnhance.Sharpness(image).enhance(rng.uniform(0.8, 1.8))
