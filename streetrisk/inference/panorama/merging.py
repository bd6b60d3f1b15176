"""Merging of the detections of overlapping views, so that each object has one complete box."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streetrisk.arrays import BoolArray, FloatArray
from streetrisk.inference.boxes import compute_areas, compute_iou, intersect_boxes
from streetrisk.inference.image.reader import SourceImage
from streetrisk.inference.panorama.detections import Detections, compute_wrap_offsets
from streetrisk.inference.panorama.views import View

_MIN_DUPLICATE_IOU = 0.45
_EDGE_TOLERANCE_PX = 6
_SIGN_LABELS = ("traffic_sign", "crossing_sign", "stop_sign", "traffic_light")
# These have no distinct instances, so a zoomed view would only split them into more boxes.
_AMORPHOUS_LABELS = ("trees", "sidewalk")
_CONTAINER_LABELS = {"trees": "trees", "sidewalk": "sidewalk", "crosswalk": "crosswalk", "lane_marking": "crosswalk"}
_MIN_NESTED_FRACTION = 0.75
# The direction in which each of x1, y1, x2, y2 enlarges a box.
_OUTWARD_SIGNS = np.array([-1, -1, 1, 1])


class _ViewBoxes(NamedTuple):
    """One box `[4]` or several `[N, 4]`, in x1, y1, x2, y2 order."""

    boxes: FloatArray
    regions: FloatArray
    """The region of the view that detected the box."""
    truncated_sides: BoolArray

    def select_rows(self, mask: BoolArray) -> "_ViewBoxes":
        return _ViewBoxes(self.boxes[mask], self.regions[mask], self.truncated_sides[mask])


def merge_views(
    view_detections: Sequence[tuple[View, Detections]], image: SourceImage, *, is_strip: bool
) -> Detections:
    """Suppress duplicates and extend truncated boxes, greedily in order of descending score.

    A strip keeps all of its boxes, as in DINO, and they are merged only across the seam.
    """
    view_detections = [(view, _select_usable(view, detections, image)) for view, detections in view_detections]
    labels = np.concatenate([detections.labels for _, detections in view_detections])
    scores = np.concatenate([detections.scores for _, detections in view_detections])
    boxes = np.concatenate([detections.boxes_xyxy for _, detections in view_detections])
    regions = np.concatenate(
        [np.tile(np.array(view.region, float), (len(detections), 1)) for view, detections in view_detections]
    )
    truncated_sides = np.concatenate(
        [_find_truncated_sides(view, detections.boxes_xyxy, image) for view, detections in view_detections]
    )
    # One object can't be two kinds of sign, so the sign classes suppress each other.
    groups = labels if is_strip else np.where(np.isin(labels, _SIGN_LABELS), _SIGN_LABELS[0], labels)
    match_boxes = _match_across_seam if is_strip else _match_in_shared_region
    period_px = _get_period_px(image)

    selected_indices: list[int] = []
    pending_indices = np.argsort(-scores, kind="stable")
    while len(pending_indices):
        best_index, pending_indices = pending_indices[0], pending_indices[1:]
        selected_indices.append(best_index)
        best = _ViewBoxes(boxes[best_index], regions[best_index], truncated_sides[best_index])
        was_extended = True
        while was_extended:
            indices = pending_indices[groups[pending_indices] == groups[best_index]]
            offsets = compute_wrap_offsets(best.boxes, boxes[indices], period_px)
            candidates = _ViewBoxes(boxes[indices] + offsets, regions[indices] + offsets, truncated_sides[indices])
            is_match = match_boxes(best, candidates)
            was_extended = _extend_box(best, candidates.select_rows(is_match))
            pending_indices = pending_indices[~np.isin(pending_indices, indices[is_match])]
    merged = Detections(labels, scores, boxes)[np.array(selected_indices, int)]
    if period_px:
        widths = np.minimum(merged.boxes_xyxy[:, 2] - merged.boxes_xyxy[:, 0], period_px)
        merged.boxes_xyxy[:, 0] %= period_px
        merged.boxes_xyxy[:, 2] = merged.boxes_xyxy[:, 0] + widths
    return merged


def drop_nested(detections: Detections, image: SourceImage) -> Detections:
    """Drop a box of trees, sidewalk or crosswalk that lies within a larger one of its class.

    A lane marking within a crosswalk is one of its stripes, and is dropped too.
    """
    boxes = detections.boxes_xyxy
    areas = compute_areas(boxes)
    # In these `[N, N]` arrays, the row is the inner box and the column the outer one.
    outer_boxes = boxes + compute_wrap_offsets(boxes[:, None], boxes[None], _get_period_px(image))
    is_inside = compute_areas(intersect_boxes(boxes[:, None], outer_boxes)) > _MIN_NESTED_FRACTION * areas[:, None]
    container_labels = np.array([_CONTAINER_LABELS.get(label, "") for label in detections.labels], str)
    is_nested = is_inside & (areas[:, None] < areas) & (container_labels[:, None] == detections.labels)
    return detections[np.logical_not(is_nested.any(1))]


def _get_period_px(image: SourceImage) -> int | None:
    return image.width if image.wraps_horizontally else None


def _select_usable(view: View, detections: Detections, image: SourceImage) -> Detections:
    """Keep only the small, untruncated objects of a zoomed view."""
    if not view.is_zoomed:
        return detections
    is_truncated = _find_truncated_sides(view, detections.boxes_xyxy, image).any(1)
    return detections[~is_truncated & ~np.isin(detections.labels, _AMORPHOUS_LABELS)]


def _find_truncated_sides(view: View, boxes: FloatArray, image: SourceImage) -> BoolArray:
    """Return `[N, 4]`: whether each side of a box is on an edge of the view beyond which the image continues."""
    is_interior_edge = np.abs(np.array(view.region) - (0, 0, image.width, image.height)) > 1
    is_interior_edge[::2] |= image.wraps_horizontally
    is_on_edge = np.abs(boxes - view.region) < _EDGE_TOLERANCE_PX / view.scale
    return np.asarray(is_on_edge & is_interior_edge)


def _match_in_shared_region(best: _ViewBoxes, candidates: _ViewBoxes) -> BoolArray:
    """Return which candidates overlap `best`, when both are clipped to the region that both views cover."""
    shared_regions = intersect_boxes(best.regions, candidates.regions)
    iou = compute_iou(intersect_boxes(best.boxes, shared_regions), intersect_boxes(candidates.boxes, shared_regions))
    return iou > _MIN_DUPLICATE_IOU


def _match_across_seam(best: _ViewBoxes, candidates: _ViewBoxes) -> BoolArray:
    """Return which candidates continue `best` on the other side of the seam."""
    box, boxes = best.boxes, candidates.boxes
    continues_right = best.truncated_sides[2] & candidates.truncated_sides[:, 0] & (boxes[:, 0] > box[0])
    continues_left = best.truncated_sides[0] & candidates.truncated_sides[:, 2] & (boxes[:, 2] < box[2])
    shared_heights = np.minimum(box[3], boxes[:, 3]) - np.maximum(box[1], boxes[:, 1])
    min_heights = np.minimum(box[3] - box[1], boxes[:, 3] - boxes[:, 1])
    return np.asarray((continues_right | continues_left) & (shared_heights > 0.5 * min_heights))


def _extend_box(best: _ViewBoxes, matches: _ViewBoxes) -> bool:
    """Extend each truncated side of `best` in place, with the first match whose view extends further on that side.

    Return whether any side was extended.
    """
    was_extended = False
    for side in np.flatnonzero(best.truncated_sides):
        extends_further = (matches.regions[:, side] - best.regions[side]) * _OUTWARD_SIGNS[side] > 1
        if not extends_further.any():
            continue
        index = extends_further.argmax()
        best.truncated_sides[side] = matches.truncated_sides[index, side]
        best.regions[side] = matches.regions[index, side]
        enclosing_box = np.maximum(best.boxes * _OUTWARD_SIGNS, matches.boxes[index] * _OUTWARD_SIGNS) * _OUTWARD_SIGNS
        side_and_adjacent = [side, (side + 1) % 4, (side + 3) % 4]
        best.boxes[side_and_adjacent] = enclosing_box[side_and_adjacent]
        was_extended = True
    return was_extended
