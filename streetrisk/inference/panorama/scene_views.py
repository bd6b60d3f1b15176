"""Scene views: the level perspective images that the shipped collision module takes, from a photo or a panorama.

A scene view is 90° wide, and extends from 26.6° above the horizon to 21.8° below it. The lower bound excludes most of
the camera's own vehicle, and the logo of the training images.
"""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor

from streetrisk.inference.image.directions import Vectors, to_relative_xy
from streetrisk.inference.image.reader import SourceImage
from streetrisk.inference.image.sphere import EquirectangularExtent
from streetrisk.inference.panorama.levelling import PanoramaSampler

SCENE_VIEW_SIZE = (336, 168)
# The view's height above and below the horizon, in units of half its width.
_TOP = 0.5
_BOTTOM = 0.4
_MAX_STEP_DEG = 45
# A panorama is sampled at this multiple of the view's size and then averaged, to avoid aliasing.
_OVERSAMPLING = 2
_PANORAMA_PX_PER_DEGREE = 6.5

type Region = tuple[float, float, float, float]


def extract_scene_views(decoded: Image.Image, image: SourceImage) -> Tensor:
    """Return uint8 `[views, 3, H, W]` from `decoded`, which is `image` decoded at any scale and levelled."""
    if image.extent is None:
        scales = np.array([decoded.width / image.width, decoded.height / image.height] * 2)
        boxes = (np.minimum(region * scales, decoded.size * 2).tolist() for region in list_photo_regions(image))
        views = [decoded.resize(SCENE_VIEW_SIZE, Image.Resampling.BILINEAR, tuple(box)) for box in boxes]
        return torch.stack([pil_to_tensor(view) for view in views])
    scale = min(_PANORAMA_PX_PER_DEGREE * image.extent.span_deg / decoded.width, 1)
    size = round(decoded.width * scale), round(decoded.height * scale)
    sampler = PanoramaSampler(decoded.resize(size, Image.Resampling.BILINEAR), wraps=image.wraps_horizontally)
    grids = locate_scene_views(image, *(side * _OVERSAMPLING for side in SCENE_VIEW_SIZE))
    pixels = torch.stack([sampler.sample_pixels(grid) for grid in grids])
    return torch.nn.functional.avg_pool2d(pixels.float(), _OVERSAMPLING).round_().byte()


def locate_scene_views(image: SourceImage, column_count: int, row_count: int) -> Vectors:
    """Return `[views, rows, columns, 2]`: the relative position in the level image of each cell of each view."""
    across = (np.arange(column_count, dtype=np.float32) + 0.5) / column_count
    down = (np.arange(row_count, dtype=np.float32) + 0.5) / row_count
    cells = np.stack(np.meshgrid(across, down), -1)
    if image.extent is None:
        corners = np.array(list_photo_regions(image)).reshape(-1, 2, 1, 1, 2) / (image.width, image.height)
        return np.asarray(corners[:, 0] + cells * (corners[:, 1] - corners[:, 0]))
    half_width = _fit_half_width(image.extent)
    right = (cells[..., 0] * 2 - 1) * half_width
    up = (_TOP - cells[..., 1] * (_TOP + _BOTTOM)) * half_width
    grids = []
    for azimuth in _list_azimuths(image.extent, half_width):
        sin, cos = math.sin(azimuth), math.cos(azimuth)
        grids.append(to_relative_xy(image.extent, np.stack([sin + right * cos, cos - right * sin, up], -1)))
    return np.stack(grids)


def list_photo_regions(image: SourceImage) -> list[Region]:
    """Return x1, y1, x2, y2 of each view in a photo's pixels. The horizon is assumed to be the middle row."""
    half_width = min(image.width / 2, image.height / 2 / _TOP, image.focal_length_px or math.inf)
    spare_width = image.width - 2 * half_width
    step_count = round(spare_width / half_width)
    offsets = np.linspace(0, spare_width, step_count + 1).tolist() if step_count else [spare_width / 2]
    y1 = image.height / 2 - _TOP * half_width
    y2 = image.height / 2 + _BOTTOM * half_width
    return [(x1, y1, x1 + 2 * half_width, y2) for x1 in offsets]


def _fit_half_width(extent: EquirectangularExtent) -> float:
    """Return the tangent of half the view's angle: 1, or less if a cropped panorama can't hold a 90° view."""
    half_span, top, bottom = (
        math.tan(math.radians(min(angle_deg, 45)))
        for angle_deg in (extent.span_deg / 2, extent.top_deg, -extent.bottom_deg)
    )
    return min(half_span, top / _TOP, bottom / _BOTTOM)


def _list_azimuths(extent: EquirectangularExtent, half_width: float) -> list[float]:
    """Return the centre of each view in radians."""
    margin_deg = 0 if extent.wraps_horizontally else math.degrees(math.atan(half_width))
    range_deg = extent.span_deg - 2 * margin_deg
    step_count = math.ceil(range_deg / _MAX_STEP_DEG - 1e-6)
    view_count = step_count if extent.wraps_horizontally else step_count + 1
    offsets_deg = np.linspace(0, range_deg, view_count, endpoint=not extent.wraps_horizontally)
    return [math.radians(extent.left_deg + margin_deg + offset_deg) for offset_deg in offsets_deg]
