"""Estimation of one box's motion between two frames: template matching, refined by optical flow inside the box."""

from typing import NamedTuple

import cv2
import numpy as np
from cv2.typing import MatLike

from streetrisk.arrays import FloatArray, IntArray, UInt8Array

ImagePyramid = list[MatLike]

# Each road user is resampled to about this size, so that tracking does not depend on its distance.
_PATCH_SIZE_PX = 28
_MARGIN_PX = 8
_PYRAMID_LEVEL_COUNT = 4
# The points at which optical flow is sampled, relative to the box's centre, as fractions of its sides.
_FLOW_GRID = np.stack(np.meshgrid(np.linspace(-0.3, 0.3, 5), np.linspace(-0.3, 0.3, 5)), -1).reshape(-1, 2)
# A box is static if both its predicted shift and the mean change of its pixels are below these.
_MAX_STATIC_SHIFT_PX = 0.3
_MAX_STATIC_DIFFERENCE = 1.5
# Subtracted from the correlation at the edge of the search window, to favour the predicted position.
_DISTANCE_PENALTY = 0.2
_REWEIGHTING_ITERATIONS = 3


class PatchMotion(NamedTuple):
    shift_px: FloatArray
    correlation: float = 1
    """Of the two patches. It drops when a vehicle spins, deforms or raises dust."""
    rotation: float = 0
    """In radians."""
    expansion: float = 0
    """The relative change of size."""
    shear: float = 0
    flow_error: float = 0
    """The mean deviation of the optical flow from an affine motion, as a fraction of the box size."""


def build_pyramid(rgb: UInt8Array) -> ImagePyramid:
    pyramid: ImagePyramid = [rgb]
    while len(pyramid) < _PYRAMID_LEVEL_COUNT:
        pyramid.append(cv2.pyrDown(pyramid[-1]))
    return pyramid


def estimate_patch_motion(
    source: ImagePyramid, target: ImagePyramid, box: FloatArray, predicted_shift_px: FloatArray, search_radius: float
) -> PatchMotion:
    """Locate the xyxy `box` of `source` in `target`, within `search_radius` box sizes of `predicted_shift_px`."""
    centre = (box[:2] + box[2:]) / 2
    sides = np.maximum(box[2:] - box[:2], 4)
    zoom = min(_PATCH_SIZE_PX / np.sqrt(sides.prod()), 2)
    template_half_size = np.maximum(np.round(sides * zoom * 0.4), 3).astype(int)
    patch_half_size = template_half_size + _MARGIN_PX
    source_patch = _crop_patch(source, centre, patch_half_size, zoom)
    template = source_patch[_MARGIN_PX:-_MARGIN_PX, _MARGIN_PX:-_MARGIN_PX]
    if np.abs(predicted_shift_px).max() < _MAX_STATIC_SHIFT_PX:
        difference = cv2.absdiff(template, _crop_patch(target, centre, template_half_size, zoom)).mean()
        if difference < _MAX_STATIC_DIFFERENCE:
            return PatchMotion(np.zeros(2))

    radius_px = round(search_radius * _PATCH_SIZE_PX)
    search_window = _crop_patch(target, centre + predicted_shift_px, template_half_size + radius_px, zoom)
    correlations = cv2.matchTemplate(search_window, template, cv2.TM_CCOEFF_NORMED)
    offsets = np.arange(-radius_px, radius_px + 1)
    penalties = _DISTANCE_PENALTY * (offsets[:, None] ** 2 + offsets**2) / radius_px**2
    row, column = np.unravel_index(np.argmax(correlations - penalties), correlations.shape)
    shift_px = predicted_shift_px + offsets[[column, row]] / zoom

    target_patch = _crop_patch(target, centre + shift_px, patch_half_size, zoom)
    coefficients, flow_error_px = _fit_affine_flow(
        source_patch, target_patch, _FLOW_GRID * sides * zoom, patch_half_size
    )
    x_gradient, y_gradient, centre_flow = coefficients
    return PatchMotion(
        shift_px + centre_flow / zoom,
        correlation=float(correlations[row, column]),
        rotation=(x_gradient[1] - y_gradient[0]) / 2,
        expansion=(x_gradient[0] + y_gradient[1]) / 2,
        shear=np.hypot(x_gradient[0] - y_gradient[1], x_gradient[1] + y_gradient[0]) / 2,
        flow_error=flow_error_px / _PATCH_SIZE_PX,
    )


def _crop_patch(pyramid: ImagePyramid, centre: FloatArray, half_size: IntArray, zoom: float) -> MatLike:
    """Resample a patch of `2 * half_size + 1` pixels around `centre`, magnified by `zoom`."""
    level = min(max(int(-np.log2(zoom) + 0.3), 0), _PYRAMID_LEVEL_COUNT - 1)
    sample_spacing = 1 / zoom / 2**level
    left, top = centre / 2**level - half_size * sample_spacing
    patch_to_source = np.array([[sample_spacing, 0, left], [0, sample_spacing, top]])
    return cv2.warpAffine(
        pyramid[level],
        patch_to_source,
        (2 * half_size + 1).tolist(),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )


def _fit_affine_flow(source: MatLike, target: MatLike, grid: FloatArray, centre: IntArray) -> tuple[FloatArray, float]:
    """Fit an affine model to the optical flow at the points `centre + grid`.

    Return its coefficients `[3, 2]` (the x gradient, the y gradient and the flow at `centre`), and the mean residual.
    """
    points = (grid + centre).astype(np.float32)
    source_grey = cv2.cvtColor(source, cv2.COLOR_RGB2GRAY)
    target_grey = cv2.cvtColor(target, cv2.COLOR_RGB2GRAY)
    moved_points = cv2.calcOpticalFlowPyrLK(
        source_grey, target_grey, points, points.copy(), winSize=(9, 9), maxLevel=0
    )[0]
    flow = np.clip(moved_points - points, -_MARGIN_PX, _MARGIN_PX)
    design = np.column_stack([grid, np.ones(len(grid))])
    ridge_penalty = np.diag([10, 10, 0])
    residuals = np.hypot(*flow.T)
    # Iteratively reweighted least squares, which discounts points on the road or on another vehicle.
    for _ in range(_REWEIGHTING_ITERATIONS):
        weighted_design = design.T / (0.25 + residuals**2)
        coefficients = np.linalg.solve(weighted_design @ design + ridge_penalty, weighted_design @ flow)
        residuals = np.hypot(*(flow - design @ coefficients).T)
    return coefficients, float(residuals.mean())
