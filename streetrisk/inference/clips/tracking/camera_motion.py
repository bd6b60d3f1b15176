"""Estimation of camera motion between two frames, so that a pan or a cut is not attributed to road users."""

import cv2
import numpy as np
from cv2.typing import MatLike

from streetrisk.arrays import FloatArray, UInt8Array

_DOWNSCALE_FACTOR = 4
_MIN_CORNER_COUNT = 12
_MIN_INLIER_FRACTION = 0.3
# The camera is static if this quantile of the corners' displacements is below `_MAX_STATIC_SHIFT_PX`.
_STATIC_QUANTILE = 0.35
_MAX_STATIC_SHIFT_PX = 0.4
_BLOCK_PX = 10
# A block with a lower standard deviation has too little texture to compare.
_MIN_BLOCK_STD = 3
_MIN_BLOCK_CORRELATION = 0.6
# If a smaller fraction of the textured blocks match, the frames show different scenes.
_MIN_MATCHING_BLOCK_FRACTION = 0.3


def estimate_camera_motion(previous_rgb: UInt8Array, current_rgb: UInt8Array) -> FloatArray | None:
    """Return the affine transform `[2, 3]` of the background from one frame to the next, or None at a cut."""
    previous = _to_small_greyscale(previous_rgb)
    current = _to_small_greyscale(current_rgb)
    transform = _estimate_background_transform(previous, current)
    warped = cv2.warpAffine(
        previous, transform, previous.shape[::-1], current.copy(), borderMode=cv2.BORDER_TRANSPARENT
    )
    if not _is_same_scene(warped, current):
        return None
    return transform * [1, 1, _DOWNSCALE_FACTOR]


def _to_small_greyscale(rgb: UInt8Array) -> MatLike:
    scale = 1 / _DOWNSCALE_FACTOR
    return cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _estimate_background_transform(previous: MatLike, current: MatLike) -> FloatArray:
    identity = np.eye(2, 3)
    corners = cv2.goodFeaturesToTrack(previous, maxCorners=120, qualityLevel=0.005, minDistance=7)
    if corners is None or len(corners) < _MIN_CORNER_COUNT:
        return identity
    moved_corners = cv2.calcOpticalFlowPyrLK(previous, current, corners, corners.copy(), winSize=(9, 9), maxLevel=3)[0]
    displacements = np.linalg.norm(moved_corners - corners, axis=-1)
    # A low quantile, because traffic can fill most of a frame, while almost no corner is static if the camera moves.
    if np.quantile(displacements, _STATIC_QUANTILE) < _MAX_STATIC_SHIFT_PX / _DOWNSCALE_FACTOR:
        return identity
    transform, inlier_mask = cv2.estimateAffinePartial2D(corners, moved_corners, ransacReprojThreshold=0.5)
    if transform is None or inlier_mask.mean() < _MIN_INLIER_FRACTION:
        return identity
    return np.asarray(transform, np.float64)


def _is_same_scene(first: MatLike, second: MatLike) -> bool:
    """Compare the images block by block, so that neither a large vehicle nor a caption determines the result."""
    first_blocks = _split_into_zero_mean_blocks(first)
    second_blocks = _split_into_zero_mean_blocks(second)
    variances = (first_blocks**2 + second_blocks**2).mean((2, 3)) / 2
    covariances = (first_blocks * second_blocks).mean((2, 3))
    is_textured = variances > _MIN_BLOCK_STD**2
    if not is_textured.any():
        return True
    is_match = covariances > _MIN_BLOCK_CORRELATION * variances
    return bool(is_match[is_textured].mean() >= _MIN_MATCHING_BLOCK_FRACTION)


def _split_into_zero_mean_blocks(image: MatLike) -> FloatArray:
    """Return `[rows, columns, _BLOCK_PX, _BLOCK_PX]`. Partial blocks at the edges are dropped."""
    row_count, column_count = (side // _BLOCK_PX for side in image.shape)
    cropped = image[: row_count * _BLOCK_PX, : column_count * _BLOCK_PX]
    blocks = cropped.reshape(row_count, _BLOCK_PX, column_count, _BLOCK_PX).swapaxes(1, 2).astype(float)
    return np.asarray(blocks - blocks.mean((2, 3), keepdims=True))
