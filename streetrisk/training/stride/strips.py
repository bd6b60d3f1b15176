"""A sample as model input: the strip that the service would extract, with the STRIDE paper's augmentation."""

from dataclasses import dataclass, replace
from math import isclose

import numpy as np
from PIL import Image, ImageOps

from streetrisk.arrays import BoolArray, FloatArray
from streetrisk.errors import InvalidInputError, StreetriskError
from streetrisk.inference.boxes import compute_areas
from streetrisk.inference.image.reader import SourceImage, parse_image
from streetrisk.inference.panorama.views import STRIP_OVERSAMPLING, View, build_strip_views
from streetrisk.training.stride.dataset import Sample

# The paper's ranges for the short side, relative to the 1,800 rows that it evaluates at.
_DOWNSCALE_RANGE = (1600 / 1800, 1)
_UPSCALE_RANGE = (1920 / 1800, 3000 / 1800)


@dataclass(frozen=True)
class Strip:
    image: Image.Image
    boxes_xyxy: FloatArray
    """Fractions of the image's size, clipped to it. A box that is outside the image has area 0."""

    @property
    def is_visible(self) -> BoolArray:
        return compute_areas(self.boxes_xyxy) > 0


def read_strip(sample: Sample, row_count: int, rng: np.random.Generator | None = None) -> Strip:
    """Read the strip at a height of `row_count`.

    With `rng`, it is either downscaled, or upscaled and cropped to its usual size, and then flipped half of the time.
    """
    try:
        source_image = parse_image(sample.path.read_bytes())
        (view,) = build_strip_views(source_image, row_count)
        boxes = _to_image_pixels(sample, source_image, view)
        if rng is not None:
            view = _jitter_scale(view, rng)
        image = view.extract_pixels(source_image.decode(view.scale * STRIP_OVERSAMPLING), source_image)
    except StreetriskError as error:
        raise error.with_prefix(f"{sample.path}: ") from error
    x1, y1, x2, y2 = view.region
    boxes = ((boxes - (x1, y1) * 2) / ((x2 - x1, y2 - y1) * 2)).clip(0, 1)
    if rng is not None and rng.random() < 0.5:
        image = ImageOps.mirror(image)
        boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]
    return Strip(image, boxes)


def _to_image_pixels(sample: Sample, image: SourceImage, view: View) -> FloatArray:
    """Convert the sample's boxes to pixels of `image`.

    They refer to the full image or to its strip, whichever has the annotated aspect ratio. STRIDE's refer to the strip,
    even where the file is a full sphere.
    """
    annotated_width, annotated_height = sample.annotated_size
    for x1, y1, x2, y2 in ((0, 0, image.width, image.height), view.region):
        if isclose((x2 - x1) / (y2 - y1), annotated_width / annotated_height, rel_tol=0.01):
            relative_boxes = sample.boxes_xyxy / (sample.annotated_size * 2)
            return np.asarray(relative_boxes * ((x2 - x1, y2 - y1) * 2) + (x1, y1) * 2)
    raise InvalidInputError(
        f"The image is {image.width} × {image.height} pixels, but was annotated at {annotated_width:g} × "
        f"{annotated_height:g}."
    )


def _jitter_scale(view: View, rng: np.random.Generator) -> View:
    if rng.random() < 0.5:
        scale = rng.uniform(*_DOWNSCALE_RANGE)
        return replace(view, size=(round(view.size[0] * scale), round(view.size[1] * scale)))
    top_left, bottom_right = np.array(view.region).reshape(2, 2)
    crop_size = (bottom_right - top_left) / rng.uniform(*_UPSCALE_RANGE)
    x, y = rng.uniform(top_left, bottom_right - crop_size)
    return replace(view, region=(x, y, x + crop_size[0], y + crop_size[1]))
