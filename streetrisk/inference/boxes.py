"""Area, intersection and IoU of x1, y1, x2, y2 boxes in NumPy arrays. For tensors, use `torchvision.ops`."""

import numpy as np
from numpy.typing import NDArray

_MIN_UNION_AREA = 1e-6


def compute_areas[Float: np.floating](boxes: NDArray[Float]) -> NDArray[Float]:
    """Return the areas `[...]` of boxes `[..., 4]`. An inverted box has area 0."""
    sizes = (boxes[..., 2:] - boxes[..., :2]).clip(0)
    return np.asarray(sizes[..., 0] * sizes[..., 1])


def intersect_boxes[Float: np.floating](first: NDArray[Float], second: NDArray[Float]) -> NDArray[Float]:
    """Return the intersections of broadcastable boxes `[..., 4]`. That of disjoint boxes has area 0."""
    top_left = np.maximum(first[..., :2], second[..., :2])
    bottom_right = np.minimum(first[..., 2:], second[..., 2:])
    return np.concatenate([top_left, bottom_right], -1)


def compute_iou(first: NDArray[np.floating], second: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the intersection over union `[...]` of broadcastable pixel boxes `[..., 4]`. It is 0 for empty boxes."""
    intersection = compute_areas(intersect_boxes(first, second))
    union = compute_areas(first) + compute_areas(second) - intersection
    return np.asarray(intersection / np.maximum(union, _MIN_UNION_AREA), dtype=np.float64)


def compute_pairwise_iou(first: NDArray[np.floating], second: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the intersection over union `[N, M]` of pixel boxes `[N, 4]` and `[M, 4]`."""
    return compute_iou(first[:, None], second)
