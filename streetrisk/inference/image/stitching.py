"""Checks on the pixels of an image that was taken for a 360° panorama."""

from statistics import fmean

import numpy as np
from PIL import Image

from streetrisk.arrays import Float32Array
from streetrisk.errors import InvalidInputError
from streetrisk.inference.image.reader import SourceImage

# The smallest scale of the JPEG decoder, which still reads the complete file.
_VALIDATION_SCALE = 1 / 8
_THUMBNAIL_SIZE = (512, 128)
# In grey levels. Real panoramas differ by under 6 across the seam, and 99% of 2:1 street photos by over 26.
_MAX_SEAM_DIFFERENCE = 18
_MAX_SEAM_RATIO = 3
_BLACK_LEVEL = 24


def validate_pixels(image: SourceImage) -> None:
    """Reject a user's image that is corrupt, unstitched, or a photo with only the aspect ratio of a panorama."""
    decoded = image.decode(_VALIDATION_SCALE)
    reject_dual_fisheye(decoded, image)
    if image.is_extent_assumed and _has_discontinuous_seam(_to_grey_thumbnail(decoded)):
        raise InvalidInputError(
            f"At {image.width} × {image.height} pixels the image has the aspect ratio of a 360° panorama, but it has "
            "no GPano tags and its left and right edges don't match. Set `projection=perspective` for a photo, or "
            "`projection=equirectangular` for a panorama.",
            code="ambiguous_projection",
            parameters=["projection"],
        )


def reject_dual_fisheye(decoded: Image.Image, image: SourceImage) -> None:
    if image.wraps_horizontally and _is_dual_fisheye(_to_grey_thumbnail(decoded)):
        raise InvalidInputError(
            "The image is an unstitched pair of fisheye circles. Stitch it to an equirectangular panorama with the "
            "camera's software.",
            code="unstitched_image",
        )


def _to_grey_thumbnail(decoded: Image.Image) -> Float32Array:
    return np.asarray(decoded.resize(_THUMBNAIL_SIZE, Image.Resampling.BOX, reducing_gap=2).convert("L"), np.float32)


def _is_dual_fisheye(grey: Float32Array) -> bool:
    """Whether the image is black outside the circles inscribed in its two halves, and not black just inside them."""
    row_count, column_count = grey.shape
    x = np.tile(np.linspace(-1, 1, column_count // 2), 2)
    y = np.linspace(-1, 1, row_count)[:, None]
    radius = np.hypot(x, y)
    # The diagonals lie at the same elevations as parts of the corners, so a night sky or a nadir cap is black in both.
    is_diagonal_rim = (radius > 0.8) & (radius < 0.92) & (np.abs(np.abs(x) - np.abs(y)) < 0.3)
    is_black_outside = np.percentile(grey[radius > 1.08], 98) < _BLACK_LEVEL
    return bool(is_black_outside and np.median(grey[is_diagonal_rim]) > 1.5 * _BLACK_LEVEL)


def _has_discontinuous_seam(grey: Float32Array) -> bool:
    differences = grey - np.roll(grey, 1, axis=1)
    seam_difference, *inner_differences = np.abs(differences).mean(0).tolist()
    return bool(seam_difference > max(_MAX_SEAM_DIFFERENCE, _MAX_SEAM_RATIO * fmean(inner_differences)))
