"""Views: the regions of an image that are resized and given to the model, either one strip or many windows."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from streetrisk.inference.image.reader import SourceImage
from streetrisk.inference.image.sphere import STRIP_BOTTOM_DEG, STRIP_TOP_DEG

WINDOW_PX = 448
# Decoding above the target size lets the strip's resize, not the JPEG decoder's downscaling, determine its pixels.
STRIP_OVERSAMPLING = 1.5
_STRIP_COLUMNS = 5990
_STRIP_ROWS = 1800
_ASSUMED_PHOTO_FOV_DEG = 70
_MAX_WINDOW_ASPECT_RATIO = 1.5
_MIN_PHOTO_SIDE_FOR_ZOOM_PX = 700


class _PanoramaWindowLayout(NamedTuple):
    is_zoomed: bool
    top_deg: float
    bottom_deg: float
    width_deg: float
    max_step_deg: float


class _PhotoWindowLayout(NamedTuple):
    is_zoomed: bool
    relative_size: float
    max_relative_step: float


# A wide window contains a nearby car completely, and a zoomed one resolves a distant sign.
_PANORAMA_LAYOUTS = (
    _PanoramaWindowLayout(is_zoomed=False, top_deg=55, bottom_deg=-45, width_deg=105, max_step_deg=60),
    _PanoramaWindowLayout(is_zoomed=True, top_deg=22, bottom_deg=-20, width_deg=44, max_step_deg=36),
)
_PHOTO_LAYOUTS = (
    _PhotoWindowLayout(is_zoomed=False, relative_size=1, max_relative_step=0.6),
    _PhotoWindowLayout(is_zoomed=True, relative_size=0.56, max_relative_step=0.8),
)


@dataclass(frozen=True)
class View:
    region: tuple[float, float, float, float]
    """x1, y1, x2, y2 in image pixels. If the view crosses a panorama's seam, x2 exceeds the image's width."""
    size: tuple[int, int]
    """The width and height that the region is resized to."""
    is_zoomed: bool = False
    """Whether a wider view covers the same region."""

    @property
    def scale(self) -> float:
        x1, y1, x2, y2 = self.region
        return max(self.size[0] / (x2 - x1), self.size[1] / (y2 - y1))

    def extract_pixels(self, decoded: Image.Image, image: SourceImage) -> Image.Image:
        """Crop and resize the view from `decoded`, which is `image` decoded at any scale."""
        scales = (decoded.width / image.width, decoded.height / image.height) * 2
        x1, y1, x2, y2 = (round(value * scale) for value, scale in zip(self.region, scales, strict=True))
        crop = decoded.crop((x1, y1, x2, y2))
        if x2 > decoded.width:
            wrapped_crop = decoded.crop((0, y1, x2 - decoded.width, y2))
            crop.paste(wrapped_crop, (decoded.width - x1, 0))
        return crop.resize(self.size, Image.Resampling.BILINEAR)


def build_strip_views(image: SourceImage, row_count: int = _STRIP_ROWS) -> list[View]:
    """Return one view: STRIDE's strip at `row_count` rows, or the part that `image` covers at the same resolution."""
    column_count = row_count * _STRIP_COLUMNS / _STRIP_ROWS
    if image.extent is None:
        width_at_4_by_3 = math.sqrt(image.width * image.height * 4 / 3)
        scale = column_count * _ASSUMED_PHOTO_FOV_DEG / 360 / width_at_4_by_3
        size = round(image.width * scale), round(image.height * scale)
        return [View((0, 0, image.width, image.height), size)]
    y1, y2, height_deg = _locate_band(image, STRIP_TOP_DEG, STRIP_BOTTOM_DEG)
    width = column_count * image.extent.span_deg / 360
    height = row_count * height_deg / (STRIP_TOP_DEG - STRIP_BOTTOM_DEG)
    return [View((0, y1, image.width, y2), (round(width), round(height)))]


def build_window_views(image: SourceImage) -> list[View]:
    """Return overlapping square windows at two zoom levels."""
    if image.extent is None:
        return _build_photo_windows(image)
    views = []
    for layout in _PANORAMA_LAYOUTS:
        y1, y2, height_deg = _locate_band(image, layout.top_deg, layout.bottom_deg)
        width_deg = min(layout.width_deg, height_deg * _MAX_WINDOW_ASPECT_RATIO)
        width = min(width_deg / image.extent.span_deg, 1) * image.width
        max_step = width * layout.max_step_deg / layout.width_deg
        for x1 in _compute_window_offsets(image.width, width, max_step, wraps=image.wraps_horizontally):
            views.append(View((x1, y1, x1 + width, y2), (WINDOW_PX, WINDOW_PX), layout.is_zoomed))
    return views


def _build_photo_windows(image: SourceImage) -> list[View]:
    short_side = min(image.width, image.height)
    max_side = short_side * _MAX_WINDOW_ASPECT_RATIO
    views = []
    for layout in _PHOTO_LAYOUTS:
        if layout.is_zoomed and short_side < _MIN_PHOTO_SIDE_FOR_ZOOM_PX:
            continue
        width = min(image.width, max_side) * layout.relative_size
        height = min(image.height, max_side) * layout.relative_size
        for y1 in _compute_window_offsets(image.height, height, height * layout.max_relative_step):
            for x1 in _compute_window_offsets(image.width, width, width * layout.max_relative_step):
                views.append(View((x1, y1, x1 + width, y1 + height), (WINDOW_PX, WINDOW_PX), layout.is_zoomed))
    return views


def _locate_band(image: SourceImage, top_deg: float, bottom_deg: float) -> tuple[float, float, float]:
    """Clip a band of elevations to the panorama's extent. Return its y1 and y2 in pixels, and its height in degrees."""
    extent = image.extent
    assert extent is not None
    top_deg = min(top_deg, extent.top_deg)
    bottom_deg = max(bottom_deg, extent.bottom_deg)
    px_per_degree = image.height / extent.height_deg
    y1 = (extent.top_deg - top_deg) * px_per_degree
    y2 = (extent.top_deg - bottom_deg) * px_per_degree
    return y1, y2, top_deg - bottom_deg


def _compute_window_offsets(length: float, window_size: float, max_step: float, *, wraps: bool = False) -> list[float]:
    """Return the evenly spaced offsets of the fewest windows that cover `length`."""
    offset_range = length if wraps else length - window_size
    step_count = math.ceil(offset_range / max_step - 1e-6)
    window_count = step_count if wraps else step_count + 1
    return [float(offset) for offset in np.linspace(0, offset_range, window_count, endpoint=not wraps)]
