"""Conversion between the pixels of an equirectangular panorama and directions from its camera.

A direction is a vector with x to the right, y towards the centre of the uncropped panorama, and z up. A relative
position is an x and a y from 0 to 1 across the image.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streetrisk.inference.image.sphere import EquirectangularExtent

type Vectors = NDArray[np.floating[Any]]


def build_tilt_rotation(pitch_deg: float, roll_deg: float) -> Vectors:
    """Return the matrix from a tilted camera's directions to level ones, in GPano's convention Rx(pitch) · Ry(roll)."""
    pitch, roll = np.radians([pitch_deg, roll_deg])
    about_x = np.array([[1, 0, 0], [0, np.cos(pitch), -np.sin(pitch)], [0, np.sin(pitch), np.cos(pitch)]])
    about_y = np.array([[np.cos(roll), 0, np.sin(roll)], [0, 1, 0], [-np.sin(roll), 0, np.cos(roll)]])
    return np.asarray(about_x @ about_y, np.float32)


def to_directions(extent: EquirectangularExtent, x: Vectors, y: Vectors) -> Vectors:
    """Return unit vectors `[..., 3]` for the broadcastable relative positions `x` and `y`."""
    azimuth = np.radians(extent.left_deg + x * extent.span_deg)
    elevation = np.radians(extent.top_deg - y * extent.height_deg)
    radius = np.cos(elevation)
    components = np.broadcast_arrays(radius * np.sin(azimuth), radius * np.cos(azimuth), np.sin(elevation))
    return np.stack(components, -1)


def to_relative_xy(extent: EquirectangularExtent, directions: Vectors) -> Vectors:
    """Return the relative positions `[..., 2]` of `directions`. They are outside 0 to 1 where the image is cropped."""
    right, forward, up = np.moveaxis(directions, -1, 0)
    centre_deg = extent.left_deg + extent.span_deg / 2
    offset_deg = (np.degrees(np.atan2(right, forward)) - centre_deg + 180) % 360 - 180
    elevation_deg = np.degrees(np.atan2(up, np.hypot(right, forward)))
    return np.stack([0.5 + offset_deg / extent.span_deg, (extent.top_deg - elevation_deg) / extent.height_deg], -1)
