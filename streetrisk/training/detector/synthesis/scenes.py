"""Warping of a segmented dash-camera frame, so that it resembles part of a panorama.

Reflected at its sides, a frame has a panorama's geometry: a sidewalk starts at one vanishing point, passes the camera
and ends at the next.
"""

import json
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from torch.nn import functional

from streetrisk.arrays import BoolArray, Float32Array, Int32Array, UInt8Array
from streetrisk.training.detector.datasets import LABELS, VEHICLE_LABEL_ID, BoxList, LabelledImage
from streetrisk.training.detector.synthesis.canvas import CANVAS_PX, Canvas, sample_log_uniform

_ROAD_CLASSES = ("Road", "LaneMkgsDriv", "LaneMkgsNonDriv")
# The smallest connected components that have a box in the label set.
_MIN_COMPONENT_PIXELS = {"sidewalk": 800, "trees": 800, "parked_vehicles": 240}
_DEFAULT_MIN_COMPONENT_PIXELS = 60
_NO_LABEL = -1


@dataclass(frozen=True)
class Scene:
    """A frame with its instance segmentation. The fields are those of `Canvas`, at the frame's size."""

    pixels: UInt8Array
    instance_ids: NDArray[np.int16]
    label_ids: list[int]
    road_mask: BoolArray
    horizon_row: float


def read_scene(image: LabelledImage, vehicle_boxes: BoxList) -> Scene:
    """Split a frame's semantic mask into instances. `vehicle_boxes` separate vehicles that touch."""
    directory = image.path.parents[1]
    class_names = json.loads((directory / "mask_classes.json").read_bytes())
    with Image.open(directory / "masks" / f"{image.path.stem}.png") as file:
        class_mask = np.array(file)
    class_labels = image.label_set.class_labels
    class_label_ids = [LABELS.index(class_labels[name]) if name in class_labels else _NO_LABEL for name in class_names]
    label_mask = np.array(class_label_ids, np.int8)[class_mask]
    instance_ids = _split_vehicles(label_mask == VEHICLE_LABEL_ID, vehicle_boxes)
    label_ids = [VEHICLE_LABEL_ID] * len(vehicle_boxes)
    for label_id in set(class_label_ids) - {_NO_LABEL}:
        components, _ = ndimage.label((label_mask == label_id) & (instance_ids == 0), np.ones((3, 3)))
        min_pixels = _MIN_COMPONENT_PIXELS.get(LABELS[label_id], _DEFAULT_MIN_COMPONENT_PIXELS)
        is_instance = np.bincount(components.ravel()) >= min_pixels
        is_instance[0] = False
        component_instance_ids = np.where(is_instance, is_instance.cumsum() + len(label_ids), 0).astype(np.int16)
        instance_ids += component_instance_ids[components]
        label_ids += [label_id] * int(is_instance.sum())
    road_mask = np.isin(class_names, _ROAD_CLASSES)[class_mask]
    first_road_row = road_mask.any(1).argmax()
    horizon_row = float(np.clip(first_road_row - 15, 0.4 * len(road_mask), 0.65 * len(road_mask)))
    return Scene(np.array(image.load_rgb()), instance_ids, label_ids, road_mask, horizon_row)


def _split_vehicles(vehicle_mask: BoolArray, boxes: BoxList) -> NDArray[np.int16]:
    """Give each vehicle pixel the instance id of the nearest box that contains it, or 0."""
    instance_ids = np.zeros(vehicle_mask.shape, np.int16)
    # A box with a lower bottom edge is nearer, so it overwrites the others.
    boxes = sorted(boxes, key=lambda box: box[3])
    # The first pass, with padded boxes, assigns the edge pixels that lie outside a vehicle's box.
    for padding_fraction in (0.12, 0.0):
        for instance_id, (x1, y1, x2, y2) in enumerate(boxes, start=1):
            x_padding = (x2 - x1) * padding_fraction
            y_padding = (y2 - y1) * padding_fraction
            rows = slice(max(round(y1 - y_padding), 0), round(y2 + y_padding))
            columns = slice(max(round(x1 - x_padding), 0), round(x2 + x_padding))
            instance_ids[rows, columns] = instance_id
    return instance_ids * vehicle_mask


