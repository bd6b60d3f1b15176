"""Geometric filters for detections, which assume a level camera."""

import numpy as np

from streetrisk.inference.image.reader import SourceImage
from streetrisk.inference.panorama.detections import Detections

_GROUND_LABELS = (
    "sidewalk", "crosswalk", "lane_marking", "bike_lane", "bus_lane", "curb", "speed_bump", "parking_lane",
    "potholes", "parked_vehicles",
)  # fmt: skip
_UPRIGHT_LABELS = (
    "traffic_sign", "traffic_light", "crossing_sign", "pedestrian_light", "stop_sign", "yield_sign",
    "school_zone_sign", "trees", "street_lights",
)  # fmt: skip
# These elevations include a tolerance for hills and a tilted camera.
_MAX_GROUND_BOTTOM_DEG = 8
_MIN_UPRIGHT_TOP_DEG = -15
# The ego vehicle, which carries the camera, is cut off at the bottom of the view. It is also lower or wider than a car
# in the next lane.
_EGO_VEHICLE_MAX_BOTTOM_DEG = -41
_EGO_VEHICLE_MAX_TOP_DEG = -22
_EGO_VEHICLE_MIN_SPAN_DEG = 115
# A sign of this height is about 30 m away, and 12 pixels high in a zoomed window.
_MIN_LEGIBLE_HEIGHT_DEG = 1.3


def drop_implausible(detections: Detections, image: SourceImage) -> Detections:
    """Drop the ego vehicle, and objects at an elevation where their class can't be."""
    x1, y1, x2, y2 = detections.boxes_xyxy.T
    is_vehicle = detections.labels == "parked_vehicles"
    extent = image.extent
    if extent is None:
        # In a dash camera's photo, the ego vehicle's bonnet is a low box along most of the bottom edge.
        is_bonnet = (y2 > 0.98 * image.height) & (y1 > 0.7 * image.height) & (x2 - x1 > 0.6 * image.width)
        return detections[~(is_vehicle & is_bonnet)]
    top_deg, bottom_deg = (extent.top_deg - y / image.height * extent.height_deg for y in (y1, y2))
    span_deg = (x2 - x1) / image.width * extent.span_deg
    is_truncated = bottom_deg < max(_EGO_VEHICLE_MAX_BOTTOM_DEG, extent.bottom_deg + 2)
    is_low_or_wide = (top_deg < _EGO_VEHICLE_MAX_TOP_DEG) | (span_deg > _EGO_VEHICLE_MIN_SPAN_DEG)
    is_ego_vehicle = is_vehicle & is_truncated & is_low_or_wide
    is_too_high = np.isin(detections.labels, _GROUND_LABELS) & (bottom_deg > _MAX_GROUND_BOTTOM_DEG)
    is_too_low = np.isin(detections.labels, _UPRIGHT_LABELS) & (top_deg < _MIN_UPRIGHT_TOP_DEG)
    return detections[~(is_ego_vehicle | is_too_high | is_too_low)]


def relabel_illegible_signs(detections: Detections, image: SourceImage) -> Detections:
    """Relabel a stop or crossing sign as `traffic_sign` if it is too small to show more than its colour."""
    if image.extent is None:
        return detections
    heights_px = detections.boxes_xyxy[:, 3] - detections.boxes_xyxy[:, 1]
    heights_deg = heights_px * image.extent.span_deg / image.width
    is_illegible = np.isin(detections.labels, ("stop_sign", "crossing_sign")) & (heights_deg < _MIN_LEGIBLE_HEIGHT_DEG)
    labels = np.where(is_illegible, "traffic_sign", detections.labels)
    return Detections(labels, detections.scores, detections.boxes_xyxy)
