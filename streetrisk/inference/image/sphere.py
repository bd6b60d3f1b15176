"""The part of the sphere around the camera that an equirectangular panorama covers."""

import math
from dataclasses import dataclass
from typing import Literal

from streetrisk.errors import InvalidInputError
from streetrisk.inference.image.metadata import ImageMetadata, parse_number

# A narrower image can't show that an object is absent from its spot.
MIN_PANORAMA_FOV_DEG = 330
# STRIDE's "strip" is rows 1,000 to 5,000 of a 13,312 × 6,656 panorama.
STRIP_TOP_DEG = 90 - 180 * 1000 / 6656
STRIP_BOTTOM_DEG = 90 - 180 * 5000 / 6656
# STRIDE's download script keeps rows 1,000 to 4,000 by default. The aspect ratio of each strip, and its lower edge:
_STRIP_BOTTOMS_DEG = {13_312 / 4000: STRIP_BOTTOM_DEG, 13_312 / 3000: 90 - 180 * 4000 / 6656}
_MIN_PHOTO_FOCAL_LENGTH_MM = 18
_CROP_TAGS = (
    "FullPanoWidthPixels", "FullPanoHeightPixels", "CroppedAreaLeftPixels", "CroppedAreaTopPixels",
    "CroppedAreaImageWidthPixels", "CroppedAreaImageHeightPixels",
)  # fmt: skip

Projection = Literal["perspective", "equirectangular"]


@dataclass(frozen=True)
class EquirectangularExtent:
    """Azimuths from the centre of the uncropped panorama, and elevations from the horizon."""

    left_deg: float = -180
    span_deg: float = 360
    top_deg: float = 90
    bottom_deg: float = -90

    @property
    def height_deg(self) -> float:
        return self.top_deg - self.bottom_deg

    @property
    def wraps_horizontally(self) -> bool:
        return self.span_deg > 359.5


def infer_extent(width: int, height: int, xmp: dict[str, str], metadata: ImageMetadata) -> EquirectangularExtent | None:
    """Infer the extent from the GPano tags, or else from the aspect ratio. Return None for a perspective photo."""
    aspect_ratio = width / height
    projection = xmp.get("ProjectionType", "").lower()
    if projection not in ("", "equirectangular"):
        return None
    strip_extent = find_strip_extent(aspect_ratio)
    if tagged_extent := _parse_crop_tags(xmp):
        if _is_close(aspect_ratio, tagged_extent.span_deg / tagged_extent.height_deg):
            return tagged_extent
        if not strip_extent:
            raise InvalidInputError(
                f"The image is {width} × {height} pixels, which is not the aspect ratio of its GPano crop tags, so it "
                "was cropped after they were written. Use the original, or correct the tags.",
                code="inconsistent_crop_tags",
            )
    # A phone's 18:9 photo is 2:1 too, but has a focal length that no 360° camera has.
    if not projection and (metadata.focal_length_35mm or 0) >= _MIN_PHOTO_FOCAL_LENGTH_MM:
        return None
    if strip_extent:
        return strip_extent
    if _is_close(aspect_ratio, 2):
        return EquirectangularExtent()
    if projection and aspect_ratio > 2:
        return build_centred_extent(aspect_ratio, 360)
    return None


def find_strip_extent(aspect_ratio: float) -> EquirectangularExtent | None:
    """Return the extent of the STRIDE strip that has `aspect_ratio`, if there is one."""
    for strip_aspect_ratio, bottom_deg in _STRIP_BOTTOMS_DEG.items():
        if _is_close(aspect_ratio, strip_aspect_ratio):
            return EquirectangularExtent(top_deg=STRIP_TOP_DEG, bottom_deg=bottom_deg)
    return None


def build_centred_extent(aspect_ratio: float, span_deg: float) -> EquirectangularExtent:
    """Return the extent of a panorama that is `span_deg` wide and has the horizon in its middle row."""
    top_deg = span_deg / aspect_ratio / 2
    if top_deg > 90 and not _is_close(top_deg, 90):
        raise InvalidInputError(
            f"An equirectangular image that is {span_deg:g}° wide can't have an aspect ratio of {aspect_ratio:.2f}:1, "
            "since it would be over 180° high. Set `fov_deg` to its real width, or use `projection=perspective`.",
            code="inconsistent_projection",
            parameters=["fov_deg", "projection"],
        )
    return EquirectangularExtent(-span_deg / 2, span_deg, min(top_deg, 90), -min(top_deg, 90))


def _parse_crop_tags(xmp: dict[str, str]) -> EquirectangularExtent | None:
    """Use only the ratios of the tags: they are in pixels of the original, which may have been resized."""
    values = [value for name in _CROP_TAGS if (value := parse_number(xmp.get(name))) is not None]
    if len(values) < len(_CROP_TAGS):
        return None
    full_width, full_height, left, top, width, height = values
    if not (0 < width <= full_width and 0 < height <= full_height):
        return None
    # Some cameras write the cropped height as the full height, so the scale comes from the width.
    degrees_per_px = 360 / full_width
    top_deg = (full_height / 2 - top) * degrees_per_px
    return EquirectangularExtent(
        left_deg=left * degrees_per_px - 180,
        span_deg=width * degrees_per_px,
        top_deg=top_deg,
        bottom_deg=top_deg - height * degrees_per_px,
    )


def _is_close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=0.01)