def warp_scene(scene: Scene, rng: np.random.Generator) -> Canvas:
    """Return a random view of `scene`, which is extended in all directions by reflection."""
    height, width = scene.instance_ids.shape
    x, y, horizon_row = _sample_grid(scene, rng)
    grid = torch.from_numpy(np.stack([x / width * 2 - 1, y / height * 2 - 1], -1))[None]
    source = torch.from_numpy(scene.pixels).permute(2, 0, 1)[None].float()
    pixels = functional.grid_sample(source, grid, padding_mode="reflection", align_corners=False)[0].permute(1, 2, 0)
    rows = _reflect_index(y, height)
    columns = _reflect_index(x, width)
    copy_indices = (x // width).astype(np.int32)
    instance_ids, label_ids = _renumber_reflections(scene, scene.instance_ids[rows, columns], copy_indices)
    return Canvas(pixels.contiguous().numpy(), instance_ids, label_ids, scene.road_mask[rows, columns], horizon_row)


def _sample_grid(scene: Scene, rng: np.random.Generator) -> tuple[Float32Array, Float32Array, float]:
    """Return the scene's x and y coordinates of each canvas pixel, and the canvas row of the horizon."""
    height, width = scene.instance_ids.shape
    view_height = min(sample_log_uniform(rng, 0.5, 1.6), 1.15) * height
    view_width = view_height * sample_log_uniform(rng, 0.75, 1.8)
    if rng.random() < 0.25:
        # At this horizontal stretch, cars and sidewalks look as they do from the side.
        view_width = view_height * rng.uniform(0.35, 0.6)
    free_height = height - view_height
    top = rng.uniform(0, free_height) if free_height > 0 else free_height * rng.uniform(0.2, 0.8)
    left = rng.uniform(0, 2 * width)
    relative_x = np.linspace(0, 1, CANVAS_PX, dtype=np.float32)[None]
    relative_y = relative_x.T
    vertical_scale = 1 + rng.uniform(0, 0.15) * np.cos(relative_x * rng.uniform(2, 8) + rng.uniform(0, 7))
    tilt = rng.normal(0, 0.03) * view_height * (relative_x - 0.5)
    shear = rng.normal(0, 0.03) * (relative_y - 0.5)
    x = left + view_width * (relative_x + shear)
    y = scene.horizon_row + (top + relative_y * view_height - scene.horizon_row) * vertical_scale + tilt
    return x.astype(np.float32), y.astype(np.float32), (scene.horizon_row - top) / view_height * CANVAS_PX


def _reflect_index(coordinates: Float32Array, size: int) -> Int32Array:
    indices = np.floor(coordinates).astype(np.int32) % (2 * size)
    return np.asarray(np.minimum(indices, 2 * size - 1 - indices))


def _renumber_reflections(
    scene: Scene, instance_ids: NDArray[np.int16], copy_indices: Int32Array
) -> tuple[Int32Array, list[int]]:
    """Give each reflection of an object a separate instance id, unless it touches the previous one.

    `copy_indices` tells which horizontal copy of the scene each pixel is from. Return the new ids and their labels.
    """
    instance_count = len(scene.label_ids)
    copies = range(copy_indices.min(), copy_indices.max() + 1)
    # The new id for each copy and each old id. Column 0 is background.
    id_table = np.zeros((len(copies), instance_count + 1), np.int32)
    for row, copy_index in enumerate(copies):
        id_table[row, 1:] = np.arange(1, instance_count + 1) + row * instance_count
        if row:
            shared_column = -1 if copy_index % 2 else 0
            touching_ids = np.unique(scene.instance_ids[:, shared_column])
            id_table[row, touching_ids] = id_table[row - 1, touching_ids]
    return id_table[copy_indices - copies.start, instance_ids], scene.label_ids * len(copies)
